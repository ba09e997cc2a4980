package agent

import (
	"context"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/op/power"
	"slipway/internal/op/renew"
	"slipway/internal/op/reset"
)

// CheckStop refuses on a host that could not be stopped.
type CheckStop struct{}

func (CheckStop) answer(ctx context.Context, e env) (None, error) {
	return None{}, power.CanStop(ctx, e.Program)
}

// ListRunning asks for the IDs of the containers that run.
type ListRunning struct{}

func (ListRunning) answer(ctx context.Context, e env) ([]string, error) {
	return power.Running(ctx, e.Program)
}

// ListExpired asks for the certificates on which the host could not start.
type ListExpired struct{}

func (ListExpired) answer(context.Context, env) ([]string, error) {
	return renew.Expired(creds.NewInventory(nil, ""), time.Now()), nil
}

// Stop holds the host's kubelet back, and ends its containers as far as a part.
type Stop struct {
	Through power.Part
	// UID is the cluster's, if it is known. The host keeps it, since no API will tell it afterwards.
	UID string
	// LastBackup is set if a Destroy is to follow.
	LastBackup *node.LastBackup
}

// Effects implements Change.
func (t Stop) Effects() Effects {
	effects := Effects{Command: condition.Stop, StopsPart: t.Through, LocksOutNodes: t.Through == power.Controllers}
	if t.LastBackup != nil {
		effects.Command = condition.Destroy
	}
	return effects
}

func (t Stop) carryOut(ctx context.Context, e env) error {
	if t.UID != "" {
		if err := node.RememberUID(host.Layout(), t.UID); err != nil {
			return err
		}
	}
	return power.Stop{Options: e.Options, Through: t.Through, LastBackup: t.LastBackup}.Run(ctx)
}

// Start renews what has expired on a stopped host, and starts its kubelet.
type Start struct {
	// Cluster is the file's, and may be nil. It says how long a new certificate lasts.
	Cluster *config.ClusterConfiguration
	// CA and Token are for a worker with expired certificates: the control planes' certificate, and a bootstrap token.
	CA    []byte
	Token string
}

// Effects implements Change.
func (Start) Effects() Effects { return Effects{Command: condition.Start, StartsHost: true} }

func (t Start) carryOut(ctx context.Context, e env) error {
	if node.Stopped(host.Layout()) == nil {
		return nil
	}
	e.Command = condition.Start
	renewal := renew.Renewal{Inventory: creds.NewInventory(t.Cluster, node.CertificatesDir(host.Layout())), Options: e.Options}
	expired := len(renew.Expired(renewal.Inventory, time.Now())) > 0
	signsItsOwn := len(renewal.OwnLeaves()) > 0
	if expired && signsItsOwn {
		if err := renewal.WhileStopped(ctx); err != nil {
			return err
		}
	}
	if err := power.Release(ctx, e.Options); err != nil {
		return err
	}
	if expired && !signsItsOwn && t.Token != "" {
		if err := renewal.FollowCA(ctx, t.CA); err != nil {
			return err
		}
		renewal.Restart, renewal.Token = true, t.Token
		if _, err := renewal.Run(ctx); err != nil {
			return err
		}
	}
	if err := power.Start(ctx, e.Options); err != nil {
		return err
	}
	if len(renew.Expired(renewal.Inventory, time.Now())) == 0 {
		return nil
	}
	return e.judge(renewal.ExpiryWarnings(e.Program, time.Now()))
}

// Destroy deletes all that the host has of its cluster.
type Destroy struct {
	Config
	Order reset.Destruction
}

// Effects implements Change.
func (t Destroy) Effects() Effects {
	return Effects{Command: condition.Destroy, EndsCluster: true, BackupSettled: t.Order.LastBackup.Settled()}
}

func (t Destroy) carryOut(ctx context.Context, e env) error {
	return t.Order.Run(ctx, t.file(), e.Options, e.ignored)
}

// PreviewDestroy makes the checks of a Destroy.
type PreviewDestroy struct{ Destroy Destroy }

// Losses is what a Destroy would delete.
type Losses struct{ Folders, Files []string }

func (t PreviewDestroy) answer(ctx context.Context, e env) (losses Losses, err error) {
	losses.Folders, losses.Files, err = t.Destroy.Order.Preview(ctx, t.Destroy.file(), e.Options)
	return losses, err
}

// ListStrayCopies asks a host that is in no cluster for the safety copies that it still has.
type ListStrayCopies struct{}

func (ListStrayCopies) answer(context.Context, env) ([]string, error) { return reset.StrayCopies() }
