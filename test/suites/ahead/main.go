// Command ahead compiles one of Kubernetes' suites into the cache, so that no test holds the sandbox while it waits for the compiler.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"

	"slipway/internal/bundle"
	"slipway/internal/toolchain"
	"slipway/test/suites"
)

func main() {
	log.SetFlags(0)
	if err := compile(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func compile(args []string) error {
	var builds []toolchain.GoBuild
	switch {
	case len(args) == 2 && args[0] == "kubeadm":
		builds = append(builds, suites.KubeadmBuild(args[1]))
	case len(args) == 2 && args[0] == "conformance":
		builds = append(builds, suites.ConformanceBuild(args[1]), suites.SampleServerBuild(args[1]))
	default:
		return errors.New("usage: ahead kubeadm|conformance VERSION")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	for _, build := range builds {
		if _, err := bundle.Compile(ctx, build, func(line string) { log.Print(line) }); err != nil {
			return err
		}
	}
	return nil
}
