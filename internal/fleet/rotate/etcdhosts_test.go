package rotate

import (
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/node"
	"slipway/internal/rotation"
)

// hosted is c1, with etcd on e1 and e2.
func hosted() *survey.Snapshot {
	s := surveytest.Built("c1").Snapshot
	s.Cluster.Spec.Cluster.Etcd.External, s.Cluster.Spec.Settings.EtcdHosts = &config.ExternalEtcd{}, &config.EtcdHosts{}
	s.Hosts[0].Facts.PeerURLs, s.Hosts[0].Facts.DialsElsewhere = nil, true
	s.Cluster.Etcd = nil
	for i, name := range []string{"e1", "e2"} {
		address := "192.0.2.3" + name[1:]
		facts := agent.Facts{Name: name, Address: address, EtcdHost: true, Cluster: s.Cluster.Identity, PeerURLs: []string{"https://" + address + ":2380"}}
		line := &inventory.Line{FleetHost: config.FleetHost{Name: name, Role: config.EtcdRole, Address: address}}
		s.EtcdHosts = append(s.EtcdHosts, &survey.Host{Line: line, Facts: facts})
		s.Cluster.Etcd = append(s.Cluster.Etcd, etcd.MemberHealth{Member: etcd.Member{ID: etcd.ID(i + 1), Name: name, PeerURLs: facts.PeerURLs}})
	}
	return s
}

func TestARotationWithEtcdHosts(t *testing.T) {
	const moving = "a move of etcd, or the join of a member, is unfinished"
	for name, c := range map[string]struct {
		subject rotation.Subject
		edit    func(*survey.Snapshot)
		want    string
	}{
		"etcd's CA": {rotation.EtcdCA, func(*survey.Snapshot) {},
			"revoke: trust:c1 trust:e1 trust:e2 switch:c1 switch:e1 switch:e2 drop:c1 drop:e1 drop:e2 finish:e1 finish:e2 finish:c1"},
		"another key": {rotation.FrontProxyCA, func(*survey.Snapshot) {}, "revoke: trust:c1 publish: switch:c1 drop:c1 publish: finish:c1"},
		"unlisted":    {rotation.EtcdCA, func(s *survey.Snapshot) { s.EtcdHosts = s.EtcdHosts[:1] }, "the etcd member e2 is on no host that takes part"},
		"learner":     {rotation.EtcdCA, func(s *survey.Snapshot) { s.Cluster.Etcd[1].Learner = true }, "e2: " + moving},
		"not turned":  {rotation.EtcdCA, func(s *survey.Snapshot) { s.Hosts[0].Facts.DialsElsewhere = false }, "c1: " + moving},
		"going back":  {rotation.FrontProxyCA, func(s *survey.Snapshot) { s.Cluster.Spec.Cluster.Etcd.External = nil }, "e1, e2: " + moving},
		"changing": {rotation.EtcdCA, func(s *survey.Snapshot) { s.EtcdHosts[0].Facts.Unfinished = []node.Operation{node.Apply} },
			"e1: it has an unfinished apply"},
	} {
		t.Run(name, func(t *testing.T) {
			p := planner{Snapshot: hosted(), isNew: true, keys: rotation.Rotation{ID: "r", Pairs: map[rotation.Subject]rotation.Pair{c.subject: {}}}}
			c.edit(p.Snapshot)
			var steps []string
			for _, step := range p.plan().Steps() {
				steps = append(steps, string(step.Action)+":"+step.Host)
			}
			got := strings.Join(steps, " ")
			if refused := p.check(); len(refused) > 0 {
				got = refused[0].Summary
			}
			if got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}
