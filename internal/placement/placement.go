// Package placement finds workloads that no node's labels and taints admit, now or once retired ones are gone,
// and works out the patch that mends each. It does no I/O, and does not weigh resources or other pods.
package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
)

// The names of this package's findings. All are warnings.
const (
	// NoNode is a workload that fits no node now.
	NoNode = "Placement"
	// Retired is a workload that relies on a retired label or taint.
	Retired = "RetiredNodeLabel"
)

// cluster holds the same nodes twice, in the same order.
type cluster struct{ now, later []*corev1.Node }

// Checker judges workloads one at a time, and keeps only its findings.
type Checker struct {
	cluster
	// Found has at most one finding for each workload.
	Found finding.List
	// reported is by owner: an operator's pods are alike, so one speaks for all.
	reported map[string]bool
}

// NewChecker with no nodes finds only the use of retired keys.
func NewChecker(nodes []corev1.Node) *Checker {
	c := &Checker{reported: map[string]bool{}}
	for i := range nodes {
		c.now, c.later = append(c.now, &nodes[i]), append(c.later, later(&nodes[i]))
	}
	return c
}

// Add judges more workloads.
func (c *Checker) Add(workloads ...Workload) {
	for _, w := range workloads {
		f, mended := c.examine(w)
		if mended == nil {
			continue
		}
		if w.Owner != nil {
			key := w.Namespace + "/" + w.Owner.Kind + "/" + w.Owner.Name + "/" + f.Name
			if c.reported[key] {
				continue
			}
			c.reported[key] = true
		}
		c.Found = append(c.Found, f.At(w.Source).Next("%s", w.remedy(mended)))
	}
}

// Check is a Checker for workloads that are all at hand.
func Check(nodes []corev1.Node, workloads []Workload) finding.List {
	c := NewChecker(nodes)
	c.Add(workloads...)
	return c.Found
}

// examine returns no spec for a workload that needs no change.
func (c cluster) examine(w Workload) (finding.Finding, *corev1.PodSpec) {
	modern, reliance := modernise(&w.Spec)
	var f finding.Finding
	switch {
	case len(c.now) == 0 || w.Kind.Kind == "DaemonSet" && c.lacksPlatform(modern):
		if reliance == nil {
			return f, nil
		}
		return finding.Warnf(Retired, "%s relies on a retired node label or taint", w).Quoting(reliance...), modern
	case !fitsAny(&w.Spec, c.now):
		f = finding.Warnf(NoNode, "%s fits no node", w).Quoting(explain(&w.Spec, c.now)...)
	case !fitsAny(&w.Spec, c.later):
		f = finding.Warnf(Retired, "%s will fit no node once retired labels and taints are gone", w).Quoting(explain(&w.Spec, c.later)...)
	case reliance != nil:
		f = finding.Warnf(Retired, "%s relies on a retired node label or taint", w)
	default:
		return f, nil
	}
	return f.Quoting(reliance...), c.fit(modern)
}

// lacksPlatform reports a pod for an OS or a CPU that no node has. Add-ons ship a DaemonSet for each, and most stay empty.
func (c cluster) lacksPlatform(spec *corev1.PodSpec) bool {
	return !slices.ContainsFunc(c.now, func(node *corev1.Node) bool { return totalCost(obstacles(spec, node)) < dropPlatform })
}

// fit loosens a pod's rules, if need be, until the node that it comes closest to takes it both now and later.
func (c cluster) fit(spec *corev1.PodSpec) *corev1.PodSpec {
	costs := make([]cost, len(c.now))
	for i := range c.now {
		costs[i] = cmp.Or(totalCost(obstacles(spec, c.now[i])), totalCost(obstacles(spec, c.later[i])))
	}
	closest := slices.Index(costs, slices.Min(costs))
	// Removing one obstacle can raise another: a pod that loses its nodeName meets the node's taints.
	for {
		left := slices.Concat(obstacles(spec, c.now[closest]), obstacles(spec, c.later[closest]))
		if len(left) == 0 {
			return spec
		}
		left[0].remove(spec)
	}
}
