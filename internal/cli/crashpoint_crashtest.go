//go:build crashtest

package cli

import (
	"os"

	"slipway/internal/node"
	"slipway/internal/plan"
)

// withCrashPoint, in the build that the interruption tests use, kills the process after its first change.
func withCrashPoint(options node.Options) node.Options {
	report := options.Report
	options.Serial = true
	options.Report = func(event plan.Event) {
		report(event)
		if event.Kind == plan.Changed {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			select {}
		}
	}
	return options
}
