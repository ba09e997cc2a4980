// Package edits finds hand edits in a node's files, and saves the files before a change.
package edits

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/handedit"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

const (
	// Finding names a hand edit.
	Finding = "HandEdit"
	// DiscardFlag is the flag with which a command overwrites hand edits.
	DiscardFlag = "discard-edits"
)

// Find returns an error named HandEdit for each file with a setting that next would lose, and that no
// release of kubeadm or slipway would have written for current. Each one's SetBy is the file's path.
func Find(v plan.View, state node.State, current, next *config.Spec) (found finding.List, err error) {
	edited, err := Describe(v, state, current, next)
	for _, path := range node.RenderedFiles(next.Layout) {
		if edits, has := edited[path]; has {
			found = append(found, finding.Errorf(Finding, "%s has settings that the config does not give", path).
				Quoting(edits.Changes...).At(path).Next("%s", keepAdvice(edits)))
		}
	}
	return found, err
}

// Describe is Find's result as values, by the path of each edited file.
func Describe(v plan.View, state node.State, current, next *config.Spec) (map[string]handedit.Edits, error) {
	found := map[string]handedit.Edits{}
	for i, path := range node.RenderedFiles(next.Layout) {
		content, err := v.ReadFile(path)
		isKubelet := path == next.Layout.KubeletConfig()
		switch {
		case !next.ReadByKubelet(path):
			continue
		case !v.Exists(path) || !isKubelet && !slices.Contains(next.Components(), layout.StaticPods()[i]):
			continue
		case path == next.Layout.Manifest(layout.Etcd) && current.ExternalEtcd(): // no earlier config describes a member that has just come
			continue
		case err != nil:
			return nil, err
		case v.Wrote(path) || state.Rendered[path] == node.Hash(content):
			continue
		}
		var edits handedit.Edits
		if isKubelet {
			edits, err = kubeletEdits(content, current, next)
		} else {
			edits, err = manifestEdits(v, layout.StaticPods()[i], content, current, next)
		}
		if err != nil {
			return nil, err
		}
		if len(edits.Changes) > 0 {
			found[path] = edits
		}
	}
	return found, nil
}

// Judge stops at hand edits unless the operator chose to lose them. Callers of kubeadm expect it to go on.
// Whoever goes on past an edit calls SaveFiles first.
func Judge(v plan.View, edits finding.List, program string, discard bool) error {
	return v.Judge(Weigh(edits, program, discard))
}

// Weigh makes warnings of the edits that the run goes on past.
func Weigh(edits finding.List, program string, discard bool) finding.List {
	if !discard && program != "kubeadm" {
		return edits
	}
	edits = edits.Ignoring([]string{Finding})
	for i := range edits {
		edits[i].Summary += "; they are dropped, and the old file is saved"
		if discard {
			edits[i].Remedy = ""
		}
	}
	return edits
}

func keepAdvice(edits handedit.Edits) string {
	indented := func(text string) string {
		return "\n  " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
	}
	var advice string
	if edits.Cluster != "" {
		advice += "to keep them, add this to the ClusterConfiguration (`kubectl -n kube-system edit configmap kubeadm-config`, or `slipway apply -f`):" + indented(edits.Cluster)
	}
	for _, name := range slices.Sorted(maps.Keys(edits.Patches)) {
		advice += "to keep them on this node, save this as " + name + " in its patches folder (patches.directory, or --patches DIR):" + indented(edits.Patches[name])
	}
	return advice + "to lose them, pass --" + DiscardFlag
}

func kubeletEdits(content []byte, current, next *config.Spec) (handedit.Edits, error) {
	specs := []*config.Spec{next, current}
	for _, spec := range []*config.Spec{current, uncustomised(current)} {
		// The resolver may have been another then, and kubeadm adapts less to Windows than slipway does.
		other := *spec
		other.Facts.SystemdResolved, other.Layout = !spec.Facts.SystemdResolved, layout.Layout{}
		specs = append(specs, spec, &other)
		// The stored version moves on before a node's file does, and its kubelet may be further behind still.
		for _, version := range append(spec.Release.KubeletBuilders(), spec.Release.Kubelet()) {
			if past, err := release.For(release.Keys{ControlPlane: version}); err == nil {
				earlier := *spec
				earlier.Release = past
				specs = append(specs, &earlier)
			}
		}
	}
	var renderings [][]byte
	for _, spec := range specs {
		rendering, err := render.KubeletConfig(spec)
		if err != nil {
			return handedit.Edits{}, err
		}
		renderings = append(renderings, rendering)
	}
	edits, err := handedit.Kubelet(next.Layout, content, renderings)
	return unreadable(edits, err), nil
}

// unreadable counts a file that does not parse as edited.
func unreadable(edits handedit.Edits, err error) handedit.Edits {
	if err != nil {
		edits.Changes = []string{err.Error()}
	}
	return edits
}

func manifestEdits(v plan.View, component string, content []byte, current, next *config.Spec) (handedit.Edits, error) {
	file, err := render.ParseManifest(content)
	if err != nil {
		return unreadable(handedit.Edits{}, err), nil
	}
	host, err := staticpod.Host(v, next)
	if err != nil {
		return handedit.Edits{}, err
	}
	coming, err := host.StaticPod(next, component)
	if err != nil {
		return handedit.Edits{}, err
	}
	renderings := []*corev1.Pod{coming}
	for _, base := range []*config.Spec{current, uncustomised(current)} {
		for _, spec := range pastSpecs(v, base, file) {
			// The CA's key may have come or gone since, and a patch need not fit every release.
			for _, host.ExternalCA = range []bool{false, true} {
				if pod, err := host.StaticPod(spec, component); err == nil {
					renderings = append(renderings, pod)
				}
			}
		}
	}
	return handedit.Manifest(file, renderings)
}

// pastSpecs are those from which either tool may have rendered a manifest. The version is the manifest's own:
// the stored one moves on before the other control planes do.
func pastSpecs(v plan.View, base *config.Spec, file *corev1.Pod) []*config.Spec {
	keys, copied := release.Keys{ControlPlane: render.ActsAs(file), Kubelet: base.Release.Kubelet()}, *base
	if base, copied.Settings.Trial = &copied, nil; render.Emulated(file) != "" {
		base.Settings.Trial = &config.Trial{KubernetesVersion: render.ImageTag(file)}
	}
	if file.Name == layout.Etcd && !base.ExternalEtcd() {
		base, keys.Etcd, keys.ControlPlane = staticpod.WithEtcdTag(base, render.ImageTag(file)), render.ImageTag(file), ""
		if server := node.Manifest(v, base.Layout, layout.APIServer); server != nil {
			keys.ControlPlane = render.ActsAs(server)
		}
	}
	if _, err := release.For(keys); err != nil || keys.ControlPlane == "" {
		keys.ControlPlane = base.Release.Kubernetes()
	}
	own, _ := release.For(keys)
	var specs []*config.Spec
	for _, keys.Kubeadm = range own.Builders() {
		for _, program := range []string{"kubeadm", "slipway"} {
			spec := *base
			spec.Program = program
			spec.Release, _ = release.For(keys) // Builders are all supported
			specs = append(specs, &spec)
		}
	}
	specs[0].Timeouts.ControlPlaneComponentHealthCheck = StartupTimeout(v, base)
	return specs
}

// StartupTimeout reads back the one timeout of init that is stored, in every manifest's startup probe.
// It is the Spec's own unless the API components agree.
func StartupTimeout(v plan.View, spec *config.Spec) *metav1.Duration {
	var shared *corev1.Probe
	for _, component := range layout.APIComponents() {
		var probe *corev1.Probe
		if pod := node.Manifest(v, spec.Layout, component); pod != nil {
			probe = render.MainContainer(pod).StartupProbe
		}
		if shared = cmp.Or(shared, probe); probe == nil || probe.FailureThreshold != shared.FailureThreshold {
			return spec.Timeouts.ControlPlaneComponentHealthCheck
		}
	}
	return &metav1.Duration{Duration: time.Duration(shared.FailureThreshold*shared.PeriodSeconds) * time.Second}
}

// uncustomised is a Spec without what operators add. A file that agrees with it has only not caught up with the config.
func uncustomised(spec *config.Spec) *config.Spec {
	cluster, facts := spec.Cluster, spec.Facts
	cluster.APIServer.ControlPlaneComponent, cluster.ControllerManager, cluster.Scheduler = config.ControlPlaneComponent{}, config.ControlPlaneComponent{}, config.ControlPlaneComponent{}
	cluster.FeatureGates = nil
	if local := cluster.Etcd.Local; local != nil {
		cluster.Etcd.Local = &config.LocalEtcd{ImageMeta: local.ImageMeta, DataDir: local.DataDir}
	}
	facts.Patches, facts.ProxyEnv, facts.CACertDirs = nil, nil, nil
	var endpoint *config.APIEndpoint
	if spec.ControlPlane {
		endpoint = &spec.Endpoint
	}
	stored, _ := config.Marshal(cluster) // a ClusterConfiguration always encodes
	plain, _ := config.StoredSpec(facts, config.Stored{Cluster: string(stored)}, spec.Node, endpoint)
	return cmp.Or(plain, spec)
}

// Settled names the components whose manifest is one that either tool, in some release, would write for the Spec.
func Settled(v plan.View, spec *config.Spec) []string {
	host, err := staticpod.Host(v, spec)
	return slices.DeleteFunc(spec.Components(), func(component string) bool {
		old := node.Manifest(v, spec.Layout, component)
		if err != nil || old == nil || v.Wrote(spec.Layout.Manifest(component)) {
			return true
		}
		return !slices.ContainsFunc(pastSpecs(v, spec, old), func(past *config.Spec) bool {
			past.Timeouts = spec.Timeouts
			pod, err := host.StaticPod(past, component)
			if component == layout.Etcd {
				pod, err = host.EtcdPod(past, etcd.LocalOf(old).Joined)
			}
			return err == nil && render.SamePod(old, pod) && (component != layout.Etcd || render.ImageTag(old) == release.TagOf(spec.Image(component)))
		})
	})
}
