package save

import (
	"context"

	"slipway/internal/backup"
	"slipway/internal/condition"
	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/plan"
)

// ReadControlPlane gives this control plane's part of a backup, for RunFor.
func ReadControlPlane(ctx context.Context, options node.Options) (part capture.ControlPlane, err error) {
	if err := needControlPlane(options); err != nil {
		return part, err
	}
	err = onHost(ctx, options, condition.Backup, func(v plan.View, local node.Local) (err error) {
		part, err = capture.ReadControlPlane(ctx, v, local)
		return err
	})
	return part, err
}

// RunFor is Run on an etcd host whose member has no quorum, with the part that a control plane gave.
func RunFor(ctx context.Context, to backup.Sink, part capture.ControlPlane, options node.Options) (*backup.Manifest, error) {
	var c *capture.Capture
	err := onHost(ctx, options, condition.Backup, func(v plan.View, local node.Local) (err error) {
		c, err = capture.OpenFor(ctx, v, local, part)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Manifest, c.Save(ctx, to, "")
}

// openData is open for a recovery's backup of a member's data alone, on a control plane or an etcd host.
func openData(ctx context.Context, options Options) (c *capture.Capture, err error) {
	err = onHost(ctx, options.Options, condition.Recover, func(v plan.View, local node.Local) (err error) {
		c, err = capture.Open(ctx, v, local, options.Choice)
		return err
	})
	return c, err
}

// onHost holds the lock of a node or an etcd host while it reads.
func onHost(ctx context.Context, options node.Options, command condition.Command, read func(plan.View, node.Local) error) (err error) {
	options.Command = command
	n, err := node.OpenHost(ctx, options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	local, err := node.ReadLocal(ctx, options.Program)
	if err != nil {
		return err
	}
	return read(n.View("backup"), local)
}
