package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/rehearsal"
	"slipway/internal/node/timer"
	"slipway/internal/node/virtualip"
)

func (v *verification) controlPlanes() survey.Hosts { return v.hosts.Where(v.fleet.Serving().Has) }

// checkBackup turns to the next control plane only if one has no room for the copy.
func (v *verification) checkBackup(ctx context.Context, r *engine.Run) []Check {
	var found finding.List
	for _, h := range v.controlPlanes() {
		seen, err := engine.Ask(ctx, r.Session, h, agent.TryBackup{}, r.Progress(h))
		if err == nil {
			return []Check{judged(Backup, describeRehearsal(h, seen), nil)}
		}
		failures := finding.From(err)
		for _, f := range failures {
			found = append(found, survey.About(f, h))
		}
		if !slices.Contains([]string{"Mem", "DiskSpace", "AlreadyRunning"}, failures[0].Name) {
			break
		}
	}
	if found == nil {
		return []Check{{Name: Backup, Status: Failed, Detail: "not tried, since no control plane takes part"}}
	}
	return []Check{judged(Backup, "", found)}
}

func describeRehearsal(h *survey.Host, seen rehearsal.Result) string {
	var objects int
	for _, kind := range seen.Kinds {
		objects += kind.Objects
	}
	return fmt.Sprintf("taken on %s; a copy started from it, and %d objects were read", h.Label(), objects)
}

// checkUnits also fails for a service that can run now, and whose last real run failed.
func (v *verification) checkUnits(ctx context.Context, r *engine.Run) []Check {
	hosts := v.controlPlanes()
	if len(hosts) == 0 {
		return []Check{{Name: Units, Status: Failed, Detail: "not tried, since no control plane takes part"}}
	}
	all := slices.Concat(hosts, v.etcdHosts)
	var mu sync.Mutex
	ran := map[string]bool{}
	found := gathered(all, onEach(all, func(h *survey.Host) finding.List {
		services, err := engine.Ask(ctx, r.Session, h, agent.ProveServices{}, r.Progress(h))
		if err != nil {
			return finding.From(err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, proof := range services.Proofs {
			ran[proof.Service] = true
		}
		return judgeServices(services, timer.Wanted(*v.fleet.Cluster.Spec, h.Etcd()))
	}))
	if len(ran) == 0 && len(found) == 0 {
		return []Check{{Name: Units, Status: NothingToTry, Detail: "the cluster has none of slipway's services"}}
	}
	detail := fmt.Sprintf("%s, on %d control plane(s)", strings.Join(slices.Sorted(maps.Keys(ran)), ", "), len(hosts))
	if len(v.etcdHosts) > 0 {
		detail += fmt.Sprintf(" and %d etcd host(s)", len(v.etcdHosts))
	}
	if address := v.fleet.Cluster.Spec.Settings.Address(); address.IsValid() {
		held, ofAddress := virtualip.Report(ctx, r.API(), address)
		detail += "; the virtual IP is " + held.String()
		found = append(found, ofAddress...)
	}
	return []Check{judged(Units, strings.TrimPrefix(detail, ", "), found)}
}

func judgeServices(services agent.Services, wanted []string) finding.List {
	var found finding.List
	for _, proof := range services.Proofs {
		found = append(found, proof.Findings...)
	}
	for _, f := range services.Failed {
		f.Severity = finding.Error
		found = append(found, f)
	}
	for _, name := range wanted {
		if !slices.ContainsFunc(services.Proofs, func(proof timer.Proof) bool { return proof.Service == name }) {
			found = append(found, finding.Errorf(timer.Finding, "it lacks %s, which the Settings ask for", name).Next("run `slipway apply`"))
		}
	}
	return found
}
