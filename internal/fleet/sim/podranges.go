package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/node"
	"slipway/internal/ranges"
	"slipway/internal/render"
)

const (
	firstPods = config.DefaultPodSubnet
	widerPods = "10.244.0.0/15"
	otherPods = "172.28.0.0/16"
)

// renumber gives the file a pod range that shares no address with the one that it has.
func (f *file) renumber() {
	next := otherPods
	if firstRange(f.podSubnet) == otherPods {
		next = firstPods
	}
	f.podSubnet = withFirstRange(f.podSubnet, next)
}

func (d *dataset) node(name string) *corev1.Node {
	var own corev1.Node
	_ = json.Unmarshal(d.objects[nodePath(name)].json, &own) // a missing one has nothing
	return &own
}

// podRangeIn has the ranges in the JSON of a Node, or "".
func podRangeIn(content []byte) string {
	var own struct{ Spec struct{ PodCIDRs []string } }
	_ = json.Unmarshal(content, &own) // it has just been merged
	return strings.Join(own.Spec.PodCIDRs, ",")
}

func (d *dataset) podRangeOf(name string) string { return d.objects[nodePath(name)].podRange }

// misfit names a Node outside a cluster's range, on which a controller manager that gives out ranges exits. It is "" if there is none.
func (d *dataset) misfit(podSubnet string) string {
	whole := ranges.ListOf(podSubnet)
	for _, name := range slices.Sorted(maps.Keys(d.statuses)) {
		if own := d.podRangeOf(name); own != "" && !whole.Fits(ranges.ListOf(own)) {
			return name
		}
	}
	return ""
}

// allocate is the controller manager's, for each Node that has no range.
func (w *world) allocate(server *machine) {
	if server.flags.changesPodRanges {
		return
	}
	for _, m := range w.machines {
		if !server.view().hasNode(m.name) || server.view().podRangeOf(m.name) != "" {
			continue
		}
		var taken []netip.Prefix
		for name := range server.view().statuses {
			taken = append(taken, ranges.ListOf(server.view().podRangeOf(name))...)
		}
		var own ranges.List
		for _, whole := range ranges.ListOf(server.flags.podSubnet) {
			part, _ := ranges.Cut(whole, new(config.Spec).NodeMask(whole), taken).Next()
			own = append(own, part)
		}
		w.write(server, func(d *dataset) {
			d.patch(nodePath(m.name), fmt.Appendf(nil, `{"spec":{"podCIDR":%q,"podCIDRs":%s}}`, own[0], encode(own)))
		})
	}
}

// createNode takes a Node that a run has made, and holds it to keeping every controller manager alive.
func (w *world) createNode(name string, body []byte) func(*dataset) {
	own := ranges.ListOf(podRangeIn(body))
	w.judgeNewFamily(name, own)
	for _, m := range w.machines {
		if m.serves() && !m.flags.changesPodRanges && !ranges.ListOf(m.flags.podSubnet).Fits(own) && m.view().hasNode(m.name) {
			w.fail("the Node %s is made with %s, on which the controller manager of %s exits", name, own, m.name)
		}
	}
	return func(d *dataset) {
		d.patch(nodePath(name), body)
		d.patch(nodePath(name), []byte(`{"status":null}`))
		d.setStatus(name, nodeStatus{})
	}
}

// refusePodRanges is the node's own check of the controller manager that it is to run.
func (t *task) refusePodRanges(wanted settings) error {
	runs, next := t.m.flags, wanted.flags
	if next.changesPodRanges || !runs.changesPodRanges && runs.podSubnet == next.podSubnet {
		return nil
	}
	if !t.m.serves() && !runs.changesPodRanges && !ranges.ListOf(next.podSubnet).Fits(ranges.ListOf(runs.podSubnet)) {
		unseen := finding.Errorf("CannotChange", "no API server shows whether the Nodes fit the pod range %s", next.podSubnet)
		return t.foreseeable(unseen.Next("first apply the file with networking.podSubnet: %s", runs.podSubnet))
	}
	if name := t.w.newest().data.misfit(next.podSubnet); name != "" {
		return t.foreseeable(finding.Errorf("CannotChange", "the Node %s does not fit the pod range %s", name, next.podSubnet).Next("run `slipway apply`"))
	}
	return nil
}

// readPodNetwork has flannel follow the stored config and the Node at once.
func (t *task) readPodNetwork() agent.PodNetwork {
	server := t.w.serverFor(t.m)
	if server == nil {
		return agent.PodNetwork{}
	}
	own := render.PodRangesOf(server.view().node(t.m.name))
	current, former := specOf(server.view().stored).FlannelNetworks()
	for _, networks := range []ranges.List{current, former} {
		if served := own.InFamiliesOf(networks); networks.Fits(served) {
			return agent.PodNetwork{Own: served, Networks: networks}
		}
	}
	return agent.PodNetwork{}
}

func (t *task) renewPodNetwork() error {
	if err := t.open(node.NoJournal, condition.ChangeRanges); err != nil {
		return err
	}
	return t.run(t.does(func() {
		t.disturbPods()
		t.m.podsIn = ""
		t.m.restartKubelet()
	}))
}

// podRangeDifference says how the cluster's pod ranges are not the file's, or is "".
func (w *world) podRangeDifference(f file) string {
	data := w.newest().data
	stored := read(data.stored).flags
	if stored.podSubnet != f.podSubnet || stored.changesPodRanges {
		return fmt.Sprintf("the cluster stores the pod range %s, and is changing it: %t", stored.podSubnet, stored.changesPodRanges)
	}
	if name := data.misfit(f.podSubnet); name != "" {
		return "the Node " + name + " lies outside the pod range"
	}
	for _, name := range f.nodes() {
		m := w.named(name)
		switch {
		case m.hasServer && (m.flags.podSubnet != f.podSubnet || m.flags.changesPodRanges):
			return "the controller manager of " + name + " has other flags"
		case m.podsIn != "" && !ranges.ListOf(f.podSubnet).Fits(ranges.ListOf(m.podsIn)) && data.restoredFrom == 0:
			return fmt.Sprintf("the pods of %s are still in %s", name, m.podsIn)
		}
	}
	return ""
}

// separateRangeChange makes the change of the pod range and the file's other edits one after the other.
func separateRangeChange(r reading) bool {
	stored := r.stored().flags
	if !stored.changesPodRanges && stored.podSubnet != r.file.podSubnet {
		return r.applyFirst(func(f *file) { f.setPodSubnet(stored.podSubnet) })
	}
	return r.applyFirst(func(f *file) {
		f.hosts = without(f.hosts, func(name string) bool { return isEtcdHost(name) && !r.w.named(name).etcdHost })
		f.absent = without(f.absent, func(name string) bool { return isEtcdHost(name) && !r.w.named(name).lost })
	})
}

// finishRangeChange applies the range that the cluster is on its way to.
func finishRangeChange(r reading) bool {
	return r.applyFirst(func(f *file) { f.setPodSubnet(r.stored().flags.podSubnet) })
}
