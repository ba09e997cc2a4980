package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/render"
)

var errNoAPI = errors.New("no API server answers")

// reasonOf words the reason why an area was not examined.
func reasonOf(err error) string {
	if apierrors.IsForbidden(err) {
		return "this node's credentials may not see it; run doctor on a control plane, or pass --kubeconfig"
	}
	return err.Error()
}

// registration looks at what the cluster knows of this node and, where it may, of the others.
func (n Node) registration(ctx context.Context) (finding.List, error) {
	if n.API == nil {
		return nil, errNoAPI
	}
	name := n.Spec.Node.Name
	own, err := kube.Get[corev1.Node](ctx, n.API, kube.Nodes.Named(name))
	if apierrors.IsNotFound(err) {
		return finding.List{finding.Errorf("NodeMissing", "the cluster has no Node named %s", name).
			Next("restart the kubelet, which registers it again; if it does not, its log says why")}, nil
	} else if err != nil {
		return nil, err
	}
	found := conditions(own)
	all, _ := kube.ListNodes(ctx, n.API) // a worker may see only itself
	var down, cordoned []string
	if len(all) == 0 {
		all = []corev1.Node{*own}
	}
	for _, other := range all {
		if other.Spec.Unschedulable && other.Annotations[render.AnnotationCordoned] != "" {
			cordoned = append(cordoned, other.Name)
		}
		if ready := render.Readiness(&other); other.Name != name && ready.Status != corev1.ConditionTrue {
			down = append(down, other.Name+": "+ready.Message)
		}
	}
	if len(cordoned) > 0 {
		found = append(found, check.LeftCordoned(cordoned))
	}
	if len(down) > 0 {
		found = append(found, finding.Warnf("NodeNotReady", "%d of the other nodes are not Ready", len(down)).Quoting(firstFew(down)...).
			Next("run `%s doctor` on them", n.Spec.Program))
	}
	return found, nil
}

// firstFew keeps a finding about a large cluster short.
func firstFew(lines []string) []string {
	const limit = 5
	if len(lines) <= limit {
		return lines
	}
	return append(lines[:limit:limit], fmt.Sprintf("and %d more", len(lines)-limit))
}

func conditions(node *corev1.Node) finding.List {
	var found finding.List
	if ready := render.Readiness(node); ready.Status != corev1.ConditionTrue {
		notReady := finding.Errorf("NodeNotReady", "this node is not Ready").Quoting(ready.Message).Next("mend the other findings first; the kubelet's log has more")
		// The PodNetwork finding says it better, and a network that has just come takes the kubelet seconds to notice.
		if !strings.Contains(ready.Message, "NetworkPluginNotReady") {
			found = append(found, notReady)
		}
	}
	for _, c := range node.Status.Conditions {
		pressure := c.Type == corev1.NodeMemoryPressure || c.Type == corev1.NodeDiskPressure || c.Type == corev1.NodePIDPressure
		if pressure && c.Status == corev1.ConditionTrue {
			found = append(found, finding.Errorf("NodePressure", "this node is under %s, so the kubelet evicts pods", c.Type).Quoting(c.Message).
				Next("free what is short, or move pods away"))
		}
	}
	return found
}

// leases checks that the kubelet, and some controller manager and scheduler of the cluster, are at work.
func (n Node) leases(ctx context.Context) (finding.List, error) {
	if n.API == nil {
		return nil, errNoAPI
	}
	// By the server's clock, since a skew here has a finding of its own.
	now, err := n.API.Now(ctx)
	if err != nil {
		return nil, err
	}
	found, err := n.lease(ctx, now, kube.Leases.In(corev1.NamespaceNodeLease).Named(n.Spec.Node.Name), "this node's kubelet")
	if err != nil || !n.Spec.ControlPlane {
		return found, err
	}
	for _, component := range []string{layout.ControllerManager, layout.Scheduler} {
		pod, _ := n.manifest(component) // a worker has none
		lease, elected := render.LeaseOf(component, pod)
		if !elected {
			continue
		}
		stale, err := n.lease(ctx, now, kube.Leases.In(lease.Namespace).Named(lease.Name), "any "+component)
		if found = append(found, stale...); err != nil {
			return found, err
		}
	}
	return found, nil
}

func (n Node) manifest(component string) (*corev1.Pod, error) {
	content, err := os.ReadFile(n.Spec.Layout.Manifest(component))
	if err != nil {
		return nil, err
	}
	return render.ParseManifest(content)
}

// firstLeaseWithin is how long a new node may lack a lease. Its kubelet asks for one only every 10 s, and in vain before it has a Node.
const firstLeaseWithin = 30 * time.Second

func (n Node) lease(ctx context.Context, now time.Time, path kube.Path, holder string) (finding.List, error) {
	lease, err := kube.Get[coordinationv1.Lease](ctx, n.API, path)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	const remedy = "see whether it runs and can reach the API server, and that the machines' clocks agree"
	if err != nil || lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
		if own, err := kube.Get[corev1.Node](ctx, n.API, kube.Nodes.Named(n.Spec.Node.Name)); err == nil && now.Sub(own.CreationTimestamp.Time) < firstLeaseWithin {
			return nil, nil
		}
		return finding.List{finding.Errorf("Lease", "no lease is held by %s", holder).Next(remedy)}, nil
	}
	// A new leader takes over one term after the last renewal.
	term := time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second
	if silent := now.Sub(lease.Spec.RenewTime.Time); silent > term+10*time.Second {
		return finding.List{finding.Errorf("Lease", "the lease %s has not been renewed by %s for %s", lease.Name, holder, silent.Round(time.Second)).Next(remedy)}, nil
	}
	return nil, nil
}
