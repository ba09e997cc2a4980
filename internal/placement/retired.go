package placement

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// Each is both a label and a taint.
const (
	master       = "node-role.kubernetes.io/master"
	controlPlane = "node-role.kubernetes.io/control-plane"
)

// successor is the key that took a retired key's place. Any other key is its own.
func successor(key string) string {
	switch prefix, name, _ := strings.Cut(key, "/"); {
	case key == master:
		return controlPlane
	case prefix == "beta.kubernetes.io" && (name == "os" || name == "arch"):
		return "kubernetes.io/" + name
	case prefix == "beta.kubernetes.io":
		return "node.kubernetes.io/" + name
	case prefix == "failure-domain.beta.kubernetes.io":
		return "topology.kubernetes.io/" + name
	}
	return key
}

func retired(key string) bool { return successor(key) != key }

// later is a node once the retired labels are gone and the control plane's taint has its new name.
func later(node *corev1.Node) *corev1.Node {
	next := &corev1.Node{ObjectMeta: node.ObjectMeta, Spec: corev1.NodeSpec{Taints: slices.Clone(node.Spec.Taints)}}
	next.Labels = maps.Clone(node.Labels)
	maps.DeleteFunc(next.Labels, func(key, _ string) bool { return retired(key) })
	for i, taint := range next.Spec.Taints {
		if taint.Key == master {
			next.Spec.Taints[i] = corev1.Taint{Key: controlPlane, Effect: taint.Effect}
		}
	}
	return next
}

func requiredTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// modernise moves a pod from retired keys to their successors, and says what relied on them.
// A section that names the successor beside the retired key was written to suit both, and relies on neither.
func modernise(original *corev1.PodSpec) (spec *corev1.PodSpec, reliance []string) {
	spec = original.DeepCopy()
	note := func(section string, keys []string, either bool) {
		for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
			if retired(key) && (!either || !slices.Contains(keys, successor(key))) {
				reliance = append(reliance, fmt.Sprintf("its %s uses %s, now %s", section, key, successor(key)))
			}
		}
	}
	note("nodeSelector", renameSelector(spec.NodeSelector), false)
	var keys []string
	terms := requiredTerms(spec)
	for i := range terms {
		keys = append(keys, renameTerm(&terms[i])...)
	}
	note("required node affinity", keys, true)
	if keys = nil; spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		preferred := spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		for i := range preferred {
			keys = append(keys, renameTerm(&preferred[i].Preference)...)
		}
	}
	note("preferred node affinity", keys, true)
	note("pod affinity", renameTopologies(spec.Affinity), true)
	note("topology spread", renameSpread(spec), false)
	for _, old := range original.Tolerations {
		taint := corev1.Taint{Key: controlPlane, Effect: corev1.TaintEffectNoSchedule}
		if old.Key == master && (old.Effect == "" || old.Effect == taint.Effect) && !tolerates(spec, taint) {
			tolerate(spec, taint)
			reliance = append(reliance, fmt.Sprintf("it tolerates the taint %s, but not %s, which replaced it", master, controlPlane))
		}
	}
	return spec, reliance
}

// Each rename function changes its argument, and returns the keys that it held.

func renameSelector(selector map[string]string) []string {
	keys := slices.Collect(maps.Keys(selector))
	for _, key := range keys {
		if !retired(key) {
			continue
		}
		if _, both := selector[successor(key)]; !both {
			selector[successor(key)] = selector[key]
			if key == master { // some tools gave it the value "true"; its successor has none
				selector[controlPlane] = ""
			}
		}
		delete(selector, key)
	}
	return keys
}

func renameTerm(term *corev1.NodeSelectorTerm) (keys []string) {
	var renamed []corev1.NodeSelectorRequirement
	for _, requirement := range term.MatchExpressions {
		keys = append(keys, requirement.Key)
		if requirement.Key == master && len(requirement.Values) > 0 {
			requirement.Values = []string{""}
		}
		requirement.Key = successor(requirement.Key)
		if !slices.ContainsFunc(renamed, func(other corev1.NodeSelectorRequirement) bool {
			return equality.Semantic.DeepEqual(other, requirement)
		}) {
			renamed = append(renamed, requirement)
		}
	}
	term.MatchExpressions = renamed
	return keys
}

func renameTopologies(affinity *corev1.Affinity) (keys []string) {
	rename := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
		var all []*string
		for i := range required {
			all = append(all, &required[i].TopologyKey)
		}
		for i := range preferred {
			all = append(all, &preferred[i].PodAffinityTerm.TopologyKey)
		}
		for _, key := range all {
			keys = append(keys, *key)
			*key = successor(*key)
		}
	}
	if affinity != nil && affinity.PodAffinity != nil {
		rename(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if affinity != nil && affinity.PodAntiAffinity != nil {
		rename(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return keys
}

func renameSpread(spec *corev1.PodSpec) (keys []string) {
	var renamed []corev1.TopologySpreadConstraint
	for _, constraint := range spec.TopologySpreadConstraints {
		keys = append(keys, constraint.TopologyKey)
		constraint.TopologyKey = successor(constraint.TopologyKey)
		// The API refuses two constraints with the same key and policy.
		if !slices.ContainsFunc(renamed, func(other corev1.TopologySpreadConstraint) bool {
			return other.TopologyKey == constraint.TopologyKey && other.WhenUnsatisfiable == constraint.WhenUnsatisfiable
		}) {
			renamed = append(renamed, constraint)
		}
	}
	spec.TopologySpreadConstraints = renamed
	return keys
}
