package fleet

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/render"
)

// annotationMarks lists the labels and taints that came from the file, so that one which leaves it leaves the Node.
const annotationMarks = "slipway/marks"

const marksVersion = 1

type marks struct {
	Version int            `json:"version"`
	Labels  []string       `json:"labels,omitempty"`
	Taints  []corev1.Taint `json:"taints,omitempty"`
}

func controlPlaneTaint() corev1.Taint {
	return corev1.Taint{Key: render.LabelControlPlane, Effect: corev1.TaintEffectNoSchedule}
}

// setMarks gives a Node the host's labels and taints. Those that others put there stay.
func (h *host) setMarks(node *corev1.Node) {
	var old marks
	_ = json.Unmarshal([]byte(node.Annotations[annotationMarks]), &old) // without a record, none is ours
	for _, key := range old.Labels {
		delete(node.Labels, key)
	}
	for key, value := range h.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}

	ours := slices.Concat(old.Taints, h.Taints)
	if h.ControlPlane() && h.Taints != nil { // the list stands in for the default
		ours = append(ours, controlPlaneTaint())
	}
	node.Spec.Taints = filter(node.Spec.Taints, func(taint corev1.Taint) bool {
		return hasTaint(h.Taints, taint) || !slices.ContainsFunc(ours, func(own corev1.Taint) bool { return own.MatchTaint(&taint) })
	})
	for _, taint := range h.Taints {
		if !hasTaint(node.Spec.Taints, taint) {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}

	delete(node.Annotations, annotationMarks)
	if len(h.Labels)+len(h.Taints) > 0 {
		record, _ := json.Marshal(marks{marksVersion, slices.Sorted(maps.Keys(h.Labels)), h.Taints}) // marks always encode
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationMarks, string(record))
	}
}

func hasTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) && other.Value == taint.Value })
}

func marksOf(node *corev1.Node) []string {
	var all []string
	for key, value := range node.Labels {
		all = append(all, "the label "+key+"="+value)
	}
	for _, taint := range node.Spec.Taints {
		all = append(all, "the taint "+taint.ToString())
	}
	slices.Sort(all)
	return all
}

func (s *state) markStep(h *host) Step {
	node := s.nodeNamed(h.facts.Name)
	next := node.DeepCopy()
	h.setMarks(next)
	before, after := marksOf(node), marksOf(next)
	step := stepf("mark", "set its labels and taints").doing(mark)
	for _, mark := range slices.Concat(before, after) {
		if !slices.Contains(after, mark) {
			step.Changes = append(step.Changes, Change{Text: "remove " + mark})
		} else if !slices.Contains(before, mark) {
			step.Changes = append(step.Changes, Change{Text: "add " + mark})
		}
	}
	if step.Changes == nil && node.Annotations[annotationMarks] == next.Annotations[annotationMarks] {
		return Step{}
	}
	return step
}

func mark(ctx context.Context, e *execution, step Step) error {
	return editNode(ctx, e.cluster.api, step.host.facts.Name, step.host.setMarks)
}

// comingNodes are the cluster's once the plan is through, as far as a pod's placement depends on them.
func (s *state) comingNodes() []corev1.Node {
	var nodes []corev1.Node
	if s.cluster != nil {
		nodes = s.unlisted()
	}
	for _, h := range s.present() {
		node := s.nodeNamed(h.facts.Name).DeepCopy()
		if !h.facts.Joined {
			system, arch := h.conn.Platform()
			node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: h.facts.Name, Labels: map[string]string{
				corev1.LabelHostname: h.facts.Name, corev1.LabelOSStable: system, corev1.LabelArchStable: arch,
			}}}
			if h.ControlPlane() {
				node.Labels[render.LabelControlPlane], node.Spec.Taints = "", []corev1.Taint{controlPlaneTaint()}
			}
		}
		h.setMarks(node)
		uncordon(node)
		nodes = append(nodes, *node)
	}
	return nodes
}
