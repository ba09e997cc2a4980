package survey

import (
	"cmp"
	"time"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/fleet/inventory"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/proxymode"
	"slipway/internal/release"
	"slipway/internal/rotation"
)

// RebootRecord is there from the first reboot of a round until the last host is back.
const RebootRecord kube.Record[RebootRound] = "slipway-reboot"

// roundLifetime is how long an interrupted round is carried on. After it, the same command means a new one.
const roundLifetime = 24 * time.Hour

// RebootRound is how far a round of reboots has come.
type RebootRound struct {
	// Asked is a hash of the command's choices.
	Asked   string    `json:"asked"`
	Touched time.Time `json:"touched"`
	// Boots has, by Node, the boot that is to end, or "" for a host that needed no reboot. It is written once --run has succeeded there.
	Boots map[string]string `json:"boots"`
}

// Current reports a round that the same command would carry on.
func (r RebootRound) Current() bool { return len(r.Boots) > 0 && time.Since(r.Touched) < roundLifetime }

// Rotation is a control plane's record of the one that is under way, or zero. The way back has begun if any record says so.
func (s *Snapshot) Rotation() rotation.Progress {
	// A host that etcd no longer has may have been away while the rotation ended.
	hosts := s.Serving().Where(func(h *Host) bool { return h.Facts.Rotation.Underway() && !s.HasLostItsMember(h) })
	if len(hosts) == 0 {
		return rotation.Progress{}
	}
	return hosts.MoveToFront(func(h *Host) bool { return h.Facts.Rotation.Undoing })[0].Facts.Rotation
}

// Runs reports a worker, or a control plane at this version and with this trial.
func (h *Host) Runs(version, trial string) bool {
	switch {
	case h.Facts.APIServer == "":
		return true
	case trial == "":
		return h.Facts.Emulates == "" && !release.Differ(h.Facts.APIServer, version)
	}
	return h.Facts.Emulates != "" && !release.Differ(h.Facts.APIServer, trial)
}

// HalfUpgraded are the nodes in the middle of an upgrade, and the control planes that do not run what the cluster stores.
func (s *Snapshot) HalfUpgraded() Hosts {
	return s.Members().Where(func(h *Host) bool {
		return h.Facts.Began(node.Upgrade) || s.Answers() && !h.Runs(s.Version(), s.Trial())
	})
}

// Recovering reports a recovery that was cut off.
func (s *Snapshot) Recovering() bool {
	return s.All().Any(func(h *Host) bool { return h.Facts.Recovering || h.Facts.Rejoining && h.Present() })
}

// Conditions lists what is unusual about the cluster, for the table of conditions.
func (s *Snapshot) Conditions() []condition.Present {
	present := s.Rotation().Conditions()
	if s.Recovering() {
		present = append(present, condition.Recovering())
	}
	if s.Converting() {
		present = append(present, condition.Converting())
	}
	present = append(present, s.TakenDown()...)
	present = append(present, s.ChangingAddresses()...)
	c := s.Cluster
	if c == nil || s.IsDown() {
		return present
	}
	if c.Etcd != nil && !c.Etcd.HasQuorum() {
		lost := c.Etcd.Findings("slipway")[0]
		advice := cmp.Or(s.adviceWithoutAPI(), lost.Remedy)
		present = append(present, condition.Present{Condition: condition.NoQuorum, Summary: lost.Summary, Evidence: lost.Evidence, Advice: advice})
	}
	if c.Lead == nil {
		joined := s.Hosts.Where(func(h *Host) bool { return h.Facts.Joined })
		present = append(present, condition.Present{
			Condition: condition.NoAPI,
			Summary:   joined[0].Label() + " is in a cluster, but no control plane of the file answers for it",
			Evidence:  c.Silence,
			Advice:    cmp.Or(s.adviceWithoutAPI(), "list the cluster's control planes; see `slipway doctor`; their sshd must allow TCP forwarding"),
		})
	}
	if half := s.HalfUpgraded(); len(half) > 0 {
		present = append(present, condition.Present{
			Condition: condition.HalfUpgraded,
			Summary:   "an upgrade is unfinished on " + half.Labels(),
			Advice:    "finish it with `slipway apply`, and the file that began it",
		})
	}
	present = append(present, s.RangeChanges()...)
	if proxymode.Underway(c.KubeProxy) {
		present = append(present, condition.ChangingProxyMode())
	}
	if s.Trial() != "" {
		present = append(present, condition.OnTrial(s.Trial()))
	}
	if c.Reboots.Current() {
		present = append(present, condition.Present{
			Condition: condition.RebootRound,
			Summary:   "a round of reboots is unfinished",
			Advice:    "finish it with the same `slipway reboot` command",
		})
	}
	return present
}

// NeedCluster is nil when there is a cluster, and its API answers.
func (s *Snapshot) NeedCluster() error {
	if s.Cluster == nil && !s.IsDown() {
		return NoCluster(s.Fleet)
	}
	return condition.Check(condition.AskCluster, s.Conditions()...).Err()
}

// NoCluster is the error of a command that needs one.
func NoCluster(fleet *inventory.Fleet) error {
	return finding.Errorf(HostFinding, "no host that answers is a node of a cluster").Next("`slipway apply -f %s` builds it", fleet.File.Name)
}

// adviceWithoutAPI names the likely cause of an outage: a command that was cut off, or lost addresses. It is "" if there is none.
func (s *Snapshot) adviceWithoutAPI() string {
	if down := s.TakenDown(); len(down) > 0 { // the control planes may still be starting
		return down[0].Advice
	}
	if s.ServersDisplaced() && len(s.Serving()) > 0 { // with no control plane left, a move brings no API back
		return "hosts have lost their addresses: " + condition.MoveAdvice
	}
	for _, h := range append(s.Serving(), s.EtcdHosts.Where(s.IsEtcdHost)...) {
		switch {
		case h.Facts.Began(node.Rotate) && h.Facts.Rotation.Underway():
			return "a rotation was cut off on " + h.Label() + "; " + h.Facts.Rotation.Advice()
		case h.Facts.Began(node.Upgrade, node.Apply) && !h.Etcd(): // a change on one etcd host costs no quorum
			return "a change was cut off on " + h.Label() + "; finish it with `slipway apply`"
		}
	}
	if hosts := s.EtcdHosts.Where(s.IsEtcdHost).Where(hasMember); len(hosts) > 0 && len(s.Serving()) == 0 {
		return keepEtcdAdvice(hosts.MoveToFront((*Host).Present)[0])
	}
	return ""
}
