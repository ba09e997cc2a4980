package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/usertext"
)

// FleetKind is the document that lists a cluster's hosts.
const FleetKind = "Fleet"

// FromKubespray is the one value of a Fleet's ConvertFrom.
const FromKubespray = "kubespray"

// Fleet lists the hosts that apply reaches over SSH. Its paths are on the operator's machine, relative to the file.
type Fleet struct {
	metav1.TypeMeta `json:",inline"`
	// SSH is how every host is reached, unless it says otherwise.
	SSH SSH `json:"ssh,omitzero"`
	// Bundle is an exported bundle, from which hosts get their software.
	Bundle string `json:"bundle,omitempty"`
	// Arch is the hosts' architecture, for `bundle create -f`. apply refuses a host of another.
	Arch string `json:"arch,omitempty"`
	// Images go into the bundle, beyond those that charts and manifests name.
	Images []string `json:"images,omitempty"`
	// BundleKey is a file of public keys. One of them must have signed each bundle that the Fleet names.
	BundleKey string `json:"bundleKey,omitempty"`
	// UpgradePath lets one apply cross several minors.
	UpgradePath *UpgradePath `json:"upgradePath,omitempty"`
	// ConvertFrom names the tool whose kubelets, local proxies and etcd apply is to take over. Only kubespray is known.
	ConvertFrom string `json:"convertFrom,omitempty"`
	// LoadBalancer is for a cluster with several control planes and no controlPlaneEndpoint.
	LoadBalancer LoadBalancer `json:"loadBalancer,omitzero"`
	// Manifests are files, folders and kustomizations of objects to keep in the cluster.
	Manifests []ManifestSource `json:"manifests,omitempty"`
	// Charts are Helm releases to keep in the cluster. They are installed in this order.
	Charts []Chart `json:"charts,omitempty"`
	// Prune deletes what has left Manifests and Charts.
	Prune bool `json:"prune,omitempty"`
	// Files are put on the hosts.
	Files []FleetFile `json:"files,omitempty"`
	// Pools are settings for groups of hosts, by name.
	Pools map[string]Pool `json:"pools,omitempty"`
	// Kubeconfig is where the admin kubeconfig goes. The default is the file's own path, ending in .kubeconfig.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	// Rollout bounds how a change goes through the running nodes.
	Rollout Rollout `json:"rollout,omitzero"`
	// Hosts are the machines. One that is not listed is left alone.
	Hosts []FleetHost `json:"hosts"`
}

// FleetFile is a file or a folder of the operator's, and its place on the hosts.
type FleetFile struct {
	Source string `json:"source"`
	Path   string `json:"path"`
	// Role and Pool narrow the hosts that get it.
	Role Role   `json:"role,omitempty"`
	Pool string `json:"pool,omitempty"`
	// Mode is in octal. Without it a file keeps the mode that it has, and a new one gets 0600.
	Mode Verbatim `json:"mode,omitempty"`
	// Owner is USER or USER:GROUP, by name or number.
	Owner Verbatim `json:"owner,omitempty"`
}

// Verbatim is a value as it was typed, so that 0644 and 644 are not read as two different numbers.
type Verbatim string

// Permissions reads Mode. They are zero without one.
func (f FleetFile) Permissions() (fs.FileMode, error) {
	if f.Mode == "" {
		return 0, nil
	}
	mode, err := strconv.ParseUint(strings.TrimPrefix(string(f.Mode), "0o"), 8, 9)
	return fs.FileMode(mode), err
}

// For reports whether a host gets the file.
func (f FleetFile) For(h FleetHost) bool {
	return cmp.Or(f.Role, h.Role) == h.Role && cmp.Or(f.Pool, h.Pool) == h.Pool
}

// Pool is what its hosts share. A host's own setting wins.
type Pool struct {
	Labels           map[string]string `json:"labels,omitempty"`
	Taints           []corev1.Taint    `json:"taints,omitzero"`
	Kubelet          KubeletFields     `json:"kubelet,omitempty"`
	KubeletExtraArgs []Arg             `json:"kubeletExtraArgs,omitzero"`
	SSH              SSH               `json:"ssh,omitzero"`
	Bundle           string            `json:"bundle,omitempty"`
	Arch             string            `json:"arch,omitempty"`
}

// KubeletFields are fields of a KubeletConfiguration, which go over the cluster's.
type KubeletFields map[string]any

// KubeletOf are a host's own fields, over those of its pool.
func (f *Fleet) KubeletOf(h FleetHost) KubeletFields {
	pool := copyOf(new(f.Pools[h.Pool].Kubelet))
	if pool == nil {
		return h.Kubelet
	}
	return overlay(pool, h.Kubelet)
}

// SSH says how to log in. What it leaves out comes from ~/.ssh/config.
type SSH struct {
	// User must be root, or have sudo.
	User string `json:"user,omitempty"`
	Port int32  `json:"port,omitempty"`
	// KeyPath is a private key, tried besides the agent's.
	KeyPath string `json:"keyPath,omitempty"`
	// ProxyJump lists jump hosts, as ssh -J does.
	ProxyJump string `json:"proxyJump,omitempty"`
	// KnownHostsPath stands in for ~/.ssh/known_hosts.
	KnownHostsPath string `json:"knownHostsPath,omitempty"`
}

// LoadBalancer describes the balancer that runs on each node.
type LoadBalancer struct {
	// Image runs HAProxy.
	Image string `json:"image,omitempty"`
}

// Rollout bounds how a change goes through the running nodes.
type Rollout struct {
	// Workers is how many workers are out of service at once. The default is 1.
	Workers int32 `json:"workers,omitempty"`
	// DrainTimeout is how long one node's pods get to leave. The default is 5m.
	DrainTimeout *metav1.Duration `json:"drainTimeout,omitempty"`
	// SkipDrain leaves pods where they are while their kubelet or runtime restarts. A reboot and a removal still drain.
	SkipDrain bool `json:"skipDrain,omitempty"`
	// DeleteEmptyDirData lets a drain evict pods that have emptyDir volumes, whose data is lost with them.
	DeleteEmptyDirData bool `json:"deleteEmptyDirData,omitempty"`
	// Reversible runs the next minor on trial. Remove it to finish the upgrade, or name the old version to take it back.
	Reversible bool `json:"reversible,omitempty"`
	// Before and After are shell commands, which must pass on the operator's machine around each node that is taken out of service.
	Before []string `json:"before,omitempty"`
	After  []string `json:"after,omitempty"`
	// GateTimeout is how long each of them is tried. The default is 10m.
	GateTimeout *metav1.Duration `json:"gateTimeout,omitempty"`
	// By is a label. The nodes with one value of it are finished before those with the next begin.
	By string `json:"by,omitempty"`
}

// UpgradePath says where the minors on the way come from. Hosts without a bundle pull their images, and need none of it but the key.
type UpgradePath struct {
	// Bundles has one for each of those minors and each architecture, in any order.
	Bundles []string `json:"bundles,omitempty"`
	// Versions picks the release of a minor that has no bundle. The default is the newest that slipway knows.
	Versions []string `json:"versions,omitempty"`
	// ReleaseMirror, if set, is where the bundles that are not listed are made from, as by bundle create.
	ReleaseMirror string `json:"releaseMirror,omitempty"`
	RuntimeMirror string `json:"runtimeMirror,omitempty"`
	ImageMirror   string `json:"imageMirror,omitempty"`
	// Lock is a lock file that pins what the mirrors give. With a BundleKey it is required, since nobody signs those bundles.
	Lock string `json:"lock,omitempty"`
}

// Role is what a host does in its cluster.
type Role string

// The roles.
const (
	ControlPlaneRole Role = "control-plane"
	WorkerRole       Role = "worker"
	// EtcdRole is for a host that runs only etcd, and is not a Node.
	EtcdRole Role = "etcd"
)

// HostState says whether a host is to be in the cluster.
type HostState string

// The states.
const (
	Present HostState = "present"
	Absent  HostState = "absent"
)

// FleetHost is one machine.
type FleetHost struct {
	// Address is what SSH dials: an IP address, a DNS name or a Host of ~/.ssh/config.
	Address string `json:"address"`
	// Role is control-plane, worker or etcd.
	Role Role `json:"role"`
	// State is present, the default, or absent to take the host out of the cluster.
	State HostState `json:"state,omitempty"`
	// Pool names one of the fleet's.
	Pool string `json:"pool,omitempty"`
	// Name is the Node's. The default is the host name.
	Name string `json:"name,omitempty"`
	// NodeIP is where the other nodes reach this one. The default is Address if the host has it, else that of the default route.
	// For dual stack it may be two addresses with a comma between them. The second defaults to that of the same interface.
	NodeIP string            `json:"nodeIP,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Taints is nil for the role's default and empty for none.
	Taints []corev1.Taint `json:"taints,omitzero"`
	// Kubelet goes over its pool's fields.
	Kubelet KubeletFields `json:"kubelet,omitempty"`
	// KubeletExtraArgs is nil to keep what a node has and empty for none.
	KubeletExtraArgs []Arg `json:"kubeletExtraArgs,omitzero"`
	SSH              SSH   `json:"ssh,omitzero"`
	// Bundle stands in for the fleet's, on a host of another architecture.
	Bundle string `json:"bundle,omitempty"`
	// Arch stands in for the fleet's.
	Arch string `json:"arch,omitempty"`
}

// ControlPlane reports the host's role.
func (h FleetHost) ControlPlane() bool { return h.Role == ControlPlaneRole }

// Etcd reports a host that runs only etcd.
func (h FleetHost) Etcd() bool { return h.Role == EtcdRole }

// defaultedFleet gives each host what the fleet, and its role's Init or Join document, say for all.
func (f *File) defaultedFleet() Fleet {
	c := copyOf(f.Fleet)
	c.Rollout.Workers = cmp.Or(c.Rollout.Workers, 1)
	c.Rollout.DrainTimeout = orDuration(c.Rollout.DrainTimeout, 5*time.Minute)
	c.Rollout.GateTimeout = orDuration(c.Rollout.GateTimeout, 10*time.Minute)
	for i, chart := range c.Charts {
		c.Charts[i] = chart.withDefaults()
	}
	for i := range c.Hosts {
		h := &c.Hosts[i]
		pool, shared := c.Pools[h.Pool], f.RoleDocument(h.Role).Registration
		h.State, h.Bundle, h.SSH = cmp.Or(h.State, Present), cmp.Or(h.Bundle, pool.Bundle, c.Bundle), h.SSH.over(pool.SSH).over(c.SSH)
		h.Arch = cmp.Or(h.Arch, pool.Arch, c.Arch)
		if h.Etcd() { // the rest is for Nodes
			continue
		}
		for _, taints := range [][]corev1.Taint{pool.Taints, shared.Taints} {
			if h.Taints == nil {
				h.Taints = taints
			}
		}
		if pool.Labels != nil {
			own := h.Labels
			h.Labels = maps.Clone(pool.Labels)
			maps.Copy(h.Labels, own)
		}
		h.KubeletExtraArgs = ArgsOver(ArgsOver(h.KubeletExtraArgs, pool.KubeletExtraArgs), shared.KubeletExtraArgs)
	}
	return c
}

func (s SSH) over(base SSH) SSH {
	return SSH{
		User: cmp.Or(s.User, base.User), Port: cmp.Or(s.Port, base.Port), KeyPath: cmp.Or(s.KeyPath, base.KeyPath),
		ProxyJump: cmp.Or(s.ProxyJump, base.ProxyJump), KnownHostsPath: cmp.Or(s.KnownHostsPath, base.KnownHostsPath),
	}
}

// ArgsOver lets own replace the flags of the same name. It is nil only if both are.
func ArgsOver(own, base []Arg) []Arg {
	if base == nil {
		return own
	}
	return append(slices.DeleteFunc(slices.Clone(base), func(arg Arg) bool {
		_, overridden := ArgValue(own, arg.Name)
		return overridden
	}), own...)
}

// RoleDocument is what a fleet's file says of every host of a role: its InitConfiguration
// of control planes and etcd hosts, and its JoinConfiguration of workers. It is zero when the file has none.
func (f *File) RoleDocument(role Role) NodeDocument {
	for _, document := range f.NodeDocuments() {
		if (document.Kind == InitKind) == (role != WorkerRole) {
			return document
		}
	}
	return NodeDocument{}
}

// TextWithoutHosts is the file as one of its hosts needs it. The Fleet shrinks to one line, and the other documents keep theirs.
func (f *File) TextWithoutHosts() []byte {
	documents, _ := usertext.Reader{}.Read(f.Name, f.text) // Load has reported its mistakes
	fleet, at := copyOf(f.Fleet), f.sources[FleetKind].lines[""]
	fleet.Hosts = nil
	var text []byte
	for _, document := range documents {
		text = append(text, strings.Repeat("\n", max(0, document.Offset-bytes.Count(text, []byte("\n"))))...)
		if at <= document.Offset || at > document.Offset+len(slices.Collect(strings.Lines(document.Text))) {
			text = append(text, document.Text...)
			continue
		}
		line, _ := json.Marshal(fleet) // a Fleet always encodes
		text = fmt.Appendf(text, "--- %s\n", line)
	}
	return text
}
