package etcd

import (
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/pki"
)

const (
	// QuorumFinding names a quorum that is lost, would be lost, or is not lost after all.
	QuorumFinding = "EtcdQuorum"
	// runningFinding can be ignored by an operator who knows that the running members will never form a quorum.
	runningFinding = "EtcdMembersRun"
)

// Survivor is a host with a member that can be reached after a loss.
type Survivor struct {
	Host string
	State
}

// ErrHasQuorum refuses a recovery.
func ErrHasQuorum() error {
	return finding.Errorf(QuorumFinding, "etcd has its quorum, so there is nothing to recover").
		Next("see `slipway doctor`; a dead member goes with `slipway etcd remove-member`")
}

// ErrDifferentClusters refuses to choose between two hosts.
func ErrDifferentClusters(one, other string) finding.Finding {
	return finding.Errorf(QuorumFinding, "%s and %s have the data of different clusters", one, other).
		Next("one of them was left out of an earlier recovery or restore; switch that one off, and run the same command again")
}

// ChooseSurvivor gives the index of the member that has the most writes. It refuses unless the quorum is seen to be lost.
// expected is the number of members to assume when none can list them.
func ChooseSurvivor(survivors []Survivor, expected int, ignored []string) (int, finding.List) {
	if err := proveLoss(survivors); err != nil {
		return 0, finding.From(err)
	}
	best := -1
	var running []string
	for i, survivor := range survivors {
		if voters := survivor.Health.voters(nobody); len(voters) > 0 {
			expected = len(voters)
		}
		if survivor.Log.Committed == 0 {
			continue
		}
		if survivor.Running {
			running = append(running, survivor.Host)
		}
		if best >= 0 && survivor.Log.Cluster != survivors[best].Log.Cluster {
			return 0, finding.List{ErrDifferentClusters(survivors[best].Host, survivor.Host)}
		}
		if best < 0 || survivor.isAheadOf(survivors[best]) {
			best = i
		}
	}
	if best < 0 {
		return 0, finding.List{finding.Errorf(QuorumFinding, "no host that answers has data of etcd that can be read").
			Quoting(logProblems(survivors)...).Next("restore a backup")}
	}
	if len(running) > max(1, expected/2) {
		return best, finding.List{finding.Errorf(runningFinding, "etcd runs on %s, which is enough for a quorum", strings.Join(running, ", ")).
			Next("let them reach each other's peer port, and see `slipway doctor`; to recover all the same, add --ignore-preflight-errors=%s", runningFinding),
		}.Ignoring(ignored)
	}
	return best, nil
}

// isAheadOf prefers, among equals, a member that runs: only that one can be backed up.
func (s Survivor) isAheadOf(other Survivor) bool {
	if s.Log.Committed != other.Log.Committed {
		return s.Log.Committed > other.Log.Committed
	}
	return s.Running && !other.Running
}

// proveLoss does not take a member that cannot be asked for one that has no quorum.
func proveLoss(survivors []Survivor) error {
	if slices.ContainsFunc(survivors, func(s Survivor) bool { return s.Health.HasQuorum() }) {
		return ErrHasQuorum()
	}
	for _, survivor := range survivors {
		switch {
		case len(survivor.Expired) > 0:
			return finding.Errorf(pki.Finding, "%s: etcd's certificates have expired: %s", survivor.Host, strings.Join(survivor.Expired, ", ")).
				Next("run `slipway certs renew all --restart`, which may well bring the quorum back")
		case survivor.HasLeader != nil && *survivor.HasLeader:
			return ErrHasQuorum()
		case survivor.Running && survivor.HasLeader == nil && len(survivor.Health) == 0:
			return finding.Errorf("EtcdUnreachable", "%s: its etcd runs, but cannot be asked whether it has a quorum", survivor.Host).
				Quoting(survivor.Silence).Next("see `slipway doctor`, and run the same command again")
		}
	}
	return nil
}

func logProblems(survivors []Survivor) []string {
	var problems []string
	for _, survivor := range survivors {
		if survivor.LogProblem != "" {
			problems = append(problems, survivor.Host+": "+survivor.LogProblem)
		}
	}
	return problems
}
