package ranges

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node/family"
	"slipway/internal/node/podrange"
	"slipway/internal/ranges"
)

// The actions for a second IP family.
const (
	ActionPrepareFamily engine.Action = "prepare-family"
	ActionClearFamily   engine.Action = "clear-family"
)

// Families is what a second IP family needs, besides the changes of the pods' and the Services' ranges. Its zero value plans nothing.
//
// A family comes to the hosts first, then to the Nodes, flannel and the pods, and last to the Services. It goes in the reverse order.
type Families struct {
	// Gained and Dropped are empty unless a family comes or goes.
	Gained, Dropped config.Family

	fleet          *survey.Snapshot
	stored, wanted config.Networking
	stage          PodStage
}

// ChooseFamilies compares the cluster with the networking that the file leads to. stage is that of the pod ranges.
func ChooseFamilies(s *survey.Snapshot, wanted config.Networking, stage PodStage) Families {
	if !s.Answers() {
		return Families{}
	}
	f := Families{fleet: s, stored: s.Cluster.Spec.Cluster.Networking, wanted: wanted, stage: stage}
	// The stored podSubnet is the new one from the first step on. The note has the old one.
	ofPods := [][]config.Family{f.stored.PodFamilies()}
	if note := s.PodRangeChange(); note != nil {
		from, to := note.Lists()
		ofPods = append(ofPods, config.FamiliesOf(from), config.FamiliesOf(to))
	}
	for _, one := range []config.Family{config.IPv4, config.IPv6} {
		has := func(families []config.Family) bool { return slices.Contains(families, one) }
		lacks := func(families []config.Family) bool { return !has(families) }
		podsHadIt := slices.ContainsFunc(ofPods, has)
		podsLackedIt := slices.ContainsFunc(ofPods, lacks)
		switch {
		case one == f.stored.Families()[0]: // it never changes
		case has(wanted.PodFamilies()) && podsLackedIt, has(wanted.Families()) && lacks(f.stored.Families()):
			f.Gained = one
		case lacks(wanted.PodFamilies()) && podsHadIt, lacks(wanted.Families()) && has(f.stored.Families()):
			f.Dropped = one
		}
	}
	return f
}

// CheckPrimaryFamily refuses another first family, for the Services or for the pods.
func CheckPrimaryFamily(s *survey.Snapshot, wanted config.Networking) finding.List {
	if !s.Answers() {
		return nil
	}
	stored := s.Cluster.Spec.Cluster.Networking
	field, had, gets := config.ServiceSubnetField, stored.Families(), wanted.Families()
	if had[0] == gets[0] {
		field, had, gets = podrange.Path, stored.PodFamilies(), wanted.PodFamilies()
	}
	if len(had) == 0 || len(gets) == 0 || had[0] == gets[0] {
		return nil
	}
	refusal := finding.Errorf(family.Finding, "%s cannot begin with %s: the cluster's primary IP family is %s", field, gets[0], had[0])
	return finding.List{refusal.At(s.Fleet.File.Place(config.ClusterKind, field)).
		Quoting("the Services of the API and of DNS have it, and Kubernetes changes no Service's first family").
		Next("keep the %s range first, with an %s range after it if you want both; for %[2]s first or alone, build a new cluster", had[0], gets[0])}
}

func (f Families) place(field string) string {
	return f.fleet.Fleet.File.Place(config.ClusterKind, field)
}

// prepares reports the plan that a family's change begins with.
func (f Families) prepares() bool {
	return f.Gained != "" && (f.stage == InPlace || f.stage == RemakeNodes)
}

// Check refuses a family that a host cannot have, and the end of one that is in use. The Services that use it are JudgeServices' to find.
func (f Families) Check(ctx context.Context, session *engine.Session) error {
	if f.Dropped != "" {
		return session.Judge(f.checkUnused(ctx))
	}
	if !f.prepares() {
		return nil
	}
	return session.Everywhere(f.fleet.Members(), func(h *survey.Host, listen agent.Listener) error {
		gain := family.Gain{Family: f.Gained, Address: h.Facts.Address, Other: h.Facts.OtherAddress, Flannel: f.fleet.Cluster.Spec.RunsFlannel()}
		found, err := engine.Ask(ctx, session, h, agent.CheckFamily{Gain: gain}, listen)
		if err != nil {
			return err
		}
		return found.Err()
	})
}

func (f Families) checkUnused(ctx context.Context) finding.List {
	if slices.Contains(f.wanted.Families(), f.Dropped) {
		refusal := finding.Errorf(family.Finding, "the pods cannot lose %s while %s has it: such Services would lead nowhere", f.Dropped, config.ServiceSubnetField)
		return finding.List{refusal.At(f.place(podrange.Path)).Next("take the %s range out of both, or keep it in both", f.Dropped)}
	}
	pods, err := kube.FindAll[corev1.Pod](ctx, f.fleet.Cluster.API, kube.Pods)
	if err != nil {
		return finding.From(err)
	}
	users := hostPortsIn(f.Dropped, pods)
	if len(users) == 0 {
		return nil
	}
	const shown = 20
	refusal := finding.Errorf(family.Finding, "the cluster cannot lose %s: %d host port(s) lead to pods through it", f.Dropped, len(users))
	return finding.List{refusal.Quoting(users[:min(len(users), shown)]...).At(f.place(podrange.Path)).
		Next("first take hostIP out of those pods' ports, or keep the %s ranges", f.Dropped)}
}

// hostPortsIn names the ports that are bound to a host's address of a family, and forwarded to a pod's.
func hostPortsIn(dropped config.Family, pods []corev1.Pod) (names []string) {
	for _, pod := range pods {
		if pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			for _, port := range container.Ports {
				if address, _ := netip.ParseAddr(port.HostIP); port.HostPort != 0 && dropped.Has(address) {
					names = append(names, fmt.Sprintf("%s/%s (%s)", pod.Namespace, pod.Name, netip.AddrPortFrom(address, uint16(port.HostPort))))
				}
			}
		}
	}
	return names
}

// HoldBack keeps a new family from the Services until every pod has it. A Service would otherwise get an address that leads nowhere.
// settings are those that the file leads to. It reports whether it has changed the documents.
func (f Families) HoldBack(documents *steps.Documents, settings config.Settings) bool {
	stored := config.FamiliesOf(ranges.ListOf(f.stored.ServiceSubnet))
	if f.stage != RemakeNodes && f.stage != RestartPods || f.Gained == "" || documents.Cluster == nil || slices.Contains(stored, f.Gained) {
		return false
	}
	isNew := func(text string) bool { return slices.Contains(config.FamiliesOf(ranges.ListOf(text)), f.Gained) }
	if !isNew(f.wanted.ServiceSubnet) {
		return false
	}
	cluster := *documents.Cluster
	cluster.Networking.ServiceSubnet = ranges.ListOf(f.wanted.ServiceSubnet)[0].String()
	documents.Cluster = &cluster
	if slices.ContainsFunc(settings.ExtraServiceSubnets, isNew) {
		settings.ExtraServiceSubnets = slices.DeleteFunc(slices.Clone(settings.ExtraServiceSubnets), isNew)
		documents.Settings = &settings
	}
	return true
}

// AddTo puts the hosts' part before the nodes' settings. Those end the note from which a later run would know of the change.
func (f Families) AddTo(plan *engine.Plan) {
	var own engine.Plan
	switch {
	case f.prepares():
		own.Add(f.fleet.Members(), engine.AtOnce, f.prepareStep)
	case f.Dropped != "" && f.stage == Settle:
		own.Add(f.fleet.Members(), engine.AtOnce, f.clearStep)
	}
	plan.Path = append(plan.Path, f.path()...)
	at := slices.IndexFunc(plan.Stages, func(stage engine.Stage) bool { return stage.Steps[0].Action == steps.ActionConfigure })
	if at < 0 { // an earlier run has made the settings, and so this part too
		return
	}
	plan.Stages = slices.Insert(plan.Stages, at, own.Stages...)
}

// path tells the first plan's reader what the later ones will cost.
func (f Families) path() []string {
	switch {
	case f.stage != RemakeNodes:
		return nil
	case f.Gained != "":
		return []string{
			fmt.Sprintf("each node is drained, and its Node is made anew with an %s range (this plan)", f.Gained),
			fmt.Sprintf("flannel begins to carry %s, and each node is drained again, so that its pods get such an address", f.Gained),
			"the control planes restart with the new ranges, one at a time, and the Services get theirs",
		}
	case f.Dropped != "":
		return []string{
			fmt.Sprintf("the Services and flannel give %s up; each node is drained, and its Node is made anew without it (this plan)", f.Dropped),
			fmt.Sprintf("flannel's rules for %s are deleted, and the controller managers restart", f.Dropped),
		}
	}
	return nil
}

func (f Families) prepareStep(h *survey.Host) engine.Step {
	lead := f.fleet.Cluster.Lead
	peer, _ := netip.ParseAddrPort(f.fleet.AtAPIPort(lead.Facts.OtherAddress)) // Check has seen the address
	step := engine.NewStep(ActionPrepareFamily, "forward %s, and prove that it reaches %s", f.Gained, peer.Addr())
	return step.Doing(engine.Perform(agent.PrepareFamily{Family: f.Gained, Peer: peer}))
}

func (f Families) clearStep(*survey.Host) engine.Step {
	step := engine.NewStep(ActionClearFamily, "delete flannel's rules, routes and interface for %s", f.Dropped)
	return step.Doing(engine.Perform(agent.ClearFamily{Family: f.Dropped}))
}
