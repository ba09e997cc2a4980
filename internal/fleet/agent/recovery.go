package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/node/creds"
	"slipway/internal/node/member"
	"slipway/internal/op/rejoin"
	"slipway/internal/op/restore"
	"slipway/internal/op/save"
	"slipway/internal/pki"
	"slipway/internal/wait"
)

func ownMember() (etcd.Local, error) {
	local, err := etcd.ReadLocal(os.ReadFile, host.Layout())
	if err != nil {
		return etcd.Local{}, err
	}
	if local == nil {
		return etcd.Local{}, finding.Errorf(etcd.QuorumFinding, "it runs no member of etcd").Next("an external etcd is recovered with its own tools")
	}
	return *local, nil
}

// ReadMember asks what a host can tell of its own member, with or without a quorum.
type ReadMember struct{}

func (ReadMember) answer(ctx context.Context, e env) (etcd.State, error) {
	local, err := ownMember()
	if err != nil {
		return etcd.State{}, err
	}
	state := local.ReadState(ctx)
	if state.Left = rejoin.Left(host.Layout()); state.Left && state.Lineage.Cluster == 0 {
		state.Lineage = rejoin.LineageBefore(host.Layout())
	}
	state.Health, err = ReadEtcd{}.answer(ctx, e)
	if err != nil {
		state.Silence = err.Error()
	}
	state.Expired = expiredOfEtcd()
	return state, nil
}

// expiredOfEtcd names the host's certificates for etcd that are out of date.
func expiredOfEtcd() (names []string) {
	leaves, authorities, _ := creds.NewInventory(nil, "").Expiries() // whoever uses one that cannot be read reports it
	for _, expiry := range append(leaves, authorities...) {
		ofEtcd := expiry.Signer == pki.EtcdCA || expiry.Name == pki.EtcdCA
		if ofEtcd && expiry.Cert != nil && pki.CheckDates(expiry.Cert, time.Now()) != nil {
			names = append(names, expiry.Name)
		}
	}
	return names
}

// CopyMember copies the member's folder byte by byte, and compares the copy. That works for damaged data too.
// It then makes a backup of the copy, which a restore takes if the chosen survivor is lost.
type CopyMember struct {
	Path, Backup string
	// DataOnly is as for PrepareRecovery.
	DataOnly bool
}

// Effects implements Change.
func (CopyMember) Effects() Effects {
	return Effects{Command: condition.Recover, Checks: true, CopiesData: true}
}

func (t CopyMember) carryOut(ctx context.Context, e env) error {
	local, err := ownMember()
	if err != nil {
		return err
	}
	size, err := member.DataSize(local)
	if err != nil {
		return err
	}
	if err := check.Room(node.SafetyFolder, size).Err(); err != nil {
		return err
	}
	if err := member.CopyData(ctx, local, t.Path); err != nil {
		return err
	}
	// A host that has begun to leave has its backup. A new one would hold the manifests that keep its pods stopped.
	if l := host.Layout(); rejoin.Left(l) || rejoin.Waiting(l) && !t.DataOnly {
		return nil
	}
	return save.Leaver(ctx, t.Backup, save.Options{Options: e.Options, Choice: capture.Choice{DataCopy: t.Path, DataOnly: t.DataOnly}})
}

// PrepareRecovery backs a survivor up, makes every check of the restore, and gets its images.
type PrepareRecovery struct {
	Path string
	// Leaving has the URLs of the other survivors, which are stopped before the restore.
	Leaving []string
	// DataOnly is for a cluster with etcd hosts. Only the member is restored then, and the API servers are stopped and started apart from it.
	DataOnly bool
}

// Effects implements Change.
func (PrepareRecovery) Effects() Effects {
	return Effects{Command: condition.Recover, Checks: true, CopiesData: true}
}

func (t PrepareRecovery) carryOut(ctx context.Context, e env) error {
	if err := startMember(ctx); err != nil {
		return err
	}
	if err := save.Survivor(ctx, t.Path, save.Options{Options: e.Options, Choice: capture.Choice{DataOnly: t.DataOnly}}); err != nil {
		return err
	}
	archive, err := backup.Open(ctx, t.Path, nil)
	if err != nil {
		return err
	}
	if t.DataOnly {
		return rejoin.CheckFounding(ctx, archive, t.Leaving, e.Options)
	}
	return restore.CheckRecovery(ctx, archive, t.Leaving, e.restoreOptions())
}

// startMember starts a kubelet that is stopped, as an earlier recovery may have left it. Only a member that runs can be backed up.
func startMember(ctx context.Context) error {
	local, err := ownMember()
	if err != nil {
		return err
	}
	kubelet, err := host.Kubelet()
	if err != nil {
		return err
	}
	if status, _ := kubelet.Status(ctx); !status.Active { // Restart reports a service manager that fails
		if err := kubelet.Restart(ctx); err != nil {
			return err
		}
	}
	err = wait.Until(ctx, 2*time.Minute, func(ctx context.Context) error {
		if !local.Runs(ctx) {
			return errors.New("nothing answers at its peer address")
		}
		return nil
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf("EtcdUnreachable", "its etcd has the most writes, but does not run, so it cannot be backed up").Quoting(err.Error()).
		Next("see `slipway doctor`, and run the same command again; to recover from another member, switch this host off")
}

func (e env) restoreOptions() restore.Options {
	agreed := func(restore.Result) error { return nil } // the operator has agreed to the fleet's plan
	return restore.Options{Options: e.Options, Ignored: e.ignored, Confirm: agreed}
}

// Recover restores the backup of PrepareRecovery, which makes the survivor etcd's only member.
type Recover struct{ restore.Recovery }

// Effects implements Change.
func (Recover) Effects() Effects {
	return Effects{Command: condition.Recover, StopsMember: true, DeletesData: true, Rescues: true}
}

func (t Recover) carryOut(ctx context.Context, e env) error {
	return e.recoverFrom(ctx, t.Recovery)
}

func (e env) recoverFrom(ctx context.Context, recovery restore.Recovery) error {
	err := restore.Recover(ctx, recovery, host.Layout(), func(archive *backup.Archive) error {
		if archive.Etcd.DataOnly {
			return rejoin.Found(ctx, archive, e.Options, func() error { return nil })
		}
		_, err := restore.Run(ctx, archive, e.restoreOptions())
		return err
	})
	if err != nil || rejoin.Waiting(host.Layout()) { // a control plane that waits has RejoinEtcd to come
		return err
	}
	save.SecureCopies(ctx, e.Options)
	return nil
}

// FinishRecovery carries on with a Recover that was cut off. Path is where its backup ends up.
type FinishRecovery struct{ Path string }

// Effects implements Change.
func (FinishRecovery) Effects() Effects { return Effects{Command: condition.Recover} }

func (t FinishRecovery) carryOut(ctx context.Context, e env) error {
	if !node.Recovering(host.Layout()) {
		return planOutdated("no recovery is under way here")
	}
	return e.recoverFrom(ctx, restore.Recovery{Path: t.Path})
}

// LeaveEtcd stops a control plane or an etcd host, and deletes any member's data. Its keys and manifests stay, for RejoinEtcd.
type LeaveEtcd struct{}

// Effects implements Change.
func (LeaveEtcd) Effects() Effects {
	return Effects{Command: condition.Recover, StopsMember: true, DeletesData: true, Rescues: true}
}

func (LeaveEtcd) carryOut(ctx context.Context, e env) error { return rejoin.Leave(ctx, e.Options) }

// RejoinEtcd starts a host that has left again, with a new member if it had one.
type RejoinEtcd struct {
	// ClientURLs lead to the recovered etcd.
	ClientURLs []string
	// Servers are for a cluster with etcd hosts. See rejoin.Options.
	Servers []string
}

// Effects implements Change.
func (RejoinEtcd) Effects() Effects { return Effects{Command: condition.Recover, AddsMember: true} }

func (t RejoinEtcd) carryOut(ctx context.Context, e env) error {
	if err := rejoin.Run(ctx, rejoin.Options{Options: e.Options, ClientURLs: t.ClientURLs, Servers: t.Servers}); err != nil {
		return err
	}
	save.SecureCopies(ctx, e.Options)
	return nil
}
