package fleet

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/install"
	"slipway/internal/op/apply"
	"slipway/internal/render"
)

const older, newer = "v1.33.4", "v1.34.3"

// bare is a fleet of hosts with nothing on them. A name that starts with c is a control plane's, and its digit ends its address.
func bare(names string) *state {
	s := &state{file: &config.File{Name: "f"}, fleet: config.Fleet{Rollout: config.Rollout{Workers: 2}}}
	s.list(names)
	return s
}

func (s *state) list(names string) {
	for name := range strings.FieldsSeq(names) {
		h := &host{FleetHost: config.FleetHost{Name: name, Role: config.WorkerRole, Address: "192.0.2.2" + name[1:], Bundle: "b.tar"}}
		if name[0] == 'c' {
			h.Role, h.Address = config.ControlPlaneRole, "192.0.2.1"+name[1:]
		}
		h.bundled.version, h.facts = older, task.Facts{Name: name, Address: h.Address}
		s.hosts = append(s.hosts, h)
	}
}

// built is that fleet after its first apply.
func built(names string) *state {
	s := bare(names)
	s.cluster = &cluster{ca: []string{"ca"}, lead: s.hosts[0], spec: &config.Spec{Cluster: config.ClusterConfiguration{KubernetesVersion: older}}}
	if len(controlPlanes(s.hosts)) > 1 {
		s.cluster.spec.Cluster.ControlPlaneEndpoint = config.BalancerEndpoint
	}
	for i, h := range s.hosts {
		h.facts.Joined, h.facts.CA, h.facts.Kubelet = true, s.cluster.ca, older
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: h.Name}, Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: older},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: h.Address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}}
		if h.ControlPlane() {
			node.Labels = map[string]string{render.LabelControlPlane: ""}
			h.facts.Endpoint, h.facts.APIServer = &config.APIEndpoint{AdvertiseAddress: h.Address, BindPort: 6443}, older
			h.facts.PeerURLs = []string{"https://" + h.Address + ":2380"}
			s.cluster.etcd = append(s.cluster.etcd, etcd.MemberHealth{Member: etcd.Member{ID: etcd.ID(100 + i), Name: h.Name, PeerURLs: h.facts.PeerURLs}})
		}
		s.cluster.setNodes(append(s.cluster.nodes, node))
	}
	return s
}

func (s *state) host(name string) *host {
	return s.hosts[slices.IndexFunc(s.hosts, func(h *host) bool { return h.Name == name })]
}

func (s *state) wantVersion(version string) {
	for _, h := range s.hosts {
		h.bundled.version = version
	}
}

func (s *state) etcdDown(name string) {
	s.cluster.etcd[slices.IndexFunc(s.cluster.etcd, func(m etcd.MemberHealth) bool { return m.Name == name })].Problem = "down"
}

func (s *state) cutOff(name string) {
	h := s.host(name)
	h.State, h.unreachable, h.facts = config.Absent, errors.New("no route"), task.Facts{}
}

// decideAsListed takes the bundles that a test has given the hosts for the file's own.
func (s *state) decideAsListed() finding.List {
	for _, h := range s.hosts {
		h.own = h.supply
		h.own.name = h.Bundle
	}
	return s.decide()
}

// outline gives the stages, each with how many of its steps run at once where that is a limit, or else the first error.
func (s *state) outline() string {
	found := s.decideAsListed()
	var plan Plan
	if found.Err() == nil {
		plan = s.plan()
		found = s.guardQuorum(plan)
	}
	if errs := found.With(finding.Error); len(errs) > 0 {
		return errs[0].Name + " " + errs[0].Summary
	}
	var stages []string
	for _, stage := range plan.stages {
		var steps []string
		for _, step := range stage.steps {
			text := strings.TrimSuffix(string(step.Action)+":"+step.Host, ":")
			if strings.Contains(step.Summary, "containerd") && step.Action != "runtime" {
				text = "runtime+" + text
			}
			if step.drains {
				text = "drain+" + text
			}
			if step.first {
				text += "!"
			}
			steps = append(steps, text)
		}
		if stage.atOnce < len(steps) {
			steps = append(steps, fmt.Sprint("by ", stage.atOnce))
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
	restarts := func(s *state, names string, what ...string) {
		for name := range strings.FieldsSeq(names) {
			s.host(name).settings, s.host(name).preview = []Change{{Text: "write"}}, &apply.Result{Restarts: what}
		}
	}
	upgraded := func(s *state, names string) {
		s.wantVersion(newer)
		s.cluster.spec.Cluster.KubernetesVersion = newer
		for name := range strings.FieldsSeq(names) {
			s.host(name).facts.APIServer = newer
		}
	}
	onPath := func(s *state) {
		s.wantVersion("v1.35.4")
		s.fleet.UpgradePath = &config.UpgradePath{}
		s.onTheWay = []supply{{name: "next.tar", bundle: &bundle.Bundle{}, bundled: bundled{version: newer}}}
		for _, h := range s.hosts {
			h.bundle = &bundle.Bundle{}
		}
	}
	newRuntime := func(s *state, names string) {
		for name := range strings.FieldsSeq(names) {
			s.host(name).runtime = install.RuntimeResult{Moves: []string{"containerd"}, Restarts: true}
		}
	}
	for _, c := range []struct {
		name  string
		state *state
		edit  func(*state)
		want  string
	}{
		{"one control plane needs no balancer", bare("w1 c1"), nil, "install:w1 install:c1 | init:c1 | join:w1"},
		{"several get one", bare("c1 c2 c3 w1 w2"), nil,
			"install:c1 install:c2 install:c3 install:w1 install:w2 | init:c1 | join:c2 join:c3 by 1 | balancer:c1! | balancer:c2 balancer:c3 | join:w1 join:w2"},
		{"unless the file has an endpoint", bare("c1 c2"), func(s *state) {
			s.file.Cluster = &config.ClusterConfiguration{ControlPlaneEndpoint: "api:6443"}
		}, "install:c1 install:c2 | init:c1 | join:c2"},
		{"the host that began an init finishes it", bare("c1 c2"), func(s *state) { s.host("c2").facts.Unfinished = []task.Kind{task.Init} },
			"install:c1 install:c2 | init:c2 | join:c1 | balancer:c1! | balancer:c2"},
		{"nothing to do", built(big), nil, ""},
		{"a trial moves no kubelet", built("c1 c2 c3 w1"), func(s *state) { s.wantVersion(newer); s.fleet.Rollout.Reversible = true },
			"images:c1 images:c2 images:c3 | backup:c1 | upgrade:c1! upgrade:c2 upgrade:c3 by 1"},
		{"a trial is of the next minor only", built("c1"), func(s *state) { onPath(s); s.fleet.Rollout.Reversible = true }, "Trial only the next minor can be tried, and the file asks for v1.35.4"},
		{"a path begins with the next minor, and a worker stays behind", built("c1 w1"), onPath, "images:c1 images:w1 | backup:c1 | upgrade:c1! | drain+kubelet:c1 | more"},
		{"unless it would fall out of skew", built("c1 w1"), func(s *state) {
			onPath(s)
			s.host("w1").facts.Kubelet, s.nodeNamed("w1").Status.NodeInfo.KubeletVersion = "v1.31.4", "v1.31.4"
		}, "images:c1 images:w1 | backup:c1 | upgrade:c1! | drain+kubelet:c1 | drain+kubelet:w1 | more"},
		{"a missing line removes nothing", built(big), func(s *state) { s.hosts = s.hosts[:2] }, ""},
		{"a token that was left", built(big), func(s *state) { s.cluster.tokens = true }, "revoke"},
		{"a stale balancer", built(big), func(s *state) { s.host("w2").balancer = []Change{{}} }, "balancer:w2"},
		{"settings drain only for a kubelet", built(big), func(s *state) {
			restarts(s, "c1 c2", "kube-apiserver")
			restarts(s, "w1 w2 w3", "kubelet")
		}, "configure:c1 configure:c2 by 1 | drain+configure:w1 drain+configure:w2 drain+configure:w3 by 2"},
		{"a lone node is not drained", built("c1"), func(s *state) { s.wantVersion(newer) }, "images:c1 | upgrade:c1! | kubelet:c1"},
		{"every API server goes before any kubelet", built("c1 c2 c3 w1"), func(s *state) { s.wantVersion(newer); s.list("w2"); s.wantVersion(newer) },
			"images:c1 images:c2 images:c3 images:w1 | upgrade:c1! upgrade:c2 upgrade:c3 by 1 | drain+kubelet:c1 drain+kubelet:c2 drain+kubelet:c3 by 1 | drain+kubelet:w1 | install:w2 | join:w2"},
		{"an upgrade carries on where it was", built("c1 c2 c3"), func(s *state) {
			upgraded(s, "c1 c3")
			s.host("c3").facts.Unfinished = []task.Kind{task.Upgrade}
			s.fleet.Rollout.SkipDrain = true
		}, "images:c1 images:c2 images:c3 | upgrade:c3! upgrade:c2 by 1 | kubelet:c1 kubelet:c2 kubelet:c3 by 1 | more"},
		{"the node that is out of service goes first", built("c1 w1 w2 w3"), func(s *state) {
			upgraded(s, "c1")
			for _, name := range []string{"c1", "w1"} {
				s.host(name).facts.Kubelet, s.nodeNamed(name).Status.NodeInfo.KubeletVersion = newer, newer
			}
			cordon(s.nodeNamed("w1"))
			cordon(s.nodeNamed("w3"))
		}, "uncordon:w1 | images:w2 images:w3 | drain+kubelet:w3 drain+kubelet:w2 | more"},
		{"a runtime moves alone", built(big), func(s *state) { newRuntime(s, "c1 c3 w1 w2 w3") },
			"images:c1 images:c3 images:w1 images:w2 images:w3 | drain+runtime:c1 drain+runtime:c3 by 1 | drain+runtime:w1 drain+runtime:w2 drain+runtime:w3 by 2"},
		{"or in the kubelet's drain", built("c1 w1"), func(s *state) { s.wantVersion(newer); newRuntime(s, "w1") },
			"images:c1 images:w1 | upgrade:c1! | drain+kubelet:c1 | drain+runtime+kubelet:w1"},
		{"a restart of containerd that is owed comes first, and stays drained", built("c1 w1 w2"), func(s *state) {
			newRuntime(s, "w1")
			s.host("w2").runtime.Restarts = true
			cordon(s.nodeNamed("w2"))
		}, "images:w1 images:w2 | drain+runtime:w2 drain+runtime:w1"},
		{"plugins need no drain", built("c1 c2"), func(s *state) { s.host("c1").runtime.Moves = []string{"plugins"} }, "runtime:c1"},
		{"without a bundle the kubelets stay", built("c1 w1"), func(s *state) {
			s.host("c1").Bundle, s.host("w1").Bundle, s.file.Cluster = "", "", &config.ClusterConfiguration{KubernetesVersion: newer}
		}, "upgrade:c1! | upgrade:w1"},
		{"an upgrade that has the API down", built("c1 w1"), func(s *state) {
			s.cluster, s.host("c1").facts.Unfinished = &cluster{ca: s.cluster.ca}, []task.Kind{task.Upgrade}
		}, "upgrade:c1! | more"},
		{"a dead control plane goes before its replacement comes", built("c1 c2 c3 w1"), func(s *state) {
			s.cutOff("c1")
			s.etcdDown("c1")
			s.cluster.lead = s.host("c2")
			s.list("c4")
		}, "forget:c1 | balancer:c2! | install:c4 | join:c4 | balancer:c2! | balancer:c3 balancer:c4 balancer:w1"},
		{"a live one goes afterwards", built("c1 w1"), func(s *state) { s.host("c1").State = config.Absent; s.list("c2") },
			"images:w1 | balancer:w1 | install:c2 | join:c2 | balancer:c2! | balancer:w1 | drain+remove:c1"},
		{"an absent line spares the node that took its name", built("c1 w1"), func(s *state) {
			s.hosts = append(s.hosts, &host{FleetHost: config.FleetHost{Name: "w1", Address: "192.0.2.99", State: config.Absent}, unreachable: errors.New("no route")})
		}, ""},
		{"an absent host in another cluster is not reset", built("c1"), func(s *state) {
			s.list("w1")
			s.host("w1").State, s.host("w1").facts.Joined, s.host("w1").facts.CA = config.Absent, true, []string{"other"}
		}, ""},
		{"a reset host whose Node was not deleted yet", built("c1 w1"), func(s *state) {
			s.host("w1").State, s.host("w1").facts.Joined, s.host("w1").facts.CA = config.Absent, false, nil
		}, "forget:w1"},

		{"no second cluster", built("c1 w1"), func(s *state) { s.cluster.lead, s.host("c1").facts = nil, task.Facts{Name: "c1"} },
			"APIUnreachable w1 is in a cluster, but no control plane of the file answers for it"},
		{"a stranger's node", built("c1 w1"), func(s *state) { s.host("w1").facts.CA = []string{"other"} }, "FleetHost w1: it is a node of another cluster than c1"},
		{"twins", bare("c1 w1"), func(s *state) { s.host("w1").facts.Name = "c1" }, "FleetHost w1: its node would be called c1, as that of c1"},
		{"a new role", built("c1 w1"), func(s *state) { s.host("w1").Role = config.ControlPlaneRole },
			"FleetHost w1: it is a node already, but no control-plane, and a role cannot change in place"},
		{"a wiped control plane", built(big), func(s *state) { s.host("c2").facts = task.Facts{Name: "c2"} },
			"FleetHost c2: it is not a node, but the cluster still has one of its name or address"},
		{"alive without SSH", built(big), func(s *state) { s.cutOff("c2") }, "FleetHost c2: it cannot be reset over SSH, but its etcd member works"},
		{"a Ready worker without SSH", built(big), func(s *state) { s.cutOff("w2") }, "FleetHost w2: it cannot be reset over SSH, but its Node is Ready"},
		{"a removal that costs the quorum", built(big), func(s *state) { s.host("c2").State = config.Absent; s.etcdDown("c3") },
			"EtcdMemberRemoval c2: its etcd member cannot be removed: only 1 of the 2 voting members that would remain work, which is no quorum"},
		{"a restart that costs the quorum", built(big), func(s *state) { restarts(s, "c1", "etcd"); s.etcdDown("c3") },
			"EtcdQuorum c1: restarting this node's etcd now would cost the cluster its quorum: only 1 of 3 members would work"},
		{"an upgrade of the two that remain", built(big), func(s *state) { s.cutOff("c3"); s.etcdDown("c3"); s.wantVersion(newer) },
			"EtcdQuorum c1: restarting this node's etcd now would cost the cluster its quorum: only 1 of 2 members would work"},
		{"a runtime's restart that could cost the quorum", built(big), func(s *state) { newRuntime(s, "c1"); s.etcdDown("c3") },
			"EtcdQuorum c1: restarting this node's etcd now would cost the cluster its quorum: only 1 of 3 members would work"},
		{"two minors", built(big), func(s *state) { s.wantVersion("v1.35.0") }, "FleetVersion the cluster cannot go from v1.33.4 to v1.35.0: that skips a minor version"},
		{"backwards", built(big), func(s *state) { s.wantVersion("v1.32.3") }, "FleetVersion the cluster cannot go from v1.33.4 to v1.32.3: that is an older minor version"},
		{"an unlisted control plane", built(big), func(s *state) { s.wantVersion(newer); s.hosts = slices.Delete(s.hosts, 2, 3) },
			"FleetVersion the cluster cannot go from v1.33.4 to v1.34.3: a control plane that is not in the file would stay behind"},
		{"the wrong bundle", bare("c1"), func(s *state) { s.file.Cluster = &config.ClusterConfiguration{KubernetesVersion: "1.34.3"} },
			"FleetVersion b.tar holds Kubernetes v1.33.4, and the fleet is to run v1.34.3"},
	} {
		if c.edit != nil {
			c.edit(c.state)
		}
		if got := c.state.outline(); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestReadyCountsOnlyWithTheNewRuntime(t *testing.T) {
	h := &host{runtime: install.RuntimeResult{Containerd: "2.3.7"}}
	for reported, lags := range map[string]bool{"containerd://2.3.6": true, "containerd://Unknown": true, "containerd://2.3.7+unknown": false, "cri-o://1.37.0": false} {
		if node := (corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{ContainerRuntimeVersion: reported}}}); (h.reportsRuntime(&node) != nil) != lags {
			t.Errorf("%s lags: %t", reported, !lags)
		}
	}
}

func TestAnAdoptedClusterKeepsItsEndpoint(t *testing.T) {
	s := built("c1 c2 c3")
	s.cluster.spec.Cluster.ControlPlaneEndpoint, s.file.Cluster = "api:6443", &config.ClusterConfiguration{}
	if plan := s.outline(); plan != "" || s.goal.balanced || s.goal.cluster.ControlPlaneEndpoint != "api:6443" {
		t.Errorf("the plan is %q, and the goal %+v", plan, s.goal)
	}
}

func TestAnUnlistedControlPlaneStaysInTheBalancers(t *testing.T) {
	s := built("c1 c2")
	s.hosts = s.hosts[:1]
	if got := s.backends(s.hosts); !slices.Equal(got, []string{"192.0.2.11:6443", "192.0.2.12:6443"}) {
		t.Error(got)
	}
}

func TestMarksLeaveOthersAlone(t *testing.T) {
	theirs := corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"theirs": "x"}}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{theirs, controlPlaneTaint()}}}
	own := func(value string) []corev1.Taint {
		return []corev1.Taint{{Key: "own", Value: value, Effect: corev1.TaintEffectNoExecute}}
	}
	for _, c := range []struct {
		host config.FleetHost
		want string
	}{
		{config.FleetHost{Labels: map[string]string{"a": "1"}}, "a=1 theirs=x node-role.kubernetes.io/control-plane:NoSchedule theirs:NoSchedule"},
		{config.FleetHost{Labels: map[string]string{"b": "2"}, Taints: own("1")}, "b=2 theirs=x own=1:NoExecute theirs:NoSchedule"},
		{config.FleetHost{Taints: own("2")}, "theirs=x own=2:NoExecute theirs:NoSchedule"},
		{config.FleetHost{}, "theirs=x theirs:NoSchedule"},
	} {
		c.host.Role = config.ControlPlaneRole
		(&host{FleetHost: c.host}).setMarks(node)
		if got := strings.NewReplacer("the label ", "", "the taint ", "").Replace(strings.Join(marksOf(node), " ")); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestAnOperatorsCordonStays(t *testing.T) {
	node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}
	cordon(node)
	if uncordon(node); !node.Spec.Unschedulable {
		t.Error("it was lifted")
	}
}

func TestAcceptingAPauseDoesNotAcceptARemoval(t *testing.T) {
	s := built("c1 c2 c3")
	s.etcdDown("c3")
	s.host("c2").State = config.Absent
	s.host("c1").settings, s.host("c1").preview = []Change{{}}, &apply.Result{Restarts: []string{"etcd"}}
	if found := s.decideAsListed(); found.Err() != nil {
		t.Fatal(found)
	}
	if left := s.guardQuorum(s.plan()).Ignoring([]string{restartFinding}).With(finding.Error); len(left) != 1 || left[0].Name != removalFinding {
		t.Errorf("got %v", left)
	}
}

func TestAMemberNeedNotBeNamedAsItsNode(t *testing.T) {
	s := built("c1 c2 c3")
	s.etcdDown("c3")
	s.cluster.etcd[0].Name = "first"
	if found := canRestart(s.cluster.etcd, s.host("c1")); found.Err() == nil {
		t.Error("its restart may take the quorum")
	}
	plan, err := (&run{state: *s}).planRejoining(t.Context(), false)
	if len(plan.stages) > 0 || err == nil || !strings.Contains(err.Error(), "etcd has its quorum") {
		t.Errorf("recover plans %v, and says %v", plan.Steps(), err)
	}
}
