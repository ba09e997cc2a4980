package apply

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/files"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	phaseKubelet = "kubelet"
	// kubeletOverride names a setting that the kubelet has read and does not use.
	kubeletOverride = "KubeletOverride"

	registerTaintsFlag = "register-with-taints"
)

func (a *pass) kubeletSteps() []plan.Step {
	return []plan.Step{
		{Name: "kubelet/kubeconfig", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return a.planKubeconfigs(v, layout.KubeletConf)
		}},
		{Name: "kubelet/files", Plan: a.planKubeletFiles},
		{Name: "kubelet/service", Plan: a.planKubeletRestart, Wait: func(ctx context.Context, v plan.View) error {
			return a.node.Watcher(v, a.wanted).Kubelet(ctx)
		}},
	}
}

// planKubeletFiles leaves the files alone when they mean what either tool, in some release, would write.
func (a *pass) planKubeletFiles(_ context.Context, v plan.View) ([]plan.Change, error) {
	r := a.wanted.Release
	for _, builder := range r.KubeletBuilders() {
		past := *a.wanted
		past.Release, _ = release.For(release.Keys{ControlPlane: r.Kubernetes(), Kubelet: r.Kubelet(), Kubeadm: builder}) // Builders are all supported
		if changes, err := changedKubeletFiles(v, &past); err == nil && len(changes) == 0 {
			return nil, nil
		}
	}
	changes, err := changedKubeletFiles(v, a.wanted)
	for i, change := range changes {
		if file, isFile := change.(plan.File); isFile && file.Path == a.wanted.Layout.KubeletFlags() && !a.wanted.Layout.Windows() {
			old, _ := v.ReadFile(file.Path) // a missing file has nothing to keep
			file.Content = render.KeepingOtherLines(old, file.Content)
			changes[i] = file
		}
	}
	return changes, err
}

func changedKubeletFiles(v plan.View, spec *config.Spec) ([]plan.Change, error) {
	changes, err := kubelet.PlanFiles(spec)
	return slices.DeleteFunc(changes, func(change plan.Change) bool {
		file, isFile := change.(plan.File)
		old, err := v.ReadFile(file.Path)
		switch {
		case !isFile || err != nil:
			return false
		case file.Path == spec.Layout.KubeletFlags():
			return bytes.Equal(old, file.Content) || !spec.Layout.Windows() && slices.Equal(flagsThatMatter(old), flagsThatMatter(file.Content))
		}
		return maps.Equal(config.ParseDocument(old).Meaning(), config.ParseDocument(file.Content).Meaning())
	}), err
}

// flagsThatMatter leaves out the taints, which a kubelet uses only when it makes its Node.
func flagsThatMatter(content []byte) []config.Arg {
	flags := slices.DeleteFunc(render.ParseKubeletFlags(content), func(flag config.Arg) bool { return flag.Name == registerTaintsFlag })
	slices.SortStableFunc(flags, func(a, b config.Arg) int { return strings.Compare(a.Name, b.Name) })
	return flags
}

func (a *pass) planKubeletRestart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !v.Owed(kubelet.Owed) && a.kubeletActive && !a.kubeletIsStale(ctx, v) {
		return nil, nil
	}
	a.willRestart(diagnose.Kubelet)
	// Without a restart that is owed, nothing tells which settings the kubelet had before.
	a.kubeletKeepsPods = v.Owed(kubelet.Owed) && !files.WroteKubeletDropIn(v, a.wanted) && kubelet.KeepsPods(v, a.wanted.Layout)
	return kubelet.PlanRestart(ctx, v, a.wanted, true)
}

// kubeletIsStale reports a kubelet that started before its files were written, unless it shows that it runs them anyway.
func (a *pass) kubeletIsStale(ctx context.Context, v plan.View) bool {
	// Some service managers give the start only to the second.
	started := kubelet.Status(ctx).Since
	newer := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && !started.IsZero() && info.ModTime().After(started.Add(time.Second))
	}
	flags, settings := a.wanted.Layout.KubeletFlags(), a.wanted.Layout.KubeletConfig()
	if newer(flags) {
		v.InPreview().Notef("the kubelet has run since before %s was written", flags)
		return true
	}
	unused, err := a.unusedSettings(ctx, v, a.reader)
	switch {
	case !newer(settings):
		for _, path := range slices.Sorted(maps.Keys(unused)) {
			v.InPreview().Warn(a.overridden(unused[path]))
		}
	case err != nil:
		v.InPreview().Notef("the kubelet has run since before %s was written", settings)
		return true
	case len(unused) > 0:
		v.InPreview().Notef("the kubelet has not read %s since it changed: %s", settings, strings.Join(slices.Sorted(maps.Values(unused)), "; "))
		return true
	}
	return false
}

// unusedSettings words each setting in the kubelet's config file that the running kubelet does not have, by its path.
// A node's own credentials may not ask for them.
func (a *pass) unusedSettings(ctx context.Context, v plan.View, client *kube.Client) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, node.ReadPatience)
	defer cancel()
	answer, err := kube.Get[struct {
		Config config.Document `json:"kubeletconfig"`
	}](ctx, client, kube.Nodes.Named(a.wanted.Node.Name)+"/proxy/configz")
	if err != nil {
		return nil, err
	}
	content, err := v.ReadFile(a.wanted.Layout.KubeletConfig())
	live, unused := answer.Config.Meaning(), map[string]string{}
	for path, value := range config.ParseDocument(content).Meaning() {
		if running, shown := live[path]; running != value && !a.mayDiffer(path) {
			if !shown {
				running = "unset"
			}
			unused[path] = fmt.Sprintf("%s is %s, not %s", path, running, value)
		}
	}
	return unused, err
}

// mayDiffer reports a setting that the node's own flags override, or that the kubelet hides or takes from the runtime.
func (a *pass) mayDiffer(path string) bool {
	field, _, _ := strings.Cut(strings.ToLower(path), ".")
	return field == "cgroupdriver" || field == "staticpodurlheader" || slices.ContainsFunc(render.KubeletArgs(a.wanted, false), func(flag config.Arg) bool {
		return strings.ReplaceAll(flag.Name, "-", "") == field || flag.Name == "v" && path == "logging.verbosity"
	})
}

func (a *pass) overridden(settings ...string) finding.Finding {
	return finding.Errorf(kubeletOverride, "the kubelet does not use all of %s", a.wanted.Layout.KubeletConfig()).Quoting(settings...).
		Next("remove what overrides it: a flag in the kubelet's service or in /etc/default/kubelet, or a file in its --config-dir")
}

// checkLiveKubelet returns the check that the settings which this run changes are those that the kubelet runs with.
func (a *pass) checkLiveKubelet(before plan.View) func(context.Context, plan.View) error {
	path := a.wanted.Layout.KubeletConfig()
	content, _ := before.ReadFile(path)
	if before.Wrote(path) {
		content, _ = render.KubeletConfig(a.running)
	}
	old := config.ParseDocument(content).Meaning()
	return func(ctx context.Context, v plan.View) error {
		if !v.Wrote(path) || !a.wanted.ControlPlane {
			return nil
		}
		client, err := a.connect()
		if err != nil {
			return err
		}
		var unused map[string]string
		err = wait.Until(ctx, balancer.Patience, func(ctx context.Context) (err error) {
			unused, err = a.unusedSettings(ctx, v, client)
			return err
		})
		if err != nil {
			v.Warn(finding.Warnf(kubeletOverride, "the kubelet has restarted, but its live config cannot be read").Quoting(err.Error()))
			return ctx.Err()
		}
		written, _ := v.ReadFile(path)
		next := config.ParseDocument(written).Meaning()
		maps.DeleteFunc(unused, func(setting, _ string) bool { return old[setting] == next[setting] })
		if len(unused) == 0 {
			v.Notef("the kubelet runs with its new settings")
			return nil
		}
		return v.Judge(finding.List{a.overridden(slices.Sorted(maps.Values(unused))...)}.Ignoring(a.Ignored))
	}
}
