//go:build !linux && !windows

package check

import (
	"errors"
	"runtime"

	"slipway/internal/finding"
)

func platformChecks(*machine, *subject) []probe {
	return []probe{settled(finding.List{finding.Errorf("SystemVerification", "a node runs Linux or Windows, and this is %s", runtime.GOOS).
		Next("run this command on the machine that is to be the node")})}
}

func diskSpace(string) (free, total uint64, err error) { return 0, 0, errors.ErrUnsupported }

func portHolder(*machine, int) holder { return holder{} }
