package reset

import (
	"context"
	"fmt"
	"os"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node/containerd"
	"slipway/internal/node/copies"
	"slipway/internal/node/files"
	"slipway/internal/plan"
	"slipway/internal/readers"
)

const leftoversFinding = "SecretsLeft"

// Leaving is for a host that leaves its fleet. It keeps no key, backup or password.
type Leaving struct {
	// BackupFolder is the Settings' folder, or "".
	BackupFolder string
	// KeptElsewhere are the backups that another host has stored and read back. No other is deleted.
	KeptElsewhere []copies.Copy
}

// planLeftovers deals with the secrets outside Kubernetes' own folders. A plain reset only names them: a restore or a join may need them next.
func (r *run) planLeftovers(ctx context.Context, v plan.View) ([]plan.Change, error) {
	var logins []plan.File
	if !r.facts.Layout.Windows() {
		logins = containerd.PlanNoLogins(ctx, v)
	}
	placed, unlisted := files.Listed(v, r.facts.Layout)
	if r.Leaving == nil {
		folders, unseen := copies.Folders(r.facts.Layout, "")
		paths := append(r.oldFileFolders(), placed...)
		for _, file := range logins {
			paths = append(paths, file.Path)
		}
		r.nameLeftovers(v, folders, paths, unlisted, unseen)
		return nil, nil
	}

	var changes []plan.Change
	for _, dir := range r.oldFileFolders() {
		emptied, err := r.planEmpty(dir)
		if err != nil {
			return nil, err
		}
		changes = append(changes, emptied...)
	}
	for _, file := range logins {
		changes = append(changes, file)
	}
	own, _ := files.Removable(v, r.facts.Layout) // its error is in unlisted too
	for _, path := range own {
		changes = append(changes, plan.File{Path: path, Remove: true, Secret: true})
	}
	placed = slices.DeleteFunc(placed, func(path string) bool { return slices.Contains(own, path) })
	drop := plan.Action{Do: func(context.Context) error {
		folders, err := copies.Folders(r.facts.Layout, r.Leaving.BackupFolder)
		if err == nil {
			folders, err = copies.Drop(folders, r.Leaving.KeptElsewhere)
		}
		r.nameLeftovers(v, folders, placed, unlisted, err)
		return nil
	}}
	if len(r.Leaving.KeptElsewhere) > 0 {
		drop.Name = "delete the backups that another control plane has kept"
	}
	return append(changes, drop), nil
}

// oldFileFolders hold the files that a restore, an upgrade or a change has replaced.
func (r *run) oldFileFolders() []string {
	return []string{r.facts.Layout.StateDir() + "/replaced", r.facts.Layout.StateDir() + "/backups"}
}

// nameLeftovers warns of those that exist, and that the rest of the reset does not delete. A failure to look is named too.
func (r *run) nameLeftovers(v plan.View, folders []copies.Folder, paths []string, failures ...error) {
	var left []string
	for _, folder := range folders {
		count := len(folder.Backups) + len(folder.Unfinished)
		switch {
		case count > 0 && folder.Mounted:
			left = append(left, fmt.Sprintf("%s: %d file(s) of backups, on a mount that other hosts may share", folder.Path, count))
		case count > 0:
			left = append(left, fmt.Sprintf("%s: %d file(s) of backups", folder.Path, count))
		}
	}
	l := r.facts.Layout
	if !r.reset.CleanupTmpDir {
		paths = append(paths, l.KubernetesDir()+"/tmp") // kubeadm's upgrades copy etcd's data there
	}
	for _, path := range paths {
		entries, notAFolder := os.ReadDir(path)
		switch {
		case readers.Below(path, l.ManifestsDir(), r.reset.CertificatesDir, l.KubeletDir()):
		case len(entries) > 0:
			left = append(left, path+": old files")
		case notAFolder != nil && host.Exists(path):
			left = append(left, path)
		}
	}
	for _, err := range failures {
		if err != nil {
			left = append(left, err.Error())
		}
	}
	if len(left) > 0 {
		v.Warn(finding.Warnf(leftoversFinding, "these stay on the host, and may hold the cluster's keys, data or passwords").Quoting(left...).
			Next("before you hand the machine on, move the backups that you need, and delete what no other host uses"))
	}
}
