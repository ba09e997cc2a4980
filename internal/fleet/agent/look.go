package agent

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/etcd"
	"slipway/internal/firewall"
	"slipway/internal/host"
	"slipway/internal/identity"
	"slipway/internal/install"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/foreign"
	"slipway/internal/op/etcdhost"
	"slipway/internal/op/rejoin"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// Look asks for a host's Facts.
type Look struct {
	Host config.FleetHost
	// Wait lets the task of a run that was killed end first.
	Wait bool
}

// Facts is a host as it is.
type Facts struct {
	// Name and Address are those that the node has, or would get.
	Name, Address string
	// Wanted is the address that the file gives a node or an etcd host. It is empty on any other host.
	Wanted string
	// AddressGone reports that the machine no longer has Address, and LacksWanted that it does not have a new one yet.
	AddressGone, LacksWanted bool
	// FindsAddress reports a worker whose files name no address. Address is then that of its default route, unless its Node has another.
	FindsAddress bool
	// OwnAddresses are all that the machine has, and Move is nil unless it is part way from one to another.
	OwnAddresses []string
	Move         *node.MoveRecord
	// OtherAddress is the one that it has or would get in the other IP family. It is empty if the host has none.
	OtherAddress string
	// Sources are the addresses from which its traffic may come, and Firewall reports that firewalld or ufw is on.
	Sources  []netip.Addr
	Firewall bool
	// Joined reports a finished node, whichever tool made it.
	Joined bool
	// Cluster is the one that the host trusts. It is zero on a bare host.
	Cluster identity.Cluster
	// Unfinished lists the operations that stopped half way.
	Unfinished []node.Operation
	// Recovering reports a survivor whose restore was cut off, and Rejoining a control plane that has left etcd to join it anew.
	Recovering, Rejoining bool
	// Regrouping reports an etcd member that was left half way to a new address, while there was no quorum.
	Regrouping bool
	// Stopped and Destroying are nil unless the cluster was taken down here. A host that is partly destroyed is no node any more.
	Stopped    *node.StopRecord
	Destroying *node.DestroyRecord
	// Kubelet is the version that is installed, which need not be the one that runs.
	Kubelet string
	// InSandbox reports a host that may get stand-in images.
	InSandbox bool
	// OffPath reports that the PATH has no slipway, or an earlier copy that slipway put there.
	OffPath bool
	// PinsExtras reports images that were pinned for a fleet's file.
	PinsExtras bool
	// Parts are those that slipway does not manage, and Converting reports a control plane on which it has begun to take Kubespray's.
	Parts      []condition.Part
	Converting bool
	// Rotation has no secrets.
	Rotation rotation.Progress
	// Backends are the API servers that the node's own balancer knows.
	Backends []string
	// AlsoListens reports a balancer that stands in for another tool's proxy.
	AlsoListens bool
	// ForPeers is what a new node needs to run as this one's kubelet does. It is nil unless that reads another tool's files.
	ForPeers *config.Inherited

	// EtcdHost reports a machine that has begun to join a cluster's etcd, and is no node.
	EtcdHost bool
	// RunningKubelet is the version of an etcd host's, which has no Node to tell it.
	RunningKubelet string
	// PeerURLs, ClientURLs and EtcdTag are those of the host's etcd member, which need not be named as the node is.
	PeerURLs, ClientURLs []string
	EtcdTag              string
	// MemberID is read only where a move may have parted the member's manifest from etcd's own list.
	MemberID etcd.ID
	// EtcdService is set on a host that runs a member of the cluster's etcd as a service of its own.
	EtcdService *etcdservice.Service

	// The rest is set on a joined control plane.
	Endpoint  *config.APIEndpoint
	APIServer string
	// Emulates is the cluster's version while the API server is on trial.
	Emulates  string
	AdminConf []byte
	// EtcdServers are what its API server dials, and DialsElsewhere reports that any of them is on another host.
	EtcdServers    []string
	DialsElsewhere bool
	// Retiring reports a member that has left etcd for the etcd hosts, and whose data may still be there.
	Retiring bool
	// NamedFiles has a hash of each file of the operator's that the components read.
	NamedFiles map[string]string
	// ChangesPodRanges reports a controller manager that gives out no ranges, since the Nodes are being made anew.
	ChangesPodRanges bool
	// Encrypts reports a key for Secrets in slipway's encryption config.
	Encrypts bool
}

// Began reports whether any of these operations stopped half way.
func (f Facts) Began(operations ...node.Operation) bool {
	return slices.ContainsFunc(operations, func(operation node.Operation) bool { return slices.Contains(f.Unfinished, operation) })
}

func (t Look) answer(ctx context.Context, e env) (Facts, error) {
	if t.Wait {
		unlock, err := takeTurn(ctx, e)
		if err != nil {
			return Facts{}, err
		}
		defer unlock()
	}
	facts, err := t.ofMachine(ctx)
	if err != nil {
		return facts, err
	}
	l := host.Layout()
	if facts.Destroying, err = node.Destroying(l); err != nil {
		return facts, err
	}
	if facts.Destroying != nil {
		facts.Cluster = facts.Destroying.Cluster
		return facts, nil
	}
	facts.Stopped, facts.OwnAddresses = node.Stopped(l), host.Addresses()
	if facts.Move, err = node.Moving(l); err != nil {
		return facts, err
	}
	if t.Host.Etcd() {
		facts.addEtcdService(ctx, l)
	}
	if node.IsEtcdHost(l) {
		err := facts.addEtcdHost(ctx, l)
		facts.addWanted(l, t.Host)
		return facts, err
	}
	if !host.Exists(l.Kubeconfig(layout.KubeletConf)) || facts.Began(node.Init, node.Join) {
		return facts, nil
	}
	local, err := node.ReadLocal(ctx, e.Program)
	if err != nil {
		return facts, err
	}
	if facts.Parts, err = foreign.Find(local); err != nil {
		return facts, err
	}
	if err := facts.addNode(local); err != nil {
		return facts, err
	}
	if local.Endpoint == nil {
		facts.addKubeletAddress()
	} else {
		err = facts.addControlPlane(local)
		facts.addEtcdService(ctx, l)
	}
	facts.addWanted(l, t.Host)
	facts.OtherAddress = otherAddress(t.Host, facts.Destination())
	return facts, err
}

func (t Look) ofMachine(ctx context.Context) (Facts, error) {
	l := host.Layout()
	hostname, err := host.Hostname()
	if err != nil {
		return Facts{}, err
	}
	facts := Facts{
		Name:       cmp.Or(t.Host.Name, hostname),
		Address:    addressOf(t.Host, nil),
		Cluster:    node.Identity(l),
		Recovering: node.Recovering(l),
		Rejoining:  rejoin.Waiting(l),
		Regrouping: node.Regrouping(l),
		Converting: host.Exists(node.ConversionPath(l)),
		InSandbox:  host.InSandbox(),
		OffPath:    install.OffPath(),
		PinsExtras: install.PinsExtras(),
	}
	facts.OtherAddress = otherAddress(t.Host, facts.Address)
	facts.Sources = sourcesOf(facts.Address, t.Host.KubeletExtraArgs)
	if other, err := netip.ParseAddr(facts.OtherAddress); err == nil && !slices.Contains(facts.Sources, other) {
		facts.Sources = append(facts.Sources, other)
	}
	facts.Firewall = len(firewall.ThisHost().Active(ctx)) > 0
	installed, _ := host.KubeletVersion(ctx) // a bare host has none
	facts.Kubelet, _ = release.Normalize(installed)
	facts.Unfinished, err = node.UnfinishedOperations(l)
	return facts, err
}

func (f *Facts) addNode(local node.Local) error {
	l := local.Facts.Layout
	f.Joined = true
	f.Name = cmp.Or(local.State.Node.Name, f.Name)
	for _, backend := range balancer.OnDisk(plan.Disk(), l).Backends {
		f.Backends = append(f.Backends, backend.String())
	}
	f.AlsoListens = balancer.OnDisk(plan.Disk(), l).Also.IsValid()
	f.ForPeers = kubeletForPeers(local)
	return f.addRotation(l)
}

func (f *Facts) addRotation(l layout.Layout) error {
	progress, err := rotation.Read(os.ReadFile, node.CertificatesDir(l))
	progress.Rotation = progress.WithoutSecrets()
	f.Rotation = progress
	return err
}

func (f *Facts) addControlPlane(local node.Local) error {
	l := local.Facts.Layout
	f.Endpoint = local.Endpoint
	f.Address = local.Endpoint.AdvertiseAddress
	f.Sources = append(f.Sources, sourcesOf(f.Address, nil)...)
	f.NamedFiles = namedFiles(local)

	server := node.Manifest(plan.Disk(), l, layout.APIServer) // the endpoint came from it
	f.APIServer = render.ImageTag(server)
	f.Emulates = render.Emulated(server)
	f.ChangesPodRanges = node.ChangesPodRanges(l)

	keys, _ := os.ReadFile(config.EncryptionFile(node.CertificatesDir(l))) // most clusters have none
	settings, _ := encryption.Parse(keys)                                  // the API server reports one that is damaged
	f.Encrypts = settings.Encrypts()

	member, err := f.addMember(l)
	if err != nil {
		return err
	}
	f.EtcdServers, f.DialsElsewhere = etcd.ServersOf(server), etcd.DialsElsewhere(server, member)
	f.Retiring = etcdhost.Retiring(l)

	admin, err := kube.LoadKubeconfig(l.Kubeconfig(layout.AdminConf))
	if err != nil {
		return err
	}
	if err := clientcmdapi.FlattenConfig(admin); err != nil {
		return err
	}
	f.AdminConf, err = clientcmd.Write(*admin)
	return err
}

func (f *Facts) addEtcdHost(ctx context.Context, l layout.Layout) error {
	record, err := node.ReadEtcdHost(l)
	if err != nil {
		return err
	}
	f.EtcdHost, f.Name, f.Address = true, record.State.Node.Name, record.Address
	f.RunningKubelet, _ = host.RunningKubeletVersion(ctx) // one that is down starts as the installed version
	f.Sources = append(f.Sources, sourcesOf(f.Address, nil)...)
	if _, err := f.addMember(l); err != nil {
		return err
	}
	return f.addRotation(l)
}

// addMember gives nil on a host that has none.
func (f *Facts) addMember(l layout.Layout) (*etcd.Local, error) {
	member, err := etcd.ReadLocal(os.ReadFile, l)
	if member != nil {
		f.PeerURLs, f.ClientURLs = member.PeerURLs, member.ClientURLs
		f.EtcdTag = render.ImageTag(node.Manifest(plan.Disk(), l, layout.Etcd))
	}
	return member, err
}
