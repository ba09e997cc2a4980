package adopt

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/files"
	"slipway/internal/node/foreign"
)

// Part is a piece of the cluster that slipway does not manage.
type Part struct {
	condition.Part
	// Hosts names those that have it. It is empty for a part that is not on a node.
	Hosts string
}

// ofKubespray reports a cluster of which Kubespray still has a part on some node.
func (d *draft) ofKubespray() bool { return d.hosts.Any((*survey.Host).OfKubespray) }

// readDNS needs the API, which only the first visit has.
func (d *draft) readDNS(ctx context.Context, s *survey.Snapshot) (err error) {
	d.dns, err = s.OtherDNS(ctx)
	return err
}

// parts are those on the hosts, an etcd that is on none of them, and the DNS.
func (d *draft) parts() []Part {
	shared := d.hosts.Parts()
	onNodes := slices.ContainsFunc(shared, func(p survey.SharedPart) bool { return p.Kind == condition.EtcdService })
	if external := d.storedEtcd.External; external != nil && !onNodes {
		etcd := condition.Part{Kind: condition.OtherEtcd, Name: strings.Join(external.Endpoints, ", ")}
		if external.CAFile == foreign.KubesprayEtcdCA {
			etcd.Tool = condition.Kubespray
		}
		shared = append(shared, survey.SharedPart{Part: etcd})
	}
	var parts []Part
	for _, part := range append(shared, d.dns...) {
		parts = append(parts, Part{part.Part, part.Hosts.Labels()})
	}
	return parts
}

// managed names what slipway changes when the file changes.
func (d *draft) managed(others []Part) []string {
	lacks := func(kinds ...condition.PartKind) bool {
		return !slices.ContainsFunc(others, func(p Part) bool { return slices.Contains(kinds, p.Kind) })
	}
	managed := []string{"the control plane's static pods", "the certificates and kubeconfigs"}
	if lacks(condition.EtcdService, condition.OtherEtcd) {
		managed = append(managed, "etcd")
	}
	if lacks(condition.OtherKubelet) {
		managed = append(managed, "the kubelets")
	}
	if !d.description.Cluster.Proxy.Disabled {
		managed = append(managed, "kube-proxy")
	}
	if lacks(condition.OtherDNS) && !d.description.Cluster.DNS.Disabled {
		managed = append(managed, "CoreDNS")
	}
	return managed
}

// leaveOthersFiles takes out of the description the files that another tool writes. The fleet would put old copies back over its new ones.
// An external etcd's are always its owner's. While Kubespray may still run, so is all else that the control plane's flags name.
func (d *draft) leaveOthersFiles() {
	var ofEtcd []string
	if external := d.storedEtcd.External; external != nil && (d.ofKubespray() || external.CAFile == foreign.KubesprayEtcdCA) {
		ofEtcd = []string{external.CAFile, external.CertFile, external.KeyFile}
	}
	isOthers := func(file string) bool {
		isPatch := strings.HasPrefix(file, d.description.PatchesDir+"/")
		return slices.Contains(ofEtcd, file) || d.ofKubespray() && d.fleet.ConvertFrom != config.FromKubespray && !isPatch
	}
	d.description.Files = slices.DeleteFunc(d.description.Files, func(file files.File) bool {
		if isOthers(file.Path) {
			d.othersFiles = append(d.othersFiles, file.Path)
		}
		return isOthers(file.Path)
	})
	if ofEtcd != nil { // each control plane has a pair under its own name
		d.description.Credentials = slices.DeleteFunc(d.description.Credentials, func(file string) bool { return strings.HasPrefix(file, "/etc/ssl/etcd/") })
	}
}
