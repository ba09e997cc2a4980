//go:build e2e && long && linux

package detour

import (
	"os"
	"testing"
	"time"

	"slipway/internal/bundle"
	"slipway/internal/etcd"
	"slipway/internal/etcd/detour"
)

func TestMembersFindEachOther(t *testing.T) {
	const variable = "SLIPWAY_TEST_ETCD"
	for minor, kubernetes := range map[string]string{"3.5": "1.33.4", "3.6": "1.34.3", "3.7": "1.37.2"} {
		t.Run(minor, func(t *testing.T) {
			program := os.Getenv(variable)
			if program == "" {
				made, err := bundle.Ensure(t.Context(), bundle.Options{Version: kubernetes, Source: bundle.Packages, CacheDir: bundle.DefaultCacheDir()})
				must(t, err)
				program = made.Binary("etcd")
			}
			if !isolated(t, variable+"="+program) {
				return
			}
			c := newCluster(t, program)
			health, err := etcd.New(c.members[0].ClientURLs, c.members[0].Credentials).Health(t.Context())
			if err != nil || health[0].Version[:3] != minor {
				t.Fatalf("this is not etcd %s: %+v, %v", minor, health, err)
			}
			keepsAWriteThatNoDiskCallsCommitted(c)
			allTakeEachOthersAddresses(c)
			oneStaysWhereItIs(c)
			theLeaderHasLostItsProxy(c)
		})
	}
}

// The leader stays away, and another member takes its address. It comes back later, knowing nobody's.
func keepsAWriteThatNoDiskCallsCommitted(c *cluster) {
	t := c.t
	leader, ahead, behind := c.byRole()
	before := c.identify(leader)
	behind.kill()
	index := c.write(leader, "last")
	c.cutPower()
	for _, m := range []*member{ahead, behind} {
		log, err := m.ReadLog()
		if err != nil || log.Committed >= index {
			t.Fatalf("the write at %d is to be beyond what %s has as committed: %+v, %v", index, m.Name, log, err)
		}
	}

	leadersNumber := 10 + int(leader.Name[1]-'0')
	c.place(behind, leadersNumber)
	c.place(ahead, 21)
	if err := c.meet(5*time.Second, ahead); err == nil {
		t.Fatal("one member of three has made a quorum")
	}
	must(t, c.meet(patience, behind, ahead))
	c.want(before, "last", behind, ahead)
	listed, err := ahead.Members(t.Context())
	if parked, _ := listed.WithPeerURL(detour.ParkingURL(leader.id)); parked.ID != leader.id {
		t.Fatalf("the member that is away is not parked: %+v, %v", listed, err)
	}

	c.write(ahead, "meanwhile")
	c.place(leader, 22)
	must(t, ahead.SetPeerURLs(t.Context(), leader.id, leader.PeerURLs))
	must(t, c.start(leader))
	c.want(before, "meanwhile", c.members...)
}

func allTakeEachOthersAddresses(c *cluster) {
	before := c.identify(c.members[0])
	for _, first := range []int{0, 1} {
		c.write(c.members[0], "swap")
		c.cutPower()
		for i, m := range c.members {
			c.place(m, 30+(first+i)%3)
		}
		must(c.t, c.meet(patience, c.members...))
		c.want(before, "swap", c.members...)
	}
}

func oneStaysWhereItIs(c *cluster) {
	before := c.identify(c.members[0])
	c.write(c.members[0], "minority")
	c.cutPower()
	c.place(c.members[1], 41)
	c.place(c.members[2], 42)
	must(c.t, c.meet(patience, c.members...))
	c.want(before, "minority", c.members...)
}

// Its host has rebooted half way. Its log is the longer one, so only it can lead.
func theLeaderHasLostItsProxy(c *cluster) {
	leader, _, behind := c.byRole()
	before := c.identify(leader)
	behind.kill()
	c.write(leader, "rebooted")
	c.cutPower()
	c.place(leader, 51)
	c.place(behind, 52)
	must(c.t, c.start(leader, "HTTPS_PROXY=http://127.0.0.1:1"))
	must(c.t, c.meet(patience, leader, behind))
	c.want(before, "rebooted", leader, behind)
}
