package steps

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/pki"
)

// Init founds the cluster.
func Init(documents Documents, h *survey.Host) engine.Step {
	return engine.NewStep(ActionInit, "found the cluster, as %s at %s", h.Facts.Name, h.Facts.Address).Doing(
		engine.Perform(agent.Init{Config: documents.WithFiles(h)}),
		engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error { return r.Follow(ctx, h) }),
		engine.Call(mark),
	)
}

// Invitation is what the newcomers of one plan join with.
type Invitation struct {
	// turn lets one of the workers that join side by side make the token.
	turn  *semaphore.Weighted
	token string
	made  time.Time
	// certificateKey is only for control planes, which join one at a time.
	certificateKey string
	// Peers may be set to give each newcomer what it takes from the other nodes.
	Peers func(*survey.Host) agent.FromPeers
}

// NewInvitation makes nothing until the first join. Its plan must end with Withdraw.
func NewInvitation() *Invitation { return &Invitation{turn: semaphore.NewWeighted(1)} }

// Join makes a host a node.
func (in *Invitation) Join(documents Documents, h *survey.Host) engine.Step {
	step := engine.NewStep(ActionJoin, "join as the %s %s", h.Role, h.Facts.Name)
	if h.ControlPlane() {
		step = step.Doing(engine.PerformWith(agent.UploadCerts{}, in.completeUpload).OnLead().Quietly())
	}
	task := agent.Join{Config: documents.WithFiles(h)}
	if in.Peers != nil {
		task.Peers = in.Peers(h)
	}
	return step.Doing(
		engine.PerformWith(task, in.completeJoin),
		engine.Call(replaceLeavingLead),
		engine.Call(mark),
	)
}

// completeUpload makes the token first: a later run finds the upload through it.
func (in *Invitation) completeUpload(ctx context.Context, r *engine.Run, task *agent.UploadCerts) (needed bool, err error) {
	if _, err := in.freshToken(ctx, r, true); err != nil || in.certificateKey != "" {
		return false, err
	}
	in.certificateKey = pki.NewCertificateKey()
	task.CertificateKey, task.Stored = in.certificateKey, r.Stored()
	return true, nil
}

func (in *Invitation) completeJoin(ctx context.Context, r *engine.Run, task *agent.Join) (needed bool, err error) {
	token, err := in.freshToken(ctx, r, task.Host.ControlPlane())
	task.Discovery.BootstrapToken = &config.BootstrapTokenDiscovery{
		Token:             token,
		APIServerEndpoint: r.Snapshot.Endpoint(r.Lead()),
		CACertHashes:      r.Lead().Facts.Cluster.CAs,
	}
	if task.Host.ControlPlane() {
		task.CertificateKey = in.certificateKey
	}
	return true, err
}

// freshToken makes a token for the first join, and another whenever half of its time is over.
func (in *Invitation) freshToken(ctx context.Context, r *engine.Run, withCerts bool) (string, error) {
	if err := in.turn.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer in.turn.Release(1)
	if in.token != "" && time.Since(in.made) < agent.TokenTTL/2 {
		return in.token, nil
	}
	token, err := createToken(ctx, r.API(), withCerts)
	if err == nil {
		in.token, in.made = token, time.Now()
	}
	return token, err
}

// replaceLeavingLead follows a control plane that has just joined, if the lead is to be removed.
func replaceLeavingLead(ctx context.Context, r *engine.Run, step engine.Step) error {
	if step.On.ControlPlane() && r.Lead().Absent() {
		return r.Follow(ctx, step.On)
	}
	return nil
}

// Withdraw revokes the tokens, after a failure or an interrupt too.
func Withdraw(ctx context.Context, r *engine.Run) {
	if r.API() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := revokeTokens(ctx, r.API()); err != nil {
		r.Warn(finding.Warnf("", "the join token was not revoked").Quoting(err.Error()).
			Next("the next apply revokes it, and it expires within %s", agent.TokenTTL))
	}
}
