package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"slipway/internal/finding"
	"slipway/internal/wait"
)

const (
	defaultTimeout = 5 * time.Minute
	// Right after init, the controller manager takes five seconds or so to sign its first token.
	defaultPatience = 7 * time.Second
	fastPoll        = 50 * time.Millisecond
	slowPoll        = 500 * time.Millisecond
	// The first try is cut short, so that a silent endpoint is named early. Later ones suit a slow link.
	firstTry = defaultPatience
	laterTry = 20 * time.Second
)

var errTimeout = errors.New("discovery timed out")

// obstacle is a failure that may pass: automation may be racing us, and a virtual IP may start late.
type obstacle struct{ finding.Finding }

type search struct {
	Options
	warned map[string]bool
}

func newSearch(options Options) *search {
	options.Program = cmp.Or(options.Program, "slipway")
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	options.patience = cmp.Or(options.patience, defaultPatience)
	if options.Warn == nil {
		options.Warn = func(finding.Finding) {}
	}
	return &search{Options: options, warned: map[string]bool{}}
}

// persist calls try until it returns something other than an obstacle, or time runs out.
func (s *search) persist(ctx context.Context, try func(context.Context) error) error {
	start, limit := time.Now(), firstTry
	var last obstacle
	for {
		tryCtx, cancel := context.WithTimeout(ctx, limit)
		err := try(tryCtx)
		if tryCtx.Err() != nil {
			limit = laterTry
		}
		cancel()
		met, passing := errors.AsType[obstacle](err)
		if !passing {
			return err
		}
		// A try that the deadline cut short says less than the one before it.
		if ctx.Err() == nil || last.Name == "" {
			last = met
		}

		pause := fastPoll
		if time.Since(start) >= s.patience && ctx.Err() == nil {
			pause = slowPoll
			s.warnOnce(last.Finding)
		}
		if wait.Sleep(ctx, pause) != nil {
			if !errors.Is(context.Cause(ctx), errTimeout) {
				return context.Cause(ctx)
			}
			last.Summary += fmt.Sprintf(" (gave up after %s)", s.Timeout)
			return last.Finding
		}
	}
}

func (s *search) warnOnce(f finding.Finding) {
	if s.warned[f.Summary] {
		return
	}
	s.warned[f.Summary] = true
	f.Severity = finding.Warning
	f.Summary += fmt.Sprintf(" (still trying, for %s in all)", s.Timeout)
	s.Warn(f)
}
