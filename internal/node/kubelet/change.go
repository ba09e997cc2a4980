package kubelet

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kubeletsetup"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// OverrideFinding names a setting that the kubelet does not use, or cannot be given.
const OverrideFinding = "KubeletOverride"

// Change is what an operation has written to the files that the kubelet reads.
type Change struct {
	spec *config.Spec
	// Settings are the new values in its config, as in a Document's Meaning. Those that the live config need not show are left out.
	Settings map[string]string
	// flags are the new values by name. One that was removed has none.
	flags map[string][]string
	// configChanged is also set when fields were only removed.
	configChanged bool
}

// ChangeIn compares the kubelet's files with what they were before the operation.
func ChangeIn(v plan.View, spec *config.Spec) Change {
	before, after := filesOf(spec, original(v)), filesOf(spec, v.ReadFile)
	c := Change{spec: spec, Settings: Comparable(spec, after.settings), flags: map[string][]string{}}
	c.configChanged = !maps.Equal(before.settings, after.settings)
	maps.DeleteFunc(c.Settings, func(key, value string) bool { return before.settings[key] == value })
	for _, flags := range []map[string][]string{before.flags, after.flags} {
		for name := range flags {
			if !slices.Equal(before.flags[name], after.flags[name]) {
				c.flags[name] = after.flags[name]
			}
		}
	}
	return c
}

// Empty reports that no setting and no flag has changed.
func (c Change) Empty() bool { return !c.configChanged && len(c.flags) == 0 }

// files is what a kubelet gets from those of its files that slipway writes.
type files struct {
	settings map[string]string
	flags    map[string][]string
}

func filesOf(spec *config.Spec, read func(string) ([]byte, error)) files {
	settings, _ := read(spec.KubeletConfigFile()) // a file that is missing has no settings
	return files{settings: config.ParseDocument(settings).Meaning(), flags: ValuesByName(kubeletsetup.FlagsOf(spec, read))}
}

func original(v plan.View) func(string) ([]byte, error) {
	return func(file string) ([]byte, error) {
		if content := v.Original(file); content != nil {
			return content, nil
		}
		return nil, os.ErrNotExist
	}
}

// ValuesByName gives each flag's values, in their order.
func ValuesByName(flags []config.Arg) map[string][]string {
	values := map[string][]string{}
	for _, flag := range flags {
		name := kubeletsetup.FlagName(flag.Name)
		values[name] = append(values[name], flag.Value)
	}
	return values
}

// AskedFlags are those that the config names, with the values that the kubelet is to get.
func AskedFlags(spec *config.Spec) []config.Arg {
	named := slices.Concat(spec.Settings.ClusterKubeletArgs, spec.Node.KubeletExtraArgs)
	return slices.DeleteFunc(render.ParseKubeletFlagsOn(spec.Layout, render.KubeletFlags(spec, false)), func(flag config.Arg) bool {
		_, isNamed := config.ArgValue(named, flag.Name)
		return !isNamed
	})
}

// Check finds, before the restart, what would keep the kubelet from using the change.
func (c Change) Check(v plan.View) finding.List {
	if c.spec.Layout.Windows() {
		return nil
	}
	disk := kubeletsetup.Through(v.ReadFile)
	flags := kubeletsetup.ReadService(disk).Flags
	return c.report("the kubelet would not use its new settings", c.overrides(disk, flags))
}

// Prove holds the process to the change. Its flags and the files that it has read at its start are all that it goes by.
func (c Change) Prove(ctx context.Context, v plan.View) (finding.List, error) {
	running, err := kubeletsetup.ProcessFlags(ctx)
	if err != nil {
		return nil, err
	}
	var flags []kubeletsetup.Flag
	for _, flag := range running {
		flags = append(flags, kubeletsetup.Flag{Arg: flag, File: "its command line"})
	}
	faults := c.overrides(kubeletsetup.Through(v.ReadFile), flags)
	values := ValuesByName(running)
	for _, name := range slices.Sorted(maps.Keys(c.flags)) {
		if slices.ContainsFunc(c.flags[name], func(value string) bool { return !slices.Contains(values[name], value) }) {
			faults = append(faults, "it runs without the new --"+name)
		}
	}
	if c.configChanged {
		faults = append(faults, unreadConfig(ctx, c.spec.KubeletConfigFile(), running)...)
	}
	return c.report("the kubelet does not use its new settings", faults), nil
}

func unreadConfig(ctx context.Context, file string, running []config.Arg) []string {
	written, err := os.Stat(file)
	if err != nil {
		return []string{err.Error()}
	}
	if read, err := os.Stat(kubeletsetup.ConfigFile(running)); err != nil || !os.SameFile(read, written) {
		return []string{"it was not started with --config=" + file}
	}
	if StartedBefore(ctx, file) {
		return []string{"it has run since before " + file + " was written"}
	}
	return nil
}

// StartedBefore reports a kubelet that has run since before a file was written.
func StartedBefore(ctx context.Context, file string) bool {
	started := Status(ctx).Since
	info, err := os.Stat(file)
	// Some service managers give the start only to the second.
	return err == nil && !started.IsZero() && info.ModTime().After(started.Add(time.Second))
}

func (c Change) report(summary string, faults []string) finding.List {
	if len(faults) == 0 {
		return nil
	}
	return finding.List{finding.Errorf(OverrideFinding, "%s", summary).Quoting(faults...).
		Next("remove what overrides them, and run the same command again")}
}

// overrides words each part of the change over which one of the kubelet's flags or drop-in files wins.
func (c Change) overrides(disk kubeletsetup.Disk, flags []kubeletsetup.Flag) (faults []string) {
	last := map[string]kubeletsetup.Flag{}
	var args []config.Arg
	for _, flag := range flags {
		flag.Name = kubeletsetup.FlagName(flag.Name)
		last[flag.Name] = flag
		args = append(args, flag.Arg)
	}
	for _, name := range slices.Sorted(maps.Keys(last)) {
		flag := last[name]
		// The kubelet adds up the flags that hold pairs or taints.
		if asked := c.flags[name]; len(asked) > 0 && !slices.Contains(asked, flag.Value) && !strings.ContainsAny(flag.Value, "=<:") {
			faults = append(faults, fmt.Sprintf("--%s is given again in %s", name, flag.File))
		}
		for _, key := range slices.Sorted(maps.Keys(c.Settings)) {
			if sets(flag.Arg, key) && flag.Value != strings.Trim(c.Settings[key], `["]`) {
				faults = append(faults, fmt.Sprintf("%s gives way to --%s in %s", key, name, flag.File))
			}
		}
	}
	dropIns, _ := kubeletsetup.DropIns(disk, args) // the kubelet says so if it cannot read them
	winners := map[string]string{}
	for _, file := range dropIns {
		document, _ := kubeletsetup.ReadConfig(disk, file)
		for key, value := range document.Meaning() {
			delete(winners, key)
			if wanted, changes := c.Settings[key]; changes && wanted != value {
				winners[key] = file
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(winners)) {
		faults = append(faults, fmt.Sprintf("%s gives way to %s", key, winners[key]))
	}
	return faults
}

// fieldsOfFlags has the flags that are not named as their fields.
var fieldsOfFlags = map[string]string{
	"anonymous-auth": "authentication.anonymous.enabled", "authentication-token-webhook": "authentication.webhook.enabled",
	"authorization-mode": "authorization.mode", "client-ca-file": "authentication.x509.clientCAFile",
	"event-qps": "eventRecordQPS", "registry-qps": "registryPullQPS", "pod-max-pids": "podPidsLimit",
	"image-gc-high-threshold": "imageGCHighThresholdPercent", "image-gc-low-threshold": "imageGCLowThresholdPercent",
	"minimum-image-ttl-duration": "imageMinimumGCAge", "pod-manifest-path": "staticPodPath", "reserved-cpus": "reservedSystemCPUs",
	"rotate-server-certificates": "serverTLSBootstrap", "v": "logging.verbosity", "logging-format": "logging.format",
}

// sets reports whether a flag takes the place of a field of the config.
func sets(flag config.Arg, key string) bool {
	top, rest, _ := strings.Cut(key, ".")
	if top == "featureGates" { // the flag replaces only the gates that it names
		return flag.Name == "feature-gates" && strings.Contains(","+flag.Value, ","+rest+"=")
	}
	return fieldsOfFlags[flag.Name] == key || strings.EqualFold(strings.ReplaceAll(flag.Name, "-", ""), top)
}

// StaleFlags says why a running kubelet may not have the flags that its files give it now, or is "".
func StaleFlags(ctx context.Context, v plan.View, spec *config.Spec) string {
	if !spec.Facts.Kubelet.OtherFlags {
		if file := spec.Layout.KubeletFlags(); StartedBefore(ctx, file) {
			return "the kubelet has run since before " + file + " was written"
		}
		return ""
	}
	service := kubeletsetup.ReadService(kubeletsetup.Through(v.ReadFile))
	running, err := kubeletsetup.ProcessFlags(ctx)
	if err != nil || !service.Understood || maps.EqualFunc(ValuesByName(running), ValuesByName(service.Args()), slices.Equal) {
		return ""
	}
	return "the kubelet runs with other flags than its service gives it now"
}
