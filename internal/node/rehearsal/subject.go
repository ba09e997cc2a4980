package rehearsal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/readers"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Subject is a control plane to copy.
type Subject struct {
	spec *config.Spec
	// pods has etcd and the API server, and for a change the other two as well.
	pods map[string]*corev1.Pod
	read func(path string) ([]byte, error)
	// below lists the files in a folder, and reports whether the folder is there.
	below    func(dir string) (files []string, exists bool)
	bytes    int64
	snapshot backup.Stream
	// live, if set, is the real cluster, whose APIs are compared with the copy's.
	live *kube.Client
}

// OfBackup is the control plane in an archive, on any host with containerd. criSocket may be empty.
func OfBackup(ctx context.Context, archive *backup.Archive, program, criSocket string) (Subject, error) {
	if archive.Etcd.DataOnly {
		return Subject{}, backup.ErrDataOnly(archive.Path)
	}
	if archive.Etcd.Snapshot == nil {
		return Subject{}, finding.Errorf("BackupIncomplete", "the backup holds no snapshot of etcd").Next("use another backup")
	}
	facts, err := node.Facts(ctx, node.Need{Program: program, Runtime: true}, cmp.Or(criSocket, node.Registration(host.Layout()).CRISocket), "")
	if err != nil {
		return Subject{}, err
	}
	if held := archive.Node.Kubelet; held != nil {
		facts.Kubelet = held.KubeletFiles
	}
	local := node.Local{Facts: facts, Endpoint: &config.APIEndpoint{AdvertiseAddress: archive.Node.Address, BindPort: archive.Node.Port}}
	local.State.Node = config.NodeRegistrationOptions{Name: archive.Node.Name, CRISocket: cmp.Or(criSocket, node.Registration(facts.Layout).CRISocket)}
	s := Subject{
		pods: map[string]*corev1.Pod{}, read: archive.Files.Read, bytes: archive.Etcd.Snapshot.Bytes,
		below: func(dir string) ([]string, bool) { // restore makes a folder that is missing
			return slices.DeleteFunc(archive.Files.Paths(), func(path string) bool { return !readers.Below(path, dir) }), true
		},
		snapshot: func(ctx context.Context, w io.Writer) (int64, error) {
			return archive.Etcd.Snapshot.Revision, archive.CopySnapshot(ctx, w)
		},
	}
	if s.spec, err = local.Spec(archive.Config.Stored()); err != nil {
		return s, err
	}
	if err := backup.Missing(s.spec, archive.Files).Err(); err != nil {
		return s, err
	}
	for _, component := range slices.DeleteFunc(s.spec.Components(), func(name string) bool { return slices.Contains(layout.APIClients(), name) }) {
		path := s.spec.Layout.Manifest(component)
		if s.pods[component], err = render.ParseManifest(archive.Files[path].Content); err != nil {
			return s, fmt.Errorf("the backup's %s: %w", path, err)
		}
	}
	var state node.State
	_ = json.Unmarshal(archive.Node.State, &state) // a newer slipway's only costs the stand-in its patches
	s.spec.Facts.Patches = state.Patches
	return s, s.standInForEtcd(archive.Etcd.Snapshot.Version)
}

// OfRollout is this node as a rollout would leave it, with the files that the view shows, on a snapshot of its etcd. live may be nil.
func OfRollout(ctx context.Context, v plan.View, rollout *staticpod.Rollout, live *kube.Client) (s Subject, err error) {
	s = Subject{spec: rollout.Spec, pods: map[string]*corev1.Pod{}, read: v.ReadFile, below: filesOnDisk, live: live}
	if !s.spec.ControlPlane {
		return s, finding.Errorf("", "this node is not a control plane, so there is nothing to copy").Next("rehearse on a control plane")
	}
	if err := rollout.Losses(v).Err(); err != nil { // the copy has its own data folder, and would not show these
		return s, err
	}
	for _, component := range s.spec.Components() {
		if s.pods[component] = node.Manifest(v, s.spec.Layout, component); s.pods[component] == nil || slices.Contains(rollout.Components(), component) {
			if s.pods[component], _, err = rollout.Pod(v, component); err != nil {
				return s, err
			}
		}
	}
	client, err := etcd.ForNode(ctx, os.ReadFile, rollout.Previous, nil)
	if err != nil {
		return s, err
	}
	health, err := client.Health(ctx)
	if err != nil {
		return s, etcd.Unreachable(err)
	}
	var version string
	for _, member := range health {
		s.bytes = max(s.bytes, member.DBBytes)
		if version == "" || release.Older(version, member.Version) {
			version = member.Version
		}
	}
	if movesEtcdHosts(rollout, version) {
		version = ""
	}
	if err := s.standInForEtcd(version); err != nil {
		return s, err
	}
	s.snapshot = func(ctx context.Context, w io.Writer) (int64, error) {
		taken, err := client.Snapshot(ctx, func(etcd.Snapshot) (io.Writer, error) { return w, nil })
		if err != nil && ctx.Err() == nil {
			err = finding.Errorf("EtcdSnapshot", "cannot take an etcd snapshot").Quoting(err.Error()).Next("see `%s doctor`", s.spec.Program)
		}
		return taken.Revision, err
	}
	return s, nil
}

// movesEtcdHosts reports an upgrade, or a new image tag, that takes members at a version to the config's.
func movesEtcdHosts(rollout *staticpod.Rollout, version string) bool {
	if rollout.SkipEtcd || !rollout.Spec.HostedEtcd() || rollout.Previous.ForeignEtcd() {
		return false
	}
	before := rollout.Previous.WithEtcdAt(nil).Image(layout.Etcd)
	after := rollout.Spec.WithEtcdAt(nil).Image(layout.Etcd)
	return before != after && release.Older(version, release.TagOf(after))
}

// standInForEtcd gives the copy a member where the control plane has none. version is the etcd hosts', or "" for the config's.
func (s *Subject) standInForEtcd(version string) (err error) {
	switch {
	case s.spec.HostedEtcd():
		s.pods[layout.Etcd], err = render.EtcdPod(staticpod.WithOwnMember(s.spec, version), nil)
	case s.spec.ForeignEtcd():
		s.pods[layout.Etcd] = &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: layout.Etcd, Image: s.spec.Image(layout.Etcd), Command: []string{layout.Etcd}}}}}
	}
	return err
}

// filesOnDisk leaves out what is too large or too deep to be a setting. A socket is no file, so none leads out of the copy.
func filesOnDisk(dir string) (files []string, exists bool) {
	const most, largest = 1000, 8 << 20
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error { // the component reports what it misses
		if info, err := os.Stat(path.Join(dir, name)); err == nil && info.Mode().IsRegular() && info.Size() <= largest {
			files = append(files, path.Join(dir, name))
		}
		if len(files) == most {
			return fs.SkipAll
		}
		return nil
	})
	return files, host.Exists(dir)
}

// Spool keeps a backup in the clear while it is written elsewhere. Its Write never fails, so that the backup itself goes on.
type Spool struct {
	file *os.File
	err  error
	// allowed is what may still be written before the disk is looked at again.
	allowed int
}

// Spool goes with the rehearsal.
func (r *Rehearsal) Spool() *Spool {
	file, err := os.OpenFile(workDir()+"/backup", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return &Spool{file: file, err: err}
}

func (s *Spool) Write(p []byte) (int, error) {
	const stride = 64 << 20
	if s.allowed -= len(p); s.allowed < 0 && s.err == nil {
		s.allowed, s.err = stride, check.Room(workDir(), stride).Err()
	}
	if s.err == nil {
		_, s.err = s.file.Write(p)
	}
	return len(p), nil
}

// Archive ends the writing.
func (s *Spool) Archive(ctx context.Context) (*backup.Archive, error) {
	if err := cmp.Or(s.err, s.file.Close()); err != nil {
		return nil, err
	}
	return backup.Open(ctx, s.file.Name(), nil)
}
