// Package capture makes a backup of this control plane: its files, its cluster's config and etcd's data.
package capture

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/node/member"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
)

// Choice says what a backup must hold.
type Choice struct {
	// WithoutSnapshot leaves an external etcd's data to whoever runs it.
	WithoutSnapshot bool
	// NeedQuorum refuses to make do with what this node's member has.
	NeedQuorum bool
	// DataCopy is a folder with a copy of the member's data, which has passed etcd.CheckStopped. No etcd is then asked.
	DataCopy string
}

// Capture has read the node's files, and knows the way to etcd's data.
type Capture struct {
	Manifest *backup.Manifest
	Spec     *config.Spec

	choice   Choice
	snapshot backup.Source
	// survivor is nil while etcd has its quorum.
	survivor *member.Survivor
}

// Open needs no API server. The caller holds the node's lock, so that the files are not from the middle of a change.
func Open(ctx context.Context, v plan.View, local node.Local, choice Choice) (*Capture, error) {
	c := &Capture{choice: choice}
	stored, err := c.findConfig(ctx, v, local)
	if err == nil {
		err = c.describe(ctx, v, local, stored)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// OpenWith is Open for a caller that has read the stored config. It needs etcd's quorum.
func OpenWith(ctx context.Context, v plan.View, local node.Local, stored config.Stored) (*Capture, error) {
	c := new(Capture)
	return c, c.describe(ctx, v, local, stored)
}

// Close ends what was started to read etcd's data.
func (c *Capture) Close() {
	if c.survivor != nil {
		c.survivor.Close()
	}
}

// Save writes the archive. If folder is set, its disk must have room for the whole snapshot before any of that is written.
func (c *Capture) Save(ctx context.Context, to backup.Sink, folder string) error {
	err := backup.Save(ctx, to, c.Manifest, c.source(folder))
	_, explained := errors.AsType[finding.Finding](err)
	_, ofFile := errors.AsType[*fs.PathError](err)
	if err == nil || explained {
		return err
	}
	failure := finding.Errorf("BackupFailed", "no backup was written").Quoting(err.Error())
	switch {
	case ctx.Err() != nil:
		return failure.Next("run the same command again")
	case ofFile:
		return failure.Next("name a file in a folder that can be written")
	case c.Manifest.Etcd.External != nil:
		return failure.Next("mend etcd; if it gives this client no snapshots, pass --without-snapshot and back it up with its own tools")
	}
	return failure.Next("see `%s etcd members`, and run the same command again", c.Spec.Program)
}

func (c *Capture) source(folder string) backup.Source {
	switch {
	case c.choice.WithoutSnapshot:
		return nil
	case folder == "":
		return c.snapshot
	}
	return withRoom(c.snapshot, folder)
}

// withRoom keeps a backup from filling a disk that etcd or the kubelet may share.
func withRoom(source backup.Source, folder string) backup.Source {
	return func(ctx context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error) {
		return source(ctx, func(snapshot etcd.Snapshot) (io.Writer, error) {
			if lack := check.Room(folder, snapshot.Bytes); len(lack) > 0 {
				return nil, lack[0]
			}
			return begin(snapshot)
		})
	}
}

func (c *Capture) describe(ctx context.Context, v plan.View, local node.Local, stored config.Stored) error {
	spec, err := local.Spec(stored)
	if err != nil {
		return err
	}
	if c.choice.WithoutSnapshot && !spec.ExternalEtcd() {
		return finding.Errorf("", "--without-snapshot is for external etcd; without its data, this cluster could not be restored").Next("leave it out")
	}

	local.State.Version = node.StateVersion
	manifest := &backup.Manifest{Config: backup.Config(stored), Node: backup.Node{
		Place:    backup.Place{Name: spec.Node.Name, Address: spec.Endpoint.AdvertiseAddress},
		Hostname: local.Facts.Hostname, Port: spec.Endpoint.BindPort, KubernetesVersion: spec.Release.Kubernetes(),
		AutoRenews: timer.AutoRenews(v),
	}}
	c.Spec, c.Manifest = spec, manifest
	if manifest.Node.State, err = json.Marshal(local.State); err != nil {
		return err
	}
	var findings finding.List
	placed, err := files.Placed(v, spec.Layout)
	if err != nil {
		return err
	}
	for _, patch := range local.State.Patches {
		placed = append(placed, patch.Name)
	}
	if spec.Facts.Kubelet != (config.KubeletFiles{}) {
		manifest.Node.Kubelet = describeKubelet(ctx, spec)
		placed = append(placed, kubeletFiles(spec, manifest.Node.Kubelet)...)
	}
	manifest.Files, findings = backup.Collect("/", spec.Layout, spec.Cluster.CertificatesDir, placed...)
	if err := v.Judge(append(findings, backup.Missing(spec, manifest.Files)...)); err != nil {
		return err
	}
	delete(manifest.Files, spec.Layout.Manifest(member.SalvagePod))
	manifest.Etcd, err = c.findData(ctx)
	return err
}

// findData chooses where the snapshot comes from, and describes that etcd.
func (c *Capture) findData(ctx context.Context) (backup.Etcd, error) {
	if dir := c.choice.DataCopy; dir != "" {
		c.snapshot = func(_ context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error) {
			return etcd.SnapshotStopped(dir, begin)
		}
		members, err := etcd.MembersStopped(dir)
		return backup.Etcd{Members: listOf(members), NoQuorum: true}, err
	}
	if c.survivor != nil {
		c.snapshot = c.survivor.Client.Snapshot
		return backup.Etcd{Members: listOf(c.survivor.Members), NoQuorum: true}, nil
	}
	client, err := etcd.ForNode(ctx, os.ReadFile, c.Spec, nil)
	if err != nil {
		return backup.Etcd{}, err
	}
	c.snapshot = client.Snapshot
	return describeEtcd(ctx, c.Spec, client)
}

func (c *Capture) findConfig(ctx context.Context, v plan.View, local node.Local) (stored config.Stored, err error) {
	if dir := c.choice.DataCopy; dir != "" {
		return readConfig(ctx, v, local, func(prefixes []string) (etcd.Values, error) { return etcd.RangeStopped(dir, prefixes) })
	}
	onDisk, undescribed := local.Spec(node.StoredOnDisk(local.Facts)) // the search below reports a node that cannot be described
	if undescribed == nil && !c.choice.NeedQuorum {
		if c.survivor, err = member.OpenSurvivor(ctx, onDisk, func(text string) { v.Notef("%s", text) }); err != nil {
			return stored, err
		}
	}
	if c.survivor == nil {
		found, err := local.FindConfig(ctx, v, node.Search{Everywhere: true, Fallbacks: []node.Source{node.FromEtcd}})
		return found.Stored, err
	}
	v.Warn(finding.Warnf("EtcdQuorum", "etcd has no quorum, so the backup has what this member had committed; another member may have had more"))
	return readConfig(ctx, v, local, func(prefixes []string) (etcd.Values, error) { return c.survivor.Client.Range(ctx, prefixes) })
}

// readConfig finds the stored config among etcd's values.
func readConfig(ctx context.Context, v plan.View, local node.Local, read func([]string) (etcd.Values, error)) (config.Stored, error) {
	reader, err := etcd.ConfigReader(node.EtcdPrefix(v, local.Facts.Layout), read)
	if err != nil {
		return config.Stored{}, err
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
