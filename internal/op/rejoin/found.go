package rejoin

import (
	"context"
	"crypto/rand"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
	"slipway/internal/node/ready"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// founder makes this host's member the whole of etcd, from a backup of its data alone.
type founder struct {
	*run
	archive *backup.Archive
	// pod is the member's as it is to run.
	pod *corev1.Pod
	// leaving are the URLs of the members that will be stopped first.
	leaving []string
}

func openFounder(ctx context.Context, archive *backup.Archive, options node.Options) (*founder, error) {
	n, err := open(ctx, options)
	if err != nil {
		return nil, err
	}
	f := &founder{run: &run{node: n}, archive: archive}
	if err := f.describe(); err != nil {
		n.Close(&err)
		return nil, err
	}
	return f, nil
}

func (f *founder) describe() (err error) {
	if f.spec, err = f.node.SpecOnDisk(); err != nil {
		return err
	}
	if held := f.archive.Node.Place; held != (backup.Place{Name: f.spec.Node.Name, Address: f.spec.Endpoint.AdvertiseAddress}) {
		return finding.Errorf("BackupFile", "%s has the data of the etcd member on %s", f.archive.Path, held.Name).Next("restore it on that host")
	}
	content, err := staticpod.Unheld(f.node.View(node.Preflight), f.spec.Layout, layout.Etcd)
	if err != nil {
		return err
	}
	old, err := render.ParseManifest(content)
	if err != nil {
		return err
	}
	// Its flags name no lost member any more, since slipway's own clients would ask those too.
	own := etcd.LocalOf(old)
	var alone []render.EtcdMember
	for _, url := range own.PeerURLs {
		alone = append(alone, render.EtcdMember{Name: own.Name, PeerURL: url})
	}
	f.pod = member.Joining(old, alone)
	return nil
}

// CheckFounding makes every check of Found. leaving are the URLs of the members that will be stopped first.
func CheckFounding(ctx context.Context, archive *backup.Archive, leaving []string, options node.Options) (err error) {
	options.Phase = node.Preflight // a single phase keeps no journal
	f, err := openFounder(ctx, archive, options)
	if err != nil {
		return err
	}
	defer f.node.Close(&err)
	f.leaving = leaving
	_, err = f.planChecks(ctx, f.node.View(node.Preflight))
	return err
}

// Found gives etcd a new identity and a later revision, and moves the old data aside. A control plane's other programs wait for Run.
// Only a recovery's own backup is taken on a host that has not left etcd. confirm comes before the first change.
func Found(ctx context.Context, archive *backup.Archive, options node.Options, confirm func() error) (err error) {
	f, err := openFounder(ctx, archive, options)
	if err != nil {
		return err
	}
	defer f.node.Close(&err)
	if archive.Path != node.RecoveryFile && !Waiting(f.spec.Layout) {
		return backup.ErrDataOnly(archive.Path)
	}
	steps := f.steps(confirm)
	if !f.spec.EtcdHost {
		return f.node.Run(ctx, steps)
	}
	if err := f.node.Complete(ctx, steps); err != nil {
		return err
	}
	return removeMarker(f.node)
}

// steps is the whole of Found. Nothing that runs is disturbed until the new data is there.
func (f *founder) steps(confirm func() error) []plan.Step {
	return plan.InOrder([]plan.Step{
		{Name: node.Preflight, Plan: plan.Then(f.planChecks, func(context.Context, plan.View) error { return confirm() })},
		{Name: "etcd/stage", Plan: f.planStage},
		{Name: phaseLeave + "/begin", Plan: f.planBegin},
		{Name: phaseLeave + "/hold", Plan: f.whileLeaving(plan.With(f.spec, planHold))},
		{Name: phaseLeave + "/stop", Plan: f.whileLeaving(plan.With(f.spec, planStop))},
		{Name: "etcd/swap", Plan: f.planSwap},
		{Name: node.PodPhase(layout.Etcd), Plan: f.whileLeaving(f.planStart)},
		{Name: phaseLeave + "/kubelet", Plan: f.whileLeaving(plan.With(f.spec, planStartKubelet))},
		ready.For(f.node, f.spec).Step(diagnose.Kubelet, phaseLeave+"/kubelet"),
		f.healthy(layout.Etcd),
		{Name: "etcd-join/record", Plan: f.planRecord},
		{Name: node.Finish, Plan: planNoFounding},
	})
}

// data is the same for each run with this backup, so that a later one keeps what an earlier one has restored.
func (f *founder) data(v plan.View) (backup.Data, error) {
	token, err := v.Remember("etcd-token:"+f.archive.ID, func() (string, error) { return rand.Text(), nil })
	return backup.Data{Member: etcd.LocalOf(f.pod), Token: token}, err
}

// whileLeaving passes over a step once the member has been started on the new data. Others may have joined it since.
func (f *founder) whileLeaving(planner plan.Planner) plan.Planner {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		data, err := f.data(v)
		if err != nil || data.InPlace() && !v.Owed(leaving) {
			return nil, err
		}
		return planner(ctx, v)
	}
}

func (f *founder) planChecks(ctx context.Context, v plan.View) ([]plan.Change, error) {
	data, err := f.data(v)
	if err != nil || data.InPlace() {
		return nil, err
	}
	if _, err := planLeaveChecks(ctx, v, f.spec); err != nil {
		return nil, err
	}
	ca, err := pki.ReadFile(v.ReadFile).Authority(f.spec.Cluster.CertificatesDir, pki.EtcdCA)
	if err != nil {
		return nil, err
	}
	found := member.RefuseBeside(ctx, f.spec.Program, ca, member.Others(ctx, v, f.spec, f.archive.Etcd.Members, f.leaving))
	if !data.Staged() { // the snapshot is unpacked, and then copied
		found = slices.Concat(found, check.Room(data.Member.DataDir, 2*f.archive.Etcd.Snapshot.Bytes))
	}
	return nil, v.Judge(found)
}

func (f *founder) planStage(_ context.Context, v plan.View) ([]plan.Change, error) {
	data, err := f.data(v)
	if err != nil {
		return nil, err
	}
	return member.PlanStage(data, f.archive), nil
}

// planBegin lets a recovery that is cut off find this host again. A restore by hand replaces any such recovery.
func (f *founder) planBegin(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if f.archive.Path != node.RecoveryFile {
		return planNoFounding(ctx, v)
	}
	return []plan.Change{plan.Action{Owes: []string{node.OwesFounding}}}, nil
}

func (f *founder) planSwap(_ context.Context, v plan.View) ([]plan.Change, error) {
	data, err := f.data(v)
	if err != nil {
		return nil, err
	}
	return append([]plan.Change{forgetEtcdData(f.spec.Layout)}, member.PlanSwap(data, f.pod, f.node.Started)...), nil
}

func (f *founder) planStart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return staticpod.Replacement{Spec: f.spec, Component: layout.Etcd, Pod: f.pod, NotInService: true, EndsHold: true}.Plan(ctx, v)
}
