package fleet

import (
	"cmp"
	"context"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/node"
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
	Expiry     *task.Expiry     `json:"nearestExpiry"`
	Unfinished []node.Operation `json:"unfinished"`
	RebootOwed bool             `json:"rebootOwed"`
}

// EtcdSummary gives the largest member's size and the smallest quota: the first member that fills up stops all writes.
type EtcdSummary struct {
	Leader     string      `json:"leader"`
	DBBytes    int64       `json:"dbBytes"`
	QuotaBytes int64       `json:"quotaBytes"`
	Members    etcd.Health `json:"members"`
}

// ReadStatus reports what it can reach. It changes nothing.
func ReadStatus(ctx context.Context, file *config.File, options Options) (Status, error) {
	return visit(ctx, file, options, allHosts, func(r *run) (Status, error) {
		status := Status{Version: statusVersion, Time: time.Now().UTC().Truncate(time.Second), Findings: append(finding.List{}, unreachableAmong(r.hosts)...)}
		note := func(err error) {
			if err != nil {
				status.Findings = append(status.Findings, finding.From(err)...)
			}
		}
		note(r.inspect(ctx, r.reachable()))
		err := cmp.Or(r.findLead(ctx), r.needCluster().Err())
		if err == nil {
			err = r.readCluster(ctx)
		}
		if status.Trial = r.storedTrial(); status.Trial != "" {
			status.Findings = append(status.Findings, r.cluster.spec.TrialNotice()...)
		}
		if note(err); err == nil && r.cluster.spec.Settings.Backups != nil {
			history, err := shelf.Record.Read(ctx, r.cluster.api)
			status.LastBackup = history.Last
			if note(err); err == nil {
				status.Findings = append(status.Findings, history.Findings(status.Time)...)
			}
		}
		if ofEtcd, err := r.etcdStatus(ctx); err == nil { // otherwise the API servers are down too, which was noted
			status.Etcd = summaryOf(ofEtcd.Members)
			status.Findings = append(status.Findings, ofEtcd.Findings...)
		}
		for _, h := range r.hosts {
			status.Hosts = append(status.Hosts, r.statusOf(h))
		}
		status.Findings = append(finding.List{}, status.Findings.Ignoring([]string{"all"})...)
		return status, ctx.Err()
	})
}

func (r *run) inspect(ctx context.Context, hosts []*host) error {
	return r.everywhere(hosts, func(h *host, listen listener) error { return h.inspect(ctx, listen) })
}

func (h *host) inspect(ctx context.Context, listen listener) error {
	h.condition = task.Condition{}
	return h.perform(ctx, plain(task.Inspect), listen, &h.condition)
}

func (s *state) statusOf(h *host) HostStatus {
	status := HostStatus{
		Host: h.Address, Role: h.Role, Reachable: h.unreachable == nil, APIServer: h.facts.APIServer, Emulates: h.facts.Emulates, Kubelet: h.facts.Kubelet,
		Expiry: h.condition.Expiry, Unfinished: append([]node.Operation{}, h.condition.Unfinished...), RebootOwed: h.condition.RebootOwed,
	}
	if len(h.condition.Rotating) > 0 && !slices.Contains(status.Unfinished, node.Rotate) {
		status.Unfinished = append(status.Unfinished, node.Rotate)
	}
	if h.facts.Joined {
		status.Node = h.facts.Name
	}
	own := s.nodeNamed(status.Node)
	if !status.Reachable && s.cluster != nil {
		own, _ = s.remains(h)
	}
	if own != nil {
		status.Node, status.Ready, status.Cordoned = own.Name, new(render.IsReady(own)), own.Spec.Unschedulable
		status.Kubelet, status.Runtime = own.Status.NodeInfo.KubeletVersion, own.Status.NodeInfo.ContainerRuntimeVersion
	}
	return status
}

func summaryOf(health etcd.Health) *EtcdSummary {
	summary := &EtcdSummary{Members: health}
	for _, member := range health {
		if summary.DBBytes = max(summary.DBBytes, member.DBBytes); member.Leader {
			summary.Leader = member.Name
		}
		if quota := member.QuotaBytes; quota > 0 {
			summary.QuotaBytes = min(cmp.Or(summary.QuotaBytes, quota), quota)
		}
	}
	return summary
}
