package adopt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/files"
	"slipway/internal/remote"
	"slipway/internal/render"
)

// readCluster asks the one host that was named.
func (d *draft) readCluster(ctx context.Context, v engine.View) error {
	h, c := v.Snapshot.Hosts[0], v.Snapshot.Cluster
	switch {
	case !h.Reachable():
		return adviseAnother(h.Unreachable)
	case h.Facts.Endpoint == nil:
		return finding.Errorf(survey.HostFinding, "%s is not a control plane", h.Address).Next("name a host that runs the cluster's API server")
	case h.Facts.Move != nil: // the Nodes may still report the old addresses, and so give a wrong file
		return finding.Errorf(string(condition.AddressChange), "%s %s", h.Address, h.Facts.Move).
			Next("finish that first with `slipway apply`, and the file that began it")
	case c.Lead == nil && c.Etcd != nil && !c.Etcd.HasQuorum(): // no other control plane would answer either
		return c.Etcd.Findings("slipway")[0].
			Next("start the members that are down; if they are gone for good, run `slipway etcd recover` on %s first", h.Address)
	case c.Lead == nil:
		return finding.Errorf("APIUnreachable", "the API server of %s does not answer", h.Address).Quoting(c.Silence...).
			Next("name another control plane, or see `slipway doctor` there; its sshd must allow TCP forwarding")
	case v.Unread != nil:
		return v.Unread
	}
	var err error
	if d.description, err = engine.Ask(ctx, v.Session, h, agent.Describe{Stored: c.Stored}, v.Progress(h)); err != nil {
		return err
	}
	if err := d.readDNS(ctx, v.Snapshot); err != nil {
		return err
	}
	d.cluster, d.storedEtcd = c, d.description.Cluster.Etcd
	d.fleet.Hosts = listNodes(v)
	if c.Spec.HostedEtcd() {
		d.listEtcdHosts(c.Spec.Cluster.Etcd.External.Endpoints)
	}
	return v.Judge(checkOwnAddress(d.description.Cluster, h.Facts.Address))
}

// adviseAnother adds to a failed connection that any control plane will do.
func adviseAnother(unreachable error) error {
	found := slices.Clone(finding.From(unreachable))
	for i := range found {
		if found[i].Name == remote.Unreachable {
			found[i].Remedy += "; if it is gone for good, name another control plane"
		}
	}
	return found
}

func checkOwnAddress(cluster config.ClusterConfiguration, address string) (found finding.List) {
	etcd := cmp.Or(cluster.Etcd.Local, new(config.LocalEtcd))
	for _, arg := range slices.Concat(cluster.APIServer.ExtraArgs, cluster.ControllerManager.ExtraArgs, cluster.Scheduler.ExtraArgs, etcd.ExtraArgs) {
		if strings.Contains(arg.Value, address) {
			found = append(found, finding.Warnf(survey.HostFinding, "--%s holds this host's own address, and the file gives it to every control plane", arg.Name).
				Next("before you apply, remove it or make it one that suits them all, such as 0.0.0.0"))
		}
	}
	return found
}

// keepAddresses names the address that a host runs at, where its line's address alone would have apply move it.
func (d *draft) keepAddresses() {
	for i := range d.fleet.Hosts {
		line := &d.fleet.Hosts[i]
		for _, h := range d.hosts {
			if h.Address == line.Address && h.Facts.Moves() && !h.Facts.AddressGone {
				line.NodeIP = h.Facts.Address
			}
		}
	}
}

// listNodes puts the control planes first. The host that was dialled keeps the address by which it was.
func listNodes(v engine.View) []config.FleetHost {
	dialled := v.Snapshot.Hosts[0]
	var controlPlanes, workers []config.FleetHost
	for _, node := range v.Snapshot.Cluster.Nodes {
		listed := config.FleetHost{Address: cmp.Or(append(survey.Addresses(&node), node.Name)...), Name: node.Name, Role: config.ControlPlaneRole}
		listed.Labels, listed.Taints = steps.MarksFromFile(&node)
		switch {
		case node.Labels[corev1.LabelOSStable] == "windows":
			v.Warn(finding.Warnf("FleetUnlisted", "the node %s runs Windows, which a fleet cannot reach, so it is left out", node.Name))
		case node.Name == dialled.Facts.Name:
			listed.Address = dialled.Address
			controlPlanes = append(controlPlanes, listed)
		case render.IsControlPlane(node):
			controlPlanes = append(controlPlanes, listed)
		default:
			listed.Role = config.WorkerRole
			workers = append(workers, listed)
		}
	}
	return append(controlPlanes, workers...)
}

// listEtcdHosts adds the machines behind etcd's endpoints that are no nodes. They come last.
func (d *draft) listEtcdHosts(endpoints []string) {
	for _, endpoint := range endpoints {
		address := config.HostOf(endpoint)
		isNode := slices.ContainsFunc(d.cluster.Nodes, func(n corev1.Node) bool { return n.Name == address || slices.Contains(survey.Addresses(&n), address) })
		if !isNode {
			d.fleet.Hosts = append(d.fleet.Hosts, config.FleetHost{Address: address, Role: config.EtcdRole})
		}
	}
}

// text has only what an operator would choose, and none of slipway's own notes.
func (d *draft) text() ([]byte, error) {
	fleet, cluster := d.fleet, d.description.Cluster
	stored, settings := d.cluster.Stored, d.cluster.Spec.Settings
	if trial := settings.Trial; trial != nil { // a file that named the stored version would take the trial back
		cluster.KubernetesVersion = trial.KubernetesVersion
		fleet.Rollout.Reversible = !trial.Finalizing
	}
	if settings.Reached != nil || settings.Trial != nil || settings.EtcdHosts != nil || settings.PodRangeChange != nil || settings.SignsKubelets() {
		_, kubelet := d.cluster.Spec.OwnDocuments()
		settings.Reached, settings.Trial, settings.EtcdHosts, settings.PodRangeChange = nil, nil, nil, nil
		ofKubelet, _ := config.Marshal(kubelet) // both were read from YAML
		ofSettings, _ := config.Marshal(settings)
		stored.Kubelet, stored.Settings = string(ofKubelet), string(ofSettings)
	}
	if d.kubelet != nil {
		ofKubelet, _ := config.Marshal(d.kubelet) // it was read from YAML
		stored.Kubelet = string(ofKubelet)
	}
	if d.renews {
		settings.TypeMeta = metav1.TypeMeta{APIVersion: config.SettingsAPIVersion, Kind: config.SettingsKind}
		settings.RenewCertificates = true
		ofSettings, _ := config.Marshal(settings) // they always encode
		stored.Settings = string(ofSettings)
	}
	fleetText, err := config.Marshal(fleet)
	if err != nil {
		return nil, err
	}
	clusterText, err := config.Marshal(cluster)
	if err != nil {
		return nil, err
	}
	documents := [][]byte{fleetText, clusterText}
	documents = append(documents, d.roleDocuments(cluster.APIVersion)...)
	for _, text := range []string{stored.Kubelet, stored.KubeProxy, stored.Settings} {
		if text != "" {
			documents = append(documents, []byte(strings.TrimSpace(text)+"\n"))
		}
	}
	return config.JoinDocuments(documents), nil
}

// roleDocuments are the InitConfiguration and the JoinConfiguration, where they have anything to say.
func (d *draft) roleDocuments(apiVersion string) (documents [][]byte) {
	for _, role := range []config.Role{config.ControlPlaneRole, config.WorkerRole} {
		var document struct {
			metav1.TypeMeta
			NodeRegistration struct {
				KubeletExtraArgs []config.Arg `json:"kubeletExtraArgs"`
			} `json:"nodeRegistration,omitzero"`
			Patches *config.Patches `json:"patches,omitempty"`
		}
		document.TypeMeta = metav1.TypeMeta{APIVersion: apiVersion, Kind: config.JoinKind}
		document.NodeRegistration.KubeletExtraArgs = d.kubeletFlags[role]
		if role == config.ControlPlaneRole {
			document.Kind = config.InitKind
			if dir := d.description.PatchesDir; dir != files.DefaultPatchesDir {
				document.Patches = &config.Patches{Directory: dir}
			}
		}
		if document.Patches != nil || d.kubeletFlags[role] != nil {
			text, _ := config.Marshal(document) // plain values always encode
			documents = append(documents, text)
		}
	}
	return documents
}
