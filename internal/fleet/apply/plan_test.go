package apply

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/service"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/install"
	"slipway/internal/node"
	nodeapply "slipway/internal/op/apply"
)

const newer = surveytest.Newer

var bare, built = surveytest.Bare, surveytest.Built

// previewed is a fleet with what its hosts say that they would change.
type previewed struct {
	surveytest.Fleet
	previews   map[*survey.Host]preview
	runtimes   map[*survey.Host]install.RuntimeResult
	tokensLeft bool
}

// outline gives the stages, each with how many of its steps run at once where that is a limit, or else the first error.
func outline(fleet surveytest.Fleet, edit func(*previewed)) string {
	s := &previewed{Fleet: fleet, previews: map[*survey.Host]preview{}, runtimes: map[*survey.Host]install.RuntimeResult{}}
	if edit != nil {
		edit(s)
	}
	p, found := new(Apply).decide(engine.Options{}, s.Snapshot)
	var plan engine.Plan
	switch {
	case found.Err() != nil:
	case s.Cluster != nil && s.Cluster.Lead == nil:
		if plan = p.planResume(); plan.Empty() {
			found = finding.From(s.NeedCluster())
		}
	default:
		p.previews, p.versions.Runtimes, p.tokensLeft = s.previews, s.runtimes, s.tokensLeft
		if plan = p.planStranded(); plan.Empty() {
			plan = p.plan()
		}
	}
	if errs := found.With(finding.Error); len(errs) > 0 {
		return errs[0].Name + " " + errs[0].Summary
	}
	var stages []string
	for _, stage := range plan.Stages {
		var steps []string
		for _, step := range stage.Steps {
			text := strings.TrimSuffix(string(step.Action)+":"+step.Host, ":")
			if strings.Contains(step.Summary, "containerd") && step.Action != "runtime" {
				text = "runtime+" + text
			}
			if engine.Drains(s.Snapshot, step.On, step) {
				text = "drain+" + text
			}
			if step.Stores {
				text += "!"
			}
			steps = append(steps, text)
		}
		if stage.AtOnce < len(steps) {
			steps = append(steps, fmt.Sprint("by ", stage.AtOnce))
		}
		stages = append(stages, strings.Join(steps, " "))
	}
	if plan.Partial {
		stages = append(stages, "more")
	}
	return strings.Join(stages, " | ")
}

func TestPlans(t *testing.T) {
	const big = "c1 c2 c3 w1 w2 w3"
	restarts := func(s *previewed, names string, what ...string) {
		for name := range strings.FieldsSeq(names) {
			s.previews[s.Host(name)] = preview{settings: []engine.Change{{Text: "write"}}, result: &nodeapply.Result{Restarts: what}}
		}
	}
	upgraded := func(s *previewed, names string) {
		s.WantVersion(newer)
		s.Cluster.Spec.Cluster.KubernetesVersion = newer
		for name := range strings.FieldsSeq(names) {
			s.Host(name).Facts.APIServer = newer
		}
	}
	onPath := func(s *previewed) {
		s.WantVersion("v1.35.4")
		s.Snapshot.Fleet.UpgradePath = &config.UpgradePath{}
		s.Snapshot.Fleet.OnTheWay = []inventory.Supply{{Name: "next.tar", Bundle: &bundle.Bundle{}, Version: newer}}
		for _, h := range s.Hosts {
			h.Supply.Bundle = &bundle.Bundle{}
		}
	}
	newRuntime := func(s *previewed, names string) {
		for name := range strings.FieldsSeq(names) {
			s.runtimes[s.Host(name)] = install.RuntimeResult{Moves: []string{"containerd"}, Restarts: true}
		}
	}
	for _, c := range []struct {
		name  string
		fleet surveytest.Fleet
		edit  func(*previewed)
		want  string
	}{
		{"one control plane needs no balancer", bare("w1 c1"), nil, "install:w1 install:c1 | init:c1 | join:w1"},
		{"several get one", bare("c1 c2 c3 w1 w2"), nil,
			"install:c1 install:c2 install:c3 install:w1 install:w2 | init:c1 | join:c2 join:c3 by 1 | balancer:c1! | balancer:c2 balancer:c3 | join:w1 join:w2"},
		{"unless the file has an endpoint", bare("c1 c2"), func(s *previewed) {
			s.Snapshot.Fleet.File.Cluster = &config.ClusterConfiguration{ControlPlaneEndpoint: "api:6443"}
		}, "install:c1 install:c2 | init:c1 | join:c2"},
		{"the host that began an init finishes it", bare("c1 c2"), func(s *previewed) { s.Host("c2").Facts.Unfinished = []node.Operation{node.Init} },
			"install:c1 install:c2 | init:c2 | join:c1 | balancer:c1! | balancer:c2"},
		{"nothing to do", built(big), nil, ""},
		{"a trial moves no kubelet", built("c1 c2 c3 w1"), func(s *previewed) { s.WantVersion(newer); s.Snapshot.Fleet.Rollout.Reversible = true },
			"images:c1 images:c2 images:c3 | backup:c1 | upgrade:c1! upgrade:c2 upgrade:c3 by 1"},
		{"a trial is of the next minor only", built("c1"), func(s *previewed) { onPath(s); s.Snapshot.Fleet.Rollout.Reversible = true }, "Trial only the next minor can be tried, and the file asks for v1.35.4"},
		{"a path begins with the next minor, and a worker stays behind", built("c1 w1"), onPath, "images:c1 images:w1 | backup:c1 | upgrade:c1! | drain+kubelet:c1 | more"},
		{"unless it would fall out of skew", built("c1 w1"), func(s *previewed) {
			onPath(s)
			s.Host("w1").Facts.Kubelet, s.Node("w1").Status.NodeInfo.KubeletVersion = "v1.31.4", "v1.31.4"
		}, "images:c1 images:w1 | backup:c1 | upgrade:c1! | drain+kubelet:c1 | drain+kubelet:w1 | more"},
		{"a missing line removes nothing", built(big), func(s *previewed) { s.Hosts = s.Hosts[:2] }, ""},
		{"a token that was left", built(big), func(s *previewed) { s.tokensLeft = true }, "revoke"},
		{"a stale balancer", built(big), func(s *previewed) { s.previews[s.Host("w2")] = preview{balancer: []engine.Change{{}}} }, "balancer:w2"},
		{"settings drain only for a kubelet", built(big), func(s *previewed) {
			restarts(s, "c1 c2", "kube-apiserver")
			restarts(s, "w1 w2 w3", "kubelet")
		}, "configure:c1 configure:c2 by 1 | drain+configure:w1 drain+configure:w2 drain+configure:w3 by 2"},
		{"a lone node is not drained", built("c1"), func(s *previewed) { s.WantVersion(newer) }, "images:c1 | upgrade:c1! | kubelet:c1"},
		{"every API server goes before any kubelet", built("c1 c2 c3 w1"), func(s *previewed) { s.WantVersion(newer); s.List("w2"); s.WantVersion(newer) },
			"images:c1 images:c2 images:c3 images:w1 | upgrade:c1! upgrade:c2 upgrade:c3 by 1 | drain+kubelet:c1 drain+kubelet:c2 drain+kubelet:c3 by 1 | drain+kubelet:w1 | install:w2 | join:w2"},
		{"an upgrade carries on where it was", built("c1 c2 c3"), func(s *previewed) {
			upgraded(s, "c1 c3")
			s.Host("c3").Facts.Unfinished = []node.Operation{node.Upgrade}
			s.Snapshot.Fleet.Rollout.SkipDrain = true
		}, "images:c1 images:c2 images:c3 | upgrade:c3! upgrade:c2 by 1 | kubelet:c1 kubelet:c2 kubelet:c3 by 1 | more"},
		{"the node that is out of service goes first", built("c1 w1 w2 w3"), func(s *previewed) {
			upgraded(s, "c1")
			for _, name := range []string{"c1", "w1"} {
				s.Host(name).Facts.Kubelet, s.Node(name).Status.NodeInfo.KubeletVersion = newer, newer
			}
			service.MarkCordoned(s.Node("w1"))
			service.MarkCordoned(s.Node("w3"))
		}, "uncordon:w1 | images:w2 images:w3 | drain+kubelet:w3 drain+kubelet:w2 | more"},
		{"a runtime moves alone", built(big), func(s *previewed) { newRuntime(s, "c1 c3 w1 w2 w3") },
			"images:c1 images:c3 images:w1 images:w2 images:w3 | drain+runtime:c1 drain+runtime:c3 by 1 | drain+runtime:w1 drain+runtime:w2 drain+runtime:w3 by 2"},
		{"or in the kubelet's drain", built("c1 w1"), func(s *previewed) { s.WantVersion(newer); newRuntime(s, "w1") },
			"images:c1 images:w1 | upgrade:c1! | drain+kubelet:c1 | drain+runtime+kubelet:w1"},
		{"a restart of containerd that is owed comes first, and stays drained", built("c1 w1 w2"), func(s *previewed) {
			newRuntime(s, "w1")
			s.runtimes[s.Host("w2")] = install.RuntimeResult{Restarts: true}
			service.MarkCordoned(s.Node("w2"))
		}, "images:w1 images:w2 | drain+runtime:w2 drain+runtime:w1"},
		{"plugins need no drain", built("c1 c2"), func(s *previewed) { s.runtimes[s.Host("c1")] = install.RuntimeResult{Moves: []string{"plugins"}} }, "runtime:c1"},
		{"without a bundle the kubelets stay", built("c1 w1"), func(s *previewed) {
			s.Host("c1").Bundle, s.Host("w1").Bundle, s.Snapshot.Fleet.File.Cluster = "", "", &config.ClusterConfiguration{KubernetesVersion: newer}
		}, "upgrade:c1! | upgrade:w1"},
		{"an upgrade that has the API down", built("c1 w1"), func(s *previewed) {
			s.Cluster, s.Host("c1").Facts.Unfinished = &survey.Cluster{Identity: s.Cluster.Identity}, []node.Operation{node.Upgrade}
		}, "upgrade:c1! | more"},
		{"a dead control plane goes before its replacement comes", built("c1 c2 c3 w1"), func(s *previewed) {
			s.CutOff("c1")
			s.Member("c1").Problem = "down"
			s.Cluster.Lead = s.Host("c2")
			s.List("c4")
		}, "forget:c1 | balancer:c2! | install:c4 | join:c4 | balancer:c2! | balancer:c3 balancer:c4 balancer:w1"},
		{"a live one goes afterwards", built("c1 w1"), func(s *previewed) { s.Host("c1").State = config.Absent; s.List("c2") },
			"images:w1 | balancer:w1 | install:c2 | join:c2 | balancer:c2! | balancer:w1 | drain+remove:c1"},
		{"an absent line spares the node that took its name", built("c1 w1"), func(s *previewed) {
			gone := &inventory.Line{FleetHost: config.FleetHost{Name: "w1", Address: "192.0.2.99", State: config.Absent}}
			s.Hosts = append(s.Hosts, &survey.Host{Line: gone, Unreachable: errors.New("no route")})
		}, ""},
		{"an absent host in another cluster is not reset", built("c1"), func(s *previewed) {
			s.List("w1")
			s.Host("w1").State, s.Host("w1").Facts.Joined, s.Host("w1").Facts.Cluster.CAs = config.Absent, true, []string{"other"}
		}, ""},
		{"a reset host whose Node was not deleted yet", built("c1 w1"), func(s *previewed) {
			s.Host("w1").State, s.Host("w1").Facts.Joined, s.Host("w1").Facts.Cluster.CAs = config.Absent, false, nil
		}, "forget:w1"},
		{"balancers that know no control plane, as after a restore elsewhere", built(big), func(s *previewed) {
			s.Host("w1").Facts.Backends = []string{"198.51.100.1:6443"}
			s.Host("w2").Facts.Backends = []string{"198.51.100.1:6443", "192.0.2.12:6443"}
		}, "balancer:w1 | more"},

		{"a control plane that was reset after a restore", built("c1 c2"), func(s *previewed) {
			s.Cluster.Etcd, s.Host("c2").Facts = s.Cluster.Etcd[:1], agent.Facts{Name: "c2", Address: s.Host("c2").Address}
		}, "forget:c2 | install:c2 | join:c2 | balancer:c1! | balancer:c2"},

		{"a node that missed a rotation", built("c1 w1"), func(s *previewed) {
			s.Cluster.Identity.FormerCAs, s.Host("w1").Facts.Cluster.CAs = []string{"old"}, []string{"old"}
		}, "FleetHost w1: it does not have the cluster's CA, since it missed a rotation or a restore"},
		{"no second cluster", built("c1 w1"), func(s *previewed) {
			s.Cluster.Lead, s.Cluster.Spec, s.Host("c1").Facts = nil, nil, agent.Facts{Name: "c1"}
		},
			"APIUnreachable w1 is in a cluster, but no control plane of the file answers for it, so this command has to wait"},
		{"a stranger's node", built("c1 w1"), func(s *previewed) { s.Host("w1").Facts.Cluster.CAs = []string{"other"} }, "FleetHost w1: it is a node of another cluster than c1"},
		{"twins", bare("c1 w1"), func(s *previewed) { s.Host("w1").Facts.Name = "c1" }, "FleetHost w1: its node would be called c1, as that of c1"},
		{"a new role", built("c1 w1"), func(s *previewed) { s.Host("w1").Role = config.ControlPlaneRole },
			"FleetHost w1: it is a node already, but no control-plane, and a role cannot change in place"},
		{"a wiped control plane", built(big), func(s *previewed) { s.Host("c2").Facts = agent.Facts{Name: "c2"} },
			"FleetHost c2: it is not a node, but the cluster still has one of its name or address"},
		{"alive without SSH", built(big), func(s *previewed) { s.CutOff("c2") }, "FleetHost c2: it cannot be reset over SSH, but its etcd member works"},
		{"a Ready worker without SSH", built(big), func(s *previewed) { s.CutOff("w2") }, "FleetHost w2: it cannot be reset over SSH, but its Node is Ready"},
		{"two minors", built(big), func(s *previewed) { s.WantVersion("v1.35.0") }, "FleetVersion the cluster cannot go from v1.33.4 to v1.35.0: that skips a minor version"},
		{"backwards", built(big), func(s *previewed) { s.WantVersion("v1.32.3") }, "FleetVersion the cluster cannot go from v1.33.4 to v1.32.3: that is an older minor version"},
		{"an unlisted control plane", built(big), func(s *previewed) { s.WantVersion(newer); s.Hosts = slices.Delete(s.Hosts, 2, 3) },
			"FleetVersion the cluster cannot go from v1.33.4 to v1.34.3: a control plane that is not in the file would stay behind"},
		{"the wrong bundle", bare("c1"), func(s *previewed) {
			s.Snapshot.Fleet.File.Cluster = &config.ClusterConfiguration{KubernetesVersion: "1.34.3"}
		},
			"FleetVersion b.tar holds Kubernetes v1.33.4, and the fleet is to run v1.34.3"},
	} {
		if got := outline(c.fleet, c.edit); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestAnAdoptedClusterKeepsItsEndpoint(t *testing.T) {
	f := built("c1 c2 c3")
	f.Cluster.Spec.Cluster.ControlPlaneEndpoint = "api:6443"
	f.Fleet.File.Cluster = &config.ClusterConfiguration{}
	p, found := new(Apply).decide(engine.Options{}, f.Snapshot)
	if found != nil || !p.plan().Empty() || p.balanced || p.documents().Cluster.ControlPlaneEndpoint != "api:6443" {
		t.Errorf("got %v, and the goal %+v", found, p.versions.Cluster)
	}
}
