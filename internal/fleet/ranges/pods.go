package ranges

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/ranges"
	"slipway/internal/render"
)

// PodStage is the part of a change of the pod ranges that comes next. Each but InPlace has a plan of its own, which another follows.
type PodStage int

// The stages, in their order.
const (
	// InPlace needs no more than the nodes' settings: the ranges stay, or every Node fits the new ones.
	InPlace PodStage = iota
	// RemakeNodes stops the controller managers from giving out ranges, and then makes each Node anew that does not fit.
	RemakeNodes
	// RestartPods has flannel serve an IP family that the Nodes have gained, and gives their pods addresses in it.
	RestartPods
	// Settle hands the ranges back to the controller managers, and has flannel and kube-proxy forget the old ones.
	Settle
)

// Pods plans a change from one list of pod ranges to another. An IP family may stay, change, come or go.
// Its zero value plans nothing.
type Pods struct {
	Stage PodStage
	// Note is what the plan's settings are to store. It is zero where they store none, and nil if the cluster cannot be read.
	Note *config.PodRangeChange

	fleet    *survey.Snapshot
	from, to ranges.List
	// allotted has the new ranges of each Node that is to be made anew, and restarted the names of those whose pods only restart.
	allotted  map[string]ranges.List
	restarted []string
	// rollingOut reports a DaemonSet that has yet to reach every node with the stored settings.
	rollingOut bool

	// recordTurn and proofTurn are for workers that take their turns side by side.
	recordTurn, proofTurn sync.Mutex
}

// ChoosePods works out the next stage from the Nodes and the pods as they are. cluster is the config that the file leads to.
func ChoosePods(ctx context.Context, s *survey.Snapshot, cluster config.ClusterConfiguration) (*Pods, finding.List) {
	p := &Pods{fleet: s}
	if !s.Answers() {
		return p, nil
	}
	p.Note = &config.PodRangeChange{}
	p.from, p.to = s.Cluster.Spec.PodRanges(), ranges.ListOf(cluster.Networking.PodSubnet)
	if len(p.to) == 0 && s.Cluster.Spec.RunsFlannel() {
		p.to = ranges.ListOf(config.DefaultPodSubnet)
	}
	stored := s.PodRangeChange()
	if stored != nil {
		if found := p.follow(*stored); len(found) > 0 {
			return p, found
		}
	}
	// The nodes refuse a change that is not possible, with the reason.
	possible := s.Cluster.Spec.RunsFlannel() && len(p.to.InFamiliesOf(p.from)) > 0
	if p.from.Equal(p.to) || !possible {
		if s.ChangingPodRanges() {
			p.Stage = Settle
		}
		return p, nil
	}

	found := slices.Concat(p.allot(&config.Spec{Cluster: cluster}), p.checkServiceRanges(ctx))
	if len(found) > 0 {
		return p, found
	}
	if err := p.chooseStage(ctx, stored); err != nil {
		return p, finding.From(err)
	}
	return p, p.checkNodes()
}

// follow takes the ranges from a change that has begun. The file from before it leads back.
func (p *Pods) follow(stored config.PodRangeChange) finding.List {
	from, to := stored.Lists()
	switch {
	case p.to.Equal(to):
		p.from = from
	case p.to.Equal(from):
		p.from = to
	default:
		return finding.List{p.refusal("a change from %s to %s is unfinished", from, to).Next("first finish it, or take it back, with one of those two")}
	}
	return nil
}

func (p *Pods) chooseStage(ctx context.Context, stored *config.PodRangeChange) (err error) {
	note := config.PodRangeChange{From: p.from.String(), To: p.to.String()}
	unfinished := slices.ContainsFunc(p.fleet.Cluster.Nodes, func(node corev1.Node) bool { return p.fleet.IsBeingRemade(node.Name) })
	if len(p.allotted) > 0 || unfinished {
		p.Stage, p.Note = RemakeNodes, &note
		return nil
	}
	if !p.fleet.ChangingPodRanges() {
		return nil
	}
	p.Stage = Settle
	if stored == nil || len(p.to.InFamiliesOf(p.from)) == len(p.to) {
		return nil
	}
	if p.restarted, err = p.nodesWithOldPods(ctx); len(p.restarted) > 0 || !stored.NodesDone {
		note.NodesDone = true
		p.Stage, p.Note = RestartPods, &note
	}
	return err
}

// nodesWithOldPods names the nodes on which a pod lacks an address in one of the Node's ranges.
func (p *Pods) nodesWithOldPods(ctx context.Context) (names []string, err error) {
	pods, err := kube.FindAll[corev1.Pod](ctx, p.fleet.Cluster.API, kube.Pods)
	for _, pod := range pods {
		node := p.fleet.Node(pod.Spec.NodeName)
		if node != nil && hasOldAddresses(pod, render.PodRangesOf(node)) && !slices.Contains(names, node.Name) {
			names = append(names, node.Name)
		}
	}
	return names, err
}

// Takes reports a host whose pods the stage ends. Its step also puts it back in service, where an earlier run has left it out.
func (p *Pods) Takes(h *survey.Host) bool {
	name := h.Facts.Name
	if p.Stage == RemakeNodes {
		return p.allotted[name] != nil || p.fleet.IsBeingRemade(name)
	}
	return slices.Contains(p.restarted, name)
}
