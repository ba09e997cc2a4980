package status

import (
	"context"
	"maps"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/creds"
	"slipway/internal/op/members"
)

var controlPlanes = engine.Visit{ControlPlanesOnly: true, HostsOnly: true}

// askAny tries the control planes, and then the etcd hosts.
func askAny[Out any](ctx context.Context, v engine.View, query agent.Query[Out]) (Out, error) {
	var answer Out
	err := v.FirstToAnswer(func(h *survey.Host) (err error) {
		answer, err = engine.Ask(ctx, v.Session, h, query, nil)
		return err
	})
	if err == nil {
		return answer, nil
	}
	for _, h := range v.Snapshot.EtcdHosts.Where(runsEtcd) {
		if own, failure := engine.Ask(ctx, v.Session, h, query, nil); failure == nil {
			return own, nil
		}
	}
	return answer, err
}

func runsEtcd(h *survey.Host) bool { return h.Reachable() && h.Facts.EtcdHost }

// EtcdMembers asks any control plane or etcd host.
func EtcdMembers(ctx context.Context, file *config.File, options engine.Options) (etcd.Health, error) {
	return engine.Look(ctx, file, options, controlPlanes, func(v engine.View) (etcd.Health, error) { return askAny(ctx, v, agent.ReadEtcd{}) })
}

// Etcd asks any control plane or etcd host.
func Etcd(ctx context.Context, file *config.File, options engine.Options) (members.Status, error) {
	return engine.Look(ctx, file, options, controlPlanes, func(v engine.View) (members.Status, error) { return measureEtcd(ctx, v) })
}

func measureEtcd(ctx context.Context, v engine.View) (members.Status, error) {
	status, err := askAny(ctx, v, agent.MeasureEtcd{})
	for i, f := range status.Findings {
		status.Findings[i] = v.ForOperator(f)
	}
	return status, err
}

// HostExpiries is one host's report.
type HostExpiries struct {
	Host string
	creds.ExpiryReport
}

// Expiries asks each control plane and etcd host. The answers of some may come with the failures of others.
func Expiries(ctx context.Context, file *config.File, options engine.Options, paths creds.Paths) ([]HostExpiries, error) {
	return engine.Look(ctx, file, options, controlPlanes, func(v engine.View) ([]HostExpiries, error) {
		hosts := v.Snapshot.All()
		failures := engine.Unreachable(hosts)
		reports := map[*survey.Host]creds.ExpiryReport{}
		ask := func(hosts survey.Hosts, paths creds.Paths) {
			answers, err := engine.AskEach(ctx, v.Session, hosts, agent.ReadExpiries{Paths: paths})
			maps.Copy(reports, answers)
			if err != nil {
				failures = append(failures, finding.From(err)...)
			}
		}
		ask(v.Snapshot.Hosts.Where((*survey.Host).Reachable), paths)
		ask(v.Snapshot.EtcdHosts.Where(runsEtcd), paths.OnEtcdHost())
		var all []HostExpiries
		for _, h := range hosts {
			if report, answered := reports[h]; answered {
				all = append(all, HostExpiries{h.Label(), report})
			}
		}
		return all, failures.Err()
	})
}
