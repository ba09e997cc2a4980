// Package verify proves a running fleet by using it. It harms nothing, leaves nothing, and goes on after a check has failed.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/netprobe"
	"slipway/internal/podimages"
	"slipway/internal/redact"
	"slipway/internal/render"
)

const (
	action engine.Action = "verify"
	// returnTimeout allows for a rehearsal that is still being removed.
	returnTimeout = 2 * time.Minute
)

// Goal is what the operator asks for.
type Goal struct {
	// Image is the BusyBox of the test pods, or "" for the fleet's.
	Image string
	// Pull lists more images, which every host is to pull.
	Pull []string
	// Skip names the checks to leave out.
	Skip []string
}

// verification is one run. Its steps take turns.
type verification struct {
	Goal
	fleet *survey.Snapshot
	// hosts are the nodes that can take part, and etcdHosts those whose members work.
	hosts, etcdHosts survey.Hosts
	result           Result
}

// Run returns an error only if the checks could not be made. One that fails is in the result.
func (g Goal) Run(ctx context.Context, file *config.File, options engine.Options) (Result, error) {
	if err := g.check(); err != nil {
		return Result{}, err
	}
	v := &verification{Goal: g, result: Result{Version: resultVersion, Time: time.Now().UTC(), Slipway: options.Build}}
	verb := engine.Verb{Command: condition.Verify, SkipUnreachable: true, LeavesNoTrace: true, Plan: v.plan, Finish: v.finish}
	_, err := verb.Run(ctx, file, options)
	return v.result, err
}

func (g Goal) check() error {
	for _, skipped := range g.Skip {
		if !slices.Contains(Optional(), Name(skipped)) {
			return finding.Errorf("", "--skip names %q, which is no check that can be left out", skipped).Next("name some of %s", Optional())
		}
	}
	if len(g.Pull) > 0 && g.skips(Registries) {
		return finding.Errorf("", "--pull is for the check that --skip leaves out").Next("drop one of them")
	}
	for _, image := range append(slices.Clone(g.Pull), cmp.Or(g.Image, config.DefaultProbeImage)) {
		if podimages.Registry(image) == "" {
			return finding.Errorf("", "%q is not an image's name", image).Next("write one such as %s", config.DefaultProbeImage)
		}
	}
	return nil
}

func (g Goal) skips(names ...Name) bool {
	return !slices.ContainsFunc(names, func(name Name) bool { return !slices.Contains(g.Skip, string(name)) })
}

func (v *verification) plan(_ context.Context, _ *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	if err := s.NeedCluster(); err != nil {
		return engine.Plan{}, err
	}
	v.fleet = s
	v.Image = cmp.Or(v.Image, s.Fleet.ProbeImage(s.Cluster.Spec.Cluster))
	v.describe()

	plan := engine.Plan{CleanUp: v.returnImages}
	add := func(summary string, check func(context.Context, *engine.Run) []Check, names ...Name) {
		if v.skips(names...) {
			return
		}
		plan.AddForCluster(engine.NewStep(action, "%s", summary).Doing(engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error {
			v.result.Checks = append(v.result.Checks, check(ctx, r)...)
			return ctx.Err()
		})))
	}
	add("look at the hosts", v.checkHosts, Hosts)
	add("run pods on every node, and try their network", v.checkPods, Pods, Traffic, Services, DNS, Policy, Logs, Exec)
	add("pull from each registry", v.checkRegistries, Registries)
	add("take a backup, and rehearse it", v.checkBackup, Backup)
	add("run slipway's services", v.checkUnits, Units)
	return plan, nil
}

func (v *verification) describe() {
	spec := v.fleet.Cluster.Spec
	v.result.KubernetesVersion = v.fleet.Version()
	v.result.PodNetwork, v.result.Profile = spec.Settings.PodNetwork, spec.Settings.Profile
	for _, node := range v.fleet.Cluster.Nodes {
		info := node.Status.NodeInfo
		v.result.Nodes = append(v.result.Nodes, Node{
			Name: node.Name, ControlPlane: render.IsControlPlane(node), Ready: render.IsReady(&node),
			System: info.OSImage, Kernel: info.KernelVersion, Arch: info.Architecture,
			Runtime: info.ContainerRuntimeVersion, Kubelet: info.KubeletVersion,
		})
	}
}

// checkHosts also has each host note the images that it lacks. One that cannot takes no part, since it could keep them.
func (v *verification) checkHosts(ctx context.Context, r *engine.Run) []Check {
	s := v.fleet
	found := engine.Unreachable(s.Skipped.Where((*survey.Host).Present))
	nodes := s.Members().Where(func(h *survey.Host) bool { return s.Node(h.Facts.Name) != nil })
	if others := s.Present().Except(nodes.Has); len(others) > 0 {
		found = append(found, survey.About(finding.Errorf(survey.HostFinding, "it is not a node of the cluster").Next("run `slipway apply`"), others...))
	}
	if unlisted := v.unlisted(); len(unlisted) > 0 {
		found = append(found, finding.Warnf(survey.HostFinding, "these nodes are not verified, since no host that answers is theirs: %s",
			strings.Join(unlisted, ", ")).Next("list them in the file"))
	}

	task := agent.BorrowImages{Names: append([]string{v.Image}, v.Pull...)}
	task.Names = append(task.Names, rehearsalImages(s)...)
	failures := onEach(nodes, func(h *survey.Host) finding.List {
		if err := r.Tidy(ctx, survey.Hosts{h}, task); err != nil {
			return finding.List{finding.Errorf(survey.HostFinding, "it cannot take part").Quoting(err.Error()).Next("see `slipway doctor`")}
		}
		return nil
	})
	for i, h := range nodes {
		if failures[i] == nil {
			v.hosts = append(v.hosts, h)
		}
	}
	silent := s.Skipped.Where((*survey.Host).Present)
	detail := fmt.Sprintf("%d of %d answer, and are nodes", len(v.hosts), len(s.Present())+len(silent.Except((*survey.Host).Etcd)))
	if listed := len(s.EtcdHosts.Where((*survey.Host).Present)) + len(silent.Where((*survey.Host).Etcd)); listed > 0 {
		found = append(found, v.checkEtcdHosts()...)
		detail += fmt.Sprintf("; %d of %d etcd hosts answer, and their members work", len(v.etcdHosts), listed)
	}
	return []Check{judged(Hosts, detail, slices.Concat(found, s.CheckEtcdPlace(), gathered(nodes, failures)))}
}

func (v *verification) checkEtcdHosts() (found finding.List) {
	s := v.fleet
	for _, h := range s.EtcdHosts.Where((*survey.Host).Present) {
		member, _ := s.MemberOf(s.Cluster.Etcd, h) // only a voter's is looked at
		switch {
		case !s.EtcdVoters().Has(h):
			found = append(found, survey.About(finding.Errorf(survey.HostFinding, "it has no voting member of the cluster's etcd").Next("run `slipway apply`"), h))
		case member.Problem != "":
			found = append(found, survey.About(finding.Errorf("EtcdMemberDown", "its etcd member is down").Quoting(member.Problem), h))
		default:
			v.etcdHosts = append(v.etcdHosts, h)
		}
	}
	return found
}

func (v *verification) unlisted() []string {
	var names []string
	for _, node := range v.fleet.Unlisted() {
		names = append(names, node.Name)
	}
	return names
}

// returnImages runs after a failure or an interrupt too.
func (v *verification) returnImages(ctx context.Context, r *engine.Run) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), returnTimeout)
	defer cancel()
	if err := r.Tidy(ctx, v.fleet.Members(), agent.ReturnImages{}); err != nil {
		r.Warn(finding.Warnf(netprobe.Finding, "the images that were pulled for the test may still be there").Quoting(err.Error()).
			Next("the next `slipway verify` removes them"))
	}
}

// finish puts the checks in order, and hides the secrets that the hosts or the file may have brought into them.
func (v *verification) finish(_ context.Context, r *engine.Run, _ *engine.Result) error {
	secrets := redact.New()
	secrets.MeetSpec(v.fleet.Cluster.Spec)
	secrets.MeetText(string(r.Fleet.TextForHosts))
	made := v.result.Checks
	v.result.Checks, v.result.Passed = nil, true
	for _, name := range append([]Name{Hosts}, Optional()...) {
		check := Check{Name: name, Status: Skipped}
		if !v.skips(name) {
			check = made[slices.IndexFunc(made, func(c Check) bool { return c.Name == name })]
		}
		for i, f := range check.Findings {
			check.Findings[i] = r.ForOperator(f).Rewrite(secrets.Scrub)
		}
		v.result.Checks = append(v.result.Checks, check)
		v.result.Passed = v.result.Passed && check.Status != Failed
	}
	return nil
}

// onEach gives each host's findings, in the hosts' order.
func onEach(hosts survey.Hosts, try func(*survey.Host) finding.List) []finding.List {
	found := make([]finding.List, len(hosts))
	engine.Each(hosts, engine.AtOnce, func(i int, h *survey.Host) { found[i] = try(h) })
	return found
}

// gathered gives a finding that hosts share once.
func gathered(hosts survey.Hosts, found []finding.List) finding.List {
	var all finding.List
	for _, shared := range engine.Gather(hosts, found) {
		all = append(all, survey.About(shared.Finding, shared.Hosts...))
	}
	return all
}
