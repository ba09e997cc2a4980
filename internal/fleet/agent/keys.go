package agent

import (
	"context"
	"os"

	"slipway/internal/condition"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/op/rotate"
	"slipway/internal/rotation"
)

// NewKeys has a control plane make the successors of its keys. It writes nothing.
type NewKeys struct {
	rotate.Choice
	// PublicOnly is enough for a plan that is not carried out.
	PublicOnly bool
}

func (t NewKeys) answer(ctx context.Context, e env) (rotation.Rotation, error) {
	keys, err := rotate.Begin(ctx, t.Choice, e.Options)
	if t.PublicOnly {
		keys = keys.WithoutSecrets()
	}
	return keys, err
}

// ReadKeys asks a control plane for the rotation that is under way, with its private keys, for the nodes that lack them.
type ReadKeys struct{}

func (ReadKeys) answer(context.Context, env) (rotation.Rotation, error) {
	progress, err := rotation.Read(os.ReadFile, node.CertificatesDir(host.Layout()))
	return progress.Rotation, err
}

// Rotate takes the node through one stage.
type Rotate struct{ rotate.Task }

// Effects implements Change.
func (t Rotate) Effects() Effects {
	ofControlPlane := !t.Stage.OfKubelets() && t.Stage != rotation.Finished
	locksOut := ofControlPlane && t.Stage >= rotation.Switch
	return Effects{
		Command:               condition.RotateNode,
		StopsMember:           ofControlPlane && t.Rotation.Has(rotation.EtcdCA),
		StopsAPIServer:        ofControlPlane,
		ReplacesCA:            t.Rotation.Has(rotation.CA, rotation.EtcdCA, rotation.FrontProxyCA),
		LocksOutControlPlanes: locksOut,
		LocksOutNodes:         locksOut && t.Rotation.ConcernsWorkers(),
	}
}

func (t Rotate) carryOut(ctx context.Context, e env) error { return rotate.Run(ctx, t.Task, e.Options) }

// CountSecrets reads etcd itself, to tell how the Secrets are stored.
type CountSecrets struct{}

func (CountSecrets) answer(ctx context.Context, _ env) (rotate.SecretCount, error) {
	return rotate.CountSecrets(ctx)
}

// RewriteSecrets has every Secret stored again, in the form in which the host's API server writes them now.
type RewriteSecrets struct{}

// Effects implements Change.
func (RewriteSecrets) Effects() Effects { return Effects{Command: condition.RotateNode} }

func (RewriteSecrets) carryOut(ctx context.Context, e env) error {
	return rotate.Rewrite(ctx, nil, e.Options)
}
