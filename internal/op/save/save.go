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
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
)

// Options are the choices of backup.
type Options struct {
	node.Options
	// WithoutSnapshot leaves an external etcd's data to whoever runs it.
	WithoutSnapshot bool
}

// Run writes this control plane and its etcd's data to an archive. It needs etcd's quorum, but no API server.
func Run(ctx context.Context, to backup.Sink, options Options) (*backup.Manifest, error) {
	if err := options.RequirePrivilege(nil); err != nil {
		return nil, err
	}
	l := host.Layout()
	if !host.Exists(l.Manifest(layout.APIServer)) {
		return nil, finding.Errorf("", "this machine is not a control plane: there is no %s", l.Manifest(layout.APIServer)).Next("run this on a control plane")
	}
	manifest, client, err := describe(ctx, options)
	if err != nil {
		return nil, err
	}
	var source backup.Source
	if !options.WithoutSnapshot {
		source = client.Snapshot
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

// describe holds the node's lock, so that the files are not from the middle of a change.
func describe(ctx context.Context, options Options) (_ *backup.Manifest, _ *etcd.Client, err error) {
	n, err := node.Open(ctx, options.Options, node.NoJournal)
	if err != nil {
		return nil, nil, err
	}
	defer n.Close(&err)
	v, local := n.View("backup"), n.Local
	found, err := local.FindConfig(ctx, v, node.Search{Everywhere: true, Fallbacks: []node.Source{node.FromEtcd}})
	if err != nil {
		return nil, nil, err
	}
	spec, err := local.Spec(found.Stored)
	if err != nil {
		return nil, nil, err
	}
	if options.WithoutSnapshot && !spec.ExternalEtcd() {
		return nil, nil, finding.Errorf("", "--without-snapshot is for external etcd; without its data, this cluster could not be restored").Next("leave it out")
	}

	local.State.Version = node.StateVersion
	manifest := &backup.Manifest{Config: backup.Config(found.Stored), Node: backup.Node{
		Place:    backup.Place{Name: spec.Node.Name, Address: spec.Endpoint.AdvertiseAddress},
		Hostname: local.Facts.Hostname, Port: spec.Endpoint.BindPort, KubernetesVersion: spec.Release.Kubernetes(),
	}}
	if manifest.Node.State, err = json.Marshal(local.State); err != nil {
		return nil, nil, err
	}
	var findings finding.List
	placed, err := files.Placed(v, spec.Layout)
	if err != nil {
		return nil, nil, err
	}
	for _, patch := range local.State.Patches {
		placed = append(placed, patch.Name)
	}
	manifest.Files, findings = backup.Collect("/", spec.Layout, spec.Cluster.CertificatesDir, placed...)
	if err := v.Judge(append(findings, backup.Missing(spec, manifest.Files)...)); err != nil {
		return nil, nil, err
	}
	client, err := etcd.ForNode(ctx, os.ReadFile, spec, nil)
	if err != nil {
		return nil, nil, err
	}
	manifest.Etcd, err = describeEtcd(ctx, spec, client)
	return manifest, client, err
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
	for _, member := range health {
		described.Members = append(described.Members, backup.Member{Name: member.Label(), URLs: slices.Concat(member.PeerURLs, member.ClientURLs)})
	}
	return described, nil
}
