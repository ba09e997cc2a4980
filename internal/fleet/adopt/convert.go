package adopt

import (
	"context"
	"maps"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/takeover"
	"slipway/internal/node"
	"slipway/internal/node/foreign"
	"slipway/internal/op/convert"
)

// hostFields are the kubelet's settings that name a machine, or that work only on one which Kubespray has prepared.
// They stay with the hosts that have them, so that a new host does not get them.
var hostFields = []string{
	"address", "providerID", "resolvConf", "tlsCertFile", "tlsPrivateKeyFile",
	"protectKernelDefaults", "enforceNodeAllocatable", "kubeReservedCgroup", "systemReservedCgroup",
}

// readForConversion makes the draft describe the cluster as it is to be once Kubespray has left it.
func (d *draft) readForConversion(ctx context.Context, v engine.View) error {
	nodes := v.Snapshot.Hosts
	if unreachable := engine.Unreachable(v.Snapshot.All()); len(unreachable) > 0 {
		return append(unreachable, finding.Errorf(survey.HostFinding, "a conversion's file needs every host's settings").
			Next("have SSH reach each host at its address in the cluster, through ~/.ssh/config if need be"))
	}
	if !d.ofKubespray() && !v.Snapshot.Converting() {
		return finding.Errorf(string(condition.Conversion), "no node has a part of Kubespray's, so there is nothing to convert").Next("leave --convert out")
	}
	running, err := engine.AskEach(ctx, v.Session, nodes, agent.ReadKubelet{})
	if err != nil {
		return err
	}
	kubelets := make([]convert.Kubelet, len(nodes))
	for i, h := range nodes { // the file has the nodes first
		kubelets[i] = running[h]
	}
	d.fleet.ConvertFrom = config.FromKubespray
	d.shareKubeletFields(kubelets)
	d.shareKubeletFlags(kubelets)
	d.renews = nodes.Any(func(h *survey.Host) bool { return h.HasPart(condition.RenewalTimer, condition.Kubespray) })
	d.chooseEndpoint(nodes)
	d.chooseEtcd(v)
	return nil
}

// chooseEtcd leaves an etcd that cannot be taken over as it is, and says why.
func (d *draft) chooseEtcd(v engine.View) {
	if d.storedEtcd.External == nil {
		return
	}
	local, found := takeover.Local(v.Snapshot.All(), d.description.Cluster)
	for _, f := range found {
		f.Severity = finding.Warning
		v.Warn(f)
	}
	if local != nil {
		d.description.Cluster.Etcd = config.Etcd{Local: local}
		return
	}
	d.fleet.Hosts = d.fleet.Hosts[:len(v.Snapshot.Hosts)]
	stays := finding.Warnf(string(condition.EtcdService), "the file leaves etcd as it is: external, and not managed by slipway")
	if v.Snapshot.All().Any(func(h *survey.Host) bool { return len(h.Facts.PeerURLs) > 0 }) {
		stays = stays.Next("its takeover has begun, so use the file that began it, or give this one that file's etcd.local")
	}
	v.Warn(stays)
}

// chooseEndpoint leaves a cluster whose nodes dial a balancer outside it as it is.
func (d *draft) chooseEndpoint(nodes survey.Hosts) {
	cluster := &d.description.Cluster
	name, _ := config.SplitEndpoint(cluster.ControlPlaneEndpoint)
	isOneHost := foreign.IsLoopback("https://"+cluster.ControlPlaneEndpoint) || nodes.Any(func(h *survey.Host) bool { return h.Facts.Address == name })
	if !isOneHost && !nodes.Any(func(h *survey.Host) bool { return h.HasPart(condition.LocalProxy, condition.Kubespray) }) {
		return
	}
	// Kubeconfigs that were handed out still dial the old one.
	if name != "" && cluster.ControlPlaneEndpoint != config.BalancerEndpoint && !slices.Contains(cluster.APIServer.CertSANs, name) {
		cluster.APIServer.CertSANs = append(cluster.APIServer.CertSANs, name)
	}
	cluster.ControlPlaneEndpoint = config.BalancerEndpoint
}

// shareKubeletFields gives the cluster each field that all nodes set, and each host its exceptions. kubelets has an entry for each node.
func (d *draft) shareKubeletFields(kubelets []convert.Kubelet) {
	documents := make([]config.Document, len(kubelets))
	for i, kubelet := range kubelets {
		documents[i] = config.ParseDocument(kubelet.Config)
		delete(documents[i], convert.SocketField)
	}
	d.kubelet = config.Document{"apiVersion": config.KubeletAPIVersion, "kind": config.KubeletKind}
	for field := range documents[0] {
		if value, shared := commonValue(documents, field); shared && !slices.Contains(hostFields, field) {
			d.kubelet[field] = value
		}
	}
	for i, document := range documents {
		maps.DeleteFunc(document, func(field string, value any) bool { return node.Hash(d.kubelet[field]) == node.Hash(value) })
		if len(document) > 0 {
			d.fleet.Hosts[i].Kubelet = config.KubeletFields(document)
		}
	}
}

// commonValue is the one that most documents have. A host's own value can replace the cluster's, but cannot take it or a part of it away.
// So a field that some lack has none, nor has a mapping in which they differ.
func commonValue(documents []config.Document, field string) (value any, shared bool) {
	counts, most := map[string]int{}, 0
	for _, document := range documents {
		own, set := document.Get(field)
		if !set {
			return nil, false
		}
		key := node.Hash(own)
		if counts[key]++; counts[key] > most {
			value, most = own, counts[key]
		}
	}
	_, isMapping := value.(map[string]any)
	return value, !isMapping || len(counts) == 1
}

// shareKubeletFlags gives each role the flags that all its hosts have, and each host the rest.
func (d *draft) shareKubeletFlags(kubelets []convert.Kubelet) {
	hosts := d.fleet.Hosts[:len(kubelets)]
	d.kubeletFlags = map[config.Role][]config.Arg{}
	for i, h := range hosts {
		if _, seen := d.kubeletFlags[h.Role]; !seen {
			d.kubeletFlags[h.Role] = slices.Clone(kubelets[i].Flags)
		}
		// A flag may stand several times, and a host's own replaces all of that name.
		d.kubeletFlags[h.Role] = withoutNames(d.kubeletFlags[h.Role], func(name string) bool {
			return config.NodeSpecificFlag(name) || !slices.Equal(named(d.kubeletFlags[h.Role], name), named(kubelets[i].Flags, name))
		})
	}
	for i, h := range hosts {
		hosts[i].KubeletExtraArgs = withoutNames(kubelets[i].Flags, func(name string) bool { return named(d.kubeletFlags[h.Role], name) != nil })
	}
}

func named(flags []config.Arg, name string) []config.Arg {
	return withoutNames(flags, func(other string) bool { return other != name })
}

// withoutNames is nil if no flag is left.
func withoutNames(flags []config.Arg, goes func(name string) bool) (kept []config.Arg) {
	for _, flag := range flags {
		if !goes(flag.Name) {
			kept = append(kept, flag)
		}
	}
	return kept
}
