package etcd

import (
	"strings"
	"testing"
)

func TestASurvivorIsChosenOnlyAfterAProvenLoss(t *testing.T) {
	leaderless := func(committed uint64) State {
		return State{Log: Log{Cluster: 1, Committed: committed}, Running: true, HasLeader: new(false)}
	}
	stopped := State{Log: Log{Cluster: 1, Committed: 9}}
	damaged := State{LogProblem: "crc mismatch"}
	healthy := State{Health: Health{{Member: Member{ID: 1}}}}
	expired := leaderless(9)
	expired.Expired = []string{"etcd-peer"}
	for name, c := range map[string]struct {
		states []State
		want   string
	}{
		"the furthest":                {[]State{leaderless(5), stopped}, "b"},
		"among equals, one that runs": {[]State{stopped, leaderless(9)}, "b"},
		"beside a damaged log":        {[]State{damaged, leaderless(5)}, "b"},
		"only damaged logs":           {[]State{damaged}, "no host that answers has data of etcd that can be read: a: crc mismatch"},
		"a quorum":                    {[]State{stopped, healthy}, "etcd has its quorum"},
		"a leader that only it knows": {[]State{{Running: true, HasLeader: new(true)}}, "etcd has its quorum"},
		"expired certificates":        {[]State{leaderless(9), expired}, "b: etcd's certificates have expired: etcd-peer"},
		"no way to ask":               {[]State{{Running: true, Silence: "no key"}}, "a: its etcd runs, but cannot be asked"},
		"a majority that runs":        {[]State{leaderless(5), leaderless(9)}, "etcd runs on a, b"},
		"a stranger":                  {[]State{leaderless(5), {Log: Log{Cluster: 2, Committed: 900}}}, "a and b have the data of different clusters"},
	} {
		var survivors []Survivor
		for i, state := range c.states {
			survivors = append(survivors, Survivor{Host: string(rune('a' + i)), State: state})
		}
		chosen, found := ChooseSurvivor(survivors, 3, nil)
		if found == nil && survivors[chosen].Host != c.want || found != nil && (len(c.want) == 1 || !strings.HasPrefix(found.Error(), c.want)) {
			t.Errorf("%s: got %s and %q, want %s", name, survivors[chosen].Host, found, c.want)
		}
	}
}
