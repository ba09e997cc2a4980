package placement

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// cost orders the ways past an obstacle by how much of the author's intent they give up.
type cost int

const (
	addToleration cost = 1
	dropRule      cost = 3
	// dropPlatform may put a program on an OS or a CPU that cannot run it.
	dropPlatform cost = 100
)

// obstacle is one reason why a node cannot take a pod.
type obstacle struct {
	why    string
	cost   cost
	remove func(*corev1.PodSpec)
}

func totalCost(obstacles []obstacle) (total cost) {
	for _, o := range obstacles {
		total += o.cost
	}
	return total
}

func costOfDropping(key string) cost {
	if key = successor(key); key == corev1.LabelOSStable || key == corev1.LabelArchStable {
		return dropPlatform
	}
	return dropRule
}

// obstacles is empty when the node can take the pod, as far as labels and taints decide.
func obstacles(spec *corev1.PodSpec, node *corev1.Node) []obstacle {
	var all []obstacle
	if spec.NodeName != "" && spec.NodeName != node.Name {
		all = append(all, obstacle{"nodeName is " + spec.NodeName, 10 * dropRule, func(s *corev1.PodSpec) { s.NodeName = "" }})
	}
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		if value, labelled := node.Labels[key]; !labelled || value != spec.NodeSelector[key] {
			all = append(all, obstacle{fmt.Sprintf("no label %s=%s", key, spec.NodeSelector[key]), costOfDropping(key),
				func(s *corev1.PodSpec) { delete(s.NodeSelector, key) }})
		}
	}
	all = append(all, affinityObstacles(spec, node)...)
	bound := spec.NodeName == node.Name // the scheduler has no say, only the kubelet
	for _, constraint := range spec.TopologySpreadConstraints {
		blocks := func(c corev1.TopologySpreadConstraint) bool {
			return c.TopologyKey == constraint.TopologyKey && c.WhenUnsatisfiable == corev1.DoNotSchedule
		}
		if _, labelled := node.Labels[constraint.TopologyKey]; !labelled && !bound && blocks(constraint) {
			all = append(all, obstacle{"no label " + constraint.TopologyKey + " to spread over", dropRule, func(s *corev1.PodSpec) {
				s.TopologySpreadConstraints = slices.DeleteFunc(s.TopologySpreadConstraints, blocks)
			}})
		}
	}
	for _, taint := range node.Spec.Taints {
		repels := taint.Effect == corev1.TaintEffectNoExecute || taint.Effect == corev1.TaintEffectNoSchedule && !bound
		if repels && !passing(taint) && !tolerates(spec, taint) {
			all = append(all, obstacle{"the taint " + taint.ToString() + " is not tolerated", addToleration, func(s *corev1.PodSpec) { tolerate(s, taint) }})
		}
	}
	return all
}

// passing taints tell of a node's state, such as not ready or cordoned, and not of what it is for.
func passing(taint corev1.Taint) bool {
	return slices.Contains([]string{
		corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable,
		corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeOutOfService,
	}, taint.Key) || strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/")
}

func tolerates(spec *corev1.PodSpec, taint corev1.Taint) bool {
	return schedulinghelpers.TolerationsTolerateTaint(klog.Logger{}, spec.Tolerations, &taint, true)
}

func tolerate(spec *corev1.PodSpec, taint corev1.Taint) {
	toleration := corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect}
	if taint.Value != "" {
		toleration.Operator, toleration.Value = corev1.TolerationOpEqual, taint.Value
	}
	spec.Tolerations = append(spec.Tolerations, toleration)
}

// matches takes a term that does not parse as the scheduler does: it matches nothing.
func matches(node *corev1.Node, terms ...corev1.NodeSelectorTerm) bool {
	ok, _ := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: terms}).Match(node)
	return ok
}

// affinityObstacles are those of the term that the node comes closest to, since any one term will do.
func affinityObstacles(spec *corev1.PodSpec, node *corev1.Node) []obstacle {
	terms := requiredTerms(spec)
	if len(terms) == 0 || matches(node, terms...) {
		return nil
	}
	var closest []obstacle
	for i, term := range terms {
		var met corev1.NodeSelectorTerm
		var unmet []obstacle
		keepMet := func(s *corev1.PodSpec) {
			if len(met.MatchExpressions)+len(met.MatchFields) == 0 { // an empty term matches nothing
				s.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
			} else {
				requiredTerms(s)[i] = met
			}
		}
		sort := func(requirement corev1.NodeSelectorRequirement, alone corev1.NodeSelectorTerm, kept *[]corev1.NodeSelectorRequirement) {
			if matches(node, alone) {
				*kept = append(*kept, requirement)
				return
			}
			text := strings.TrimSuffix(fmt.Sprintf("%s %s %q", requirement.Key, requirement.Operator, requirement.Values), " []")
			unmet = append(unmet, obstacle{"the affinity " + text + " is not met", costOfDropping(requirement.Key), keepMet})
		}
		for j, requirement := range term.MatchExpressions {
			sort(requirement, corev1.NodeSelectorTerm{MatchExpressions: term.MatchExpressions[j : j+1]}, &met.MatchExpressions)
		}
		for j, requirement := range term.MatchFields {
			sort(requirement, corev1.NodeSelectorTerm{MatchFields: term.MatchFields[j : j+1]}, &met.MatchFields)
		}
		if unmet == nil {
			unmet = []obstacle{{"an empty affinity term matches no node", 10 * dropRule, keepMet}}
		}
		if closest == nil || totalCost(unmet) < totalCost(closest) {
			closest = unmet
		}
	}
	return closest
}

func fitsAny(spec *corev1.PodSpec, nodes []*corev1.Node) bool {
	return slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return len(obstacles(spec, node)) == 0 })
}

// explain gives one line to each set of nodes that have the same obstacles.
func explain(spec *corev1.PodSpec, nodes []*corev1.Node) []string {
	const mostNames, mostLines = 3, 5
	names := map[string][]string{}
	var reasons []string
	for _, node := range nodes {
		var whys []string
		for _, o := range obstacles(spec, node) {
			whys = append(whys, o.why)
		}
		reason := strings.Join(whys, "; ")
		if names[reason] == nil {
			reasons = append(reasons, reason)
		}
		names[reason] = append(names[reason], node.Name)
	}
	var lines []string
	for i, reason := range reasons {
		if i == mostLines {
			return append(lines, fmt.Sprintf("and %d more groups of nodes", len(reasons)-i))
		}
		shown := strings.Join(names[reason][:min(mostNames, len(names[reason]))], ", ")
		if more := len(names[reason]) - mostNames; more > 0 {
			shown += fmt.Sprintf(" and %d more", more)
		}
		lines = append(lines, shown+": "+reason)
	}
	return lines
}
