package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kubeletsetup"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Local is the half of a Spec that only the node itself knows.
type Local struct {
	Facts config.Facts
	// State is as slipway stored it. On a node that kubeadm built it is read back from the kubelet's files.
	State State
	// Endpoint is nil on a worker.
	Endpoint *config.APIEndpoint
	// EtcdHost is nil on a node.
	EtcdHost *EtcdHost
}

// ReadLocal needs no API server.
func ReadLocal(ctx context.Context, program string) (Local, error) {
	l := host.Layout()
	state, err := LoadState(l)
	if err != nil {
		return Local{}, err
	}
	etcdHost, err := ReadEtcdHost(l)
	if err != nil {
		return Local{}, err
	}
	if etcdHost != nil {
		state = &etcdHost.State
	}
	kubelet := kubeletsetup.Read(ctx, l)
	if state == nil {
		state = &State{Node: registrationOf(l, kubelet), Asked: Fingerprint{}}
	}
	local := Local{State: *state, EtcdHost: etcdHost}
	if local.Facts, err = Facts(ctx, Need{Program: program, Runtime: true}, state.Node.CRISocket, ""); err != nil {
		return Local{}, err
	}
	local.Facts.Patches, local.Facts.FormerAddresses = state.Patches, state.FormerAddresses
	local.Facts.Kubelet, local.Facts.Inherited = kubelet.KubeletFiles, state.Inherited
	local.Facts.EtcdClient = EtcdClientOf(Manifest(plan.Disk(), l, layout.APIServer))
	local.Endpoint, err = Endpoint(l)
	return local, err
}

// Spec joins the node's half with the cluster's.
func (l Local) Spec(stored config.Stored) (*config.Spec, error) {
	endpoint := l.Endpoint
	if l.EtcdHost != nil {
		endpoint = &config.APIEndpoint{AdvertiseAddress: l.EtcdHost.Address}
	}
	spec, findings := config.StoredSpec(l.Facts, stored, l.State.Node, endpoint)
	if err := findings.Err(); err != nil {
		return nil, err
	}
	spec.PatchesDir = l.State.PatchesDir
	if l.State.NoClusterKubeletArgs {
		spec.Settings.ClusterKubeletArgs = nil
	}
	if l.EtcdHost != nil {
		return spec.OnEtcdHost(), nil
	}
	return spec, nil
}

// Registration reads a node's settings back from the files that kubeadm wrote. What is missing gets its default.
func Registration(l layout.Layout) config.NodeRegistrationOptions {
	flags, _ := os.ReadFile(l.KubeletFlags())
	args := render.ParseKubeletFlagsOn(l, flags)
	instance, _ := os.ReadFile(l.KubeletInstanceConfig())
	socket, _ := config.ArgValue(args, "container-runtime-endpoint")
	override, _ := config.ArgValue(args, "hostname-override")
	name := cmp.Or(KubeletName(l), override)
	return config.NodeRegistrationOptions{
		Name:      name,
		CRISocket: cmp.Or(socket, config.ParseDocument(instance).String("containerRuntimeEndpoint")),
		KubeletExtraArgs: slices.DeleteFunc(args, func(arg config.Arg) bool {
			return DerivedKubeletFlag(arg.Name) || arg.Name == "hostname-override" && arg.Value == name
		}),
	}
}

// registrationOf is Registration without what stands only in files that the kubelet does not read.
func registrationOf(l layout.Layout, kubelet kubeletsetup.Setup) config.NodeRegistrationOptions {
	own := Registration(l)
	if kubelet.KubeletFiles == (config.KubeletFiles{}) {
		return own
	}
	if kubelet.OtherFlags {
		own.KubeletExtraArgs = nil
	}
	settings, _ := os.ReadFile(kubeletsetup.ConfigFile(kubelet.Flags)) // without it, the flags say all
	socket, _ := config.ArgValue(kubelet.Flags, "container-runtime-endpoint")
	own.CRISocket = cmp.Or(socket, config.ParseDocument(settings).String("containerRuntimeEndpoint"), own.CRISocket)
	return own
}

// DerivedKubeletFlag reports a flag that some releases of kubeadm add by themselves.
func DerivedKubeletFlag(name string) bool {
	return name == "container-runtime-endpoint" || name == "pod-infra-container-image"
}

// KubeletName is the node name in the kubelet's credentials, or "".
func KubeletName(l layout.Layout) string {
	cert, _ := pki.ReadFile(os.ReadFile).Leaf(pki.KubeletCredential(l))
	if cert == nil {
		return ""
	}
	return strings.TrimPrefix(cert.Subject.CommonName, "system:node:")
}

// Endpoint is where the node's API server listens, by its manifest. It is nil on a worker.
func Endpoint(l layout.Layout) (*config.APIEndpoint, error) {
	path := l.Manifest(layout.APIServer)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	pod, err := render.ParseManifest(content)
	var endpoint netip.AddrPort
	if err == nil {
		endpoint, err = netip.ParseAddrPort(pod.Annotations[render.AnnotationAPIEndpoint])
	}
	if err != nil {
		return nil, finding.Errorf("", "%s does not say where this node's API server listens", path).Quoting(err.Error()).
			Next("mend the file; its annotation %s must hold ADDRESS:PORT", render.AnnotationAPIEndpoint)
	}
	return &config.APIEndpoint{AdvertiseAddress: endpoint.Addr().String(), BindPort: int32(endpoint.Port())}, nil
}
