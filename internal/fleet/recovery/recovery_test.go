package recovery

import (
	"strings"
	"testing"

	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/remote"
)

func TestRecoveryOfAClusterThatAnswers(t *testing.T) {
	onlyFirst := func(f surveytest.Fleet) { f.Cluster.Etcd = f.Cluster.Etcd[:1] }
	lose := func(f surveytest.Fleet, cause string) {
		onlyFirst(f)
		f.Skipped, f.Hosts = f.Hosts[2:], f.Hosts[:2]
		f.Skipped[0].Unreachable = finding.Errorf(cause, "no way in")
		f.Host("c2").Facts.Rejoining = true
	}
	for name, c := range map[string]struct {
		edit func(surveytest.Fleet)
		want string
	}{
		"a member that is not named as its Node": {func(f surveytest.Fleet) { f.Member("c1").Name = "first" }, "etcd has its quorum"},
		"a member at another peer URL":           {func(f surveytest.Fleet) { f.Member("c2").PeerURLs = nil }, "etcd has its quorum"},
		"one waits, and one is dead":             {func(f surveytest.Fleet) { lose(f, remote.Unreachable) }, "forget: join:c2"},
		"a failed login is no dead host":         {func(f surveytest.Fleet) { lose(f, "SSHAuth") }, "no way in"},
		"the chosen survivor is lost": {
			func(f surveytest.Fleet) {
				lose(f, remote.Unreachable)
				f.Host("c1").Facts.Rejoining = true
				f.Cluster.Lead = nil
			}, "the survivor that this recovery chose does not answer",
		},
		"two have come back, one too late": {
			func(f surveytest.Fleet) { onlyFirst(f); f.Host("c3").Facts.APIServer = "v1.32.3" }, "backup:c2 backup:c3 remove:c2 remove:c3 join:c2",
		},
	} {
		f := surveytest.Built("c1 c2 c3")
		c.edit(f)
		plan, err := new(recovery).plan(t.Context(), &engine.Session{}, f.Snapshot)
		var got []string
		for _, step := range plan.Steps() {
			got = append(got, string(step.Action)+":"+step.Host)
		}
		if err != nil && !strings.HasPrefix(err.Error(), c.want) || err == nil && strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v and %v, want %s", name, got, err, c.want)
		}
	}
}
