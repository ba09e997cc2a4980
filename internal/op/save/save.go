// Package save is `backup`.
package save

import (
	"context"

	"slipway/internal/backup"
	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/capture"
)

// Options are the choices of backup.
type Options struct {
	node.Options
	capture.Choice
}

// Run writes this control plane and its etcd's data to an archive. It needs no API server. Without a quorum it saves what this member has.
func Run(ctx context.Context, to backup.Sink, options Options) (*backup.Manifest, error) {
	c, err := open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if err := c.Save(ctx, to, ""); err != nil {
		return nil, err
	}
	return c.Manifest, nil
}

// open holds the node's lock only while the files are read.
func open(ctx context.Context, options Options) (_ *capture.Capture, err error) {
	if options.DataOnly {
		return openData(ctx, options)
	}
	if err := needControlPlane(options.Options); err != nil {
		return nil, err
	}
	options.Command = condition.Backup
	n, err := node.Open(ctx, options.Options, node.NoJournal)
	if err != nil {
		return nil, err
	}
	defer n.Close(&err)
	return capture.Open(ctx, n.View("backup"), n.Local, options.Choice)
}

func needControlPlane(options node.Options) error {
	if err := options.RequirePrivilege(nil); err != nil {
		return err
	}
	if manifest := host.Layout().Manifest(layout.APIServer); !host.Exists(manifest) {
		return finding.Errorf("", "this machine is not a control plane: there is no %s", manifest).Next("run this on a control plane")
	}
	return nil
}
