package sim

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"slipway/internal/etcd"
	"slipway/internal/firewall"
	"slipway/internal/node"
	"slipway/internal/op/power"
	"slipway/internal/rotation"
)

// machine is a modelled host. It is copied by assignment, so its slices are replaced and never changed in place.
type machine struct {
	number        int
	name, address string
	// memberName is what its etcd member calls itself.
	memberName string

	// off is a machine without power, and lost one that will never have any again.
	off, lost bool
	// isolated cuts it off from the other hosts. The operator still reaches it.
	isolated bool
	// serverCrashes and etcdCrashes keep one program down, while the host is up.
	serverCrashes, etcdCrashes bool
	// firewalled lets in only the sources of its rules.
	firewalled bool
	rules      []firewall.Rule
	boot       int
	// bootedAt ends a reboot, and podsBackAt a restart of the API server. etcdBackAt is the same for etcd.
	bootedAt, podsBackAt, etcdBackAt time.Time

	// kubelet is the installed version, and runningKubelet the one that has been started.
	kubelet, runningKubelet string
	// registered is reset by each start of the kubelet, which makes a missing Node only then.
	registered bool
	heardAt    time.Time
	// images are the Kubernetes versions whose images it has.
	images []string
	// dropsPodTraffic is a filter outside the host, of which slipway knows nothing.
	dropsPodTraffic bool
	// lacksProbeImage is an air gap with an older bundle, and borrowsImages the note of a verification.
	lacksProbeImage, borrowsImages bool
	// podsIn is the range in which its pods have their addresses. It is empty until they start.
	podsIn string
	// forwardsIPv6 is a node that was prepared for a second family.
	forwardsIPv6 bool
	// begunPlan is the ID of a saved plan.
	begunPlan string
	// lacksQueue is a kernel that cannot enforce NetworkPolicy, and enforcerFails an enforcer that lets everything through.
	lacksQueue, enforcerFails bool
	// extras are the images that it has from a fleet's bundles, and pinned those of them that are pinned.
	extras, pinned []string
	// staged is the manifest of the bundle that it was last sent.
	staged []byte

	network
	detour
	proxyRules
	down
	files
	// unfinished are the operations that have a journal. standing is the one whose changes still stand, and before what it replaced.
	unfinished []node.Operation
	standing   node.Operation
	before     files

	memberID etcd.ID
	data     *dataset
	// damaged is a log that etcd cannot read. expelled is a member that has learnt of its removal, and exits at every start.
	damaged, expelled bool
	// inQuorum and via are worked out by world.settle. via has the member through which its API server stores.
	inQuorum bool
	via      *machine
	// copies are the archives and the copies of etcd's folder on its disk.
	copies []backup
}

// files is what a reset deletes, and a rollback puts back.
type files struct {
	hasKubeletConf, hasServer, hasEtcd bool
	// held keeps the control plane stopped until it has joined a recovered etcd. etcdHeld ends sooner, for etcd alone.
	held, etcdHeld bool
	// founding is a held host whose member a recovery makes the whole of etcd.
	founding bool
	// lineageBefore is that of the data which a held host had.
	lineageBefore etcd.Lineage
	// etcdHost is the record of a host that runs only etcd, and recordedCAs are the cluster's in it.
	etcdHost    bool
	recordedCAs []string
	// retiring is a member that has left for the etcd hosts, and whose data may still be there.
	retiring bool
	// uid is the cluster's, once the node has been told.
	uid string
	// programs is the API server's version, and emulates the cluster's during a trial.
	programs, emulates, etcdVersion string
	flags                           flags
	// hasKeyFile reports an encryption config on disk, which counts only while flags.readsKeyFile is set.
	hasKeyFile  bool
	keys        keyrings
	kubeletKeys keyring
	expired     bool
	rotation    rotation.Progress
	backends    []string
	moving      *node.MoveRecord
	kubespray
}

// backup is etcd's data at some time. An archive also has its control plane's files.
type backup struct {
	path  string
	data  *dataset
	files files
	// dataOnly is an archive of a member's data alone.
	dataOnly bool
	// passedOver is a host that could have given the quorum's data, while this has only one member's.
	passedOver *machine
}

func (m *machine) up() bool { return !m.off && !time.Now().Before(m.bootedAt) }

func (m *machine) began(operation node.Operation) bool {
	return slices.Contains(m.unfinished, operation)
}

func (m *machine) joined() bool {
	return m.hasKubeletConf && m.destroying == nil && !m.began(node.Init) && !m.began(node.Join)
}

func (m *machine) bootID() string { return fmt.Sprintf("%s-boot-%d", m.name, m.boot) }

func (m *machine) endpoint() string { return net.JoinHostPort(m.address, "6443") }

func (m *machine) reaches(other *machine) bool {
	return m.up() && other.up() && (m == other || !m.isolated && !other.isolated && m.admits(other) && other.admits(m))
}

func (m *machine) runsEtcd() bool {
	canStart := m.through < power.Etcd && m.hasEtcd && m.service != serviceStopped && !m.etcdHeld && !m.etcdCrashes && m.data != nil && !m.damaged && !m.expelled
	return canStart && m.up() && m.has(m.memberAddress()) && !time.Now().Before(m.etcdBackAt)
}

// serves reports an API server that answers.
func (m *machine) serves() bool {
	canStart := m.through < power.API && m.hasServer && !m.held && !m.serverCrashes && !m.misconfigured() && !m.expired
	return canStart && m.up() && !m.addressGone && m.via != nil && !time.Now().Before(m.podsBackAt)
}

func (m *machine) misconfigured() bool { return m.flags.server == strconv.Itoa(fatalValue) }

// secretKeys are those with which its API server writes and reads Secrets.
func (m *machine) secretKeys() keyring {
	if !m.flags.readsKeyFile {
		return only(noKey)
	}
	return m.keys[encryptionKey]
}

func (m *machine) encrypts() bool {
	return m.hasKeyFile && m.keys[encryptionKey].accepts != setOf(noKey)
}

func (m *machine) restartKubelet() {
	m.runningKubelet = m.kubelet
	m.registered = false
}

func (m *machine) copyAt(path string) (backup, bool) {
	for _, held := range m.copies {
		if held.path == path {
			return held, true
		}
	}
	return backup{}, false
}

func (m *machine) keep(held backup) {
	m.copies = append(without(m.copies, func(other backup) bool { return other.path == held.path }), held)
}

// without returns a new slice.
func without[T any](all []T, goes func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), goes)
}

// with returns a new slice that has the item once.
func with[T comparable](all []T, item T) []T {
	return append(without(all, func(other T) bool { return other == item }), item)
}
