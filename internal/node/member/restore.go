package member

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/backup"
	"slipway/internal/etcd"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// PlanStage builds a member's new data from a backup, beside the old.
func PlanStage(data backup.Data, archive *backup.Archive) []plan.Change {
	if data.InPlace() || data.Staged() {
		return nil
	}
	return []plan.Change{plan.Action{
		Name: "unpack the snapshot in " + data.Member.DataDir + ", with its revision raised",
		Do:   func(ctx context.Context) error { return data.Stage(ctx, archive) },
	}}
}

// PlanSwap puts that data in place for the member's pod, which must be stopped.
// The old data is named by when the run started, so that no run overwrites another's.
func PlanSwap(data backup.Data, pod *corev1.Pod, started time.Time) []plan.Change {
	var changes []plan.Change
	if !data.InPlace() {
		suffix := ".before-" + started.UTC().Format("20060102T150405")
		name := "put the backup's data in " + data.Member.DataDir
		if aside := data.Aside(suffix); aside != "" {
			name += ", and move the old data to " + aside
		}
		changes = append(changes, plan.Action{Name: name, Irreversible: true, Do: func(context.Context) error { return data.Swap(suffix) }})
	}
	return append(changes, planDataOwner(pod, data.Member)...)
}

// planDataOwner gives the data to an etcd that does not run as root.
func planDataOwner(pod *corev1.Pod, member etcd.Local) []plan.Change {
	var uid, gid *int64
	if shared := pod.Spec.SecurityContext; shared != nil {
		uid, gid = shared.RunAsUser, shared.RunAsGroup
	}
	if own := render.MainContainer(pod).SecurityContext; own != nil {
		uid, gid = cmp.Or(own.RunAsUser, uid), cmp.Or(own.RunAsGroup, gid)
	}
	if uid == nil {
		return nil
	}
	return []plan.Change{plan.Action{Do: func(context.Context) (err error) {
		for _, dir := range []string{member.DataDir, member.WALDir} {
			if dir != "" {
				err = errors.Join(err, staticpod.HandOver(render.Owner{Path: dir, Account: render.Account{UID: *uid, GID: *cmp.Or(gid, new(int64))}, Recursive: true}))
			}
		}
		return err
	}}}
}
