package save

import (
	"context"
	"io"

	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/node/rehearsal"
)

// Try takes a backup and rehearses it. The archive lies in the rehearsal's folder, and goes with that.
func Try(ctx context.Context, options node.Options) (rehearsal.Result, error) {
	place, err := rehearsal.Open(ctx, options.Report)
	if err != nil {
		return rehearsal.Result{}, err
	}
	defer place.Close(ctx)
	spool := place.Spool()
	toSpool := func(fill func(io.Writer) error) error { return fill(spool) }
	if _, err := Run(ctx, toSpool, Options{Options: options, Choice: capture.Choice{NeedQuorum: true}}); err != nil {
		return rehearsal.Result{}, err
	}
	return rehearseSpool(ctx, place, spool, options.Program)
}

func rehearseSpool(ctx context.Context, place *rehearsal.Rehearsal, spool *rehearsal.Spool, program string) (rehearsal.Result, error) {
	archive, err := spool.Archive(ctx)
	if err != nil {
		return rehearsal.Result{}, err
	}
	subject, err := rehearsal.OfBackup(ctx, archive, program, "")
	if err != nil {
		return rehearsal.Result{}, err
	}
	return place.Try(ctx, subject, nil)
}
