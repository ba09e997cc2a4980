package restore

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
	"slipway/internal/node/sharedkeys"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
)

const keepCheck = "RestoreEtcd"

// liveEtcd is an etcd on hosts of its own that has outlived its control planes.
type liveEtcd struct {
	stored config.Stored
	// endpoints are the client URLs of its voters on etcd hosts. They may all be new since the backup.
	endpoints []string
}

// followLiveEtcd is for KeepEtcd. It sends the backup's API server to that etcd.
func (r *run) followLiveEtcd(ctx context.Context, v plan.View) (err error) {
	if _, err := netip.ParseAddr(r.KeepEtcd); err != nil {
		return finding.Errorf("", "--keep-etcd is %q, which is no IP address", r.KeepEtcd).Next("give the address of one of the etcd hosts")
	}
	if v.Exists(r.spec.Layout.Manifest(layout.Etcd)) {
		return finding.Errorf(keepCheck, "this host has an etcd member of its own, which --keep-etcd would stop").
			Next("restore on another host, or run `%s reset` here first", r.Program)
	}
	if r.kept, err = r.readLiveEtcd(ctx); err != nil {
		return finding.Errorf(keepCheck, "the cluster cannot be read from the etcd at %s", r.KeepEtcd).Quoting(err.Error()).
			Next("if it has lost its quorum, run `%s etcd recover -f FILE` first; if its CA was rotated, use a backup from after that", r.Program)
	}
	live, findings := config.StoredSpec(config.Facts{Offline: true}, r.kept.stored, config.NodeRegistrationOptions{}, nil)
	if live == nil {
		return findings
	}
	if live.ForeignEtcd() || len(r.kept.endpoints) == 0 {
		return finding.Errorf(keepCheck, "the cluster at %s has no host with role: etcd", r.KeepEtcd).Next("restore without --keep-etcd")
	}
	if held, now := r.spec.Release.Kubernetes(), live.Release.Kubernetes(); release.MinorsBetween(held, now) != 0 {
		other := finding.Errorf("RestoreVersion", "the backup's control plane is at %s, and the cluster has gone on to %s", held, now).
			Next("use a backup from after the upgrade; with none, pass --ignore-preflight-errors=RestoreVersion, and run the fleet's apply at once")
		if err := v.Judge(finding.List{other}.Ignoring(r.Ignoring(r.Ignored))); err != nil {
			return err
		}
	}
	if err := r.checkEncryption(ctx); err != nil {
		return err
	}
	live = live.WithEtcdAt(r.kept.endpoints) // a move to the etcd hosts may have been cut off
	r.spec.Cluster.Etcd, r.spec.Settings.EtcdHosts = live.Cluster.Etcd, live.Settings.EtcdHosts
	delete(r.pods, layout.Etcd)
	return r.replacePod(member.Dialling(r.pods[layout.APIServer], r.kept.endpoints))
}

// checkEncryption cannot be ignored. An API server with old keys would hand them on to every control plane that joins.
func (r *run) checkEncryption(ctx context.Context) error {
	server := r.pods[layout.APIServer]
	settings, err := encryption.Parse(r.files[staticpod.EncryptionFileOf(server)].Content)
	if err != nil {
		return finding.Errorf(keepCheck, "the backup's encryption config is damaged: %v", err).Next("use another backup")
	}
	client, err := r.dialLiveEtcd()
	if err != nil {
		return err
	}
	cause, err := sharedkeys.Mismatch(ctx, client, etcd.PrefixOf(server), settings)
	if cause == "" {
		return err
	}
	return finding.Errorf(keepCheck, "the encryption of Secrets has changed since this backup: %s", cause).
		Next("use a backup from after that change; with none, restore without --keep-etcd, which goes back to the backup's data")
}

func (r *run) dialLiveEtcd() (*etcd.Client, error) {
	server := member.Dialling(r.pods[layout.APIServer], []string{config.EtcdClientURL(r.KeepEtcd)})
	return etcd.ForAPIServer(r.files.Read, server)
}

// readLiveEtcd needs its quorum.
func (r *run) readLiveEtcd(ctx context.Context) (*liveEtcd, error) {
	client, err := r.dialLiveEtcd()
	if err != nil {
		return nil, err
	}
	reader, err := etcd.ConfigReader(etcd.PrefixOf(r.pods[layout.APIServer]), func(prefixes []string) (etcd.Values, error) { return client.Range(ctx, prefixes) })
	if err != nil {
		return nil, err
	}
	live := new(liveEtcd)
	if live.stored, err = node.Stored(ctx, reader); err != nil {
		return nil, err
	}
	nodes, err := kube.List[corev1.Node](ctx, reader, kube.Nodes)
	if err != nil {
		return nil, err
	}
	members, err := client.Members(ctx)
	for _, m := range members {
		if !m.Learner && m.Started() && !isOnNode(m, nodes) {
			live.endpoints = append(live.endpoints, m.ClientURLs[0])
		}
	}
	slices.Sort(live.endpoints)
	return live, err
}

func isOnNode(m etcd.Member, nodes []corev1.Node) bool {
	address := config.HostOf(m.ClientURLs[0])
	return slices.ContainsFunc(nodes, func(n corev1.Node) bool {
		return n.Name == m.Name || slices.ContainsFunc(n.Status.Addresses, func(own corev1.NodeAddress) bool { return own.Address == address })
	})
}
