package cli

import (
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/adopt"
)

func (a *app) adoptCommand() *cobra.Command {
	var (
		ssh        config.SSH
		path       string
		acceptKeys bool
		convert    bool
	)
	cmd := &cobra.Command{
		Use:   "adopt [USER@]HOST[:PORT] -o FILE",
		Short: "Write the fleet's file for a running cluster",
		Long: "Read a cluster through one of its control planes, whichever tool built it, and write a file with its hosts and its stored config.\n" +
			"That host's hand edits become config, patches and files, in a folder beside the file.\n" +
			"The parts that are another tool's, or that slipway does not understand, are named. Nothing in the cluster changes.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if path == "" {
				return finding.Errorf("", "no file is named").Next("say where it goes, as in -o fleet.yaml")
			}
			address, err := parseDestination(args[0], &ssh)
			for _, local := range []*string{&ssh.KeyPath, &ssh.KnownHostsPath} { // the file's paths are relative to the file
				if err == nil && *local != "" && !strings.HasPrefix(*local, "~/") {
					*local, err = filepath.Abs(*local)
				}
			}
			if err != nil {
				return err
			}
			request := adopt.Request{Address: address, SSH: ssh, Path: path, Convert: convert}
			adoption, err := adopt.Run(cmd.Context(), request, a.fleetOptions(a.ui.HostLines(), nil, acceptKeys))
			if err != nil {
				return err
			}
			a.ui.Printf("Wrote %s, with %d host(s).\n", path, adoption.Hosts)
			for _, file := range adoption.Files {
				if slices.Contains(adoption.Ignored, file) {
					a.ui.Printf("Wrote %s. It may hold a secret, so git is told to ignore it.\n", file)
				} else {
					a.ui.Printf("Wrote %s.\n", file)
				}
			}
			for _, file := range adoption.Credentials {
				a.ui.Printf("Left %s out, since each control plane may have its own. A new one needs that file too.\n", file)
			}
			for _, file := range adoption.OthersFiles {
				a.ui.Printf("Left %s out, since Kubespray writes it.\n", file)
			}
			a.printParts(adoption, convert)
			if convert {
				a.ui.Printf("Next, `%s diff -f %s` shows the conversion. Until you apply it, Kubespray can take the cluster back.\n", a.name, path)
			} else {
				a.ui.Printf("Next, `%s diff -f %s` compares every host with it.\n", a.name, path)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&path, "output", "o", "", "The file to write, which must not exist")
	flags.BoolVar(&convert, "convert", false, "Write a file whose plan moves the kubelets, the local proxies and etcd over from Kubespray")
	flags.StringVarP(&ssh.KeyPath, "identity", "i", "", "A private key to log in with, besides the agent's")
	flags.StringVarP(&ssh.ProxyJump, "jump", "J", "", "Jump hosts, as for ssh -J")
	flags.StringVar(&ssh.KnownHostsPath, "known-hosts", "", "A file that stands in for ~/.ssh/known_hosts")
	declareLogin(flags, &acceptKeys)
	return cmd
}

// printParts says who manages what, unless slipway manages all.
func (a *app) printParts(adoption adopt.Adoption, converts bool) {
	if len(adoption.Parts) == 0 {
		return
	}
	a.ui.Printf("\nslipway now manages: %s.\n", strings.Join(adoption.Managed, ", "))
	list := func(tool, heading string) (listed bool) {
		for _, part := range adoption.Parts {
			if part.Tool != tool {
				continue
			}
			if !listed {
				a.ui.Printf("%s\n", heading)
			}
			listed = true
			if part.Hosts == "" {
				a.ui.Printf("  - %s\n", part.Part)
			} else {
				a.ui.Printf("  - %s, on %s\n", part.Part, part.Hosts)
			}
			if refused := condition.RefusedBy(part.Kind); len(refused) > 0 {
				a.ui.Printf("    It rules out: %s.\n", strings.Join(refused, "; "))
			}
		}
		return listed
	}
	if list(condition.Kubespray, "These are still Kubespray's:") && !converts {
		a.ui.Printf("With --convert, adopt writes a file that moves all but the add-ons over.\n")
	}
	list("", "slipway does not understand these, and leaves them as they are:")
	a.ui.Printf("\n")
}

// parseDestination returns the host, and gives ssh the user and the port.
func parseDestination(text string, ssh *config.SSH) (string, error) {
	if at := strings.LastIndex(text, "@"); at >= 0 {
		ssh.User, text = text[:at], text[at+1:]
	}
	address, port, err := net.SplitHostPort(text)
	if err != nil { // it has no port
		return strings.Trim(text, "[]"), nil
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if ssh.Port = int32(number); err != nil || number == 0 {
		return "", finding.Errorf("", "%q is not a port", port).Next("write the host as USER@HOST or USER@HOST:PORT")
	}
	return address, nil
}
