package restore

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/identity"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// replaceable tells preflight that the control plane on the host is ours, since restore replaces it.
type replaceable struct{ v plan.View }

func (r replaceable) Wrote(path string) bool { return r.v.Exists(path) || r.v.Wrote(path) }

// planned says what the restore will do.
func (r *run) planned(v plan.View) (Result, error) {
	planned := r.describe()
	// Only then is there a journal: until the operator agrees, nothing is written.
	if !r.node.Resumed() {
		return planned, nil
	}
	data, err := r.data(v)
	planned.DataRestored = err == nil && data != nil && data.InPlace()
	return planned, err
}

const stepConfirm = "preflight/confirm"

func (r *run) planConfirm(_ context.Context, v plan.View) ([]plan.Change, error) {
	planned, err := r.planned(v)
	if err != nil {
		return nil, err
	}
	if err := r.Confirm(planned); err != nil || r.archive.Path == node.RecoveryFile {
		return nil, err
	}
	// This restore replaces any recovery that is unfinished, whose backup must never be restored over it.
	return nil, retireRecoveryFile()
}

func (r *run) planChecks(ctx context.Context, v plan.View) ([]plan.Change, error) {
	planned, err := r.planned(v)
	if err != nil {
		return nil, err
	}
	var toUnpack int64
	var refusals finding.List
	switch {
	case r.spec.ExternalEtcd():
		refusals = r.externalEtcdLacksCluster(ctx)
	case r.archive.Etcd.Snapshot == nil:
		return nil, finding.Errorf("BackupIncomplete", "the backup holds no snapshot of etcd").Next("use another backup")
	case !planned.DataRestored:
		toUnpack, refusals = r.archive.Etcd.Snapshot.Bytes, r.membersThatAnswer(ctx, v)
	}
	findings := append(check.Restore(ctx, r.spec, replaceable{v}, toUnpack), r.ofAnotherCluster(v)...)
	if err := v.Judge(append(refusals, findings.Ignoring(r.Ignoring(r.spec.Node.IgnorePreflightErrors))...)); err != nil {
		return nil, err
	}
	r.warnOfOtherKubelet(v)
	if others := r.otherManifests(); r.move.Moved() && len(others) > 0 {
		v.Warn(finding.Warnf(restoreAddressCheck, "these static pods are restored as they were on %s at %s: %s", r.move.From.Name, r.move.From.Address, strings.Join(others, ", ")).
			Next("correct them afterwards if they name that host, its address or its network interface"))
	}
	return nil, nil
}

// ofAnotherCluster stops a restore on the wrong host.
func (r *run) ofAnotherCluster(v plan.View) finding.List {
	l, caPath := r.spec.Layout, r.spec.Cluster.CertificatesDir+"/ca.crt"
	held, _ := pki.ReadFile(r.files.Read).Certs(caPath)
	if !v.Exists(caPath) { // another cluster may keep its certificates elsewhere
		caPath = node.CertificatesDir(l) + "/ca.crt"
	}
	present, _ := pki.ReadFile(v.ReadFile).Certs(caPath) // a damaged CA is a reason to restore
	isNode := v.Exists(l.Kubeconfig(layout.KubeletConf)) || v.Exists(l.Manifest(layout.APIServer))
	if !isNode || present == nil || pki.Pinned(present, pki.Pins(held)) {
		return nil
	}
	const name = "RestoreOtherCluster"
	progress, _ := rotation.Read(v.ReadFile, path.Dir(caPath)) // a damaged record only vouches for nothing
	if (identity.Cluster{FormerCAs: progress.FormerCAs}).Same(identity.Cluster{CAs: pki.Pins(held)}) {
		return finding.List{finding.Warnf("RestoreOldCA", "the backup is from before the cluster's CA was rotated, so the old credentials will work again, and the new ones will not").
			Next("afterwards reset the other nodes and join them again; if the old CA had leaked, rotate it once more")}
	}
	return finding.List{finding.Errorf(name, "this host is a node of another cluster: its %s is not the backup's", caPath).
		Next("check the host and the file; to replace that cluster here, with its files and data moved aside, pass --ignore-preflight-errors=%s", name)}
}

// membersThatAnswer keeps a restore from making two clusters that both claim to be the one. It cannot be ignored.
func (r *run) membersThatAnswer(ctx context.Context, v plan.View) finding.List {
	ca, err := pki.ReadFile(r.files.Read).Authority(r.spec.Cluster.CertificatesDir, pki.EtcdCA)
	if err != nil {
		return finding.From(err)
	}
	present, _ := pki.ReadFile(v.ReadFile).Authority(r.spec.Cluster.CertificatesDir, pki.EtcdCA) // the members may have had theirs rotated since
	if len(r.ofAnotherCluster(v).With(finding.Error)) == 0 {
		ca.Bundle = append(ca.Bundle, present.Bundle...)
	}
	var (
		probes    sync.WaitGroup
		mu        sync.Mutex
		answering = map[string]string{}
	)
	for _, member := range r.otherMembers(ctx, v) {
		for _, url := range member.URLs {
			probes.Go(func() {
				// Whatever has taken over a dead member's address has a certificate from elsewhere.
				if ca.Signed(etcd.Presents(ctx, url)) {
					mu.Lock()
					defer mu.Unlock()
					answering[config.HostOf(url)] = member.Name
				}
			})
		}
	}
	probes.Wait()
	var hosts []string
	for address, name := range answering {
		hosts = append(hosts, fmt.Sprintf("%s (%s)", name, address))
	}
	if hosts == nil {
		return nil
	}
	slices.Sort(hosts)
	return finding.List{finding.Errorf("RestoreMembers", "the old etcd still runs on %s, and a restore beside it would split the cluster in two", strings.Join(hosts, ", ")).
		Next("run `%s reset` on each of those hosts, which deletes its etcd data, or shut them down; they can join again after the restore", r.Program)}
}

// otherMembers are those in the backup, and those that this host's member has come to know since.
func (r *run) otherMembers(ctx context.Context, v plan.View) (others []backup.Member) {
	members := slices.Clone(r.archive.Etcd.Members)
	var own []string
	if local, _ := etcd.ReadLocal(v.ReadFile, r.spec.Layout); local != nil { // a broken manifest is a reason to restore
		own = slices.Concat(local.PeerURLs, local.ClientURLs)
		for _, member := range local.Joined {
			members = append(members, backup.Member{Name: member.Name, URLs: []string{member.PeerURL}})
		}
		health, _ := etcd.HealthOf(ctx, v.ReadFile, r.spec, nil)
		for _, member := range health {
			members = append(members, backup.Member{Name: member.Label(), URLs: member.PeerURLs})
		}
	}
	for _, member := range members {
		if !slices.ContainsFunc(member.URLs, func(url string) bool {
			return slices.Contains(own, url) || slices.Contains(r.leaving, url) || host.HasAddress(config.HostOf(url))
		}) {
			others = append(others, member)
		}
	}
	return others
}

// externalEtcdLacksCluster keeps the API server from starting an empty cluster in an etcd that has not been restored yet.
func (r *run) externalEtcdLacksCluster(ctx context.Context) finding.List {
	server := r.pods[layout.APIServer]
	prefix := path.Join("/", etcd.PrefixOf(server), "configmaps/kube-system") + "/"
	client, err := etcd.ForAPIServer(r.files.Read, server)
	var values etcd.Values
	if err == nil {
		values, err = client.Range(ctx, []string{prefix})
	}
	if _, stored := values[prefix+render.KubeadmConfigName]; stored {
		return nil
	}
	next := "restore etcd first, from a backup of its own"
	if r.archive.Etcd.Snapshot != nil {
		next = "restore etcd first, with its own tools; its snapshot is " + backup.SnapshotEntry + " in this backup, which is a tar.gz"
	}
	refusal := finding.Errorf("RestoreEtcd", "the external etcd at %s does not hold this cluster, and restore does not write to it", render.FlagValue(server, "etcd-servers"))
	if err != nil {
		refusal.Summary, next = "the external etcd cannot be read", "bring it back; if its data is lost, "+next
		refusal = refusal.Quoting(err.Error())
	}
	return finding.List{refusal.Next("%s", next)}
}
