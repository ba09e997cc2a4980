package sim

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"slipway/internal/etcd"
	"slipway/internal/op/power"
)

const (
	program = "slipway"
	// nodeGrace is how long a Node stays Ready after its kubelet was last heard.
	nodeGrace = 40 * time.Second
)

// model is the hosts and all that they hold.
type model struct {
	machines []*machine
	// now is where the clock stood when the model was saved.
	now time.Time
	// lastID is the last number that a member or a cluster got, and lastKey that of a rotation's keys.
	lastID  int
	lastKey key
	// settledKeys were in use when no rotation was last under way.
	settledKeys  keyrings
	defragmented int
	gates        gates
	// backedUp are the files in the operator's last backup.
	backedUp files
	// replacedBefore is the cluster that the last restore made. Etcd hosts may still run an earlier one, which no API server dials.
	replacedBefore int
	// cordonedBefore are the nodes that were cordoned since a gate broke.
	cordonedBefore []string
	// serviceComes has somebody make a Service just before its range is closed.
	serviceComes bool
	// fetched is the data of the last backup that has reached the operator.
	fetched *dataset
}

func newModel() model {
	var fresh model
	for i, name := range []string{"c1", "c2", "c3", "c4", "c5", "c6", "w1", "w2", "w3", "e1", "e2", "e3", "e4", "e5", "e6"} {
		fresh.machines = append(fresh.machines, &machine{number: i + 1, name: name, memberName: name, address: fmt.Sprint("192.0.2.", i+1)})
	}
	fresh.lastKey = firstKey
	return fresh
}

func (m model) clone() model {
	m.machines = slices.Clone(m.machines)
	for i, original := range m.machines {
		m.machines[i] = new(*original)
	}
	return m
}

// world is a model in one run. Whoever reads or changes it holds mu, and lets go of it to sleep.
type world struct {
	mu sync.Mutex
	model
	// session is the command that is running.
	session *session
	story   []string
	// broken is the first invariant that was broken.
	broken string
}

func (w *world) named(name string) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == name })]
}

func (w *world) withAddress(address string) *machine {
	at := slices.IndexFunc(w.machines, func(m *machine) bool { return m.has(address) })
	if at < 0 {
		return nobody()
	}
	return w.machines[at]
}

func (w *world) newID() etcd.ID {
	w.lastID++
	return etcd.ID(0xa0 + w.lastID)
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

// fail records a broken invariant, and ends the command that is running.
func (w *world) fail(format string, args ...any) {
	if w.broken != "" {
		return
	}
	w.broken = fmt.Sprintf(format, args...)
	if w.session != nil {
		w.session.kill()
	}
}

func (w *world) sleep(length time.Duration) {
	w.mu.Unlock()
	time.Sleep(length)
	w.mu.Lock()
	w.settle()
}

// settle lets etcd, the kubelets and the controllers catch up with what has happened.
func (w *world) settle() {
	w.replicate()
	w.connectServers()
	w.publish()
	for _, m := range w.machines {
		m.takeListedAddress()
		w.heartbeat(m)
	}
	for _, m := range w.machines {
		if m.serves() && m.through < power.Controllers {
			w.runControllers(m)
			w.runKubeProxies(m)
		}
	}
	if server := w.firstServer(); !w.rotating() && server != nil {
		w.settledKeys = server.keys
	}
}

// firstServer is a control plane that has a member with a quorum to store through, or nil.
func (w *world) firstServer() *machine {
	for _, m := range w.machines {
		if m.via != nil && !m.etcdHost {
			return m
		}
	}
	return nil
}

func (w *world) rotating() bool {
	return slices.ContainsFunc(w.machines, func(m *machine) bool { return !m.lost && m.hasServer && m.rotation.Underway() })
}

// serverFor is the API server that a node reaches through its balancer, or nil.
func (w *world) serverFor(m *machine) *machine {
	for _, server := range w.machines {
		if !server.serves() || !m.reaches(server) || !m.kubeletKeys.trusts(server.keys[clusterCA]) {
			continue
		}
		if server == m || server.isAmong(m.dialled()) {
			return server
		}
	}
	return nil
}

func (w *world) heartbeat(m *machine) {
	if !m.hasKubeletConf || m.stopped != nil {
		m.podsIn = ""
		return
	}
	server := w.serverFor(m)
	if server == nil {
		return
	}
	if !m.registered && !server.view().hasNode(m.name) {
		w.write(server, func(d *dataset) { d.addNode(m.name) })
	}
	m.registered, m.heardAt = true, time.Now()
	if m.podsIn == "" {
		m.podsIn = server.view().servedRanges(m.name)
	}
	status := nodeStatus{ready: true, address: m.address, kubelet: m.runningKubelet, bootID: m.bootID()}
	if server.view().hasNode(m.name) && server.view().statuses[m.name] != status {
		w.write(server, func(d *dataset) { d.setStatus(m.name, status) })
	}
}

func (d *dataset) setStatus(name string, status nodeStatus) {
	d.statuses = maps.Clone(d.statuses)
	d.statuses[name] = status
}

// runControllers marks silent Nodes, keeps the application's pod on a Node that is Ready, and writes a Secret.
func (w *world) runControllers(server *machine) {
	w.allocate(server)
	var free string
	for _, m := range w.machines {
		status, exists := server.view().statuses[m.name]
		if exists && status.ready && time.Since(m.heardAt) > nodeGrace {
			status.ready = false
			w.write(server, func(d *dataset) { d.setStatus(m.name, status) })
		}
		if status.ready && !server.view().cordoned(m.name) {
			free = m.name
		}
	}
	if !server.view().statuses[server.view().podOn].ready && server.view().podOn != free {
		w.write(server, func(d *dataset) { d.podOn, d.podUID = free, d.podUID+1 })
	}
	if written := server.secretKeys().uses; !server.view().secrets.has(written) {
		w.write(server, func(d *dataset) { d.secrets |= setOf(written) })
	}
}

func (w *world) powerOff(m *machine) {
	m.off, m.podsIn = true, ""
	m.boot++
	m.proxyRules = proxyRules{}
	if m.stopped != nil { // its kubelet stays held at the next boot
		m.through = power.Etcd
	}
	if w.session != nil {
		w.session.dropHolds(m)
	}
	w.settle()
}

func (w *world) powerOn(m *machine, after time.Duration) {
	m.off, m.bootedAt = false, time.Now().Add(after)
	if m.service == serviceStopped {
		m.service = serviceRuns
	}
	m.restartKubelet()
}
