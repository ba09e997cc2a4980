// Package steps has the steps that verbs share: joins, removals, balancers, labels, backups, and going through nodes in turns.
package steps

import (
	"context"
	"time"

	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/service"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/op/apply"
)

// The actions that another part of a plan depends on. JSON output has these names.
const (
	ActionInit      engine.Action = "init"
	ActionJoin      engine.Action = "join"
	ActionForget    engine.Action = "forget"
	ActionBalancer  engine.Action = "balancer"
	ActionConfigure engine.Action = "configure"
	ActionImages    engine.Action = "images"
	ActionEtcd      engine.Action = "etcd"
	ActionUpgrade   engine.Action = "upgrade"
	ActionKubelet   engine.Action = "kubelet"
	ActionOpen      engine.Action = "open-firewall"
	ActionClose     engine.Action = "close-firewall"
)

// Documents is the fleet's file, with what a verb has worked out.
type Documents struct {
	Fleet *inventory.Fleet
	Edits apply.EditPolicy
	// Cluster and Settings are nil where the file's documents, or else the stored ones, stay.
	Cluster  *config.ClusterConfiguration
	Settings *config.Settings
	// DropsFamily is set while the cluster gives up its second IP family.
	DropsFamily bool
	// EtcdPlace is nil where etcd stays where it is.
	EtcdPlace *config.EtcdPlace
	// PodRangeChange is nil where the stored note stays, and zero where there is to be none.
	PodRangeChange *config.PodRangeChange
}

// For is one host's config, without its files.
func (d Documents) For(h *survey.Host) agent.Config {
	return agent.Config{
		FileName:  d.Fleet.File.Name,
		FileText:  d.Fleet.TextForHosts,
		Origins:   d.Fleet.OriginsForHosts,
		Host:      h.FleetHost,
		Cluster:   d.Cluster,
		Settings:  d.Settings,
		Families:  h.Families,
		Reported:  h.Reported,
		EtcdPlace: d.EtcdPlace,
		KeepFiles: d.Fleet.Local,
		Edits:     d.Edits,

		PodRangeChange:     d.PodRangeChange,
		DropsFamily:        d.DropsFamily,
		DeleteEmptyDirData: d.Fleet.Rollout.DeleteEmptyDirData,
	}
}

// WithFiles is For with the host's files.
func (d Documents) WithFiles(h *survey.Host) agent.Config {
	whole := d.For(h)
	whole.Files = h.Files
	return whole
}

// SaveAside backs the cluster up on the step's host.
func SaveAside(occasion string) engine.Step {
	file := node.SafetyPath(occasion, time.Now()) + ".tar.gz"
	return engine.NewStep("backup", "back the cluster up to %s", node.SafetyFolder).Doing(engine.Perform(agent.SaveAside{Path: file}))
}

// OutOfService reports a node that an earlier run drained, and did not see back.
func OutOfService(s *survey.Snapshot, h *survey.Host) bool {
	return s.Cordoned(h) || len(service.Evacuated(s.Node(h.Facts.Name))) > 0
}

// LeftOver finishes what an earlier run's drain began. It is empty for a node that is in service.
func LeftOver(s *survey.Snapshot, h *survey.Host) engine.Step {
	switch {
	case s.Cordoned(h):
		return engine.Step{Action: "uncordon", Summary: "put it back in service, as an earlier run meant to", Returns: true}
	case OutOfService(s, h):
		return engine.NewStep("wait", "wait for the workloads that an earlier run moved off it").Doing(awaitWorkloads())
	}
	return engine.Step{}
}

func awaitWorkloads() engine.Work {
	return engine.Call(func(ctx context.Context, r *engine.Run, step engine.Step) error {
		return r.Node(step).AwaitWorkloads(ctx)
	})
}

// HowToFinish is the advice for an operation that stopped half way on a host.
func HowToFinish(s *survey.Snapshot, operation node.Operation) string {
	switch operation {
	case node.Rotate:
		if !s.Rotation().Underway() { // the first stage was rolled back, but the node was not healthy afterwards
			return "give it up with `slipway abandon` there"
		}
		return s.Rotation().Advice()
	case node.Renew:
		return "finish it with `slipway certs renew all --restart`"
	case node.Restore:
		return "finish it with the same `slipway restore` there"
	}
	return "finish it with `slipway apply`"
}
