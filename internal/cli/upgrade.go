package cli

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
)

func (a *app) upgradeCommand() *cobra.Command {
	return group("upgrade", "Move the cluster to another Kubernetes version",
		a.upgradePlanCommand(), a.upgradeDiffCommand(), a.upgradeApplyCommand(), a.upgradeNodeCommand(), a.upgradeEtcdPatchCommand(),
		a.endTrialCommand(upgrade.Revert), a.endTrialCommand(upgrade.Finalize))
}

// upgradeFlags are those of all the upgrade commands. Each takes some.
type upgradeFlags struct {
	runFlags
	kubeconfig, patches, output                   string
	etcd, renew, discard, force, yes, printConfig bool
	candidates, experimental                      bool
	reversible, rehearse                          bool
	// trial is set by the commands that end one.
	trial upgrade.Trial
}

func (f *upgradeFlags) flagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.declare(flags)
	flags.StringVar(&f.kubeconfig, "kubeconfig", host.Layout().Kubeconfig(layout.AdminConf), "The kubeconfig with which to reach the cluster; a worker uses the kubelet's")
	flags.StringVar(&f.patches, "patches", "", "A folder of patches, in place of those that this node has so far")
	declareEventOutput(flags, &f.output)
	flags.BoolVar(&f.etcd, "etcd-upgrade", true, "Upgrade the local etcd too")
	flags.BoolVar(&f.renew, "certificate-renewal", true, "Renew the control plane's certificates on the way")
	flags.BoolVar(&f.discard, edits.DiscardFlag, false, "Overwrite hand edits to the manifests and the kubelet's config; the old files are saved")
	flags.BoolVarP(&f.force, "force", "f", false, "Pass over the skew rules that allow it, and do not ask")
	flags.BoolVarP(&f.yes, "yes", "y", false, "Do not ask")
	flags.BoolVar(&f.printConfig, "print-config", false, "Print the ClusterConfiguration that the upgrade uses")
	flags.BoolVar(&f.candidates, "allow-release-candidate-upgrades", false, "Allow a release candidate as the target")
	flags.BoolVar(&f.experimental, "allow-experimental-upgrades", false, "Allow an alpha, a beta or a release candidate as the target")
	flags.BoolVar(&f.reversible, "reversible", false, "Run the next minor's control plane on trial, until upgrade finalize or upgrade revert")
	declareRehearse(flags, &f.rehearse)
	return flags
}

// only returns the flags that are named, with spaces between them.
func (f *upgradeFlags) only(names string) *pflag.FlagSet {
	all, some := f.flagSet(), pflag.NewFlagSet("", pflag.ContinueOnError)
	for name := range strings.FieldsSeq(names) {
		some.AddFlag(all.Lookup(name))
	}
	return some
}

// choice lets a flag that was given win over the config file, and the file over the flag's default.
func choice(cmd *cobra.Command, name string, flag bool, file *bool) bool {
	if file == nil || cmd.Flags().Changed(name) {
		return flag
	}
	return *file
}

func (a *app) loadUpgradeConfig(f *upgradeFlags) (config.UpgradeConfiguration, error) {
	file, err := a.loadConfig(f.config, f.ignored...)
	if err != nil {
		return config.UpgradeConfiguration{}, err
	}
	// Callers still pass the file that they gave to init.
	if file.Cluster != nil || file.Init != nil || file.Kubelet != nil || file.KubeProxy != nil {
		a.ui.Findings(finding.Warnf(config.Invalid, "an upgrade reads only the UpgradeConfiguration in %s; the rest comes from the cluster", f.config).
			Next("change other settings with `slipway apply -f FILE`"))
	} else if err := file.Require(config.UpgradeKind); err != nil {
		return config.UpgradeConfiguration{}, err
	}
	upgrade, findings := file.UpgradeConfig()
	return upgrade, a.judge(findings)
}

// upgradeOptions merges the flags with the file's options for one command, given in the shape of apply's.
func (a *app) upgradeOptions(cmd *cobra.Command, f *upgradeFlags, file config.UpgradeApplyConfiguration, timeouts *config.Timeouts, args []string) upgrade.Options {
	options := upgrade.Options{
		Options:           node.Options{Program: a.name},
		Version:           cmp.Or(strings.Join(args, ""), file.KubernetesVersion),
		PatchesDir:        cmp.Or(f.patches, file.Patches.Dir()),
		Etcd:              choice(cmd, "etcd-upgrade", f.etcd, file.EtcdUpgrade),
		RenewCertificates: choice(cmd, "certificate-renewal", f.renew, file.CertificateRenewal),
		DiscardEdits:      f.discard,
		Allowed: check.Allowed{
			Force:        choice(cmd, "force", f.force, file.ForceUpgrade),
			Candidates:   choice(cmd, "allow-release-candidate-upgrades", f.candidates, file.AllowRCUpgrades),
			Experimental: choice(cmd, "allow-experimental-upgrades", f.experimental, file.AllowExperimentalUpgrades),
		},
		IgnorePreflightErrors: append(file.IgnorePreflightErrors, f.ignored...),
		ImagePullPolicy:       file.ImagePullPolicy, ImagePullSerial: file.ImagePullSerial, Timeouts: *timeouts,
	}
	if cmd.Flags().Changed("kubeconfig") {
		options.Kubeconfig = f.kubeconfig
	}
	if choice(cmd, "print-config", f.printConfig, file.PrintConfig) {
		options.Resolved = func(cluster config.ClusterConfiguration) {
			text, _ := config.Marshal(cluster) // a ClusterConfiguration always encodes
			if f.output == "text" {
				a.ui.Printf("%s\n", text)
			} else {
				a.ui.Notef("%s", text)
			}
		}
	}
	return options
}

func upgradePhases(first bool) phases {
	const edits = " patches " + edits.DiscardFlag
	preflight := phase{path: "preflight", summary: "Look ahead, say what will restart, and pull the images", flags: "ignore-preflight-errors" + edits}
	if first {
		preflight.flags += " allow-experimental-upgrades allow-release-candidate-upgrades force yes"
	}
	all := phases{preflight, {
		path: "control-plane", summary: "Snapshot etcd, and replace this node's static pods one at a time",
		flags: "certificate-renewal etcd-upgrade ignore-preflight-errors" + edits,
	}}
	if first {
		all = append(all,
			phase{path: "upload-config", summary: "Store the new version's config in the cluster", alias: "uploadconfig"},
			phase{path: "upload-config/kubeadm", summary: "Store the ClusterConfiguration", flags: "config"},
			phase{path: "upload-config/kubelet", summary: "Store the kubelets' shared config", flags: "config"})
	}
	all = append(all, phase{path: "kubelet-config", summary: "Write this node's kubelet config", flags: edits})
	if first {
		all = append(all, phase{path: "bootstrap-token", summary: "Update the rights with which nodes join"})
	}
	return append(all,
		phase{path: "addon", summary: "Upgrade the addons, once every API server runs the new version"},
		phase{path: "addon/coredns", summary: "Upgrade CoreDNS, keeping its replicas and its Corefile", flags: "patches"},
		phase{path: "addon/kube-proxy", summary: "Upgrade kube-proxy", flags: "patches"},
		phase{path: "post-upgrade", summary: "Migrate the kubelet's flags and the Node's annotations"})
}

const upgradeEverywhere = "config dry-run kubeconfig"

func (a *app) upgradeApplyCommand() *cobra.Command {
	var f upgradeFlags
	return phased{
		phases: upgradePhases(true), flags: f.flagSet(), everywhere: upgradeEverywhere,
		run: func(cmd *cobra.Command, phase string, args []string) error {
			return a.runUpgrade(cmd, &f, true, phase, args)
		},
	}.attach(&cobra.Command{
		Use:   "apply [VERSION]",
		Short: "Upgrade the first control plane, and the cluster's config",
		Long: "Upgrade this control plane to VERSION, and store that as the cluster's version.\n" +
			"A failure is rolled back. After an interruption, run the same command again.",
		Args: cobra.MaximumNArgs(1),
	})
}

func (a *app) upgradeNodeCommand() *cobra.Command {
	var f upgradeFlags
	return phased{
		phases: upgradePhases(false), everywhere: upgradeEverywhere,
		flags: f.only(upgradeEverywhere + " skip-phases ignore-preflight-errors timings patches output etcd-upgrade certificate-renewal " + edits.DiscardFlag),
		run: func(cmd *cobra.Command, phase string, args []string) error {
			return a.runUpgrade(cmd, &f, false, phase, args)
		},
	}.attach(&cobra.Command{
		Use:   "node",
		Short: "Bring another node up to the cluster's version",
		Long:  "Bring this node, a further control plane or a worker, up to the version that `upgrade apply` stored.",
		Args:  cobra.NoArgs,
	})
}

func (a *app) runUpgrade(cmd *cobra.Command, f *upgradeFlags, first bool, phase string, args []string) error {
	if err := a.useOutput(f.output); err != nil {
		return err
	}
	settings, err := a.loadUpgradeConfig(f)
	if err != nil {
		return err
	}
	file := settings.Apply
	if n := settings.Node; !first {
		file = config.UpgradeApplyConfiguration{
			CertificateRenewal: n.CertificateRenewal, DryRun: n.DryRun, EtcdUpgrade: n.EtcdUpgrade, IgnorePreflightErrors: n.IgnorePreflightErrors,
			SkipPhases: n.SkipPhases, Patches: n.Patches, ImagePullPolicy: n.ImagePullPolicy, ImagePullSerial: n.ImagePullSerial,
		}
	}
	options := a.upgradeOptions(cmd, f, file, settings.Timeouts, args)
	if options.Options, err = a.options(cmd, &f.runFlags, upgradePhases(first), phase, file.DryRun != nil && *file.DryRun, file.SkipPhases); err != nil {
		return err
	}
	if options.Trial, options.Rehearse = f.trial, f.rehearse; f.reversible {
		options.Trial = upgrade.Begin
	}
	if options.First = first; f.trial != "" {
		if options.Version = ""; !f.yes {
			options.Confirm = a.ui.Confirm
		}
	} else if first {
		if options.Version == "" && phase == "" {
			return finding.Errorf("", "no version to upgrade to is named").
				Next("run `%s VERSION`, or set apply.kubernetesVersion in --config; `%s upgrade plan` suggests one", cmd.CommandPath(), a.name)
		}
		options.Version = cmp.Or(options.Version, os.Getenv(config.KubeadmVersionEnv))
		if !f.yes && !options.Allowed.Force {
			options.Confirm = a.ui.Confirm
		}
	}
	defer a.printTimings(&f.runFlags)
	result, err := upgrade.Run(cmd.Context(), options)
	a.warnOfExpiry() // afterwards, since an upgrade renews
	switch {
	case err != nil:
		return err
	case options.DryRun:
		return a.finishDryRun(result)
	case a.ui.JSON:
		return a.ui.Result(result)
	case result.HeldBack:
		a.printTrial(result, first)
	case phase == "":
		a.printUpgraded(result, first)
	}
	return nil
}

func (a *app) printUpgraded(result upgrade.Result, first bool) {
	if result.ControlPlane {
		a.ui.Printf("\nSUCCESS! The control plane of %s runs %s.\n", result.Node, result.Version)
	} else {
		a.ui.Printf("\nSUCCESS! The kubelet's files on %s are ready for %s.\n", result.Node, result.Version)
	}
	if len(result.Behind) > 0 {
		a.ui.Printf("Next, run `%s upgrade node` on %s, one at a time.\n", a.name, strings.Join(result.Behind, ", "))
	}
	if release.Differ(result.Kubelet, result.Version) {
		a.ui.Printf("The kubelet here is %s: drain the node, install %s, and restart the kubelet.\n", result.Kubelet, result.Version)
	} else {
		a.ui.Printf("Restart the kubelet, if you have not yet, so that it reads its new files.\n")
	}
	if first {
		a.ui.Printf("On each worker, run `%s upgrade node` and do the same.\n", a.name)
	}
}
