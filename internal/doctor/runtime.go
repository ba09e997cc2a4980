package doctor

import (
	"context"
	"time"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/release"
)

func (n Node) runtime(ctx context.Context) (finding.List, error) {
	status, err := n.runtimeStatus(ctx)
	return runtimeSupport(status, time.Now()), err
}

func runtimeSupport(status cri.Status, now time.Time) finding.List {
	lastDay, unsupported := release.ContainerdUnsupported(status.Version, now)
	if status.Name != cri.Containerd || !unsupported {
		return nil
	}
	return finding.List{finding.Warnf("RuntimeSupport", "containerd %s is out of support: its makers' fixes ended on %s", status.Version, lastDay).
		Next("drain the node and move to a supported line: with a newer bundle if slipway installed it, else with its packages; " +
			"if your distribution still fixes its own package, leave this out with --ignore RuntimeSupport")}
}
