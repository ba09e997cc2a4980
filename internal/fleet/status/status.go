// Package status reports on a fleet, and changes nothing.
package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/move"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/virtualip"
	"slipway/internal/render"
	"slipway/internal/shelf"
)

const statusVersion = 1

// Status is a fleet at a glance.
type Status struct {
	Version int          `json:"version"`
	Time    time.Time    `json:"time"`
	Hosts   []HostStatus `json:"hosts"`
	// Trial is the version that the control plane runs on trial.
	Trial string `json:"trial,omitempty"`
	// LastBackup is the newest one that a schedule has made.
	LastBackup *shelf.Good `json:"lastBackup"`
	// LastFailedBackup is nil once every failure is mended.
	LastFailedBackup *time.Time `json:"lastFailedBackup,omitempty"`
	// VirtualIP is nil in a cluster that has none.
	VirtualIP *virtualip.Status `json:"virtualIP,omitempty"`
	// Etcd is nil when no control plane can tell.
	Etcd *EtcdSummary `json:"etcd"`
	// Findings say why a part is missing, and warn of etcd and the backups.
	Findings finding.List `json:"findings"`
}

// HostStatus is one line of it. What could not be learnt is empty.
type HostStatus struct {
	Host      string      `json:"host"`
	Role      config.Role `json:"role"`
	Reachable bool        `json:"reachable"`
	Node      string      `json:"node,omitempty"`
	// Ready is nil when the cluster has no such Node, or cannot be asked.
	Ready     *bool  `json:"ready"`
	Cordoned  bool   `json:"cordoned"`
	APIServer string `json:"apiServer,omitempty"`
	// Emulates is the cluster's version while the API server is on trial.
	Emulates   string           `json:"emulates,omitempty"`
	Kubelet    string           `json:"kubelet,omitempty"`
	Runtime    string           `json:"runtime,omitempty"`
	Expiry     *agent.Expiry    `json:"nearestExpiry"`
	Unfinished []node.Operation `json:"unfinished"`
	RebootOwed bool             `json:"rebootOwed"`
	// RebootUnknown says that the host cannot tell whether it owes one.
	RebootUnknown bool `json:"rebootUnknown,omitempty"`
	// FailedServices are among slipway's own.
	FailedServices []string `json:"failedServices,omitempty"`
	// Member is an etcd host's. It is nil when etcd lists none for it, or cannot be asked.
	Member *etcd.MemberHealth `json:"member,omitempty"`

	leftCordoned bool
	// begunEtcd reports an etcd host that has begun to join.
	begunEtcd bool
}

// Blank reports a host that answers, and has joined nothing.
func (h HostStatus) Blank() bool { return h.Reachable && h.Node == "" && !h.begunEtcd }

// EtcdSummary gives the largest member's size and the smallest quota: the first member that fills up stops all writes.
type EtcdSummary struct {
	Leader     string      `json:"leader"`
	DBBytes    int64       `json:"dbBytes"`
	QuotaBytes int64       `json:"quotaBytes"`
	Members    etcd.Health `json:"members"`
}

// Read reports what it can reach.
func Read(ctx context.Context, file *config.File, options engine.Options) (Status, error) {
	return engine.Look(ctx, file, options, engine.Visit{}, func(v engine.View) (Status, error) {
		s := v.Snapshot
		status := Status{Version: statusVersion, Time: time.Now().UTC().Truncate(time.Second), Trial: s.Trial()}
		found := engine.Unreachable(s.All())
		note := func(err error) {
			if err != nil {
				found = append(found, finding.From(err)...)
			}
		}
		machines, err := engine.AskEach(ctx, v.Session, s.All().Where((*survey.Host).Reachable), agent.Inspect{})
		note(err)
		note(v.Unread)
		down := s.TakenDown()
		found = append(found, condition.Report(down...)...)
		switch {
		case len(down) > 0:
		case !s.Answers():
			note(s.NeedCluster())
		default:
			found = append(found, s.Cluster.Spec.TrialNotice()...)
			found = append(found, condition.Report(s.RangeChanges()...).Ignoring([]string{string(condition.RangeChange)})...)
		}
		if s.Answers() && s.Cluster.Spec.Settings.Backups != nil {
			last, ofBackups, err := shelf.Report(ctx, s.Cluster.API, status.Time)
			note(err)
			status.LastBackup, status.LastFailedBackup = last, lastFailure(ctx, s.Cluster.API)
			found = append(found, ofBackups...)
		}
		if s.Answers() && s.Cluster.Spec.Settings.Address().IsValid() {
			held, ofAddress := virtualip.Report(ctx, s.Cluster.API, s.Cluster.Spec.Settings.Address())
			status.VirtualIP = &held
			found = append(found, ofAddress...)
		}
		if ofEtcd, err := measureEtcd(ctx, v); err == nil { // otherwise the API servers are down too, which was noted
			status.Etcd = summaryOf(ofEtcd.Members)
			found = slices.DeleteFunc(found, func(f finding.Finding) bool { return f.Name == etcd.QuorumFinding })
			if len(down) == 0 {
				found = append(found, ofEtcd.Findings...)
			}
		}
		for _, h := range s.All() {
			own := statusOf(s, h, machines[h])
			if h.Etcd() && status.Etcd != nil {
				if member, err := s.MemberOf(status.Etcd.Members, h); err == nil {
					own.Member = &member
				}
			}
			status.Hosts = append(status.Hosts, own)
		}
		found = slices.Concat(withAdviceToMove(s, found), move.Examine(ctx, s), s.CheckEtcdPlace())
		status.Findings = finding.List{}
		for _, f := range found.Ignoring([]string{"all"}) {
			status.Findings = append(status.Findings, v.ForOperator(f))
		}
		return status, ctx.Err()
	})
}

func lastFailure(ctx context.Context, api *kube.Client) (last *time.Time) {
	history, _ := shelf.Record.Read(ctx, api) // the report on the backups has said why it cannot be read
	for _, failure := range history.Failures {
		if last == nil || failure.Time.After(*last) {
			last = &failure.Time
		}
	}
	return last
}

func statusOf(s *survey.Snapshot, h *survey.Host, machine agent.Machine) HostStatus {
	status := HostStatus{
		Host:           h.Address,
		Role:           h.Role,
		Reachable:      h.Reachable(),
		APIServer:      h.Facts.APIServer,
		Emulates:       h.Facts.Emulates,
		Kubelet:        h.Facts.Kubelet,
		Expiry:         machine.Expiry,
		Unfinished:     append([]node.Operation{}, h.Facts.Unfinished...),
		RebootOwed:     machine.RebootOwed,
		RebootUnknown:  len(machine.RebootUnknown) > 0,
		FailedServices: machine.FailedServices,
		leftCordoned:   !h.Etcd() && s.Cordoned(h),
		begunEtcd:      h.Facts.EtcdHost,
	}
	// A worker keeps the record of a rotation that a restore has ended.
	if h.Facts.Rotation.Underway() && (s.Rotation().Underway() || !s.Answers()) && !h.Facts.Began(node.Rotate) {
		status.Unfinished = append(status.Unfinished, node.Rotate)
	}
	if h.Facts.Rejoining {
		status.Unfinished = append(status.Unfinished, node.Rejoin)
	}
	if h.Facts.Joined {
		status.Node = h.Facts.Name
	}
	own := s.Node(status.Node)
	if !h.Reachable() {
		own = s.NodeOf(h)
	}
	if own != nil {
		status.Node = own.Name
		status.Ready = new(render.IsReady(own))
		status.Cordoned = own.Spec.Unschedulable
		status.Kubelet = own.Status.NodeInfo.KubeletVersion
		status.Runtime = own.Status.NodeInfo.ContainerRuntimeVersion
	}
	return status
}

func summaryOf(health etcd.Health) *EtcdSummary {
	summary := &EtcdSummary{Members: health}
	for _, member := range health {
		summary.DBBytes = max(summary.DBBytes, member.DBBytes)
		if member.Leader {
			summary.Leader = member.Name
		}
		if quota := member.QuotaBytes; quota > 0 {
			summary.QuotaBytes = min(cmp.Or(summary.QuotaBytes, quota), quota)
		}
	}
	return summary
}
