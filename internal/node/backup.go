package node

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"filippo.io/age"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// BackupOptions are the choices of backup.
type BackupOptions struct {
	Options
	// Recipients are empty for an archive that is not encrypted.
	Recipients []age.Recipient
	// WithoutSnapshot leaves an external etcd's data to whoever runs it.
	WithoutSnapshot bool
}

// Backup writes this control plane and its etcd's data to an archive. It needs etcd's quorum, but no API server.
func Backup(ctx context.Context, path string, options BackupOptions) (*backup.Manifest, error) {
	if err := options.requirePrivilege(nil); err != nil {
		return nil, err
	}
	l := host.Layout()
	if !exists(l.Manifest(layout.APIServer)) {
		return nil, finding.Errorf("", "this machine is not a control plane: there is no %s", l.Manifest(layout.APIServer)).Next("run this on a control plane")
	}
	manifest, client, err := describeForBackup(ctx, l, options)
	if err != nil {
		return nil, err
	}
	var source backup.Source
	if !options.WithoutSnapshot {
		source = client.Snapshot
	}
	err = backup.Save(ctx, path, manifest, source, options.Recipients)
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

// describeForBackup holds the node's lock, so that the files are not from the middle of a change.
func describeForBackup(ctx context.Context, l layout.Layout, options BackupOptions) (*backup.Manifest, *etcd.Client, error) {
	session, err := options.open(l, "", "")
	if err != nil {
		return nil, nil, err
	}
	defer session.unlock()
	v := session.View("backup")
	local, err := ReadLocal(ctx, options.Program)
	if err != nil {
		return nil, nil, err
	}
	stored, err := storedAnyway(ctx, v, local)
	if err != nil {
		return nil, nil, err
	}
	spec, err := local.Spec(stored)
	if err != nil {
		return nil, nil, err
	}
	if options.WithoutSnapshot && !spec.ExternalEtcd() {
		return nil, nil, finding.Errorf("", "--without-snapshot is for external etcd; without its data, this cluster could not be restored").Next("leave it out")
	}

	local.State.Version = stateVersion
	manifest := &backup.Manifest{Config: backup.Config(stored), Node: backup.Node{
		Place:    backup.Place{Name: spec.Node.Name, Address: spec.Endpoint.AdvertiseAddress},
		Hostname: local.Facts.Hostname, Port: spec.Endpoint.BindPort, KubernetesVersion: spec.Release.Kubernetes(),
	}}
	if manifest.Node.State, err = json.Marshal(local.State); err != nil {
		return nil, nil, err
	}
	var findings finding.List
	manifest.Files, findings = backup.Collect("/", l, spec.Cluster.CertificatesDir)
	if err := v.Judge(append(findings, missingFromBackup(spec, manifest.Files)...)); err != nil {
		return nil, nil, err
	}
	client, err := etcd.ForNode(ctx, os.ReadFile, spec, nil)
	if err != nil {
		return nil, nil, err
	}
	manifest.Etcd, err = describeEtcd(ctx, spec, client)
	return manifest, client, err
}

// storedAnyway reads the stored config from etcd when no API server answers.
func storedAnyway(ctx context.Context, v plan.View, local Local) (config.Stored, error) {
	reader, findings := reach(ctx, local, "")
	if reader == nil {
		var err error
		if reader, err = etcdReader(ctx, v, local.Facts.Layout); err != nil {
			return config.Stored{}, append(findings, etcd.Unreachable(err))
		}
		v.Notef("the API server cannot be reached, so the stored config is read from etcd")
	}
	return storedPatiently(ctx, reader, readPatience)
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

// missingFromBackup names what no restore could do without, while there is still time to mend it.
func missingFromBackup(spec *config.Spec, files backup.Files) (found finding.List) {
	l := spec.Layout
	needed := []string{l.KubeletConfig()}
	for _, component := range componentsOf(spec) {
		needed = append(needed, l.Manifest(component))
	}
	for _, k := range pki.Kubeconfigs() {
		if k.File != layout.SuperAdminConf {
			needed = append(needed, l.Kubeconfig(k.File))
		}
	}
	for _, file := range pki.SharedFiles(spec) {
		if !file.Optional && file.Path != "" {
			needed = append(needed, file.Path)
		}
	}
	for _, path := range needed {
		if _, held := files[path]; !held {
			found = append(found, finding.Errorf("BackupIncomplete", "there is no %s, which a restore would need", path).
				Next("put it back, or take the backup on another control plane"))
		}
	}
	return found
}
