//go:build crashtest

package cli

import (
	"crypto/sha256"
	"fmt"
	"os"

	"slipway/internal/node"
	"slipway/internal/plan"
)

// withCrashPoint, in the build that the interruption tests use, kills the process after the first change
// that it has not been killed after before. Some, such as the kubelet's restart, are made by every resumed run.
func withCrashPoint(options node.Options) node.Options {
	report := options.Report
	options.Serial = true
	options.Report = func(event plan.Event) {
		report(event)
		if event.Kind == plan.Changed && firstTime(event) {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			select {}
		}
	}
	return options
}

func firstTime(event plan.Event) bool {
	return os.Mkdir(fmt.Sprintf("%s/crashed-%x", os.TempDir(), sha256.Sum256([]byte(event.Step+event.Text))), 0o700) == nil
}
