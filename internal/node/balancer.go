package node

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	balancerURL = "https://" + config.BalancerEndpoint
	// balancerStart allows for a kubelet that notices a manifest only at its next look.
	balancerStart = 2 * time.Minute
)

// runsBalancer leaves out Windows, for which HAProxy has no image.
func runsBalancer(spec *config.Spec) bool { return spec.Balanced() && !spec.Layout.Windows() }

func balancerOnDisk(v plan.View, l layout.Layout) render.Balancer {
	manifest, _ := v.ReadFile(l.Manifest(layout.Balancer))
	return render.BalancerIn(manifest)
}

// backendAt is zero for a URL that names its host.
func backendAt(url string) netip.AddrPort {
	server, _ := netip.ParseAddrPort(strings.TrimPrefix(url, "https://"))
	return server
}

func ownBackend(spec *config.Spec) netip.AddrPort { return backendAt(spec.LocalAPIURL()) }

// planBalancer has the image there before the old pod stops.
func planBalancer(ctx context.Context, v plan.View, spec *config.Spec, wanted render.Balancer) ([]plan.Change, error) {
	old := balancerOnDisk(v, spec.Layout)
	if old.PodName() == wanted.PodName() {
		return nil, nil
	}
	if len(wanted.Backends) == 0 {
		return nil, finding.Errorf(diagnose.BalancerFinding, "the cluster stores no list of its API servers").
			Next("run `%s balancer set --store --backends IP:PORT,...` on a control plane", spec.Program)
	}
	var changes []plan.Change
	var err error
	if old.Image != wanted.Image {
		if changes, err = planImages(ctx, v, spec, []string{wanted.Image}); err != nil {
			return nil, err
		}
	}
	manifest, err := render.Manifest(wanted.Pod())
	return append(changes, plan.File{Path: spec.Layout.Manifest(layout.Balancer), Content: manifest, Mode: 0o600, DirMode: 0o700}), err
}

// waitBalancer waits for the pod that the node's manifest describes, if there is one.
func waitBalancer(ctx context.Context, v plan.View, spec *config.Spec) error {
	wanted, began := balancerOnDisk(v, spec.Layout), time.Now()
	if wanted.Image == "" {
		return nil
	}
	return wait.Until(ctx, balancerStart, func(ctx context.Context) error {
		hopeless, err := diagnose.Balancer(ctx, spec.Node.CRISocket, spec.Node.Name, wanted, began)
		if hopeless {
			return wait.Stop(err)
		}
		return err
	})
}

func backendsPath() kube.Path { return kube.ConfigMaps.System().Named(layout.Balancer) }

func parseStoredBackends(text string) (render.Backends, error) {
	if text == "" {
		return nil, nil
	}
	backends, err := render.ParseStoredBackends(text)
	if err != nil {
		return nil, finding.Errorf(diagnose.BalancerFinding, "%v", err).Next("write it anew with `slipway balancer set --store --backends IP:PORT,...` on a control plane")
	}
	return backends, nil
}

// StoredBackends is the cluster's list of its API servers. It is empty when there is none.
func StoredBackends(ctx context.Context, client *kube.Client) (render.Backends, error) {
	text, err := storedValue(ctx, client, layout.Balancer, render.BackendsKey, true)
	if err != nil {
		return nil, err
	}
	return parseStoredBackends(text)
}

// viewBackends is StoredBackends as a run has left it.
func viewBackends(ctx context.Context, v plan.View) (render.Backends, error) {
	stored, err := kube.Read[corev1.ConfigMap](ctx, v, backendsPath())
	if err != nil || stored == nil {
		return nil, err
	}
	return parseStoredBackends(stored.Data[render.BackendsKey])
}

// planBackendsEdit changes the stored list, but never to an empty one. It reads the list once,
// so that control planes which join at the same moment do not drop each other.
func planBackendsEdit(ctx context.Context, v plan.View, edit func(render.Backends) render.Backends) ([]plan.Change, error) {
	var found bool
	var damage error
	changes, err := kube.Edit(ctx, v, backendsPath(), func(stored *corev1.ConfigMap) {
		var backends render.Backends
		found = true
		backends, damage = parseStoredBackends(stored.Data[render.BackendsKey])
		if backends = edit(backends); len(backends) > 0 {
			stored.Data = render.StoredBackends(backends)[0].(*corev1.ConfigMap).Data
		}
	})
	if err == nil && !found {
		first := edit(nil)
		if len(first) == 0 {
			return nil, nil
		}
		changes, err = kube.Add(render.StoredBackends(first)[0])
	}
	if err := cmp.Or(err, damage); err != nil {
		return nil, err
	}
	rights, err := kube.Apply(ctx, v, render.StoredBackends(nil)[1:]...)
	return append(changes, rights...), err
}

// planAnnounceListed moves cluster-info off an address that is not on the stored list.
func planAnnounceListed(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	backends, err := viewBackends(ctx, v)
	if len(backends) == 0 {
		return nil, err
	}
	own := ownBackend(spec)
	if !slices.Contains(backends, own) {
		own = backends[0]
	}
	return planAnnounce(ctx, v, "https://"+own.String(), func(server string) bool { return !slices.Contains(backends, backendAt(server)) })
}
