package shutdown

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/service"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node/objects"
	"slipway/internal/pki"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// StartFinding names a start that has not brought the whole cluster back.
const StartFinding = "StartUnfinished"

const (
	// apiTimeout allows for an API server that starts before etcd has its quorum, and that the kubelet then holds back.
	apiTimeout    = 5 * time.Minute
	quorumTimeout = 2 * time.Minute
	// tryTimeout is how long one control plane gets before the next is tried.
	tryTimeout = 15 * time.Second
)

// start is one run of Start.
type start struct {
	// expired has the certificates of each stopped host that has any.
	expired    map[*survey.Host][]string
	invitation *steps.Invitation
	// before is read once the API answers. It stays nil if the cluster has no such record.
	before *Before
}

// Start undoes Stop. It goes on without the hosts that do not answer, and fails at the end if there are any.
func Start(ctx context.Context, file *config.File, options engine.Options) (engine.Result, error) {
	st := &start{invitation: steps.NewInvitation()}
	return engine.Verb{Command: condition.Start, SkipUnreachable: true, Rescues: true, Plan: st.plan, Finish: finishStart}.Run(ctx, file, options)
}

func (st *start) plan(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	var plan engine.Plan
	if s.Cluster == nil {
		return plan, survey.NoCluster(s.Fleet)
	}
	if err := session.Judge(refuseStrangers(s, s.Cluster.Identity)); err != nil {
		return plan, err
	}
	stopped := kubeletsOf(s).Where((*survey.Host).Stopped)
	if len(stopped) == 0 && s.Answers() {
		if unproved, err := Record.Read(ctx, s.Cluster.API); err != nil || unproved == nil {
			return plan, err
		}
	}
	var err error
	if st.expired, err = engine.AskEach(ctx, session, stopped, agent.ListExpired{}); err != nil {
		return plan, err
	}

	if !s.Answers() && s.ServersDisplaced() {
		return st.planElsewhere(s, stopped), nil
	}

	// The members of etcd start side by side, since none works before most do.
	if etcdHosts := stopped.Except(isNode); len(etcdHosts) > 0 {
		plan.Add(etcdHosts, engine.AtOnce, st.startStep(s))
		plan.AddForCluster(engine.NewStep("wait", "wait until etcd has its quorum").Doing(engine.Call(awaitQuorum)))
	}
	plan.Add(stopped.Where(isNode).Where((*survey.Host).RunsControlPlane), engine.AtOnce, st.startStep(s))
	plan.AddForCluster(engine.NewStep("wait", "wait until the API answers").Doing(engine.Call(st.awaitAPI)))
	plan.Add(stopped.Except((*survey.Host).RunsControlPlane), engine.AtOnce, st.startStep(s))
	plan.Add(kubeletsOf(s).Where((*survey.Host).Present).Except(s.HasLostItsMember), engine.AtOnce, st.proofStep)
	plan.AddForCluster(engine.NewStep("wait", "wait until the workloads are as available as they were").Doing(engine.Call(st.awaitWorkloads)))
	plan.CleanUp = steps.Withdraw
	return plan, nil
}

// planElsewhere is for a cluster that has come up at new addresses. It waits for nothing, since only apply can bring the API back.
// A worker whose certificate has expired needs the API to start, and so waits for the next start.
func (st *start) planElsewhere(s *survey.Snapshot, stopped survey.Hosts) engine.Plan {
	var plan engine.Plan
	plan.Add(stopped.Where(func(h *survey.Host) bool { return h.RunsControlPlane() || len(st.expired[h]) == 0 }), engine.AtOnce, st.startStep(s))
	handOver := func(context.Context, *engine.Run, engine.Step) error {
		return finding.Errorf(StartFinding, "the hosts are started, but the cluster is not back, since they have new addresses").
			Quoting(s.ChangingAddresses()[0].Evidence...).Next("run `slipway apply`, and then the same command again")
	}
	plan.AddForCluster(engine.NewStep("wait", "leave the rest to apply, which moves the cluster to its new addresses").Doing(engine.Call(handOver)))
	return plan
}

func (st *start) startStep(s *survey.Snapshot) func(*survey.Host) engine.Step {
	return func(h *survey.Host) engine.Step {
		step := engine.NewStep("start", "start its kubelet, which starts its pods")
		task := agent.Start{Cluster: s.Fleet.File.Cluster}
		expired := st.expired[h]
		if len(expired) > 0 {
			step.Summary = "renew its certificates, then " + step.Summary
			step.Changes = []engine.Change{{Text: "expired: " + strings.Join(expired, ", ")}}
		}
		if len(expired) == 0 || h.RunsControlPlane() {
			return step.Doing(engine.Perform(task))
		}
		return step.Doing(engine.PerformWith(task, st.completeRenewal))
	}
}

// completeRenewal gives a worker what it needs to ask for a certificate, since it has no key to sign one.
func (st *start) completeRenewal(ctx context.Context, r *engine.Run, task *agent.Start) (needed bool, err error) {
	if task.CA, err = clusterCA(r.Lead()); err != nil {
		return false, err
	}
	task.Token, err = st.invitation.Token(ctx, r)
	return true, err
}

func clusterCA(lead *survey.Host) ([]byte, error) {
	admin, err := clientcmd.Load(lead.Facts.AdminConf)
	if err != nil {
		return nil, err
	}
	cluster, _, err := pki.Current(admin)
	if err != nil {
		return nil, err
	}
	return cluster.CertificateAuthorityData, nil
}

// awaitQuorum only warns. The control planes start in any case, since nothing could recover a cluster that still counts as stopped.
func awaitQuorum(ctx context.Context, r *engine.Run, _ engine.Step) error {
	if lacksMembers(r.Snapshot) {
		return nil
	}
	err := wait.Until(ctx, quorumTimeout, func(ctx context.Context) error {
		for _, h := range kubeletsOf(r.Snapshot).Except(isNode) {
			if health, _ := r.ReadEtcd(ctx, h); health.HasQuorum() { // a member that does not answer is in no quorum
				return nil
			}
		}
		return errors.New("no etcd host sees one")
	})
	if err != nil && ctx.Err() == nil {
		r.Warn(finding.Warnf(StartFinding, "etcd has no quorum after %s; the control planes are started all the same", quorumTimeout))
	}
	return ctx.Err()
}

// awaitMember is the proof of an etcd host. One that was cut off while it joined or left has no member to prove.
func awaitMember(ctx context.Context, r *engine.Run, step engine.Step) error {
	err := wait.Until(ctx, quorumTimeout, func(ctx context.Context) error {
		health, err := r.ReadEtcd(ctx, r.Lead())
		if member, unlisted := r.Snapshot.MemberOf(health, step.On); unlisted == nil && member.Problem != "" {
			return errors.New(member.Problem)
		}
		return err
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(StartFinding, "its etcd member does not work after %s", quorumTimeout).Quoting(err.Error()).
		Next("see `slipway doctor`, and run the same command again")
}

func (st *start) awaitAPI(ctx context.Context, r *engine.Run, step engine.Step) error {
	s := r.Snapshot
	if len(s.Serving()) == 0 { // every control plane is lost
		return s.NeedCluster()
	}
	err := wait.Until(ctx, apiTimeout, func(ctx context.Context) error {
		var silence []error
		for _, h := range s.Serving() {
			err := follow(ctx, r, h)
			if err == nil {
				return nil
			}
			silence = append(silence, survey.About(finding.From(err)[0], h))
		}
		if lacksMembers(s) {
			return wait.Stop(errors.Join(silence...))
		}
		return errors.Join(silence...)
	})
	if err != nil && ctx.Err() == nil {
		return errNoAPI(ctx, r, err)
	}
	if err != nil {
		return err
	}
	if st.before, err = Record.Read(ctx, r.API()); err != nil {
		return err
	}
	if st.before != nil {
		r.Note(step, "the API answers; "+st.before.Operator+" stopped the cluster at "+st.before.Time.Format(time.RFC3339))
	}
	return announceCA(ctx, r)
}

func follow(ctx context.Context, r *engine.Run, h *survey.Host) error {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	if err := r.Follow(ctx, h); err != nil {
		return err
	}
	_, err := r.API().Raw(ctx, "/readyz")
	return err
}

// missing are the hosts that should have started, and did not answer.
func missing(s *survey.Snapshot) survey.Hosts { return s.Skipped.Where((*survey.Host).Present) }

// lacksMembers reports that the hosts which answer are too few for a quorum.
func lacksMembers(s *survey.Snapshot) bool {
	lost := len(missingMembers(s))
	return !s.Answers() && lost > 0 && lost >= len(kubeletsOf(s).Where(hasMember))
}

// missingMembers goes by the roles in the file, since these hosts cannot tell.
func missingMembers(s *survey.Snapshot) survey.Hosts {
	if kubeletsOf(s).Except(isNode).Any(hasMember) || !kubeletsOf(s).Any(hasMember) {
		return missing(s).Where((*survey.Host).Etcd)
	}
	return missing(s).ControlPlanes()
}

func errNoAPI(ctx context.Context, r *engine.Run, cause error) error {
	s := r.Snapshot
	failure := finding.Errorf(StartFinding, "the control planes that answer were started, but the API has not come back").
		Quoting(strings.Split(cause.Error(), "\n")...)
	if lacksMembers(s) {
		return failure.Next("switch on %s, and run the same command again; if they are gone for good, run `slipway etcd recover` first",
			missingMembers(s).Labels())
	}
	for _, h := range kubeletsOf(s).Where(hasMember) {
		health, _ := r.ReadEtcd(ctx, h) // doctor says why a member does not answer
		if health.HasQuorum() {
			break
		}
		if health != nil {
			lost := health.Findings("slipway")[0]
			return failure.Quoting(lost.Summary).Quoting(lost.Evidence...).Next("%s; then run the same command again", lost.Remedy)
		}
	}
	return failure.Next("run `slipway doctor` on the control planes, mend what it finds, and run the same command again")
}

// announceCA gives joining nodes the certificate of a CA that a control plane has extended. Otherwise it changes nothing.
func announceCA(ctx context.Context, r *engine.Run) error {
	content, err := clusterCA(r.Lead())
	if err != nil {
		return err
	}
	current, err := pki.ParseCerts(content)
	if err != nil {
		return err
	}
	return kube.Update(ctx, r.API(), objects.ClusterInfoPath(), func(info *corev1.ConfigMap) {
		edited, extended := info.DeepCopy(), false
		objects.EditClusterInfoCA(edited, func(announced []byte) []byte {
			old, _ := pki.ParseCerts(announced) // what cannot be read is not this run's to mend
			extended = len(old) > 0 && pki.Pin(old[0]) == pki.Pin(current[0]) && old[0].NotAfter.Before(current[0].NotAfter)
			return pki.Authority{Bundle: current}.Refresh(announced)
		})
		if extended {
			info.Data = edited.Data
		}
	})
}

// proofStep is followed by the engine's own proof of the node, its API server and its member.
func (st *start) proofStep(h *survey.Host) engine.Step {
	if !isNode(h) {
		return engine.NewStep("prove", "wait until its etcd member works").Doing(engine.Call(awaitMember))
	}
	step := engine.Step{Action: "prove", Summary: "wait until it is Ready, with the pods that were", Returns: true}
	step.Expects = append(step.Expects, func(own *corev1.Node) error {
		if st.before != nil && !slices.Contains(st.before.UnreadyNodes, own.Name) && !render.IsReady(own) {
			return errors.New(render.Readiness(own).Message)
		}
		return nil
	})
	return step.Doing(engine.Call(func(ctx context.Context, r *engine.Run, step engine.Step) error {
		return awaitPods(ctx, r, step, st.before)
	}))
}

// awaitWorkloads also covers the pods that were replaced while their node was away. The record stays for as long as a host is missing.
func (st *start) awaitWorkloads(ctx context.Context, r *engine.Run, _ engine.Step) error {
	if st.before == nil || len(missing(r.Snapshot)) > 0 {
		return nil
	}
	if !finding.Ignored(r.Ignored, service.WorkloadsFinding) {
		if err := r.Node(engine.Step{On: r.Lead()}).AwaitControllers(ctx); err != nil {
			return err
		}
		waiting := service.Wait{Workloads: st.before.Workloads, Timeout: r.Fleet.Rollout.DrainTimeout.Duration, What: "workloads that were stopped"}
		if err := waiting.Run(ctx, r.API()); err != nil {
			return err
		}
	}
	return r.API().Discard(ctx, Record.Path())
}

// finishStart renews the operator's kubeconfig, which may have expired with the rest.
func finishStart(_ context.Context, r *engine.Run, result *engine.Result) error {
	spec, found := config.StoredSpec(config.Facts{Offline: true}, r.Stored(), config.NodeRegistrationOptions{}, nil)
	if spec == nil {
		return found
	}
	result.KubernetesVersion = spec.Cluster.KubernetesVersion
	var err error
	if result.Kubeconfig, err = steps.WriteKubeconfig(r, spec.Cluster.ControlPlaneEndpoint, spec.Settings); err != nil {
		return err
	}
	if hosts := missing(r.Snapshot); len(hosts) > 0 {
		return finding.Errorf(StartFinding, "the cluster runs, but %s did not answer, and may still be stopped", hosts.Labels()).
			Next("switch each on, and run the same command again%s", survey.IfGone)
	}
	return nil
}
