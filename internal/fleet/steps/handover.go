package steps

import (
	"context"
	"io"
	"strings"

	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/copies"
)

// handOver moves a leaving control plane's backups to the lead, through the operator's machine.
type handOver struct {
	from *survey.Host
	// folder is the Settings', or "".
	folder string
	// listed is set when the step runs. The reset that deletes them starts only if the lead has kept them all.
	listed []copies.Copy
}

func newHandOver(s *survey.Snapshot, h *survey.Host) *handOver {
	o := &handOver{from: h}
	if !s.Answers() {
		return o
	}
	if backups := s.Cluster.Spec.Settings.Backups; backups != nil && !strings.HasPrefix(backups.To, config.S3Scheme) {
		o.folder = backups.To
	}
	return o
}

func (o *handOver) keepOnLead() engine.Work {
	return engine.PerformWith(agent.KeepBackups{Folder: o.folder}, o.list).OnLead().Fed(o.send)
}

// list asks no worker: what one sent could be restored one day as the cluster's latest backup.
func (o *handOver) list(ctx context.Context, r *engine.Run, task *agent.KeepBackups) (needed bool, err error) {
	if !o.from.ControlPlane() || r.Lead().Is(o.from) {
		return false, nil
	}
	o.listed, err = engine.Ask(ctx, r.Session, o.from, agent.ListBackups{Folder: o.folder}, nil)
	task.Copies = o.listed
	return len(o.listed) > 0, err
}

func (o *handOver) send(ctx context.Context, r *engine.Run, out io.Writer) error {
	_, err := engine.Download(ctx, r.Session, o.from, agent.SendBackups{Copies: o.listed}, out)
	return err
}

// reset deletes what was handed over, with the host's other secrets.
func (o *handOver) reset(task agent.Reset) engine.Work {
	return engine.PerformWith(task, func(_ context.Context, _ *engine.Run, task *agent.Reset) (bool, error) {
		task.Leaving.BackupFolder, task.Leaving.KeptElsewhere = o.folder, o.listed
		return true, nil
	})
}
