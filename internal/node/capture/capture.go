// Package capture makes a backup of this control plane: its files, its cluster's config and etcd's data.
package capture

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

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
	// DataOnly leaves out all but the data of this host's member, which has no quorum.
	DataOnly bool
}

// Capture has read the node's files, and knows the way to etcd's data.
type Capture struct {
	Manifest *backup.Manifest
	Spec     *config.Spec

	choice   Choice
	snapshot backup.Source
	// read gives values of the same data as snapshot.
	read func(context.Context, []string) (etcd.Values, error)
	// survivor is nil while etcd has its quorum.
	survivor *member.Survivor
}

// Open needs no API server. The caller holds the node's lock, so that the files are not from the middle of a change.
func Open(ctx context.Context, v plan.View, local node.Local, choice Choice) (*Capture, error) {
	if choice.DataOnly {
		return openMember(ctx, v, local, choice)
	}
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
	c := &Capture{choice: Choice{NeedQuorum: true}}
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

func (c *Capture) describe(ctx context.Context, v plan.View, local node.Local, stored config.Stored) (err error) {
	if c.Spec, err = local.Spec(stored); err != nil {
		return err
	}
	if c.choice.WithoutSnapshot && !c.Spec.ForeignEtcd() {
		return finding.Errorf("", "--without-snapshot is for external etcd; without its data, this cluster could not be restored").Next("leave it out")
	}
	if c.Manifest, err = describeNode(ctx, v, local, c.Spec); err != nil {
		return err
	}
	return c.complete(ctx, v, stored, node.EtcdPrefix(v, c.Spec.Layout))
}

// describeNode reads a control plane's files.
func describeNode(ctx context.Context, v plan.View, local node.Local, spec *config.Spec) (manifest *backup.Manifest, err error) {
	local.State.Version = node.StateVersion
	manifest = &backup.Manifest{Node: backup.Node{
		Place:    backup.Place{Name: spec.Node.Name, Address: spec.Endpoint.AdvertiseAddress},
		Hostname: local.Facts.Hostname, Port: spec.Endpoint.BindPort, AutoRenews: timer.AutoRenews(v),
	}}
	if manifest.Node.State, err = json.Marshal(local.State); err != nil {
		return nil, err
	}
	placed, err := files.Placed(v, spec.Layout)
	if err != nil {
		return nil, err
	}
	for _, patch := range local.State.Patches {
		placed = append(placed, patch.Name)
	}
	if spec.Facts.Kubelet != (config.KubeletFiles{}) {
		manifest.Node.Kubelet = describeKubelet(ctx, spec)
		placed = append(placed, kubeletFiles(spec, manifest.Node.Kubelet)...)
	}
	var findings finding.List
	manifest.Files, findings = backup.Collect("/", spec.Layout, spec.Cluster.CertificatesDir, placed...)
	delete(manifest.Files, spec.Layout.Manifest(member.SalvagePod))
	return manifest, v.Judge(findings)
}

// complete adds the cluster's part to the node's. prefix is the API server's --etcd-prefix.
func (c *Capture) complete(ctx context.Context, v plan.View, stored config.Stored, prefix string) error {
	c.Manifest.Config, c.Manifest.Node.KubernetesVersion = backup.Config(stored), c.Spec.Release.Kubernetes()
	if err := backup.Missing(c.Spec, c.Manifest.Files).Err(); err != nil {
		return err
	}
	if err := c.findData(ctx, v); err != nil || !c.Spec.HostedEtcd() {
		return err
	}
	// Each API server keeps a lease there, under its address.
	leases := path.Join("/", prefix, "masterleases") + "/"
	values, err := c.read(ctx, []string{leases})
	if err != nil {
		return etcd.Unreachable(err)
	}
	c.Manifest.Etcd.Hosted = true
	for _, key := range slices.Sorted(maps.Keys(values)) {
		c.Manifest.Etcd.APIServers = append(c.Manifest.Etcd.APIServers, strings.TrimPrefix(key, leases))
	}
	return nil
}

// findData chooses where the snapshot comes from, and describes that etcd.
func (c *Capture) findData(ctx context.Context, v plan.View) error {
	if c.survivor != nil {
		c.useSurvivor()
		return nil
	}
	client, err := etcd.ForNode(ctx, os.ReadFile, c.Spec, nil)
	if err != nil {
		return err
	}
	c.snapshot, c.read = client.Snapshot, client.Range
	if c.Spec.ForeignEtcd() {
		c.Manifest.Etcd.External = c.Spec.Cluster.Etcd.External.Endpoints
		return nil
	}
	health, err := client.Health(ctx)
	switch {
	case err != nil:
		return etcd.Unreachable(err)
	case health.HasQuorum():
		c.Manifest.Etcd.Members = listOf(health.Members())
		return nil
	case c.choice.NeedQuorum || !c.Spec.HostedEtcd():
		return health.Findings(c.Spec.Program)
	}
	furthest, err := client.Furthest(ctx)
	if err != nil {
		return etcd.Unreachable(err)
	}
	warnOfNoQuorum(v)
	c.survivor = member.Served(furthest, health.Members())
	c.useSurvivor()
	return nil
}

func (c *Capture) useSurvivor() {
	c.snapshot, c.read = c.survivor.Snapshot, c.survivor.Range
	c.Manifest.Etcd.Members, c.Manifest.Etcd.NoQuorum = listOf(c.survivor.Members), true
}

func warnOfNoQuorum(v plan.View) {
	v.Warn(finding.Warnf("EtcdQuorum", "etcd has no quorum, so the backup has what this member had committed; another member may have had more"))
}

func (c *Capture) findConfig(ctx context.Context, v plan.View, local node.Local) (stored config.Stored, err error) {
	if err := c.openSurvivor(ctx, v, local); err != nil {
		return stored, err
	}
	if c.survivor == nil {
		found, err := local.FindConfig(ctx, v, node.Search{Everywhere: true, Fallbacks: []node.Source{node.FromEtcd}})
		return found.Stored, err
	}
	return c.readConfig(ctx, node.EtcdPrefix(v, local.Facts.Layout))
}

// openSurvivor finds none while etcd has its quorum.
func (c *Capture) openSurvivor(ctx context.Context, v plan.View, local node.Local) (err error) {
	if dir := c.choice.DataCopy; dir != "" {
		c.survivor, err = member.Stopped(dir)
		return err
	}
	onDisk, undescribed := local.SpecOnDisk()
	if undescribed != nil || c.choice.NeedQuorum { // the search for the config reports a node that cannot be described
		return nil
	}
	if c.survivor, err = member.OpenSurvivor(ctx, onDisk, func(text string) { v.Notef("%s", text) }); c.survivor != nil {
		warnOfNoQuorum(v)
	}
	return err
}

// readConfig finds the stored config in the survivor's data.
func (c *Capture) readConfig(ctx context.Context, prefix string) (config.Stored, error) {
	return node.StoredInEtcd(ctx, prefix, c.survivor.Range)
}

func listOf(members etcd.Members) (listed []backup.Member) {
	for _, m := range members {
		listed = append(listed, backup.Member{Name: m.Label(), URLs: slices.Concat(m.PeerURLs, m.ClientURLs)})
	}
	return listed
}
