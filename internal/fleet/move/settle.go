package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	// unsettledFinding names a part of the cluster that has not followed a node. It can be ignored.
	unsettledFinding = "AddressNotFollowed"
	// settleTimeout covers a kubelet that has long been cut off, and backs off from its API server.
	settleTimeout = 3 * time.Minute
	// annotationFlannel is where flannel notes the IPv4 address from which a Node tunnels.
	annotationFlannel = "flannel.alpha.coreos.com/public-ip"
)

// settling has the cluster follow one node whose own files are at the new address.
type settling struct {
	host *survey.Host
	// left is the address that it has given up, or "". passedOn says that another control plane has taken that.
	left     string
	passedOn bool
	// changed says that it has another address, in either IP family.
	changed bool
	flannel bool
}

func (p *Planner) settleStep(h *survey.Host) engine.Step {
	s := settling{host: h, left: h.Leaves(), passedOn: p.anyServerTakes(h.Leaves()), flannel: p.Cluster.Spec.RunsFlannel()}
	s.changed = s.left != "" || p.changes(h)
	step := engine.NewStep(ActionSettle, "have its Node, its pods and the pod network follow it to %s", h.Facts.Destination())
	step.Changes = []engine.Change{{Text: "replace its DaemonSets' pods that know the node's address"}}
	step.Restarts = []string{"DaemonSets' pods"}
	step.Returns = p.Cordoned(h) && !p.rescue // after a rescue, the next plan sees to that
	return step.Doing(
		engine.Call(s.awaitNode),
		engine.PerformWith(agent.RefreshKubelet{}, s.hasStaleStaticPods),
		engine.Call(s.replacePods),
		engine.Call(s.prove),
		engine.Perform(agent.EndMove{}),
	)
}

// await words a failure as a part of the cluster that has not followed.
func (s settling) await(ctx context.Context, r *engine.Run, what, remedy string, check func(context.Context) error) error {
	err := wait.Every(500*time.Millisecond).Until(ctx, settleTimeout, check)
	if err == nil || ctx.Err() != nil {
		return err
	}
	failed := finding.Errorf(unsettledFinding, "%s has not followed it to %s", what, s.host.Facts.Destination()).Quoting(err.Error()).
		Next("%s; then run the same command again", remedy)
	return r.Judge(finding.List{failed}.Ignoring(r.Ignored))
}

func (s settling) node(ctx context.Context, r *engine.Run) (*corev1.Node, error) {
	return kube.Get[corev1.Node](ctx, r.API(), kube.Nodes.Named(s.host.Facts.Name))
}

func (s settling) awaitNode(ctx context.Context, r *engine.Run, step engine.Step) error {
	r.Note(step, "waiting until its Node has the new address")
	return s.await(ctx, r, "its Node", "see `slipway doctor`, and what else sets the kubelet's --node-ip", func(ctx context.Context) error {
		own, err := s.node(ctx, r)
		if err != nil {
			return err
		}
		reported := survey.InternalIPs(own)
		lacks := func(address string) bool { return !slices.Contains(reported, address) }
		if !lacks(s.left) || !slices.ContainsFunc(reported, s.host.Has) || len(reported) == 2 && slices.ContainsFunc(s.host.NodeIPs(), lacks) {
			return fmt.Errorf("it has %s", strings.Join(reported, ", "))
		}
		return nil
	})
}

// prove ends with what the API servers need of the node: a kubelet that they reach, under a certificate that they accept.
func (s settling) prove(ctx context.Context, r *engine.Run, step engine.Step) error {
	if s.flannel {
		if err := s.await(ctx, r, "flannel", "see the log of its pod on this node", func(ctx context.Context) error { return s.tunnels(ctx, r) }); err != nil {
			return err
		}
	}
	if s.host.ControlPlane() && s.left != "" {
		const remedy = "see whether its API server runs, and with which --endpoint-reconciler-type"
		if err := s.await(ctx, r, "the Service kubernetes", remedy, func(ctx context.Context) error { return s.isInService(ctx, r) }); err != nil {
			return err
		}
	}
	const remedy = "open port 10250 to the control planes; if kubelets' certificates are signed, approve its request (`kubectl get csr`)"
	err := s.await(ctx, r, "the way to its kubelet", remedy, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_, err := r.API().Raw(ctx, kube.Nodes.Named(s.host.Facts.Name)+"/proxy/healthz")
		return err
	})
	if err == nil {
		r.Note(step, "the cluster reaches it at "+s.host.Facts.Destination())
	}
	return err
}

// tunnels goes by the annotation, which flannel writes once it has made its VXLAN device anew.
func (s settling) tunnels(ctx context.Context, r *engine.Run) error {
	own, err := s.node(ctx, r)
	if err != nil {
		return err
	}
	if from := staleTunnel(own); from != "" {
		return errors.New("it still tunnels from " + from)
	}
	return nil
}

// staleTunnel is flannel's address for a Node that no longer has it, or "".
func staleTunnel(own *corev1.Node) string {
	from, behindNAT := own.Annotations[annotationFlannel], own.Annotations[annotationFlannel+"-overwrite"] != ""
	if behindNAT || slices.Contains(survey.Addresses(own), from) {
		return ""
	}
	return from
}

func (s settling) isInService(ctx context.Context, r *engine.Run) error {
	slice, err := kube.Get[discoveryv1.EndpointSlice](ctx, r.API(), kube.EndpointSlices.In("default").Named("kubernetes"))
	if err != nil {
		return err
	}
	var servers []string
	for _, endpoint := range slice.Endpoints {
		servers = append(servers, endpoint.Addresses...)
	}
	if !slices.Contains(servers, s.host.Facts.Destination()) || slices.Contains(servers, s.left) && !s.passedOn {
		return fmt.Errorf("it leads to %s", strings.Join(servers, ", "))
	}
	return nil
}
