package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/internal/backup"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/op/rejoin"
	"slipway/internal/op/restore"
)

type restoreFlags struct {
	nodeFlags
	shelfFlags
	keys                    backup.Keys
	address, keepEtcd       string
	ignored                 []string
	yes, dryRun, verifyOnly bool
}

func (a *app) restoreCommand() *cobra.Command {
	var f restoreFlags
	cmd := &cobra.Command{
		Use:   "restore FILE|FOLDER|s3://BUCKET/PATH",
		Short: "Rebuild a control plane from a backup",
		Long: "Check a backup, ask, and make this host its control plane, with an etcd of one member. The host may be the old one or a blank one.\n" +
			"Every change since the backup is lost. The data and the files that are replaced are moved aside.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.runRestore(cmd.Context(), &f, args[0]) },
	}
	flags := cmd.Flags()
	f.nodeFlags.declare(flags)
	f.shelfFlags.declare(cmd)
	flags.StringVar(&f.address, "apiserver-advertise-address", "", "The address of this node's API server; by default the backup's if this host has it, else that of the default route")
	flags.StringVar(&f.keepEtcd, "keep-etcd", "", "The address of an etcd host; its etcd keeps its data, and only the control plane is restored")
	declareDecryption(flags, &f.keys)
	declareIgnored(flags, &f.ignored)
	flags.BoolVarP(&f.yes, "yes", "y", false, "Do not ask before changing anything")
	declareDryRun(flags, &f.dryRun)
	flags.BoolVar(&f.verifyOnly, "verify-only", false, "Only check the backup and say what it holds; this works on any machine")
	return cmd
}

func (a *app) runRestore(ctx context.Context, f *restoreFlags, path string) error {
	if err := a.useOutput(f.output); err != nil {
		return err
	}
	if f.list {
		return a.listBackups(ctx, f.shelfFlags, path)
	}
	archive, path, forget, err := a.openBackup(ctx, f.shelfFlags, f.keys, path)
	if err != nil {
		return err
	}
	defer forget()
	if f.verifyOnly || !a.ui.JSON {
		if err := a.printBackup("Verified", summarize(path, &archive.Manifest, archive.Encrypted)); err != nil || f.verifyOnly {
			return err
		}
	}
	options := withCrashPoint(node.Options{Program: a.name, DryRun: f.dryRun, Report: a.reporter(f.dryRun)})
	if archive.Etcd.DataOnly {
		return a.restoreMember(ctx, f, archive, options)
	}
	result, err := restore.Run(ctx, archive, restore.Options{
		Options:  options,
		NodeName: f.name, Address: f.address, CRISocket: f.criSocket, Ignored: f.ignored, KeepEtcd: f.keepEtcd,
		Confirm: func(planned restore.Result) error {
			return a.confirmRestore(f, restoreQuestion(planned, time.Since(archive.Created)))
		},
	})
	switch {
	case err != nil:
		return err
	case f.dryRun:
		return a.finishDryRun(result)
	}
	a.warnOfExpiry()
	return a.printRestored(result)
}

func (a *app) confirmRestore(f *restoreFlags, question string) error {
	if f.yes || a.ui.Confirm(question) {
		return nil
	}
	return finding.Errorf("", "nothing was changed").Next("answer yes, or pass --yes")
}

// restoreMember goes on with a recovery of etcd hosts whose chosen survivor was lost.
func (a *app) restoreMember(ctx context.Context, f *restoreFlags, archive *backup.Archive, options node.Options) error {
	if !rejoin.Waiting(host.Layout()) || f.keepEtcd != "" {
		return backup.ErrDataOnly(archive.Path)
	}
	if f.name != "" || f.address != "" || f.criSocket != "" {
		return finding.Errorf("", "an etcd member is restored as it was").Next("leave out --node-name, --apiserver-advertise-address and --cri-socket")
	}
	result := restore.Result{Node: archive.Node.Name, Address: archive.Node.Address}
	if f.dryRun {
		if err := rejoin.CheckFounding(ctx, archive, nil, options); err != nil {
			return err
		}
		return a.finishDryRun(result)
	}
	confirm := func() error {
		return a.confirmRestore(f, "This host's member becomes the whole of etcd, with this backup's data. Go on?")
	}
	if err := rejoin.Found(ctx, archive, options, confirm); err != nil {
		return err
	}
	if a.ui.JSON {
		return a.ui.Result(result)
	}
	a.ui.Printf("\netcd runs on %s, as its only member. `%s etcd recover -f FILE` now brings the others back.\n", result.Node, a.name)
	return nil
}

func restoreQuestion(planned restore.Result, age time.Duration) string {
	question := "This host becomes the control plane " + planned.Node + " at " + planned.Address + ". "
	switch {
	case planned.DataDir == "":
		question += "The data in etcd stays as it is."
	case planned.DataRestored:
		question += "An unfinished restore has put this backup's data in " + planned.DataDir + " already; that stays, with all changes since."
	default:
		question += "The cluster goes back " + duration.HumanDuration(age) + ", and every change since is lost."
	}
	return question + " Go on?"
}

func (a *app) printRestored(result restore.Result) error {
	if a.ui.JSON {
		return a.ui.Result(result)
	}
	a.ui.Printf("\nThe control plane runs on %s at %s.\n", result.Node, result.Address)
	if result.Backend != "" {
		a.ui.Printf("\nThe other nodes' load balancers do not know this address. On each node, run:\n  %s balancer set --backends %s\n", a.name, result.Backend)
	}
	if len(result.Saved) > 0 {
		a.ui.Printf("\nWhat was replaced is kept until you delete it:\n  %s\n", strings.Join(result.Saved, "\n  "))
	}
	if result.BackupsPaused {
		a.ui.Printf("\nScheduled backups are paused. If this is the real cluster and not a drill, run:\n  %s backup resume\n", a.name)
	}
	switch others := strings.Join(result.Others, " "); {
	case result.EtcdMoved:
		a.ui.Printf("\netcd runs on this control plane now. Run `%s reset` on the other control planes, if you have not.\n"+
			"`%[1]s apply -f FILE` then moves etcd to its own hosts, and joins the others again.\n", a.name)
	case others == "":
	case result.DataDir == "":
		a.ui.Printf("\nThe cluster also knows these control planes: %s\n"+
			"If etcd was restored, restart their components. Delete the Nodes of those that are gone.\n", others)
	default:
		a.ui.Printf("\nThis is etcd's only member. Forget the other control planes, so that their pods start elsewhere:\n  kubectl delete node %s\n"+
			"Each of them can come back with `%[2]s reset`, and then `%[2]s join --control-plane`.\n", others, a.name)
	}
	return nil
}
