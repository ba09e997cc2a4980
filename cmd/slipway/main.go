// Command slipway turns Linux and Windows machines into a Kubernetes cluster.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"slipway/internal/cli"
	"slipway/internal/host"
)

func main() {
	host.CompletePath()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal stops the work in good order; a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	// When the reader of a pipe or an SSH session goes away, the work is finished all the same.
	// Unlike Ignore, Notify is not inherited by the programs that slipway starts.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(cli.Run(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}
