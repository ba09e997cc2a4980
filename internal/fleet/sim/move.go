package sim

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/address"
	"slipway/internal/op/apply"
	"slipway/internal/op/etcdhost"
	"slipway/internal/ui"
)

// network is a machine's addresses besides machine.address, which is the one that its files run at.
type network struct {
	// coming is the one that the fleet's file lists, if that is another. former is one that it has left, and still has.
	coming, former string
	addressGone    bool
	// memberAt is the address in etcd's manifest, if that is another.
	memberAt string
}

func (m *machine) listedAddress() string { return cmp.Or(m.coming, m.address) }
func (m *machine) memberAddress() string { return cmp.Or(m.memberAt, m.address) }

// addresses are those that the machine has, and it sends from the first.
func (m *machine) addresses() []string {
	return without([]string{m.address, m.coming, m.former}, func(own string) bool { return own == "" || own == m.address && m.addressGone })
}

func (m *machine) has(own string) bool {
	return own == m.address && !m.addressGone || own != "" && (own == m.coming || own == m.former)
}

// isAmong reports an API server that one of a balancer's backends leads to. It listens on all its host's addresses.
func (m *machine) isAmong(backends []string) bool {
	return slices.ContainsFunc(backends, func(backend string) bool { return m.has(strings.TrimSuffix(backend, ":6443")) })
}

// nobody is the machine at an address that none has.
func nobody() *machine { return &machine{off: true, lost: true} }

// listeningAt is the machine whose member has a URL.
func (w *world) listeningAt(url string) *machine {
	if m := w.withAddress(config.HostOf(url)); m.memberAddress() == config.HostOf(url) {
		return m
	}
	return nobody()
}

// renumber gives a machine an address that no host has had, which the file then lists.
func (w *world) renumber(m *machine, keepsOld bool) {
	const step = 20
	next := netip.MustParseAddr(m.listedAddress()).As4()
	next[3] += step
	w.listAt(m, netip.AddrFrom4(next).String(), keepsOld)
}

func (w *world) listAt(m *machine, coming string, keepsOld bool) {
	m.coming = coming
	if !keepsOld {
		m.addressGone, m.former = true, ""
	}
	if coming == m.address {
		m.coming, m.addressGone = "", false
	}
}

// takeListedAddress is for a machine in no cluster, whose files name no address.
func (m *machine) takeListedAddress() {
	if m.coming != "" && !m.hasKubeletConf && !m.etcdHost && !m.hasEtcd && len(m.unfinished) == 0 {
		m.address, m.network = m.coming, network{}
	}
}

// canMove is false where slipway refuses a move, or has no way to make it: beside Kubespray's parts, and in an upgrade that is half done.
func (o *operator) canMove() bool {
	return !slices.ContainsFunc(o.w.machines, func(m *machine) bool {
		halfUpgraded := m.began(node.Upgrade) || m.hasServer && m.programs != o.w.named(o.file.controlPlanes()[0]).programs
		return m.parts() != nil || m.service != 0 || m.converting || halfUpgraded
	})
}

// moveAll gives every listed host a second address.
func (o *operator) moveAll() command {
	for _, name := range o.file.present() {
		if m := o.w.named(name); o.canMove() && !m.lost && m.coming == "" && (m.joined() || m.etcdHost) {
			o.w.renumber(m, true)
		}
	}
	return command{verb: applyVerb}
}

// swapAddresses has the first control plane and the worker come up at each other's addresses, if etcd can spare the one.
func (o *operator) swapAddresses() command {
	server, worker := o.w.named(o.file.controlPlanes()[0]), o.w.named("w1")
	if o.canMove() && o.w.illness(o.file) == "" {
		ofServer, ofWorker := server.listedAddress(), worker.listedAddress()
		o.w.listAt(server, ofWorker, false)
		o.w.listAt(worker, ofServer, false)
		o.w.settle()
	}
	return command{verb: applyVerb}
}

// applyAtOldAddresses applies the file without the moves that can wait, and then lists those again.
func applyAtOldAddresses(r reading) bool {
	postponed := map[*machine]network{}
	for _, m := range r.w.machines {
		if m.coming != "" && !m.addressGone {
			postponed[m] = m.network
			m.coming, m.former = "", m.coming
		}
	}
	if len(postponed) == 0 {
		return false
	}
	r.pursue(command{verb: applyVerb}, r.depth+1)
	for m, had := range postponed {
		m.network = had
	}
	return true
}

func (m *machine) addAddressFacts(facts *agent.Facts) {
	facts.OwnAddresses, facts.Move = m.addresses(), m.moving
	if m.coming != "" {
		facts.Sources = append(facts.Sources, netip.MustParseAddr(m.coming))
	}
	if !facts.Joined && !facts.EtcdHost {
		return
	}
	facts.Wanted, facts.AddressGone = m.listedAddress(), m.addressGone
	if m.hasEtcd && !m.damaged && (facts.Moves() || m.moving != nil || m.began(node.Apply)) {
		facts.MemberID = m.memberID
	}
}

// DialContext connects to any port of a host that can be reached.
func (c *conn) DialContext(ctx context.Context, _, target string) (net.Conn, error) {
	own, _, _ := net.SplitHostPort(target)
	err := c.call(ctx, "dial "+target, func(t *task) error {
		if !t.m.reaches(t.w.withAddress(own)) {
			return fmt.Errorf("dial %s: no route to host", target)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	return near, far.Close()
}

// apiService is the EndpointSlice of the Service kubernetes.
func (w *world) apiService() []byte {
	var endpoints []string
	for _, m := range w.machines {
		if m.serves() {
			endpoints = append(endpoints, fmt.Sprintf(`{"addresses":[%q]}`, m.address))
		}
	}
	return fmt.Appendf(nil, `{"endpoints":[%s]}`, strings.Join(endpoints, ","))
}

// guidedConfig is the stored config as a host reads it that a move has told where the cluster is.
func (t *task) guidedConfig(guide *address.Move) (config.Stored, error) {
	stored, err := t.storedConfig(true)
	if err == nil || guide == nil {
		return stored, err
	}
	for _, url := range guide.APIServers {
		if server := t.w.withAddress(config.HostOf(url)); server.serves() && t.m.reaches(server) {
			return server.view().stored, nil
		}
	}
	for _, url := range guide.EtcdServers {
		if member := t.w.listeningAt(url); t.m.hasServer && member.answers(t.m) {
			return member.data.stored, nil
		}
	}
	if t.m.data != nil && !t.m.runsEtcd() { // it reads the member's database
		return t.m.data.stored, nil
	}
	return stored, err
}

// keptToTheMove is a wish without the Settings that a move holds back.
func keptToTheMove(asked wish, stored config.Stored) wish {
	settings := specOf(stored).Settings
	settings.VirtualIP = asked.file().Settings.VirtualIP
	asked.own = &settings
	return asked
}

// moveSteps take a node or an etcd host to an address. They are nil for one that is there. dials is where its API server is to find etcd.
func (t *task) moveSteps(to, dials string, guide *address.Move) []step {
	m := t.m
	if to == "" || to == m.address {
		return nil
	}
	memberMoves := m.hasEtcd && m.memberAddress() != to
	arrive := func() {
		if !m.addressGone {
			m.former = m.address
		}
		m.address, m.coming, m.addressGone, m.memberAt = to, "", false, ""
		m.before.moving = m.moving
		if m.hasServer {
			m.flags.dials, m.before.flags.dials = dials, dials
		}
		m.restartKubelet()
	}
	if !m.hasServer && !m.etcdHost {
		return []step{t.does(func() {
			if !m.addressGone {
				t.disturbPods()
			}
			t.begin(node.Apply)
			arrive()
		})}
	}
	var steps []step
	if memberMoves && guide.Shared() {
		steps = append(steps, t.writes(func(d *dataset) { d.announce(m, to) }))
	}
	return append(steps, t.restartPods(node.Apply, memberMoves, arrive)...)
}

// announce is address.Member.PlanAnnounce.
func (d *dataset) announce(m *machine, to string) {
	coming := config.EtcdPeerURL(to)
	if other, taken := d.members.WithPeerURL(coming); taken && other.ID != m.memberID {
		other.PeerURLs = []string{config.EtcdPeerURL("moved-" + other.ID.String() + ".invalid")}
		d.putMember(other)
	}
	if own, listed := d.member(m.memberID); listed {
		own.PeerURLs = with(without(own.PeerURLs, func(url string) bool { return !m.has(config.HostOf(url)) }), coming)
		d.putMember(own)
	}
}

// publish has each member that runs tell the others where it serves clients, as it does when it starts.
func (w *world) publish() {
	for _, m := range w.machines {
		if !m.inQuorum {
			continue
		}
		if own, listed := m.data.member(m.memberID); listed && own.Started() && own.ClientURLs[0] != m.clientURL() {
			own.ClientURLs = []string{m.clientURL()}
			w.write(m, func(d *dataset) { d.putMember(own) })
		}
	}
}

// peerURLSteps are address.Member.PlanSettle. They are nil for a member that stays where etcd lists it.
func (t *task) peerURLSteps(moves bool) []step {
	m := t.m
	if !m.hasEtcd || m.data == nil {
		return nil
	}
	if own, listed := m.data.member(m.memberID); !listed || !moves && slices.Equal(own.PeerURLs, m.peerURLs()) {
		return nil
	}
	return []step{t.writes(func(d *dataset) {
		if own, listed := d.member(m.memberID); listed {
			d.putMember(etcd.Member{ID: own.ID, Name: own.Name, PeerURLs: m.peerURLs(), ClientURLs: own.ClientURLs, Learner: own.Learner})
		}
	})}
}

// moveNode is agent.Move, and with dryRun its preview.
func (t *task) moveNode(asked agent.Config, from string) (apply.Result, error) {
	m := t.m
	if err := t.open(node.Apply, condition.Configure); err != nil {
		return apply.Result{}, err
	}
	stored, err := t.guidedConfig(asked.Move)
	if err != nil {
		return apply.Result{}, err
	}
	to, dryRun := asked.Host.FirstIP(), t.dryRun
	t.guide, t.dryRun = asked.Move, true
	result, err := t.configure(wishOf(asked), nil)
	t.dryRun = dryRun
	if err != nil {
		return result, err
	}
	dials := changed(stored, keptToTheMove(wishOf(asked), stored)).flags.dials
	steps := t.moveSteps(to, dials, asked.Move)
	settle := t.peerURLSteps(steps != nil)
	if steps != nil || settle != nil {
		t.events = append(t.events, ui.Event{Type: "change", Message: "move"})
	}
	if steps != nil && m.hasEtcd && m.memberAddress() != to {
		result.Restarts = with(result.Restarts, layout.Etcd)
	}
	if t.dryRun {
		return result, nil
	}
	if steps == nil && m.hasServer && !m.serves() && m.flags.dials != dials { // the fleet vouches for the members at the new addresses
		steps = t.restartPods(node.Apply, false, func() { m.flags.dials = dials })
	}
	record := t.does(func() { m.moving = &node.MoveRecord{From: cmp.Or(from, to), To: to} })
	if err := t.run(slices.Concat([]step{record}, steps, settle)...); err != nil {
		return result, err
	}
	return t.configure(wishOf(asked), nil)
}

// followMove is agent.Configure in a move's plan.
func (t *task) followMove(asked agent.Configure) error {
	t.guide = asked.Move
	if _, err := t.configure(wishOf(asked.Config), asked.Approved); err != nil {
		return err
	}
	return t.run(t.peerURLSteps(false)...)
}

// moveEtcdHost is agent.MoveEtcdHost, and with dryRun its preview.
func (t *task) moveEtcdHost(asked agent.ConfigureEtcdHost, from string) (etcdhost.Result, error) {
	m, to := t.m, asked.Host.FirstIP()
	if err := t.openHost(node.Apply, condition.Configure); err != nil {
		return etcdhost.Result{}, err
	}
	steps := t.moveSteps(to, "", asked.Move)
	if t.dryRun {
		result, err := t.configureEtcdHost(asked)
		if m.memberAddress() != to {
			result.Differs, result.Restarts = true, []string{layout.Etcd}
		}
		return result, err
	}
	record := t.does(func() { m.moving = &node.MoveRecord{From: cmp.Or(from, to), To: to} })
	if err := t.run(slices.Concat([]step{record}, steps, t.peerURLSteps(steps != nil))...); err != nil {
		return etcdhost.Result{}, err
	}
	return t.configureEtcdHost(asked)
}

// refuseLostAddress is the node's own refusal of a change while it lacks the address that it is to run at.
func (t *task) refuseLostAddress() error {
	if !t.m.addressGone || !t.m.hasServer || t.guide != nil {
		return nil
	}
	return finding.Errorf(string(condition.AddressChange), "this host no longer has the address %s", t.m.address).Next("%s", condition.MoveAdvice)
}

// misplacedHost says how a host is not at the address that the file lists, or is "".
func (w *world) misplacedHost(f file) string {
	data := w.newest().data
	for _, name := range f.present() {
		m := w.named(name)
		own, listed := data.member(m.memberID)
		switch {
		case m.coming != "" || m.moving != nil || m.regrouping:
			return name + " has not finished its move"
		case listed && !slices.Equal(own.PeerURLs, m.peerURLs()):
			return fmt.Sprintf("etcd lists the member of %s at %s", name, own.PeerURLs)
		}
		for _, server := range w.machines {
			if server.former != "" && slices.Contains(m.backends, server.former+":6443") {
				return "the balancer of " + name + " lists the old address of " + server.name
			}
		}
	}
	return ""
}
