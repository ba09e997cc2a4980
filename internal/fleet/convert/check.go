package convert

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/podimages"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const conversionFinding = string(condition.Conversion)

// otherFile refuses a file that would undo what has been moved so far.
func otherFile(file *config.File) error {
	return finding.Errorf(conversionFinding, "a conversion from Kubespray is unfinished, and %s does not have convertFrom", file.Name).
		Next("apply the file that began it; if that is lost, `slipway adopt --convert` writes it again")
}

// check refuses, before the first change, what would hold the conversion up half way.
func (c Conversion) check() (found finding.List) {
	refuse := func(remedy, format string, args ...any) finding.Finding {
		return finding.Errorf(conversionFinding, format, args...).Next("%s", remedy)
	}
	const afterwards = "take that change out of the file, and make it once the cluster is converted"
	if c.Hosts.Any(func(h *survey.Host) bool { return h.LeftOut }) {
		found = append(found, refuse("leave --hosts and --pool out; a gate in rollout.before can hold the run at any node", "a conversion takes the whole fleet"))
	}
	if newcomers := c.newcomers(); len(newcomers) > 0 {
		const later = "leave it out, or mark it `state: absent` if the cluster has its Node, and list it once the cluster is converted"
		found = append(found, survey.About(refuse(later, "it cannot join during the conversion"), newcomers...))
	}
	if c.Goal.StoresVersion() {
		found = append(found, refuse(afterwards, "the cluster cannot go from %s to %s during the conversion", c.Version(), cmp.Or(c.Goal.Trial, c.Goal.Version)))
	}
	for _, h := range c.Members().Where(needsKubelet) {
		at := slices.IndexFunc(h.Facts.Unfinished, func(o node.Operation) bool { return o != node.Convert && o != node.Renew })
		if at >= 0 {
			unfinished := refuse("finish it with the command that began it, or give it up with `slipway abandon` there", "it has an unfinished %s", h.Facts.Unfinished[at])
			found = append(found, survey.About(unfinished, h))
		}
	}
	if c.Converting() {
		return found
	}
	if leaving := c.Hosts.Where((*survey.Host).Absent).Where(c.IsMember); len(leaving) > 0 {
		found = append(found, survey.About(refuse(afterwards, "it cannot leave during the conversion"), leaving...))
	}
	for _, other := range c.Unlisted() {
		found = append(found, refuse("list it in the file, or take it out of the cluster first", "the node %s is not in the file, and would be left without a way to the API", other.Name))
	}
	return found
}

// newcomers are also the etcd hosts that have no member yet.
func (c Conversion) newcomers() survey.Hosts {
	bare := c.EtcdHosts.Where(func(h *survey.Host) bool {
		return h.Present() && len(h.Facts.PeerURLs) == 0 && !h.Facts.Began(node.TakeOver)
	})
	return append(c.Newcomers(), bare...)
}

// checkSettings finds what would stop the second plan, such as a hand edit, while Kubespray can still take the cluster back.
// etcd is left where it is, since a node can judge the file's etcd only once it has a member.
func (c Conversion) checkSettings(ctx context.Context, session *engine.Session) error {
	if c.Converting() {
		return nil
	}
	cluster, documents := c.Goal.Cluster, c.Goal.Documents
	cluster.Etcd = c.Cluster.Spec.Cluster.Etcd
	documents.Cluster = &cluster
	return session.Everywhere(c.Members(), func(h *survey.Host, listen agent.Listener) error {
		var later []engine.Change
		_, err := engine.Ask(ctx, session, h, agent.PreviewConfigure{Config: documents.WithFiles(h)}, engine.Collect(&later, listen))
		return err
	})
}

func (c Conversion) balancerImage() string {
	return podimages.FullName(cmp.Or(c.BalancerImage, config.DefaultBalancerImage))
}

func (c Conversion) bundleGivesImage(h *survey.Host) bool {
	bundle := c.Goal.Supply(h).Bundle
	return bundle != nil && bundle.Gives(c.balancerImage(), h.ControlPlane())
}

func (c Conversion) checkBalancerImage(ctx context.Context, session *engine.Session, hosts survey.Hosts) error {
	query := agent.FindImages{Images: []podimages.Use{{Name: c.balancerImage()}}, Registries: c.Cluster.Spec.Settings.Registries}
	return session.Everywhere(hosts.Except(c.bundleGivesImage), func(h *survey.Host, listen agent.Listener) error {
		lacking, err := engine.Ask(ctx, session, h, query, listen)
		if err != nil || len(lacking) == 0 {
			return err
		}
		return finding.List{finding.Errorf("ImageUnavailable", "it neither has nor can pull the balancer's image, %s", lacking[0].Name).Quoting(lacking[0].Says...).
			Next("name a bundle of %s in the file, or an image of HAProxy that the hosts can pull in loadBalancer.image", c.Version())}.Ignoring(session.Ignored).Err()
	})
}

// awaitKubeProxy waits until no kube-proxy is left that was started with the old proxy's address. The DaemonSet replaces one at a time.
func awaitKubeProxy(nodes int) engine.Step {
	timeout := 2*time.Minute + time.Duration(nodes)*30*time.Second
	await := func(ctx context.Context, r *engine.Run, _ engine.Step) error {
		return wait.Every(time.Second).Until(ctx, timeout, func(ctx context.Context) error {
			set, err := kube.Find[appsv1.DaemonSet](ctx, r.API(), kube.DaemonSets.System().Named(render.KubeProxyName))
			if err != nil || set == nil {
				return err
			}
			status := set.Status
			done := min(status.UpdatedNumberScheduled, status.NumberAvailable)
			if status.ObservedGeneration >= set.Generation && done >= status.DesiredNumberScheduled {
				return nil
			}
			return finding.Errorf(conversionFinding, "kube-proxy does not run with the balancer's address everywhere, so Kubespray's proxies stay").
				Quoting(fmt.Sprintf("%d of %d pods are new and ready", done, status.DesiredNumberScheduled)).
				Next("see `slipway doctor`, and run the same command again")
		})
	}
	return engine.NewStep("wait", "wait until every kube-proxy dials its balancer").Doing(engine.Call(await))
}
