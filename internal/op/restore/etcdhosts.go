package restore

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/backup"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/creds"
	"slipway/internal/node/member"
	"slipway/internal/node/objects"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// An etcd on hosts of its own is restored as a member on this control plane, and the stored config then says so.
// A fleet's apply moves it out again, as it would any other.

// fitEtcd follows fitPods. It gives the control plane its member, and sends the API server there.
func (r *run) fitEtcd() error {
	if r.spec.ForeignEtcd() || r.KeepEtcd != "" || r.archive.Etcd.Snapshot == nil {
		return nil
	}
	if r.spec.HostedEtcd() {
		r.spec, r.standsIn = staticpod.WithOwnMember(r.spec, r.archive.Etcd.Snapshot.Version), true
		pod, err := r.memberPod()
		if err != nil {
			return err
		}
		if err := r.replacePod(pod); err != nil {
			return err
		}
	}
	// In the middle of a move, the API server may dial the etcd hosts whatever the stored config says.
	server, own := r.pods[layout.APIServer], etcd.LocalOf(r.pods[layout.Etcd])
	if etcd.DialsOwn(server, own) {
		return nil
	}
	stacked, err := render.StaticPod(r.spec, layout.APIServer)
	if err != nil {
		return err
	}
	if !etcd.DialsOwn(stacked, own) { // its own flags send it elsewhere
		return nil
	}
	return r.replacePod(member.Dialling(server, etcd.ServersOf(stacked)))
}

// memberPod has the etcd hosts' settings, and this node's patches.
func (r *run) memberPod() (*corev1.Pod, error) {
	host, err := staticpod.Host(plan.Disk(), r.spec)
	if err != nil {
		return nil, err
	}
	patched := *r.spec
	patched.Facts.Patches = r.state.Patches
	return host.EtcdPod(&patched, nil)
}

// replacePod changes a component's manifest in memory. One that had no hand edits is not taken to have any afterwards.
func (r *run) replacePod(pod *corev1.Pod) error {
	path := r.spec.Layout.Manifest(pod.Name)
	content, err := render.Manifest(pod)
	if err != nil {
		return err
	}
	if pod.Name == layout.Etcd || r.state.Rendered[path] == node.Hash(r.archive.Files[path].Content) {
		rendered := map[string]string{}
		maps.Copy(rendered, r.state.Rendered)
		rendered[path], r.state.Rendered = node.Hash(content), rendered
	}
	r.pods[pod.Name] = pod
	r.files.Replace(path, content)
	return nil
}

func (r *run) planMemberCertificates(_ context.Context, v plan.View) (changes []plan.Change, err error) {
	if !r.standsIn {
		return nil, nil
	}
	for _, name := range []string{pki.EtcdServer, pki.EtcdPeer, "etcd-healthcheck-client"} {
		issued, err := creds.ReissueCertificate(v, r.spec, name)
		if err != nil {
			return nil, err
		}
		changes = append(changes, issued...)
	}
	return changes, nil
}

func (r *run) planStoredEtcd(ctx context.Context, v plan.View) ([]plan.Change, error) {
	switch {
	case r.kept != nil:
		return objects.PlanEtcdAt(ctx, v, r.kept.stored, r.kept.endpoints)
	case r.standsIn:
		return objects.PlanEtcdAt(ctx, v, r.archive.Config.Stored(), nil)
	}
	return nil, nil
}

// serversThatAnswer finds the other API servers. One that has lost its etcd goes on serving the old data from its cache.
func (r *run) serversThatAnswer(ctx context.Context, v plan.View) finding.List {
	ca, err := r.authority(v, pki.ClusterCA)
	if err != nil {
		return finding.From(err)
	}
	var servers []backup.Member
	for _, address := range r.archive.Etcd.APIServers {
		servers = append(servers, backup.Member{URLs: []string{"https://" + net.JoinHostPort(address, strconv.Itoa(int(r.archive.Node.Port)))}})
	}
	for _, backend := range slices.Concat(r.heldBalancer().Backends, balancer.OnDisk(v, r.spec.Layout).Backends) {
		servers = append(servers, backup.Member{URLs: []string{"https://" + backend.String()}})
	}
	hosts := member.Answering(ctx, ca, slices.DeleteFunc(servers, member.IsHere))
	if hosts == nil {
		return nil
	}
	return finding.List{finding.Errorf(member.OthersFinding, "an API server of the old cluster still runs on %s, and would serve the old data beside the new", strings.Join(hosts, ", ")).
		Next("run `%s reset` on each of those hosts, or shut them down; they can join again after the restore", r.Program)}
}
