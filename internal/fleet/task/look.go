package task

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/install"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// Facts is a host as it is.
type Facts struct {
	// Name and Address are those that the node has, or would get.
	Name    string `json:"name"`
	Address string `json:"address"`
	// Joined reports a finished node, whichever tool made it.
	Joined bool `json:"joined"`
	// CA has the pins of the CAs that the host trusts.
	CA []string `json:"ca"`
	// Unfinished lists the tasks that stopped half way.
	Unfinished []Kind `json:"unfinished"`
	// Kubelet is the version that is installed, which need not be the one that runs.
	Kubelet string `json:"kubelet"`
	// OwnRuntime reports a containerd that slipway installed.
	OwnRuntime bool `json:"ownRuntime"`
	// OffPath reports that the PATH has no slipway, or an earlier copy that slipway put there.
	OffPath  bool              `json:"offPath"`
	Rotation rotation.Progress `json:"rotation"`

	// The rest is set on a joined control plane.
	Endpoint  *config.APIEndpoint `json:"endpoint"`
	APIServer string              `json:"apiServer"`
	// Emulates is the cluster's version while the API server is on trial.
	Emulates  string `json:"emulates"`
	AdminConf []byte `json:"adminConf"`
	// NamedFiles has a hash of each file of the operator's that the components read.
	NamedFiles map[string]string `json:"namedFiles"`
	// PeerURLs are those of its etcd member, which need not be named as the node is.
	PeerURLs []string `json:"peerURLs"`
	// Encrypts reports a key for Secrets in slipway's encryption config.
	Encrypts bool `json:"encrypts"`
}

// Began reports a task that stopped half way.
func (f Facts) Began(kind Kind) bool { return slices.Contains(f.Unfinished, kind) }

func (r Request) look(ctx context.Context, program string) (Facts, error) {
	l := host.Layout()
	hostname, err := host.Hostname()
	if err != nil {
		return Facts{}, err
	}
	facts := Facts{Name: cmp.Or(r.Host.Name, hostname), Address: r.address(), CA: trustedCAs(l), OwnRuntime: install.OwnsRuntime(), OffPath: install.OffPath()}
	installed, _ := host.KubeletVersion(ctx) // a bare host has none
	facts.Kubelet, _ = release.Normalize(installed)
	for kind, operation := range map[Kind]node.Operation{Init: node.Init, Join: node.Join, Configure: node.Apply, Upgrade: node.Upgrade, Rotate: node.Rotate} {
		if unfinished, err := node.Unfinished(l, operation); err != nil {
			return facts, err
		} else if unfinished {
			facts.Unfinished = append(facts.Unfinished, kind)
		}
	}
	if node.Recovering(l) {
		facts.Unfinished = append(facts.Unfinished, Recover)
	}
	if _, err := os.Stat(l.Kubeconfig(layout.KubeletConf)); err != nil || facts.Began(Init) || facts.Began(Join) {
		return facts, nil
	}
	local, err := node.ReadLocal(ctx, program)
	if err != nil {
		return facts, err
	}
	facts.Joined, facts.Name, facts.Endpoint = true, cmp.Or(local.State.Node.Name, facts.Name), local.Endpoint
	dir := node.CertificatesDir(l)
	if facts.Rotation, err = rotation.Read(os.ReadFile, dir); err != nil || local.Endpoint == nil {
		return facts, err
	}
	member, err := etcd.ReadLocal(os.ReadFile, l)
	if err != nil {
		return facts, err
	} else if member != nil {
		facts.PeerURLs = member.PeerURLs
	}
	keys, _ := os.ReadFile(config.EncryptionFile(dir)) // most clusters have none
	settings, _ := encryption.Parse(keys)              // the API server reports one that is damaged
	facts.Encrypts = settings.Encrypts()
	facts.Address, facts.NamedFiles = local.Endpoint.AdvertiseAddress, namedFiles(local)
	server := node.Manifest(plan.Disk(), l, layout.APIServer) // the endpoint came from it
	facts.APIServer, facts.Emulates = render.ImageTag(server), render.Emulated(server)
	admin, err := kube.LoadKubeconfig(l.Kubeconfig(layout.AdminConf))
	if err == nil {
		err = clientcmdapi.FlattenConfig(admin)
	}
	if err == nil {
		facts.AdminConf, err = clientcmd.Write(*admin)
	}
	return facts, err
}

// address is where a new node is reached by the others. It is empty on a host with no route.
func (r Request) address() string {
	if dialled, err := netip.ParseAddr(r.Host.Address); r.Host.NodeIP != "" || err == nil && dialled.IsGlobalUnicast() && host.HasAddress(r.Host.Address) {
		return cmp.Or(r.Host.NodeIP, r.Host.Address)
	}
	return routedAddress()
}

// routedAddress is the one that a kubelet takes unaided.
func routedAddress() string {
	if routed := cmp.Or(host.DefaultAddresses()); routed.IsValid() {
		return routed.String()
	}
	return ""
}

func trustedCAs(l layout.Layout) []string {
	content, _ := os.ReadFile(l.PKIDir() + "/ca.crt") // a bare host has none
	if kubeconfig, err := kube.LoadKubeconfig(l.Kubeconfig(layout.KubeletConf)); err == nil {
		if cluster, _, err := pki.Current(kubeconfig); err == nil {
			content, _ = pki.ReadFile(os.ReadFile).Embedded("", cluster.CertificateAuthorityData, cluster.CertificateAuthority)
		}
	}
	certs, _ := pki.ParseCerts(content)
	return pki.Pins(certs)
}
