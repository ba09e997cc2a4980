package agent

import (
	"context"
	"os"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node/access"
	"slipway/internal/node/creds"
	"slipway/internal/node/timer"
	"slipway/internal/op/renew"
	"slipway/internal/pki"
)

func (e env) inventory(ctx context.Context, paths creds.Paths) (creds.Inventory, error) {
	var file *config.File
	if paths.Config != "" {
		text, err := os.ReadFile(paths.Config)
		if err != nil {
			return creds.Inventory{}, finding.Errorf(config.Invalid, "cannot read the config file %s", paths.Config).Quoting(err.Error()).
				Next("with -f, name a file that is on each control plane and etcd host")
		}
		var found finding.List
		file, found = config.Load(paths.Config, text)
		if err := e.judge(config.Beyond(found, creds.ConfigFields())); err != nil {
			return creds.Inventory{}, err
		}
	}
	return paths.Inventory(ctx, file, e.view("certs").Notef)
}

// ReadExpiries lists when the host's certificates end.
type ReadExpiries struct{ creds.Paths }

func (t ReadExpiries) answer(ctx context.Context, e env) (creds.ExpiryReport, error) {
	inventory, err := e.inventory(ctx, t.Paths)
	if err != nil {
		return creds.ExpiryReport{}, err
	}
	report, err := inventory.Report(time.Now())
	if err != nil {
		return report, err
	}
	return report, e.judge(inventory.ExpiryWarnings(e.Program, time.Now()))
}

// Renew renews the host's certificates. Its fields are as in renew.Renewal.
type Renew struct {
	creds.Paths
	Only                      string
	Restart, ExtendCAs, IfDue bool
}

// Effects implements Change. etcd reads its own certificates again, and must restart only for a CA.
func (t Renew) Effects() Effects {
	return Effects{Command: condition.Renew, StopsMember: t.ExtendCAs, StopsAPIServer: t.Restart, Rescues: true}
}

func (t Renew) carryOut(ctx context.Context, e env) error {
	inventory, err := e.inventory(ctx, t.Paths)
	if err != nil {
		return err
	}
	v := e.view("renew")
	renewal := renew.Renewal{Inventory: inventory, Options: e.Options, Only: t.Only, Restart: t.Restart, ExtendCAs: t.ExtendCAs}
	// The fleet's lock is this host's turn, so a renewal that is due waits for no other.
	due := true
	if t.IfDue {
		if due, err = renewal.Due(ctx, time.Now()); err != nil {
			return err
		}
	}
	if !due {
		v.Notef("nothing is due")
		return e.judge(inventory.ExpiryWarnings(e.Program, time.Now()))
	}
	renewed, err := renewal.Run(ctx)
	if err != nil {
		return err
	}
	for _, line := range renewal.Advice(renewed) {
		v.Notef("%s", line)
	}
	return e.judge(inventory.ExpiryWarnings(e.Program, time.Now()))
}

// SetAutoRenewal installs or removes the timer of `certs auto-renew`.
type SetAutoRenewal struct {
	creds.Paths
	Enable bool
}

// Effects implements Change.
func (SetAutoRenewal) Effects() Effects { return Effects{Command: condition.Prepare} }

func (t SetAutoRenewal) carryOut(ctx context.Context, e env) error {
	if !t.Enable {
		return timer.AutoRenew{Options: e.Options}.Disable(ctx)
	}
	inventory, err := e.inventory(ctx, t.Paths)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	flags, err := t.Flags()
	if err != nil {
		return err
	}
	return timer.AutoRenew{Inventory: inventory, Options: e.Options, Program: program, Flags: flags}.Enable(ctx)
}

// AddUser has a control plane sign a kubeconfig for a user.
type AddUser struct {
	Name   string
	Groups []string
	// Token, if set, stands in for a certificate.
	Token    string
	Validity time.Duration
	Stored   config.Stored
	// Operator goes on record with it.
	Operator string
}

func (t AddUser) answer(ctx context.Context, e env) ([]byte, error) {
	_, spec, err := ownSpec(ctx, e, t.Stored)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := creds.UserKubeconfig(spec, pki.Client(t.Name, t.Groups...), t.Token, t.Validity)
	if err != nil {
		return nil, err
	}
	return kubeconfig, e.judge(access.Note(ctx, spec, kubeconfig, t.Operator))
}
