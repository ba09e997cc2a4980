package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"slipway/internal/check"
	"slipway/internal/cis"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/doctor"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/move"
	"slipway/internal/fleet/platform"
	"slipway/internal/fleet/survey"
)

const examinationVersion = 1

// Examination is doctor's result for a fleet.
type Examination struct {
	Version int           `json:"version"`
	Time    time.Time     `json:"time"`
	Status  doctor.Status `json:"status"`
	Hosts   []HostHealth  `json:"hosts"`
	// NetworkPolicy is what the test of the pod network saw of it.
	NetworkPolicy string `json:"networkPolicy,omitempty"`
	// Findings are all the hosts', and those of the fleet as a whole.
	Findings finding.List `json:"findings"`
}

// HostHealth is one host's part of an Examination.
type HostHealth struct {
	Host   string        `json:"host"`
	Role   config.Role   `json:"role"`
	Status doctor.Status `json:"status"`
	Areas  []doctor.Area `json:"areas,omitempty"`
	CIS    []cis.Check   `json:"cis,omitempty"`
}

// Extras are the parts of an examination that must be asked for.
type Extras struct {
	// NetworkImage, if set, runs the pods that prove the pod network.
	NetworkImage string
	CIS          bool
}

// Examine runs doctor on every host that is to be present, and compares the list with the cluster.
func Examine(ctx context.Context, file *config.File, options engine.Options, extras Extras) (Examination, error) {
	var listed *platform.Platform
	visit := engine.Visit{WithAbsent: true, Prepare: func(session *engine.Session) error {
		var found finding.List
		listed, found = platform.Read(session.Fleet)
		return session.Judge(append(session.Fleet.ReadInputs(), found...))
	}}
	return engine.Look(ctx, file, options, visit, func(v engine.View) (Examination, error) {
		result := Examination{Version: examinationVersion, Time: time.Now().UTC()}
		var found finding.List
		result.Hosts, found = examineHosts(ctx, v, extras.CIS)
		found = withAdviceToMove(v.Snapshot, found)
		found = append(found, move.Examine(ctx, v.Snapshot)...)
		found = append(found, examineList(ctx, v, listed)...)
		if extras.NetworkImage != "" && !v.Snapshot.IsDown() {
			cluster := cmp.Or(v.Snapshot.Cluster, new(survey.Cluster))
			var ofTraffic finding.List
			ofTraffic, result.NetworkPolicy = doctor.PodTraffic(ctx, cluster.API, extras.NetworkImage, cmp.Or(cluster.Spec, new(config.Spec)))
			found = append(found, ofTraffic...)
		}
		found = slices.DeleteFunc(found, func(f finding.Finding) bool { return finding.Ignored(v.Ignored, f.Name) })
		result.Findings = finding.List{}
		for _, f := range slices.Concat(found.With(finding.Error), found.With(finding.Warning)) {
			result.Findings = append(result.Findings, v.ForOperator(f))
		}
		result.Status = doctor.StatusOf(found)
		return result, ctx.Err()
	})
}

func examineHosts(ctx context.Context, v engine.View, withCIS bool) ([]HostHealth, finding.List) {
	hosts := v.Snapshot.All().Where((*survey.Host).Present)
	health := make([]HostHealth, len(hosts))
	ofHosts := make([]finding.List, len(hosts))
	// The end of life is the cluster's, so the hosts leave it out.
	query := agent.Examine{Ignore: append([]string{check.EndOfLifeCheck}, v.Ignored...), CIS: withCIS}
	// While the cluster is down on purpose, all that a host could find follows from that.
	down := v.Snapshot.IsDown() || len(v.Snapshot.TakenDown()) > 0 && !v.Snapshot.Answers()
	engine.Each(hosts, engine.AtOnce, func(i int, h *survey.Host) {
		health[i] = HostHealth{Host: h.Label(), Role: h.Role, Status: doctor.NotExamined}
		if !v.Answers(h) || h.Stopped() || down {
			return
		}
		own, err := engine.Ask(ctx, v.Session, h, query, nil)
		if err != nil {
			ofHosts[i] = finding.List{finding.Errorf(survey.HostFinding, "it cannot be examined").Quoting(err.Error()).At(h.Place).
				Next("if it has not joined yet, `slipway apply -f %s` sees to that", v.Fleet.File.Name)}
			return
		}
		health[i].Status, health[i].Areas, health[i].CIS = own.Status, own.Areas, own.CIS
		ofHosts[i] = own.Findings
	})
	found := append(condition.Report(v.Snapshot.TakenDown()...), engine.Unreachable(hosts)...)
	for _, shared := range engine.Gather(hosts, ofHosts) {
		found = append(found, survey.About(shared.Finding, shared.Hosts...))
	}
	return health, found
}

// withAdviceToMove replaces the advice for what follows from lost addresses. To remove a member or to reset a host would cost data.
func withAdviceToMove(s *survey.Snapshot, found finding.List) finding.List {
	if !s.ServersDisplaced() {
		return found
	}
	for i, f := range found {
		if slices.Contains([]string{etcd.QuorumFinding, "EtcdMemberDown", "EtcdUnreachable", "ControlPlaneNodesReady"}, f.Name) {
			found[i].Remedy = "first finish the change of addresses, with `slipway apply`"
		}
	}
	return found
}

// examineList leaves a cluster that does not answer to the hosts' own findings.
func examineList(ctx context.Context, v engine.View, listed *platform.Platform) finding.List {
	s := v.Snapshot
	if s.IsDown() {
		return nil
	}
	if v.Unread != nil {
		return finding.From(v.Unread)
	}
	if !s.Answers() {
		return nil
	}
	found := slices.Concat(check.EndOfLife(s.Cluster.Spec.Release, time.Now()), check.PlacementOn(s.Cluster.Nodes, listed.Manifests))
	found = slices.Concat(found, listed.Examine(ctx, s.Cluster.API), s.CheckFiles())
	if len(s.All().Where((*survey.Host).Present).Except((*survey.Host).Reachable)) > 0 {
		return found
	}
	return slices.Concat(s.CheckHosts(), s.CheckNodes(), s.CheckEtcdPlace(), s.CheckStranded(), found)
}
