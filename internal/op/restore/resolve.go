package restore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kubeletsetup"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/render"
)

const restoreAddressCheck = "RestoreAddress"

// resolve fits a backup to this host, in memory.
func resolve(ctx context.Context, archive *backup.Archive, options Options) (*run, error) {
	r := &run{Options: options, archive: archive, files: maps.Clone(archive.Files)}
	if err := json.Unmarshal(archive.Node.State, &r.state); err != nil || r.state.Version != node.StateVersion {
		return nil, finding.Errorf("BackupFile", "the node's state in %s is from a newer slipway", archive.Path).Next("use the slipway that wrote it")
	}
	oldSocket, socket := r.state.Node.CRISocket, options.CRISocket
	if socket == "" && oldSocket != "" && host.Exists(strings.TrimPrefix(oldSocket, "unix://")) {
		socket = oldSocket
	}
	facts, err := node.Facts(ctx, node.Need{Program: options.Program, Runtime: true}, socket, "")
	if err != nil {
		return nil, err
	}
	r.move.From = archive.Node.Place
	if r.move.To, err = choosePlace(archive, facts, options); err != nil {
		return nil, err
	}

	own := &r.state.Node
	own.Name, own.CRISocket, own.KubeletExtraArgs = r.move.To.Name, cmp.Or(socket, facts.CRISocket), r.move.KubeletArgs(own.KubeletExtraArgs)
	r.state.Inherited = r.move.Inherited(r.state.Inherited)
	facts.FormerAddresses, facts.Inherited = r.state.FormerAddresses, r.state.Inherited
	if held := archive.Node.Kubelet; held != nil {
		facts.Kubelet = held.KubeletFiles
	}
	server, _ := render.ParseManifest(r.files[facts.Layout.Manifest(layout.APIServer)].Content) // fitPods reports it
	facts.EtcdClient = node.EtcdClientOf(server)
	local := node.Local{Facts: facts, State: r.state, Endpoint: &config.APIEndpoint{AdvertiseAddress: r.move.To.Address, BindPort: archive.Node.Port}}
	if r.spec, err = local.Spec(archive.Config.Stored()); err != nil {
		return nil, err
	}
	r.spec.Node.IgnorePreflightErrors = slices.Concat(r.spec.Node.IgnorePreflightErrors, options.Ignored)
	if err := append(backup.Missing(r.spec, r.files), r.strandsWorkers()...).Err(); err != nil {
		return nil, err
	}
	if err := r.fitPods(); err != nil {
		return nil, err
	}
	if err := r.fitEtcd(); err != nil {
		return nil, err
	}
	if err := r.fitBalancer(); err != nil {
		return nil, err
	}
	r.keepEtcdClient(ctx)
	r.hostKubelet = kubeletsetup.Read(ctx, facts.Layout).KubeletFiles
	if archive.Node.Kubelet != nil {
		return r, r.fitOtherKubelet(*archive.Node.Kubelet)
	}
	sameFlags := !r.move.Moved() && facts.Hostname == archive.Node.Hostname && r.spec.Node.CRISocket == oldSocket
	return r, r.fitKubelet(sameFlags)
}

// choosePlace keeps the name that a node has, and prefers an address at which the cluster knew a control plane.
func choosePlace(archive *backup.Archive, facts config.Facts, options Options) (backup.Place, error) {
	name := strings.ToLower(facts.Hostname)
	if facts.Hostname == archive.Node.Hostname {
		name = archive.Node.Name
	}
	place := backup.Place{Name: cmp.Or(options.NodeName, node.Registration(facts.Layout).Name, name)}
	if faults := validation.IsDNS1123Subdomain(place.Name); faults != nil {
		return place, finding.Errorf("", "%q cannot be a node's name", place.Name).Quoting(faults...).Next("pass another with --node-name")
	}

	old, _ := netip.ParseAddr(archive.Node.Address)
	fallback := facts.DefaultIPv4
	if old.Is6() {
		fallback = facts.DefaultIPv6
	}
	known := []string{archive.Node.Address}
	// A recovery on a host that has moved starts its member at the new address, and only then backs it up.
	if own, _ := etcd.ReadLocal(archive.Files.Read, facts.Layout); own != nil && len(own.PeerURLs) > 0 { // fitPods reports a damaged manifest
		known = append(known, config.HostOf(own.PeerURLs[0]))
	}
	for _, member := range archive.Etcd.Members {
		if len(member.URLs) > 0 {
			known = append(known, config.HostOf(member.URLs[0]))
		}
	}
	known = slices.DeleteFunc(known, func(address string) bool { return !host.HasAddress(address) })
	address, err := netip.ParseAddr(cmp.Or(options.Address, append(known, fallback.String())[0]))
	if err != nil || address.IsUnspecified() || address.Is6() != old.Is6() {
		return place, finding.Errorf(restoreAddressCheck, "the control plane was at %s, and needs an address of that family here", old).
			Next("name one of this host's with --apiserver-advertise-address")
	}
	place.Address = address.String()
	return place, nil
}

// strandsWorkers refuses a new address when the old one is what every node dials.
func (r *run) strandsWorkers() finding.List {
	old := r.move.From.Address
	endpoint, _ := config.SplitEndpoint(r.spec.Cluster.ControlPlaneEndpoint)
	if old == r.move.To.Address || cmp.Or(endpoint, old) != old {
		return nil
	}
	return finding.List{finding.Errorf(restoreAddressCheck, "every node of this cluster dials %s, and this control plane would be at %s", old, r.move.To.Address).
		Next("give this host that address, if only for now (`ip address add %s dev lo`), and run restore again; `slipway apply` can then move the cluster to a new one", old)}
}

// fitPods keeps the manifests that ran, and does not render new ones: a flag added by hand may be what decrypts the Secrets.
func (r *run) fitPods() error {
	r.pods = map[string]*corev1.Pod{}
	for _, component := range r.spec.Components() {
		path := r.spec.Layout.Manifest(component)
		old, err := render.ParseManifest(r.files[path].Content)
		if err != nil {
			return fmt.Errorf("the backup's %s: %w", path, err)
		}
		r.pods[component] = r.move.Pod(old, !r.spec.ExternalEtcd())
		if render.SamePod(old, r.pods[component]) {
			continue
		}
		content, err := render.Manifest(r.pods[component])
		if err != nil {
			return err
		}
		r.files.Replace(path, content)
	}
	if pod := r.pods[layout.Etcd]; pod != nil {
		r.spec.Cluster.Etcd.Local.DataDir = etcd.LocalOf(pod).DataDir
	}
	return nil
}

// fitBalancer adds this control plane to its own load balancer. The old ones stay listed, since they may join again.
func (r *run) fitBalancer() error {
	if !r.unknownToBalancers() {
		return nil
	}
	held := r.heldBalancer()
	held.Backends = held.Backends.With(balancer.OwnBackend(r.spec))
	content, err := render.Manifest(held.Pod())
	r.files.Replace(r.spec.Layout.Manifest(layout.Balancer), content)
	return err
}

// heldBalancer is zero for a cluster whose nodes have no load balancers of their own.
func (r *run) heldBalancer() render.Balancer {
	return render.BalancerIn(r.archive.Files[r.spec.Layout.Manifest(layout.Balancer)].Content)
}

func (r *run) unknownToBalancers() bool {
	backends := r.heldBalancer().Backends
	return len(backends) > 0 && !slices.Contains(backends, balancer.OwnBackend(r.spec))
}

// fitKubelet adapts the config that the kubelet had to this host's resolver and runtime.
func (r *run) fitKubelet(sameFlags bool) error {
	l := r.spec.Layout
	old := config.ParseDocument(r.files[l.KubeletConfig()].Content)
	if old == nil {
		return fmt.Errorf("the backup's %s is not YAML", l.KubeletConfig())
	}
	r.spec.Kubelet = r.move.KubeletConfig(old)
	settings, err := render.KubeletConfig(r.spec)
	if err != nil {
		return err
	}
	r.files.Replace(l.KubeletConfig(), settings)
	if instance := render.KubeletInstanceConfig(r.spec); instance != nil {
		r.files.Replace(l.KubeletInstanceConfig(), instance)
	}
	if !sameFlags {
		flags := render.KubeletFlags(r.spec, false)
		r.files.Replace(l.KubeletFlags(), render.KeepingOtherLines(r.files[l.KubeletFlags()].Content, flags))
	}
	return nil
}
