package member

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// manifest is the static pod of a joining member.
type manifest interface {
	// planStart has the kubelet run the member, as one of cluster.
	planStart(ctx context.Context, v plan.View, cluster []render.EtcdMember) ([]plan.Change, error)
	// planWithdraw keeps the kubelet from running it.
	planWithdraw(v plan.View) ([]plan.Change, error)
}

// renderedManifest is a new control plane's, which follows from the Spec.
type renderedManifest struct{ spec *config.Spec }

func (m renderedManifest) planStart(ctx context.Context, v plan.View, cluster []render.EtcdMember) ([]plan.Change, error) {
	host, err := staticpod.Host(v, m.spec)
	if err != nil {
		return nil, err
	}
	pod, err := host.EtcdPod(m.spec, cluster)
	if err != nil {
		return nil, err
	}
	return staticpod.PlanPod(ctx, v, m.spec, pod)
}

func (m renderedManifest) planWithdraw(plan.View) ([]plan.Change, error) {
	return []plan.Change{plan.File{Path: m.spec.Layout.Manifest(layout.Etcd), Remove: true, Owes: []string{kubelet.Owed}}}, nil
}

// keptManifest is a returning control plane's. Only the flags that name the cluster change, and it never leaves the disk.
type keptManifest struct {
	spec *config.Spec
	pod  *corev1.Pod
}

func (m keptManifest) planStart(ctx context.Context, v plan.View, cluster []render.EtcdMember) ([]plan.Change, error) {
	if len(cluster) == 0 { // a founder that has kept its data
		return nil, nil
	}
	pod := Joining(m.pod, cluster)
	return staticpod.Replacement{Spec: m.spec, Component: layout.Etcd, Pod: pod, NotInService: true, EndsHold: true}.Plan(ctx, v)
}

func (m keptManifest) planWithdraw(v plan.View) ([]plan.Change, error) {
	return staticpod.PlanHold(v, m.spec.Layout, layout.Etcd)
}

// Joining is a copy of an etcd pod that joins the members, of which it is one.
func Joining(pod *corev1.Pod, cluster []render.EtcdMember) *corev1.Pod {
	entries := make([]string, len(cluster))
	for i, member := range cluster {
		entries[i] = member.Name + "=" + member.PeerURL
	}
	joining := pod.DeepCopy()
	setFlag(joining, "initial-cluster", strings.Join(entries, ","))
	setFlag(joining, "initial-cluster-state", "existing")
	return joining
}

// Dialling is a copy of an API server's pod that finds etcd at these client URLs.
func Dialling(server *corev1.Pod, urls []string) *corev1.Pod {
	dialling := server.DeepCopy()
	setFlag(dialling, "etcd-servers", strings.Join(urls, ","))
	return dialling
}

// setFlag replaces each --name=value of the pod's own container, or adds one.
func setFlag(pod *corev1.Pod, name, value string) {
	own := render.MainContainer(pod).Name
	container := &pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == own })]
	prefix, found := "--"+name+"=", false
	for _, words := range [][]string{container.Command, container.Args} {
		for i, word := range words {
			if strings.HasPrefix(word, prefix) {
				words[i], found = prefix+value, true
			}
		}
	}
	switch {
	case found:
	case len(container.Args) > 0:
		container.Args = append(container.Args, prefix+value)
	default:
		container.Command = append(container.Command, prefix+value)
	}
}
