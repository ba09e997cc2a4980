package fleet

import (
	"context"
	"slices"

	"slipway/internal/config"
)

// RelayedFlag makes a command report to the slipway that started it.
const RelayedFlag = "relayed"

// Relay is a command of one node, for the control planes of a fleet.
type Relay struct {
	Args []string
	// Once runs it on one control plane that answers, and otherwise on each in turn.
	Once bool
	// First, if set, must succeed on every control plane that answers.
	First []string
}

// Run holds the fleet's lock, and needs no API server: a renewal must work when that is gone.
// It stops at the first host that fails.
func (relay Relay) Run(ctx context.Context, file *config.File, options Options) error {
	r, err := newRun(file, options)
	if err != nil {
		return err
	}
	r.hosts = controlPlanes(r.present())
	defer r.disconnect()
	if found := r.connect(ctx); !relay.Once && found.Err() != nil || len(r.reachable()) == 0 {
		return found
	}
	return r.locked(ctx, func(ctx context.Context) error {
		run := func(args []string, hosts ...*host) error {
			return r.everywhere(hosts, func(h *host, listen listener) error {
				return h.ask(ctx, listen, nil, slices.Concat([]string{"--" + RelayedFlag}, args)...)
			})
		}
		hosts := r.reachable()
		if relay.First != nil {
			if err := run(relay.First, hosts...); err != nil {
				return err
			}
		}
		if relay.Once {
			hosts = hosts[:1]
		}
		for _, h := range hosts {
			if err := run(relay.Args, h); err != nil {
				return err
			}
		}
		return nil
	})
}
