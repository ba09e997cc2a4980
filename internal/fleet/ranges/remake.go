package ranges

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/ranges"
	"slipway/internal/render"
)

const (
	remakeFinding = "RemakeNode"

	csiNodes kube.Path = "/apis/storage.k8s.io/v1/csinodes"
)

// flannelsOwn are the annotations by which flannel tells the other nodes that it serves a Node's ranges. Those that users set for it stay.
var flannelsOwn = []string{"kube-subnet-manager", "backend-type", "backend-data", "backend-v6-data", "public-ip", "public-ipv6"}

// successor is a Node with other ranges, and with all else that it had.
// That includes its status, which has the attached volumes, and the resources and conditions that others have added.
func successor(old *corev1.Node, own ranges.List) *corev1.Node {
	next := old.DeepCopy()
	next.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}
	next.ObjectMeta = metav1.ObjectMeta{Name: old.Name, Labels: next.Labels, Annotations: next.Annotations, OwnerReferences: next.OwnerReferences}
	for _, name := range flannelsOwn {
		delete(next.Annotations, "flannel.alpha.coreos.com/"+name)
	}
	next.Spec.PodCIDR, next.Spec.PodCIDRs = own[0].String(), own.Strings()
	next.Status.Images = nil // the list is long, and the kubelet sends it again
	return next
}

// apiBeside is an API server on another node than this one, if there is one.
// A node without a Node is cut off from the pods, so its own server could not ask an admission webhook.
func apiBeside(ctx context.Context, r *engine.Run, name string) *kube.Client {
	if r.Lead().Facts.Name != name {
		return r.API()
	}
	for _, h := range r.Snapshot.Serving().Except(r.Lead().Is) {
		if other := r.API().At("https://" + r.Snapshot.Endpoint(h)); other.Admits(ctx) == nil {
			return other
		}
	}
	return r.API()
}

// remake puts a Node with other ranges in the place of a host's. The kubelet runs meanwhile: it registers only when it starts,
// and a run that is killed here must not leave a control plane without it.
func (p *Pods) remake(ctx context.Context, r *engine.Run, step engine.Step, own ranges.List) error {
	name := step.On.Facts.Name
	api, path := apiBeside(ctx, r, name), kube.Nodes.Named(name)
	// The kubelet and the controllers write to the Node now and then, and the record must have their last word.
	const tries = 10
	for try := range tries {
		old, err := kube.Find[corev1.Node](ctx, api, path)
		if err != nil {
			return err
		}
		// One without ranges has been registered by its kubelet. Unless that was so from the start, the record knows better.
		if old == nil || len(render.PodRangesOf(old)) == 0 && try > 0 {
			break
		}
		if render.PodRangesOf(old).Equal(own) {
			return nil
		}
		if len(old.Finalizers) > 0 {
			return finding.Errorf(remakeFinding, "%s", heldBy(old)).Next("%s", finalizerAdvice)
		}
		next := successor(old, own)
		// Admission judges the new Node before the server finds its name taken.
		if err := create(ctx, api, next); err != nil {
			return finding.Errorf(remakeFinding, "the cluster would refuse the new Node, so the old one stays").Quoting(err.Error()).
				Next("mend the cause, and run the same command again")
		}
		if err := p.record(ctx, api, name, next); err != nil {
			return err
		}
		r.Note(step, "deleting the Node "+name)
		err = kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
			err := api.DeleteExactly(ctx, path, old.ObjectMeta)
			if apierrors.IsConflict(err) || apierrors.IsNotFound(err) { // the next look tells what became of it
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := putBack(ctx, api, name); err != nil {
		return err
	}
	made, err := kube.Find[corev1.Node](ctx, api, path)
	if err == nil && (made == nil || !render.PodRangesOf(made).Equal(own)) {
		return finding.Errorf(remakeFinding, "the Node %s has not got the range %s, since something else keeps changing it", name, own).
			Next("stop whatever does, and run the same command again")
	}
	return err
}

// create leaves a Node of that name as it is.
func create(ctx context.Context, api *kube.Client, node *corev1.Node) error {
	return kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		if _, err := kube.Create(ctx, api, kube.Nodes, node); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
}

// putBack makes the Node that the record has.
func putBack(ctx context.Context, api *kube.Client, name string) error {
	recorded, err := survey.RemakeRecord.Read(ctx, api)
	if err != nil {
		return err
	}
	next, has := recorded[name]
	if !has {
		return finding.Errorf("NodeMissing", "the cluster has no Node %s", name).Next("restart its kubelet, which registers it again")
	}
	if err := create(ctx, api, &next); err != nil {
		return finding.Errorf(remakeFinding, "the Node %s is deleted, and its successor cannot be made", name).Quoting(err.Error()).
			Next("mend the cause, and run the same command again; the ConfigMap %s in kube-system has all that the Node had", string(survey.RemakeRecord))
	}
	if err := kube.Update(ctx, api, kube.Nodes.Named(name), func(node *corev1.Node) { complete(node, &next) }); err != nil {
		return err
	}
	// The old Node owns this, and the kubelet makes it only when it starts. The garbage collector might come after that.
	return api.Discard(ctx, csiNodes.Named(name))
}

// complete gives a Node what the record has, if its kubelet has registered it meanwhile, as after a reboot.
// Such a Node has no ranges, and those can still be set.
func complete(node, recorded *corev1.Node) {
	if len(render.PodRangesOf(node)) > 0 {
		return
	}
	for key, value := range recorded.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	for key, value := range recorded.Annotations {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	}
	node.OwnerReferences, node.Spec = recorded.OwnerReferences, recorded.Spec
}

// record notes a Node's successor, or with nil that the node is done.
func (p *Pods) record(ctx context.Context, api *kube.Client, name string, next *corev1.Node) error {
	p.recordTurn.Lock()
	defer p.recordTurn.Unlock()
	before, err := survey.RemakeRecord.Read(ctx, api)
	if err != nil {
		return err
	}
	after := map[string]corev1.Node{}
	maps.Copy(after, before)
	delete(after, name)
	if next != nil {
		after[name] = *next
	}
	if len(after) == 0 {
		return api.Discard(ctx, survey.RemakeRecord.Path())
	}
	return survey.RemakeRecord.Write(ctx, api, after)
}

// forgetRemade drops the entries of hosts that have left half way.
func forgetRemade(ctx context.Context, r *engine.Run, _ engine.Step) error {
	return r.API().Discard(ctx, survey.RemakeRecord.Path())
}

// PlanMissingNodes makes the Nodes that a run had deleted when it was cut off. Nothing else can be planned without them.
func PlanMissingNodes(s *survey.Snapshot) engine.Plan {
	plan := engine.Plan{Partial: true}
	if !s.Answers() {
		return plan
	}
	for _, name := range slices.Sorted(maps.Keys(s.Cluster.Remade)) {
		own := s.Node(name)
		isMember := s.Members().Any(func(h *survey.Host) bool { return h.Facts.Name == name })
		if !isMember || own != nil && len(render.PodRangesOf(own)) > 0 {
			continue
		}
		summary := fmt.Sprintf("make the Node %s from the record of an earlier run, which had deleted it", name)
		plan.AddForCluster(engine.NewStep(ActionRemake, "%s", summary).Doing(engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error {
			return putBack(ctx, apiBeside(ctx, r, name), name)
		})))
	}
	return plan
}
