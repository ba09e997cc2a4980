package condition

import (
	"fmt"
	"slices"

	"slipway/internal/finding"
)

// Kubespray is the one other tool whose parts slipway knows.
const Kubespray = "Kubespray"

// Part is a piece of a cluster that is another tool's, or that slipway does not understand. slipway leaves it as it is.
type Part struct {
	Kind PartKind
	// Tool is empty unless it is known whose the part is.
	Tool string `json:",omitempty"`
	// Name is that of its pod, unit or Service, or the address at which it listens. Path is the file that describes it.
	Name string `json:",omitempty"`
	Path string `json:",omitempty"`
}

// PartKind says what a Part does. Its value is the name of its finding.
type PartKind string

// The kinds.
const (
	// OtherKubelet does not read the files that kubeadm and slipway write.
	OtherKubelet PartKind = "ForeignKubelet"
	// LocalProxy leads a worker from loopback to the API servers.
	LocalProxy PartKind = "ForeignProxy"
	// EtcdService is a member of the cluster's etcd that is no static pod.
	EtcdService PartKind = "ForeignEtcd"
	// OtherEtcd is an etcd on hosts that the fleet does not list.
	OtherEtcd PartKind = "ExternalEtcd"
	// RenewalTimer renews the control plane's certificates, from systemd or cron.
	RenewalTimer PartKind = "ForeignRenewal"
	// OtherDNS serves the cluster's names in place of kubeadm's CoreDNS.
	OtherDNS PartKind = "ForeignDNS"
	// AddressPod is a control plane's static pod that may change the host's addresses, as kube-vip and keepalived do.
	AddressPod PartKind = "ForeignAddress"
	// OtherPod is any other static pod.
	OtherPod PartKind = "ForeignPod"
)

// String names the part in a sentence.
func (p Part) String() string {
	text := map[PartKind]string{
		OtherKubelet: "a kubelet that reads other files than kubeadm's",
		LocalProxy:   "the local proxy to the API servers",
		EtcdService:  "etcd as a service of the host",
		OtherEtcd:    "an external etcd",
		RenewalTimer: "the timer that renews certificates",
		OtherDNS:     "a DNS that is not kubeadm's",
		AddressPod:   "a static pod that may hold the API's address",
		OtherPod:     "a static pod",
	}[p.Kind]
	switch {
	case p.Name != "" && p.Path != "":
		return fmt.Sprintf("%s (%s, in %s)", text, p.Name, p.Path)
	case p.Name+p.Path != "":
		return fmt.Sprintf("%s (%s)", text, p.Name+p.Path)
	}
	return text
}

// Act is something that a plan does, and that a Part may defeat. Its value names it in a refusal.
type Act string

// The acts.
const (
	AddControlPlane    Act = "the join of a control plane"
	RemoveControlPlane Act = "the removal of a control plane"
	RemoveHost         Act = "the removal of its host"
	RebootHost         Act = "a reboot of its host"
	ReplaceCA          Act = "the rotation of a CA"
	StopCluster        Act = "stopping the cluster"
	DestroyCluster     Act = "destroying the cluster"
	// InstallDNS writes kubeadm's CoreDNS, and RepointDNS sends pods to its address.
	InstallDNS Act = "the installation of kubeadm's CoreDNS"
	RepointDNS Act = "sending pods to kubeadm's DNS address"
)

// OfOneHost reports an act that only the parts of its own host bear on.
func (a Act) OfOneHost() bool { return a == RemoveHost || a == RebootHost }

// clash is what goes wrong when an act meets a kind of part.
type clash struct {
	kind         PartKind
	act          Act
	cell         cell
	harm, advice string
}

const listIt = "list its files under files, which makes it the fleet's"

var clashes = []clash{
	{LocalProxy, AddControlPlane, warns, "it may not know the new API server", "add that to its list"},
	{LocalProxy, RemoveControlPlane, waits, "it may be left with no API server that runs", "give it the API servers that stay, or " + listIt},
	{AddressPod, AddControlPlane, warns, "the new host will not run it", listIt},
	{AddressPod, RemoveControlPlane, waits, "the address may be left with no host to hold it", listIt},
	{EtcdService, RemoveHost, waits, "its member would stay in etcd, which may lose its quorum with the machine", "take the member out of etcd, and stop its service"},
	{EtcdService, RebootHost, waits, "nothing would hold the reboots to etcd's quorum", "reboot one host at a time, and see that etcd is healthy before each"},
	{EtcdService, StopCluster, waits, "it would go on running", "stop its service yourself afterwards"},
	{EtcdService, DestroyCluster, waits, "its keys and data would stay on the host", "remove its service, keys and data yourself afterwards"},
	{RenewalTimer, DestroyCluster, warns, "it stays on the host", "remove it afterwards"},
	{RenewalTimer, ReplaceCA, waits, "it may reissue certificates and restart the control plane half way", "turn it off, and set renewCertificates in the Settings"},
	{OtherDNS, InstallDNS, waits, "the two would overwrite each other", "set dns.disabled: true in the ClusterConfiguration"},
	{OtherDNS, RepointDNS, waits, "pods would ask an address at which it does not answer", "set clusterDNS in the KubeletConfiguration"},
}

// RefusedBy names the acts that a kind of part would defeat.
func RefusedBy(kind PartKind) (acts []string) {
	for _, c := range clashes {
		if c.kind == kind && c.cell == waits {
			acts = append(acts, string(c.act))
		}
	}
	return acts
}

// CheckPart gives an error if the part would defeat the act, and a warning if the act leaves it behind.
// The operator may have seen to the part in a way that slipway cannot tell, so the error can be ignored by its name.
func CheckPart(act Act, part Part) finding.List {
	at := slices.IndexFunc(clashes, func(c clash) bool { return c.kind == part.Kind && c.act == act })
	if at < 0 {
		return nil
	}
	c := clashes[at]
	if c.cell == warns {
		return finding.List{finding.Warnf(string(c.kind), "slipway does not manage %s, and %s", part, c.harm).Next("%s", c.advice)}
	}
	advice := c.advice
	if part.Tool == Kubespray && part.Kind != OtherDNS {
		advice = "convert the cluster first, with the file that `slipway adopt --convert` writes; or " + advice
	}
	refusal := finding.Errorf(string(c.kind), "slipway does not manage %s, so %s is refused", part, act).Quoting(c.harm)
	return finding.List{refusal.Next("%s; if you have seen to it in another way, pass --ignore-preflight-errors=%s", advice, c.kind)}
}
