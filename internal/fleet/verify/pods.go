package verify

import (
	"context"
	"fmt"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/netprobe"
	"slipway/internal/render"
	"slipway/internal/servicecidr"
)

const kubeletFinding = "KubeletUnreachable"

// checkPods makes all the checks that need the test pods.
func (v *verification) checkPods(ctx context.Context, r *engine.Run) []Check {
	test := netprobe.Test{Image: v.Image, TrafficOnly: v.skips(Services, DNS), Locked: true, AwaitRemoval: true}
	test.Families = v.fleet.Cluster.Spec.Cluster.Networking.PodFamilies()
	if !v.skips(Policy) {
		test.Policy = netprobe.PolicyTestFor(v.fleet.Cluster.Spec.Settings.EnforcesPolicies())
	}
	var unready []string
	for _, h := range v.hosts {
		node := v.fleet.Node(h.Facts.Name)
		if netprobe.CanRunOn(node) {
			test.Nodes = append(test.Nodes, node.Name)
		} else {
			unready = append(unready, node.Name+": "+render.Readiness(node).Message)
		}
	}
	var ofPods finding.List
	if unready != nil {
		ofPods = append(ofPods, finding.Errorf("NodeNotReady", "%d node(s) are not Ready", len(unready)).Quoting(unready...).Next("see `slipway doctor`"))
	}

	logs, exec := notTried(Logs), notTried(Exec)
	test.Visit = func(ctx context.Context, servers []netprobe.Server) {
		logs, exec = v.checkKubelets(ctx, r, servers)
	}
	var seen netprobe.Result
	if test.Nodes != nil {
		var err error
		if !v.skips(Services) {
			test.ServiceIPs, err = servicecidr.FreeAddresses(ctx, r.API(), v.fleet.Cluster.Spec.ExtraServiceRanges())
		}
		if err == nil {
			seen, err = test.Run(ctx, r.API())
		}
		if err != nil {
			ofPods = append(ofPods, finding.Errorf(netprobe.Finding, "the test pods could not be run").Quoting(err.Error()).
				Next("see `slipway doctor`; admission rules must let in the namespaces with the label %s", kube.LabelTestPod))
		}
	}
	ofPods = slices.Concat(ofPods, seen.NotRun, seen.Stuck, seen.Left)

	fromPods := func(name Name, what string, found finding.List) Check {
		if len(seen.Reported) == 0 {
			return notTried(name)
		}
		return judged(name, fmt.Sprintf("%s, from %d node(s)", what, len(seen.Reported)), found)
	}
	traffic := fromPods(Traffic, "small and large answers of other nodes' pods", seen.Traffic)
	if len(seen.Started) == 1 && traffic.Status == Passed {
		traffic.Detail = "between two pods of one node"
	}
	return []Check{
		judged(Pods, fmt.Sprintf("ran on %d of %d node(s)", len(seen.Reported), len(v.hosts)), ofPods),
		traffic,
		fromPods(Services, "a ClusterIP", seen.Service),
		fromPods(DNS, "a Service's name", seen.DNS),
		policyCheck(seen.Policy),
		logs,
		exec,
	}
}

func policyCheck(seen netprobe.PolicyResult) Check {
	switch {
	case seen.Says == "":
		return Check{Name: Policy, Status: Failed, Detail: "not tried, since it needs test pods that reach each other"}
	case !seen.Proved && seen.Found == nil:
		return Check{Name: Policy, Status: NothingToTry, Detail: seen.Says}
	}
	return judged(Policy, seen.Says, seen.Found)
}

func notTried(name Name) Check {
	return Check{Name: name, Status: Failed, Detail: "not tried, since no test pod ran"}
}

// way leads from one API server to one node's pod.
type way struct {
	check  Name
	from   *survey.Host
	server netprobe.Server
}

// checkKubelets goes through every API server, since each dials the kubelets for itself.
func (v *verification) checkKubelets(ctx context.Context, r *engine.Run, servers []netprobe.Server) (logs, exec Check) {
	controlPlanes := v.fleet.Serving().Where((*survey.Host).Present)
	if len(controlPlanes) == 0 {
		controlPlanes = survey.Hosts{r.Lead()}
	}
	var ways []way
	for _, from := range controlPlanes {
		for _, server := range servers {
			for _, check := range slices.DeleteFunc([]Name{Logs, Exec}, func(name Name) bool { return v.skips(name) }) {
				ways = append(ways, way{check, from, server})
			}
		}
	}
	failures := make([]error, len(ways))
	engine.Each(ways, engine.AtOnce, func(i int, w way) {
		api := r.API().At("https://" + v.fleet.Endpoint(w.from))
		if w.check == Logs {
			failures[i] = w.server.ReadLog(ctx, api)
		} else {
			failures[i] = w.server.Exec(ctx, api)
		}
	})

	judge := func(check Name) Check {
		var evidence []string
		for i, w := range ways {
			if w.check == check && failures[i] != nil {
				evidence = append(evidence, fmt.Sprintf("from %s to %s: %v", w.from.Label(), w.server.Node, failures[i]))
			}
		}
		var found finding.List
		if evidence != nil {
			found = finding.List{finding.Errorf(kubeletFinding, "`kubectl %s` does not work", check).Quoting(evidence...).
				Next("let the control planes reach TCP port 10250 on those nodes, and see `slipway doctor`")}
		}
		return judged(check, fmt.Sprintf("%d node(s), through %d API server(s)", len(servers), len(controlPlanes)), found)
	}
	return judge(Logs), judge(Exec)
}
