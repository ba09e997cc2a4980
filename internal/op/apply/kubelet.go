package apply

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/files"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/kubelet/inplace"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

const registerTaintsFlag = "register-with-taints"

func (a *pass) kubeletSteps() []plan.Step {
	return []plan.Step{
		{Name: "kubelet/kubeconfig", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return a.planKubeconfigs(v, layout.KubeletConf)
		}},
		{Name: "kubelet/files", Plan: a.planKubeletFiles},
		{Name: "kubelet/files/in-place", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return inplace.Plan(v, a.wanted) }},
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
		case !spec.ReadByKubelet(file.Path):
			return true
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
	a.kubeletChange = kubelet.ChangeIn(v, a.wanted)
	if !v.Owed(kubelet.Owed) && a.kubeletActive && !a.kubeletIsStale(ctx, v) {
		return nil, nil
	}
	a.willRestart(diagnose.Kubelet)
	if err := v.InPreview().Judge(a.kubeletChange.Check(v).Ignoring(a.Ignored)); err != nil {
		return nil, err
	}
	// Without a restart that is owed, nothing tells which settings the kubelet had before.
	a.kubeletKeepsPods = v.Owed(kubelet.Owed) && !files.WroteKubeletDropIn(v, a.wanted) && kubelet.KeepsPods(v, a.wanted)
	return kubelet.PlanRestart(ctx, v, a.wanted, true)
}

// kubeletIsStale reports a kubelet that started before its files were written, unless it shows that it runs them anyway.
func (a *pass) kubeletIsStale(ctx context.Context, v plan.View) bool {
	if why := kubelet.StaleFlags(ctx, v, a.wanted); why != "" {
		v.InPreview().Notef("%s", why)
		return true
	}
	file := a.wanted.KubeletConfigFile()
	content, _ := v.ReadFile(file) // a kubelet need not have one
	unused, err := kubelet.Unused(ctx, a.reader, a.wanted.Node.Name, kubelet.Comparable(a.wanted, config.ParseDocument(content).Meaning()))
	switch {
	case !kubelet.StartedBefore(ctx, file):
		for _, setting := range unused {
			v.InPreview().Warn(kubelet.NotUsing(setting))
		}
	case err != nil:
		v.InPreview().Notef("the kubelet has run since before %s was written", file)
		return true
	case len(unused) > 0:
		v.InPreview().Notef("the kubelet has not read %s since it changed: %s", file, strings.Join(unused, "; "))
		return true
	}
	return false
}

// proveKubelet checks that the kubelet runs with what this run has changed. Only a control plane may also ask for its live config.
func (a *pass) proveKubelet(ctx context.Context, v plan.View) error {
	if a.kubeletChange.Empty() || a.wanted.Layout.Windows() {
		return nil
	}
	found, err := a.kubeletChange.Prove(ctx, v)
	if err != nil {
		found = finding.List{finding.Warnf(kubelet.OverrideFinding, "the kubelet has restarted, but its process cannot be read").Quoting(err.Error())}
	}
	if found.Err() == nil && a.wanted.ControlPlane && len(a.kubeletChange.Settings) > 0 {
		client, err := a.connect()
		if err != nil {
			return err
		}
		found = append(found, kubelet.ProveLive(ctx, client, a.wanted.Node.Name, a.kubeletChange.Settings)...)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(found) == 0 {
		v.Notef("the kubelet runs with its new settings")
	}
	return v.Judge(found.Ignoring(a.Ignored))
}
