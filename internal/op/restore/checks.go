package restore

import (
	"context"
	"path"
	"strings"

	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/identity"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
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

// authority is a CA of the backup, with this host's own: the cluster may have had it rotated since.
func (r *run) authority(v plan.View, name string) (pki.Authority, error) {
	ca, err := pki.ReadFile(r.files.Read).Authority(r.spec.Cluster.CertificatesDir, name)
	present, _ := pki.ReadFile(v.ReadFile).Authority(r.spec.Cluster.CertificatesDir, name)
	if len(r.ofAnotherCluster(v).With(finding.Error)) == 0 {
		ca.Bundle = append(ca.Bundle, present.Bundle...)
	}
	return ca, err
}

// membersThatAnswer refuses while any of the old etcd runs.
func (r *run) membersThatAnswer(ctx context.Context, v plan.View) finding.List {
	ca, err := r.authority(v, pki.EtcdCA)
	if err != nil {
		return finding.From(err)
	}
	others := member.Others(ctx, v, r.spec, r.archive.Etcd.Members, r.leaving)
	refusals := member.RefuseBeside(ctx, r.Program, ca, others)
	if !r.archive.Etcd.Hosted || r.archive.Path == node.RecoveryFile || r.onlyCheck {
		return refusals
	}
	if len(refusals) > 0 {
		refusals[0].Remedy = "to keep its data and bring back only this control plane, pass --keep-etcd with the address of one of them\n" +
			"to go back to the backup's data, " + refusals[0].Remedy
	}
	return append(refusals, r.serversThatAnswer(ctx, v)...)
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
