package engine

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/kube"
	"slipway/internal/op/apply"
	"slipway/internal/rotation"
	"slipway/internal/ui"
)

func TestGuardsGoByTheTasksAlone(t *testing.T) {
	type task struct {
		host   string
		change agent.Change
	}
	var (
		restartEtcd = agent.Configure{Approved: &apply.Result{Restarts: []string{"etcd"}}}
		thirdIsDown = func(f surveytest.Fleet) { f.Member("c3").Problem = "down" }
		noQuorum    = func(f surveytest.Fleet) { f.Member("c2").Problem, f.Member("c3").Problem = "down", "down" }
	)
	for name, c := range map[string]struct {
		edit    func(surveytest.Fleet)
		tasks   []task
		ignored string
		want    string
	}{
		"a restart":                       {nil, []task{{"c1", restartEtcd}}, "", ""},
		"a worker has no member":          {thirdIsDown, []task{{"w1", agent.RestartKubelet{}}}, "", ""},
		"a restart that costs the quorum": {thirdIsDown, []task{{"c1", restartEtcd}}, "", "EtcdQuorum c1: restarting this node's etcd now would cost"},
		"so may a runtime's":              {thirdIsDown, []task{{"c1", agent.Install{}}}, "", "EtcdQuorum c1: restarting"},
		"and a reboot, whatever the member is called": {
			func(f surveytest.Fleet) { thirdIsDown(f); f.Member("c1").Name = "first" }, []task{{"c1", agent.Reboot{}}}, "", "EtcdQuorum c1: restarting",
		},
		"a member that cannot be found": {
			func(f surveytest.Fleet) { f.Member("c1").PeerURLs = nil }, []task{{"c1", agent.Reboot{}}}, "", "EtcdQuorum c1: etcd has no member",
		},
		"a restart of the two that remain": {
			thirdIsDown, []task{{"c1", agent.RemoveMember{ID: 102}}, {"c1", restartEtcd}}, "", "EtcdQuorum c1: restarting this node's etcd now would cost",
		},
		"a reset":                        {nil, []task{{"c2", agent.Reset{}}}, "", ""},
		"a reset that costs the quorum":  {thirdIsDown, []task{{"c2", agent.Reset{}}}, "", "EtcdMemberRemoval c2: the etcd member c2 cannot be removed"},
		"a pause is not a removal":       {thirdIsDown, []task{{"c1", restartEtcd}, {"c2", agent.Reset{}}}, "EtcdQuorum", "EtcdMemberRemoval c2"},
		"no flag lets the last copy go":  {noQuorum, []task{{"c1", agent.Reset{}}}, "all", "EtcdData c1: its etcd data would be deleted"},
		"data that has no copy":          {noQuorum, []task{{"c1", agent.CopyMember{}}, {"c2", agent.LeaveEtcd{}}}, "", "EtcdData c2: its etcd data"},
		"data that has one":              {noQuorum, []task{{"c2", agent.CopyMember{}}, {"c2", agent.LeaveEtcd{}}}, "", ""},
		"a check that follows a removal": {nil, []task{{"c2", agent.Reset{}}, {"c1", agent.PrepareRecovery{}}}, "", "EtcdData the plan would delete"},
		"a join during a rotation": {
			func(f surveytest.Fleet) { f.Host("c2").Facts.Rotation.Rotation = rotation.Rotation{ID: "r"} }, []task{{"w1", agent.Join{}}}, "all", "Rotation ",
		},
	} {
		f := surveytest.Built("c1 c2 c3 w1")
		f.Cluster.API = withoutPods(t)
		if c.edit != nil {
			c.edit(f)
		}
		var plan Plan
		for _, task := range c.tasks {
			plan.AddOn(f.Host(task.host), Step{Action: "work"}.Doing(Perform(task.change)))
		}
		r := runOf(f, func(ui.Event) {})
		r.Ignored = strings.Fields(c.ignored)
		var got string
		if err := r.guard(t.Context(), plan); err != nil {
			got = finding.From(err)[0].Name + " " + err.Error()
		}
		if !strings.HasPrefix(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAMemberCountsOnceThePlanHasWaitedForIt(t *testing.T) {
	for awaited, allowed := range map[string]bool{"c2": true, "c1": false, "w1": false} {
		f := surveytest.Built("c1 c2 c3 w1")
		f.Cluster.API = withoutPods(t)
		f.Member("c2").Problem = "down"
		var plan Plan
		plan.AddOn(f.Host(awaited), Step{Action: "uncordon", Returns: true})
		plan.AddOn(f.Host("c3"), Step{Action: "reboot"}.Doing(Perform(agent.Reboot{})))
		if err := runOf(f, func(ui.Event) {}).guard(t.Context(), plan); (err == nil) != allowed {
			t.Errorf("c2 is down, and the plan waits for %s before it reboots c3: got %v", awaited, err)
		}
		if f.Member("c2").Problem == "" {
			t.Error("the snapshot was changed")
		}
	}
}

// withoutPods is an API in which there is nothing to drain.
func withoutPods(t *testing.T) *kube.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) }))
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestWhatIsDrained(t *testing.T) {
	restart := func(keepsPods bool) agent.Change {
		return agent.Configure{Approved: &apply.Result{Restarts: []string{"kubelet"}, KubeletKeepsPods: keepsPods}}
	}
	for name, c := range map[string]struct {
		change                 agent.Change
		usually, withSkipDrain bool
	}{
		"a restart that keeps the pods": {restart(true), false, false},
		"one that may end them":         {restart(false), true, false},
		"a reboot":                      {agent.Reboot{}, true, true},
		"a removal":                     {agent.Reset{}, true, true},
	} {
		for skip, want := range map[bool]bool{false: c.usually, true: c.withSkipDrain} {
			f := surveytest.Built("c1 w1")
			f.Fleet.Rollout.SkipDrain = skip
			if got := Drains(f.Snapshot, f.Host("w1"), Step{}.Doing(Perform(c.change))); got != want {
				t.Errorf("%s, with skipDrain %t: drains is %t", name, skip, got)
			}
		}
	}
}
