package sim

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/fleet/adopt"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/apply"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/reboot"
	"slipway/internal/fleet/recovery"
	"slipway/internal/fleet/rotate"
	"slipway/internal/fleet/shutdown"
	"slipway/internal/fleet/status"
	"slipway/internal/fleet/upkeep"
	"slipway/internal/fleet/verify"
	noderotate "slipway/internal/op/rotate"
	"slipway/internal/rotation"
	"slipway/internal/ui"
)

// readingTime is how long the operator looks at a plan before agreeing to it.
const readingTime = 10 * time.Second

// execute calls the real verb, as the command line does. It runs without the world's lock.
func (o *operator) execute(ctx context.Context, s *session, c command, file *config.File) (report, error) {
	options := engine.Options{
		Ignored: c.ignored,
		DryRun:  c.verb == diffVerb,
		Dial:    s.dial,
		RunGate: s.runGate,
		Report:  func(ui.Event) {},
		Review: func(engine.Plan) error {
			time.Sleep(readingTime)
			return nil
		},
	}
	switch c.verb {
	case applyVerb, diffVerb:
		return reportOf(o.runApply(ctx, c, file, options))
	case rehearseVerb:
		return reportOf(apply.Rehearse(ctx, file, options))
	case rebootVerb:
		return reportOf(reboot.Goal{}.Run(ctx, file, options))
	case stopVerb:
		return reportOf(shutdown.Stop(ctx, file, options))
	case startVerb:
		return reportOf(shutdown.Start(ctx, file, options))
	case destroyVerb:
		return runDestroy(ctx, c, file, options)
	case rotateVerb:
		choice := noderotate.Choice{Subjects: c.subjects}
		if c.subjects == nil {
			choice = noderotate.Choice{Subjects: rotation.Subjects(), WhereItCan: true}
		}
		result, err := rotate.Goal{Choice: choice, KeepOld: c.keepOld, Undo: c.undo}.Run(ctx, file, options)
		return report{keys: result.Keys}, err
	case recoverVerb:
		result, err := recovery.Run(ctx, file, options)
		return report{leftOut: slices.Concat(result.Lost, result.Waiting)}, err
	case defragVerb:
		return report{}, upkeep.Defragment(ctx, file, options)
	case removeMemberVerb:
		_, err := upkeep.RemoveMember(ctx, file, options, c.member, false)
		return report{}, err
	case renewVerb:
		return report{}, upkeep.Renew(ctx, file, options, agent.Renew{Restart: !c.filesOnly})
	case backupVerb:
		var archive bytes.Buffer
		_, err := upkeep.Backup(ctx, file, options, func(fill func(io.Writer) error) error { return fill(&archive) }, agent.Backup{})
		return report{written: archive.Bytes()}, err
	case resumeVerb:
		return report{}, upkeep.ResumeBackups(ctx, file, options)
	case adoptVerb:
		path := fmt.Sprintf("%s.%d.yaml", o.path, o.commands)
		if _, err := adopt.Run(ctx, adopt.Request{Address: c.address, Path: path}, options); err != nil {
			return report{}, err
		}
		text, err := os.ReadFile(path)
		return report{written: text}, err
	case verifyVerb:
		return verifyReport(verify.Goal{}.Run(ctx, file, options))
	case statusVerb:
		return statusReport(status.Read(ctx, file, options))
	}
	return reportOf(c.custom.Run(ctx, file, options))
}

func reportOf(result engine.Result, err error) (report, error) {
	said := report{version: result.KubernetesVersion, trial: result.Trial, kubeconfig: result.Kubeconfig}
	for _, step := range result.Steps {
		said.steps = append(said.steps, step.Host+": "+step.Summary)
	}
	return said, err
}

func statusReport(shown status.Status, err error) (report, error) {
	said := report{ready: map[string]bool{}, held: shown.VirtualIP}
	for _, h := range shown.Hosts {
		if h.Ready != nil {
			said.ready[h.Node] = *h.Ready
		}
	}
	return said, err
}
