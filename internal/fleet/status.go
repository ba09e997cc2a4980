package fleet

import (
	"cmp"
	"context"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/node"
	"slipway/internal/render"
)

const statusVersion = 1

// Status is a fleet at a glance.
type Status struct {
	Version int          `json:"version"`
	Time    time.Time    `json:"time"`
	Hosts   []HostStatus `json:"hosts"`
	// Etcd is nil when it is external, or no control plane can tell.
	Etcd *EtcdStatus `json:"etcd"`
	// Findings say why a part is missing.
	Findings finding.List `json:"findings"`
}

// HostStatus is one line of it. What could not be learnt is empty.
type HostStatus struct {
	Host      string      `json:"host"`
	Role      config.Role `json:"role"`
	Reachable bool        `json:"reachable"`
	Node      string      `json:"node,omitempty"`
	// Ready is nil when the cluster has no such Node, or cannot be asked.
	Ready      *bool            `json:"ready"`
	Cordoned   bool             `json:"cordoned"`
	APIServer  string           `json:"apiServer,omitempty"`
	Kubelet    string           `json:"kubelet,omitempty"`
	Runtime    string           `json:"runtime,omitempty"`
	Expiry     *task.Expiry     `json:"nearestExpiry"`
	Unfinished []node.Operation `json:"unfinished"`
	RebootOwed bool             `json:"rebootOwed"`
}

// EtcdStatus gives the largest member's size and the smallest quota: the first member that fills up stops all writes.
type EtcdStatus struct {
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
		if note(err); err != nil && r.cluster != nil && r.cluster.lead == nil { // etcd may well outlive the API servers
			_ = r.firstToAnswer(func(h *host) (err error) { r.cluster.etcd, err = h.etcdHealth(ctx); return err })
		}
		for _, h := range r.hosts {
			status.Hosts = append(status.Hosts, r.statusOf(h))
		}
		status.Etcd, status.Findings = r.etcdStatus(), status.Findings.Ignoring([]string{"all"})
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
		Host: h.Address, Role: h.Role, Reachable: h.unreachable == nil, APIServer: h.facts.APIServer, Kubelet: h.facts.Kubelet,
		Expiry: h.condition.Expiry, Unfinished: append([]node.Operation{}, h.condition.Unfinished...), RebootOwed: h.condition.RebootOwed,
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

func (s *state) etcdStatus() *EtcdStatus {
	if s.cluster == nil || s.cluster.etcd == nil {
		return nil
	}
	status := &EtcdStatus{Members: s.cluster.etcd}
	for _, member := range s.cluster.etcd {
		if status.DBBytes = max(status.DBBytes, member.DBBytes); member.Leader {
			status.Leader = member.Name
		}
	}
	for _, h := range s.hosts {
		if quota := h.condition.EtcdQuota; quota > 0 {
			status.QuotaBytes = min(cmp.Or(status.QuotaBytes, quota), quota)
		}
	}
	return status
}
