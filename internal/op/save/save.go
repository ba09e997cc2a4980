// Package save is `backup`.
package save

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"slipway/internal/backup"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/node/member"
	"slipway/internal/plan"
)

// Options are the choices of backup.
type Options struct {
	node.Options
	// WithoutSnapshot leaves an external etcd's data to whoever runs it.
	WithoutSnapshot bool
}

// Run writes this control plane and its etcd's data to an archive. It needs no API server. Without a quorum it saves what this member has.
func Run(ctx context.Context, to backup.Sink, options Options) (*backup.Manifest, error) {
	if err := options.RequirePrivilege(nil); err != nil {
		return nil, err
	}
	l := host.Layout()
	if !host.Exists(l.Manifest(layout.APIServer)) {
		return nil, finding.Errorf("", "this machine is not a control plane: there is no %s", l.Manifest(layout.APIServer)).Next("run this on a control plane")
	}
	var b backer
	defer b.close()
	manifest, err := b.describe(ctx, options)
	if err != nil {
		return nil, err
	}
	var source backup.Source
	if !options.WithoutSnapshot {
		source = b.client.Snapshot
	}
	err = backup.Save(ctx, to, manifest, source)
	_, explained := errors.AsType[finding.Finding](err)
	_, ofFile := errors.AsType[*fs.PathError](err)
	if err == nil || explained {
		return manifest, err
	}
	failure := finding.Errorf("BackupFailed", "no backup was written").Quoting(err.Error())
	switch {
	case ctx.Err() != nil:
		return nil, failure.Next("run the same command again")
	case ofFile:
		return nil, failure.Next("name a file in a folder that can be written")
	case manifest.Etcd.External != nil:
		return nil, failure.Next("mend etcd; if it gives this client no snapshots, pass --without-snapshot and back it up with its own tools")
	}
	return nil, failure.Next("see `%s etcd members`, and run the same command again", options.Program)
}

// backer is the way to etcd's data.
type backer struct {
	client *etcd.Client
	// survivor is nil while etcd has its quorum.
	survivor *member.Survivor
}

func (b *backer) close() {
	if b.survivor != nil {
		b.survivor.Close()
	}
}

// describe holds the node's lock, so that the files are not from the middle of a change.
func (b *backer) describe(ctx context.Context, options Options) (_ *backup.Manifest, err error) {
	options.Command = condition.Backup
	n, err := node.Open(ctx, options.Options, node.NoJournal)
	if err != nil {
		return nil, err
	}
	defer n.Close(&err)
	v, local := n.View("backup"), n.Local
	stored, err := b.findConfig(ctx, v, local)
	if err != nil {
		return nil, err
	}
	spec, err := local.Spec(stored)
	if err != nil {
		return nil, err
	}
	if options.WithoutSnapshot && !spec.ExternalEtcd() {
		return nil, finding.Errorf("", "--without-snapshot is for external etcd; without its data, this cluster could not be restored").Next("leave it out")
	}

	local.State.Version = node.StateVersion
	manifest := &backup.Manifest{Config: backup.Config(stored), Node: backup.Node{
		Place:    backup.Place{Name: spec.Node.Name, Address: spec.Endpoint.AdvertiseAddress},
		Hostname: local.Facts.Hostname, Port: spec.Endpoint.BindPort, KubernetesVersion: spec.Release.Kubernetes(),
	}}
	if manifest.Node.State, err = json.Marshal(local.State); err != nil {
		return nil, err
	}
	var findings finding.List
	placed, err := files.Placed(v, spec.Layout)
	if err != nil {
		return nil, err
	}
	for _, patch := range local.State.Patches {
		placed = append(placed, patch.Name)
	}
	manifest.Files, findings = backup.Collect("/", spec.Layout, spec.Cluster.CertificatesDir, placed...)
	if err := v.Judge(append(findings, backup.Missing(spec, manifest.Files)...)); err != nil {
		return nil, err
	}
	delete(manifest.Files, spec.Layout.Manifest(member.SalvagePod))
	if b.survivor != nil {
		b.client, manifest.Etcd.Members = b.survivor.Client, listOf(b.survivor.Members)
		return manifest, nil
	}
	if b.client, err = etcd.ForNode(ctx, os.ReadFile, spec, nil); err != nil {
		return nil, err
	}
	manifest.Etcd, err = describeEtcd(ctx, spec, b.client)
	return manifest, err
}

func (b *backer) findConfig(ctx context.Context, v plan.View, local node.Local) (stored config.Stored, err error) {
	if onDisk, err := local.Spec(node.StoredOnDisk(local.Facts)); err == nil { // the search below reports a node that cannot be described
		if b.survivor, err = member.OpenSurvivor(ctx, onDisk, func(text string) { v.Notef("%s", text) }); err != nil {
			return stored, err
		}
	}
	if b.survivor == nil {
		found, err := local.FindConfig(ctx, v, node.Search{Everywhere: true, Fallbacks: []node.Source{node.FromEtcd}})
		return found.Stored, err
	}
	v.Warn(finding.Warnf("EtcdQuorum", "etcd has no quorum, so the backup has what this member had committed; another member may have had more"))
	reader, err := etcd.ConfigReader(node.EtcdPrefix(v, local.Facts.Layout), func(prefixes []string) (etcd.Values, error) {
		return b.survivor.Client.Range(ctx, prefixes)
	})
	if err != nil {
		return stored, err
	}
	return node.StoredPatiently(ctx, reader, node.ReadPatience)
}

func listOf(members etcd.Members) (listed []backup.Member) {
	for _, m := range members {
		listed = append(listed, backup.Member{Name: m.Label(), URLs: slices.Concat(m.PeerURLs, m.ClientURLs)})
	}
	return listed
}

func describeEtcd(ctx context.Context, spec *config.Spec, client *etcd.Client) (described backup.Etcd, err error) {
	if external := spec.Cluster.Etcd.External; external != nil {
		return backup.Etcd{External: external.Endpoints}, nil
	}
	health, err := client.Health(ctx)
	if err != nil {
		return described, etcd.Unreachable(err)
	}
	if !health.HasQuorum() {
		return described, health.Findings(spec.Program)
	}
	return backup.Etcd{Members: listOf(health.Members())}, nil
}
