package save

import (
	"context"
	"os"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/node/copies"
	"slipway/internal/plan"
)

// Aside takes a safety copy from etcd's quorum, before a risky change.
func Aside(ctx context.Context, path string, options node.Options) error {
	c, err := open(ctx, Options{Options: options, Choice: capture.Choice{NeedQuorum: true}})
	if err != nil {
		return err
	}
	defer c.Close()
	return copies.Take(ctx, view(options), c, path)
}

// Survivor backs up a member that has lost its quorum, for the recovery that follows.
func Survivor(ctx context.Context, path string, options Options) error {
	c, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer c.Close()
	return copies.TakeUnencrypted(ctx, c, path)
}

// Leaver backs up a member that is about to leave etcd in a recovery, from a copy of its data.
// It only warns of data or files that no restore could use: a recovery is how such a host is mended, and the copy stays.
func Leaver(ctx context.Context, path string, options Options) error {
	c, err := openCopy(ctx, options)
	if err != nil {
		view(options.Options).Warn(finding.Warnf("BackupIncomplete", "no backup can be made of this member, so its data is kept only as the folder %s", options.DataCopy).
			Quoting(err.Error()))
		return ctx.Err()
	}
	defer c.Close()
	return copies.TakeUnencrypted(ctx, c, path)
}

func openCopy(ctx context.Context, options Options) (*capture.Capture, error) {
	if err := etcd.CheckStopped(options.DataCopy); err != nil {
		return nil, err
	}
	return open(ctx, options)
}

// SecureCopies encrypts and thins what a recovery has left on this host, once its control plane runs again. It can only warn.
func SecureCopies(ctx context.Context, options node.Options) {
	v := view(options)
	spec, err := clusterSpec(ctx, v, options.Program)
	if err != nil {
		v.Warn(finding.Warnf(copies.Finding, "the copies in %s were not thinned or encrypted", node.SafetyFolder).
			Quoting(err.Error()).Next("see `%s doctor`; the next backup on this host tries again", options.Program))
		return
	}
	copies.Secure(ctx, v, spec.Settings)
}

// clusterSpec has the cluster's Settings. An etcd host's record lacks those for backups, so it asks its member.
func clusterSpec(ctx context.Context, v plan.View, program string) (*config.Spec, error) {
	spec, local, _, err := findSpec(ctx, v, program)
	if err != nil || !spec.EtcdHost {
		return spec, err
	}
	client, err := etcd.ForNode(ctx, os.ReadFile, spec, nil)
	if err != nil {
		return nil, err
	}
	stored, err := node.StoredInEtcd(ctx, node.EtcdPrefix(v, spec.Layout), client.Range)
	if err != nil {
		return nil, err
	}
	return node.Local{Facts: local.Facts}.Spec(stored)
}

func view(options node.Options) plan.View {
	return (&plan.Runner{Report: options.Report}).View("backup")
}
