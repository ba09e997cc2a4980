package files

import (
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/readers"
	"slipway/internal/render"
)

// readersOf returns a function that names the restarts which a change of a file makes necessary.
// The API server reloads some of its files, but only a restart proves that it can start with them.
func readersOf(spec *config.Spec, read func(string) ([]byte, error)) (func(file string) []string, error) {
	readBy := map[string][]string{}
	note := func(reader string, visit func(readers.Open)) {
		for _, file := range readers.Collect(read, visit) {
			readBy[file] = append(readBy[file], reader)
		}
	}
	for _, component := range spec.Components() {
		pod, err := render.StaticPod(spec, component)
		if err != nil {
			return nil, err
		}
		note(component, func(open readers.Open) { open.Pod(pod) })
	}
	settings, err := render.KubeletConfig(spec)
	if err != nil {
		return nil, err
	}
	flags := render.KubeletArgs(spec, false)
	read = Set{{Path: spec.Layout.KubeletConfig(), Content: settings}}.Over(read)
	note(kubelet.Owed, func(open readers.Open) {
		open.File(spec.Layout.KubeletConfig())
		open.Flags(flags)
	})
	dropIns, _ := config.ArgValue(flags, "config-dir")
	return func(file string) []string {
		switch {
		case file == containerd.ConfigFile:
			return []string{containerd.Owed}
		case readers.Below(file, "/etc/default/kubelet", "/etc/sysconfig/kubelet", "/etc/systemd/system/kubelet.service.d") ||
			dropIns != "" && readers.Below(file, dropIns):
			return []string{kubelet.Owed}
		}
		return readBy[file]
	}, nil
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
