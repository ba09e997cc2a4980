package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/upkeep"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/op/save"
)

const passphraseFlag = "passphrase-file"

func (a *app) backupCommand() *cobra.Command {
	var (
		keys      backup.Keys
		options   save.Options
		overwrite bool
		output    string
		target    fleetFlags
	)
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save etcd's data and this control plane in one file",
		Long: "Write a snapshot of etcd, the cluster's keys, this node's manifests and settings, and the files that their flags name, to one archive.\n" +
			"The cluster keeps running. Whoever can read the archive owns the cluster, so encrypt it or keep it safe.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.useOutput(output); err != nil {
				return err
			}
			if err := backup.CheckTarget(args[0], overwrite); err != nil {
				return err
			}
			recipients, err := keys.ForWriting()
			if err != nil {
				return err
			}
			a.ui.Findings(backup.Leftovers(args[0])...)
			options.NeedQuorum = host.Exists(args[0])
			manifest, err := a.backUp(cmd.Context(), target, backup.ToFile(args[0], recipients), options)
			if err != nil && options.NeedQuorum {
				return append(finding.From(err), finding.Warnf("BackupFile", "%s stays as it was; only a backup from etcd's quorum replaces another", args[0]).
					Next("if the quorum is lost, name a new file"))
			}
			if err != nil {
				return err
			}
			return a.printBackup("Wrote", summarize(args[0], manifest, len(recipients) > 0))
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&keys.Recipients, "recipient", "r", nil, "Encrypt to this age or SSH public key; may be repeated")
	flags.StringArrayVarP(&keys.RecipientFiles, "recipients-file", "R", nil, "Encrypt to the public keys in this file, one on each line")
	flags.StringVar(&keys.PassphraseFile, passphraseFlag, "", "Encrypt with the passphrase in this file")
	flags.BoolVar(&overwrite, "overwrite", false, "Replace FILE if it exists, once the new backup is complete and if it came from the quorum")
	flags.BoolVar(&options.WithoutSnapshot, "without-snapshot", false, "Leave out the data of an external etcd")
	declareEventOutput(flags, &output)
	target.declare(flags, "Back up a control plane of this file's Fleet, to FILE on this machine")
	cmd.MarkFlagsMutuallyExclusive(passphraseFlag, "recipient")
	cmd.MarkFlagsMutuallyExclusive(passphraseFlag, "recipients-file")
	cmd.AddCommand(a.backupResumeCommand())
	return cmd
}

func (a *app) backUp(ctx context.Context, target fleetFlags, to backup.Sink, options save.Options) (*backup.Manifest, error) {
	if target.file != "" {
		return onFleet(ctx, a, target, func(ctx context.Context, file *config.File, ofFleet engine.Options) (*backup.Manifest, error) {
			return upkeep.Backup(ctx, file, ofFleet, to, agent.Backup{Choice: options.Choice})
		})
	}
	a.warnOfExpiry()
	options.Options = node.Options{Program: a.name, Report: a.reporter(false)}
	return save.Run(ctx, to, options)
}

// backupSummary is what may be shown of an archive.
type backupSummary struct {
	File              string       `json:"file"`
	Encrypted         bool         `json:"encrypted"`
	Created           time.Time    `json:"created"`
	Node              backup.Place `json:"node"`
	KubernetesVersion string       `json:"kubernetesVersion"`
	Etcd              backup.Etcd  `json:"etcd"`
	Files             []string     `json:"files"`
}

func summarize(file string, m *backup.Manifest, encrypted bool) backupSummary {
	return backupSummary{file, encrypted, m.Created, m.Node.Place, m.Node.KubernetesVersion, m.Etcd, m.Files.Paths()}
}

func (a *app) printBackup(verb string, s backupSummary) error {
	if a.ui.JSON {
		return a.ui.Result(s)
	}
	a.ui.Printf("%s %s", verb, s)
	for _, path := range s.Files {
		a.ui.Detailf("  %s", path)
	}
	return nil
}

func (s backupSummary) String() string {
	var text strings.Builder
	field := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "  %-10s %s\n", label, fmt.Sprintf(format, args...))
	}
	text.WriteString(s.File + ":\n")
	field("taken:", "%s on %s (%s), Kubernetes %s", s.Created.Format(time.RFC3339), s.Node.Name, s.Node.Address, s.KubernetesVersion)
	if snapshot := s.Etcd.Snapshot; snapshot != nil {
		field("etcd:", "a snapshot of %.1f MiB at revision %d, from etcd %s", float64(snapshot.Bytes)/(1<<20), snapshot.Revision, snapshot.Version)
	} else {
		field("etcd:", "no snapshot, so none of the cluster's objects")
	}
	if s.Etcd.NoQuorum {
		field("quorum:", "no; it has what this one member had committed, and may lack later writes")
	}
	if s.Etcd.Hosted {
		field("members:", "on hosts of their own; it holds their settings, and their CA with its key")
	}
	if s.Etcd.External != nil {
		field("external:", "it holds the client files for %s, and not that etcd's own keys or settings; restore never writes to that etcd", strings.Join(s.Etcd.External, ", "))
	}
	if s.Etcd.DataOnly {
		field("files:", "none; it is one member's data, for a recovery on that host")
	} else {
		field("files:", "%d: keys, kubeconfigs, manifests, the kubelet's settings and what their flags name", len(s.Files))
	}
	if s.Encrypted {
		field("encrypted:", "yes")
	} else {
		field("encrypted:", "no; whoever can read it owns the cluster")
	}
	return text.String()
}
