package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/bundle"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/signing"
)

func (a *app) bundleSignCommand() *cobra.Command {
	var keyPath string
	cmd := &cobra.Command{
		Use:   "sign FILE --key KEY",
		Short: "Sign an exported bundle, so that a fleet or a host can require the key",
		Long: `Check every file of the bundle, and write the signature of its manifest to FILE` + signing.Suffix + `. Keep the two files together.
The key is one from "cosign generate-key-pair", or an unencrypted ECDSA P-256 key in PEM form.
Its password is taken from ` + signing.PasswordVariable + `, or else asked for. No server is contacted.`,
		Example: "  slipway bundle sign k8s-1.37.2.tar --key cosign.key",
		Args:    oneBundle,
		RunE: func(cmd *cobra.Command, args []string) error {
			if keyPath == "" {
				return finding.Errorf("", "%s needs a key", cmd.CommandPath()).Next("name the private key's file with --key")
			}
			key, err := signing.ReadPrivateKey(keyPath, a.ui.Secret)
			if err != nil {
				return err
			}
			if err := bundle.Sign(cmd.Context(), args[0], key); err != nil {
				return err
			}
			a.ui.Printf("Wrote %s. Keep it with the bundle.\n", bundle.SignaturePath(args[0]))
			return nil
		},
	}
	pathFlag(cmd.Flags(), &keyPath, "key", "The private key's file")
	return cmd
}

func (a *app) bundleVerifyCommand() *cobra.Command {
	var keyPath string
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Check an exported bundle against its checksums and its signature, and list what it holds",
		Args:  oneBundle,
		RunE: func(cmd *cobra.Command, args []string) error {
			keys, err := publicKeys(keyPath)
			if err != nil {
				return err
			}
			manifest, err := bundle.Verify(cmd.Context(), args[0], keys)
			if err != nil {
				return err
			}
			a.describeBundle(args[0], manifest)
			a.ui.Printf("All %d files match their checksums.\n", len(manifest.Files))
			if keys != nil {
				a.ui.Printf("It is signed with the key in %s.\n", keyPath)
			} else if host.Exists(bundle.SignaturePath(args[0])) {
				a.ui.Findings(finding.Warnf("", "its signature was not checked").Next("name the signer's public key with --key"))
			}
			return nil
		},
	}
	pathFlag(cmd.Flags(), &keyPath, "key", "Refuse a bundle that is not signed with the public key in this file")
	return cmd
}

func oneBundle(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return finding.Errorf("", "%s takes one file, and got %d", cmd.CommandPath(), len(args)).Next("run `%s FILE.tar`", cmd.CommandPath())
	}
	return nil
}

// publicKeys is nil when the flag was not given.
func publicKeys(path string) (*signing.PublicKeys, error) {
	if path == "" {
		return nil, nil
	}
	return signing.ReadPublicKeys(path)
}

// pathFlag declares a flag that refuses an empty value. Otherwise a script's unset variable would turn its check off.
func pathFlag(flags *pflag.FlagSet, path *string, name, usage string) {
	flags.Var((*filePath)(path), name, usage)
}

type filePath string

func (p *filePath) String() string { return string(*p) }

func (*filePath) Type() string { return "string" }

func (p *filePath) Set(value string) error {
	if value == "" {
		return errors.New("it must name a file")
	}
	*p = filePath(value)
	return nil
}
