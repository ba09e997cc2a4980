package agent

import (
	"cmp"
	"context"
	"os"
	"strings"
	"sync"

	"slipway/internal/condition"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/pull"
	"slipway/internal/node/rehearsal"
	"slipway/internal/node/timer"
	"slipway/internal/op/save"
)

func withLoans(ctx context.Context, e env, use func(pull.Loans) error) error {
	local, err := node.ReadLocal(ctx, e.Program)
	if err != nil {
		return err
	}
	return cri.With(cmp.Or(local.State.Node.CRISocket, local.Facts.CRISocket), func(runtime *cri.Runtime) error {
		return use(pull.Loans{Runtime: runtime, File: host.Layout().StateDir() + "/borrowed-images.json"})
	})
}

// BorrowImages notes which of a test's images the host lacks. It first removes those of a test that was killed.
type BorrowImages struct{ Names []string }

// Effects implements Change.
func (BorrowImages) Effects() Effects { return Effects{Command: condition.Prepare} }

func (BorrowImages) chore() {}

func (t BorrowImages) carryOut(ctx context.Context, e env) error {
	return withLoans(ctx, e, func(loans pull.Loans) error {
		if err := loans.Return(ctx); err != nil {
			return err
		}
		return loans.Borrow(ctx, t.Names...)
	})
}

// ReturnImages removes those that have been pulled since BorrowImages.
type ReturnImages struct{}

// Effects implements Change.
func (ReturnImages) Effects() Effects { return Effects{Command: condition.Prepare} }

func (ReturnImages) chore() {}

func (ReturnImages) carryOut(ctx context.Context, e env) error {
	return withLoans(ctx, e, func(loans pull.Loans) error { return loans.Return(ctx) })
}

// TryPulls has the runtime pull images that the host has, or has borrowed. The answer has a trial for each.
type TryPulls struct {
	Images []string
	// CredentialsFiles hold logins that no answer may show.
	CredentialsFiles []string
}

func (t TryPulls) answer(ctx context.Context, e env) ([]pull.Trial, error) {
	secrets := node.SecretsOnDisk(host.Layout())
	for _, file := range t.CredentialsFiles {
		login, _ := os.ReadFile(file) // what cannot be read is not shown either
		_, password, _ := strings.Cut(string(login), ":")
		secrets.Meet(password)
	}
	trials := make([]pull.Trial, len(t.Images))
	err := withLoans(ctx, e, func(loans pull.Loans) error {
		var group sync.WaitGroup
		for i, image := range t.Images {
			group.Go(func() {
				trials[i] = pull.Try(ctx, loans.Runtime, image)
				trials[i].Says = secrets.ScrubKnown(trials[i].Says)
			})
		}
		group.Wait()
		return ctx.Err()
	})
	return trials, err
}

// TryBackup takes a backup and rehearses it, and keeps neither.
type TryBackup struct{}

func (TryBackup) answer(ctx context.Context, e env) (rehearsal.Result, error) {
	// ReturnImages waits for this turn, and so comes after the copy is gone.
	unlock, err := takeTurn(ctx, e)
	if err != nil {
		return rehearsal.Result{}, err
	}
	defer unlock()
	return save.Try(ctx, e.Options)
}

// ProveServices runs each of slipway's services in a way that changes nothing.
type ProveServices struct{}

// Services is the answer to ProveServices.
type Services struct {
	Proofs []timer.Proof
	// Failed are doctor's findings about the services' last real runs.
	Failed finding.List
}

func (ProveServices) answer(ctx context.Context, _ env) (Services, error) {
	failed, err := timer.Failed(ctx)
	if err != nil {
		return Services{}, err
	}
	services := Services{Proofs: timer.ProveAll(ctx), Failed: failed}
	secrets := node.SecretsOnDisk(host.Layout())
	hide := func(found finding.List) {
		for i, f := range found {
			found[i] = f.Rewrite(secrets.ScrubKnown)
		}
	}
	hide(services.Failed)
	for _, proof := range services.Proofs {
		hide(proof.Findings)
	}
	return services, ctx.Err()
}
