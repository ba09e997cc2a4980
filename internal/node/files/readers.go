package files

import (
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/kubeletsetup"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/node/kubelet"
	"slipway/internal/patch"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/readers"
	"slipway/internal/render"
)

// reader is something on a node that reads files.
type reader struct {
	name string
	// restarts is set when a change of one of its files owes a restart under that name.
	// The API server reloads some of its files, but only a restart proves that it can start with them.
	restarts bool
	reads    func(file string) bool
}

// readerTable lists all that reads files on a node.
type readerTable []reader

// of names the readers of a file.
func (t readerTable) of(file string) (names []string) {
	for _, r := range t {
		if r.reads(file) && !slices.Contains(names, r.name) {
			names = append(names, r.name)
		}
	}
	return names
}

// restartsFor names the restarts that a change of a file makes necessary.
func (t readerTable) restartsFor(file string) []string {
	return slices.DeleteFunc(slices.Clone(t), func(r reader) bool { return !r.restarts }).of(file)
}

// readersOf makes the table for a node that runs the Spec. read gives the files as they will be.
func readersOf(spec *config.Spec, read func(string) ([]byte, error)) (readerTable, error) {
	settings, err := render.KubeletConfig(spec)
	if err != nil {
		return nil, err
	}
	read = Set{{Path: spec.Layout.KubeletConfig(), Content: settings}}.Over(read)
	flags := render.KubeletArgs(spec, false)
	var environment []string
	if spec.Facts.Kubelet.OtherFlags {
		service := kubeletsetup.ReadService(kubeletsetup.Through(read))
		flags, environment = append(service.Args(), flags...), service.EnvironmentFiles
	}
	reached := func(visit func(readers.Open)) func(string) bool {
		files := readers.Collect(read, visit)
		return func(file string) bool { return slices.Contains(files, file) }
	}
	var table readerTable
	for _, component := range spec.Components() {
		pod, err := render.StaticPod(spec, component)
		if err != nil {
			return nil, err
		}
		table = append(table, reader{name: component, restarts: true, reads: reached(func(open readers.Open) { open.Pod(pod) })})
	}
	table = append(table, readerTable{
		{name: kubelet.Owed, restarts: true, reads: func(file string) bool { return isKubeletDropIn(file, flags) || slices.Contains(environment, file) }},
		{name: kubelet.Owed, restarts: true, reads: reached(func(open readers.Open) {
			open.File(spec.Layout.KubeletConfig())
			open.File(spec.KubeletConfigFile())
			open.Flags(flags)
		})},
		{name: containerd.Owed, restarts: true, reads: func(file string) bool { return file == containerd.ConfigFile }},
		{name: "a registry in the Settings", reads: reached(func(open readers.Open) { open.Registries(spec.Settings.Registries) })},
		{name: "the scheduled backup", reads: reached(func(open readers.Open) {
			if spec.ControlPlane {
				open.Backups(spec.Settings.Backups)
			}
		})},
		{name: "a kubeconfig of the node", reads: reached(func(open readers.Open) {
			for _, kubeconfig := range pki.Kubeconfigs() {
				open.File(spec.Layout.Kubeconfig(kubeconfig.File))
			}
		})},
		{name: "the node's list of patches", reads: func(file string) bool {
			return slices.ContainsFunc(spec.Facts.Patches, func(p patch.File) bool { return p.Name == file })
		}},
	}...)
	// The manifests on the host include the operator's own static pods, and any flag that was added by hand.
	for _, pod := range node.Manifests(read, spec.Layout) {
		table = append(table, reader{name: pod.Name, reads: reached(func(open readers.Open) { open.Pod(pod) })})
	}
	return table, nil
}

// isKubeletDropIn reports a file that the kubelet or its service reads because of where it lies.
func isKubeletDropIn(file string, flags []config.Arg) bool {
	dropIns, _ := config.ArgValue(flags, "config-dir")
	return readers.Below(file, "/etc/default/kubelet", "/etc/sysconfig/kubelet", "/etc/systemd/system/kubelet.service.d") ||
		dropIns != "" && readers.Below(file, dropIns)
}

// WroteKubeletDropIn reports whether this operation has changed such a file.
func WroteKubeletDropIn(v plan.View, spec *config.Spec) bool {
	flags := render.KubeletArgs(spec, false)
	return slices.ContainsFunc(v.Written(), func(file string) bool { return isKubeletDropIn(file, flags) })
}

// Named are the operator's files that the control plane's manifests lead to, with their content.
func Named(v plan.View, spec *config.Spec) Set {
	var named Set
	for _, file := range readers.Collect(v.ReadFile, func(open readers.Open) {
		for _, component := range spec.Components() {
			if pod := node.Manifest(v, spec.Layout, component); pod != nil {
				open.Pod(pod)
			}
		}
	}) {
		if content, err := v.ReadFile(file); err == nil && !Managed(spec, file) {
			named = append(named, File{Path: file, Content: content})
		}
	}
	slices.SortFunc(named, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return named
}
