package takeover

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/pull"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// planChecks refuses all that can be known before the service stops. No flag lifts what would cost the member its data.
func (r *run) planChecks(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if obstacles := r.service.Obstacles(r.spec.Endpoint.AdvertiseAddress); len(obstacles) > 0 {
		return nil, obstacles
	}
	pod, err := render.EtcdPod(r.spec, nil)
	if err != nil {
		return nil, err
	}
	if refused := differences(r.spec, r.service, etcd.LocalOf(pod), render.ImageTag(pod)); len(refused) > 0 {
		return nil, refused
	}
	if _, err := readCA(v, r.service, r.spec.Cluster.CertificatesDir); err != nil {
		return nil, err
	}
	if r.hasPod(v) || r.node.Resumed() { // the member may be down, and going on is what brings it back
		return nil, nil
	}
	if !r.service.Running {
		return nil, finding.Errorf(etcdservice.Finding, "%s.service is down, so nothing would show that the pod is the same member", etcdservice.Unit).
			Next("start it with `systemctl start %s`, and run the same command again", etcdservice.Unit)
	}
	if _, err := r.meetMember(ctx); err != nil {
		return nil, err
	}
	if r.Coming != nil { // the checks of a new etcd host cover the rest
		return nil, nil
	}
	found := slices.Concat(check.Config(r.spec).With(finding.Error), diagnose.Watcher{Spec: r.spec}.Examine(ctx, diagnose.Kubelet))
	return nil, v.Judge(append(found.Ignoring(r.Ignored), check.SecondManifests(r.spec.Layout)...))
}

// differences goes by the pod, so it makes no difference whether a setting comes from a field, extraArgs or a patch.
func differences(spec *config.Spec, service *etcdservice.Service, pod etcd.Local, tag string) (refused finding.List) {
	keep := func(what, from, to, why string) {
		if from != to {
			refused = append(refused, staticpod.Refusal(what, from, to, why).At(spec.Place(config.ClusterKind, "etcd.local")))
		}
	}
	const another = "it would not be the same member"
	keep("etcd's data folder", path.Clean(service.DataDir), path.Clean(pod.DataDir), staticpod.EtcdEmpty)
	keep("etcd's log folder", path.Clean(service.LogDir()), path.Clean(pod.LogDir()), staticpod.EtcdEmpty)
	keep("the member's name", service.Name, pod.Name, another)
	keep("the member's peer URL", strings.Join(service.PeerURLs, ","), strings.Join(pod.PeerURLs, ","), another)
	keep("the member's client URL", strings.Join(service.ClientURLs, ","), strings.Join(pod.ClientURLs, ","), "the API servers dial it")
	if !release.AtLeast(tag, service.Version) || release.MinorsBetween(service.Version, tag) != 0 {
		refused = append(refused, staticpod.Refusal("etcd's version", service.Version, tag, "its data may not work with both").
			At(spec.Place(config.ClusterKind, "etcd.local.imageTag")).
			Next("name %s, or a later release of that minor; an upgrade moves it on afterwards", release.EtcdTagOf(service.Version)))
	}
	return refused
}

func (r *run) hasPod(v plan.View) bool { return v.Exists(r.spec.Layout.Manifest(layout.Etcd)) }

func (r *run) planImage(_ context.Context, v plan.View) ([]plan.Change, error) {
	pod, err := render.EtcdPod(r.spec, nil)
	if err != nil {
		return nil, err
	}
	var changes []plan.Change
	for _, image := range render.Images(pod) {
		changes = append(changes, plan.Action{Do: func(ctx context.Context) error {
			err := pull.Need(ctx, v, r.spec, image)
			if err == nil || ctx.Err() != nil {
				return err
			}
			return NoImage(image, err.Error()).At(r.spec.Place(config.ClusterKind, "etcd.local.imageTag"))
		}})
	}
	return changes, nil
}

// NoImage is the refusal of a host that cannot get the member's image.
func NoImage(image string, evidence ...string) finding.Finding {
	return finding.Errorf("ImageUnavailable", "etcd's pod needs %s, which this host cannot get", image).Quoting(evidence...).
		Next("put it in the registry; or name a bundle in the file, and run `slipway bundle create -f FILE` where there is a network; " +
			"or set etcd.local.imageTag to a later release of that minor")
}

// serviceClient has the service's own certificate for its peers, which is a client's too.
func (r *run) serviceClient() (*etcd.Client, error) {
	settings := r.service.Settings
	files := etcd.Files{CA: settings["trusted-ca-file"], Cert: settings["peer-cert-file"], Key: settings["peer-key-file"]}
	if cert := settings["peer-client-cert-file"]; cert != "" {
		files.Cert, files.Key = cert, settings["peer-client-key-file"]
	}
	credentials, err := files.Load(os.ReadFile)
	return etcd.New(r.service.ClientURLs, credentials), err
}
