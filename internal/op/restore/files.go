package restore

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
)

// componentManifests includes etcd's even where etcd is external, since the backup's is never restored then.
func (r *run) componentManifests() (paths []string) {
	for _, component := range layout.StaticPods() {
		paths = append(paths, r.spec.Layout.Manifest(component))
	}
	return paths
}

// stoppedPods leave out a member of the backup's external etcd, as one that was a service when the backup was taken.
// Nothing would start it again.
func (r *run) stoppedPods() []string {
	local, _ := etcd.ReadLocal(os.ReadFile, r.spec.Layout) // a manifest that cannot be read runs no member
	external := r.spec.Cluster.Etcd.External
	if local != nil && external != nil && slices.ContainsFunc(local.ClientURLs, func(url string) bool { return slices.Contains(external.Endpoints, url) }) {
		return layout.APIComponents()
	}
	return layout.StaticPods()
}

// otherManifests are the backup's static pods that slipway did not write, such as kube-vip.
func (r *run) otherManifests() []string {
	return slices.DeleteFunc(r.files.Paths(), func(path string) bool {
		return filepath.Dir(path) != r.spec.Layout.ManifestsDir() || slices.Contains(r.componentManifests(), path) ||
			path == r.spec.Layout.Manifest(layout.Balancer)
	})
}

// outdated lists the files, other than the components' manifests, that are not yet as the backup has them.
func (r *run) outdated(v plan.View) []string {
	return slices.DeleteFunc(r.files.Paths(), func(path string) bool {
		content, err := v.ReadFile(path)
		return slices.Contains(r.componentManifests(), path) || err == nil && (backup.Shared(path) || bytes.Equal(content, r.files[path].Content))
	})
}

func (r *run) file(path string) plan.File {
	held := r.files[path]
	return plan.File{
		Path: path, Content: held.Content, Mode: held.Mode, DirMode: held.FolderMode,
		Owner: &plan.Owner{UID: held.UID, GID: held.GID}, Secret: true, Owes: []string{kubelet.Owed},
	}
}

// planStop takes the old control plane down, unless what runs is already the restored one. The node's other pods keep running.
func (r *run) planStop(ctx context.Context, v plan.View) ([]plan.Change, error) {
	data, err := r.data(v)
	if err != nil {
		return nil, err
	}
	l, outdated := r.spec.Layout, r.outdated(v)
	var manifests []string
	for _, component := range r.stoppedPods() {
		if v.Exists(l.Manifest(component)) {
			manifests = append(manifests, l.Manifest(component))
		}
	}
	if len(outdated) == 0 && (data == nil || data.InPlace()) && !slices.ContainsFunc(manifests, func(path string) bool { return !v.Wrote(path) }) {
		return nil, nil
	}
	// An unfinished operation's journal describes the node that is being replaced.
	removed := slices.Concat(manifests, slices.DeleteFunc(node.Journals(l), func(path string) bool { return path == node.Restore.JournalPath(l) }))
	changes, err := r.planSave(v, slices.Concat(removed, outdated, []string{node.StatePath(l)}))
	if err != nil {
		return nil, err
	}
	stops, err := r.stopActions(ctx)
	if err != nil {
		return nil, err
	}
	changes = slices.Concat(changes, timer.PlanNoVirtualIP(v, l), stops)
	for _, path := range removed {
		changes = append(changes, plan.File{Path: path, Remove: true, Secret: true})
	}
	return changes, nil
}

// stopActions have names only when something is seen to run. A kubelet that keeps failing is stopped all the same.
func (r *run) stopActions(ctx context.Context) ([]plan.Change, error) {
	service, err := host.Kubelet()
	if err != nil {
		return nil, err
	}
	stop := plan.Action{Owes: []string{kubelet.Owed}, Do: service.Stop}
	if status, _ := service.Status(ctx); status.Active { // Stop reports a service manager that fails
		stop.Name = "stop the kubelet"
	}
	stopped := r.stoppedPods()
	pods := plan.Action{Do: func(ctx context.Context) error {
		return cri.With(r.spec.Node.CRISocket, func(runtime *cri.Runtime) error { return runtime.RemoveStaticPods(ctx, stopped) })
	}}
	_ = cri.With(r.spec.Node.CRISocket, func(runtime *cri.Runtime) error { // and the removal a runtime
		containers, err := runtime.Containers(ctx, "")
		if slices.ContainsFunc(containers, func(c cri.Container) bool { return c.Pod == r.spec.PodName(c.Name) && r.pods[c.Name] != nil }) {
			pods.Name = "stop the control plane"
		}
		return err
	})
	return []plan.Change{stop, pods}, nil
}

// replacedDir is this restore's folder for the files that it replaces. Nothing ever prunes it.
func (r *run) replacedDir(v plan.View) (string, error) {
	return v.Remember("replaced", func() (string, error) {
		return r.spec.Layout.StateDir() + "/replaced/" + r.node.Started.UTC().Format("20060102T150405"), nil
	})
}

func (r *run) planSave(v plan.View, paths []string) ([]plan.Change, error) {
	dir, err := r.replacedDir(v)
	if err != nil {
		return nil, err
	}
	copies := map[string][]byte{}
	for _, path := range paths {
		if !v.Exists(path) || v.Wrote(path) {
			continue
		}
		content, err := v.ReadFile(path)
		if err != nil {
			return nil, err
		}
		saved := dir + path
		// Someone may have changed the file again since an earlier run saved it.
		if earlier, err := v.ReadFile(saved); err == nil && !bytes.Equal(earlier, content) {
			saved += "." + node.Hash(content)[:8]
		}
		if !v.Exists(saved) {
			copies[saved] = content
		}
	}
	if len(copies) == 0 {
		return nil, nil
	}
	return []plan.Change{edits.SaveCopies(dir, copies)}, nil
}

func (r *run) planFiles(_ context.Context, v plan.View) (changes []plan.Change, err error) {
	outdated := r.outdated(v)
	for _, path := range r.files.Paths() {
		// One that has its content may still lack its owner or its mode.
		if slices.Contains(outdated, path) || !backup.Shared(path) && !slices.Contains(r.componentManifests(), path) {
			changes = append(changes, r.file(path))
		}
	}
	patches, stale := r.stalePatches(v), r.staleFiles(v)
	saves, err := r.planSave(v, slices.Concat(patches, stale))
	if err != nil {
		return nil, err
	}
	// A run that is cut off must find its way again. So the patches go before the list that names them is replaced,
	// and a rotation's record stays until the CA that it vouches for is in place.
	return slices.Concat(saves, planRemovals(patches), changes, r.planFolders(), planRemovals(stale)), nil
}

// planFolders makes the folders that the components mount and the kubelet does not make, such as one for audit logs.
func (r *run) planFolders() (changes []plan.Change) {
	for _, component := range r.spec.Components() {
		for _, volume := range r.pods[component].Spec.Volumes {
			mount := volume.HostPath
			if mount == nil || mount.Type == nil || *mount.Type != corev1.HostPathDirectory || host.Exists(mount.Path) {
				continue
			}
			if !slices.ContainsFunc(r.files.Paths(), func(path string) bool { return strings.HasPrefix(path, mount.Path+"/") }) {
				changes = append(changes, plan.Action{Name: "make " + mount.Path, Do: func(context.Context) error { return atomicfile.MkdirAll(mount.Path, 0o755) }})
			}
		}
	}
	return changes
}

func (r *run) planManifests(components ...string) plan.Planner {
	return func(context.Context, plan.View) (changes []plan.Change, err error) {
		for _, component := range components {
			if r.pods[component] != nil {
				file := r.file(r.spec.Layout.Manifest(component))
				// Anyone may mend a manifest without that ending the journal, and a running kubelet finds it by itself.
				file.Secret, file.Owes = false, nil
				changes = append(changes, file)
			}
		}
		return changes, nil
	}
}
