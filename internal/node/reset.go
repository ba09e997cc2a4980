package node

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// ResetOptions are the choices of reset that are not part of a config file.
type ResetOptions struct {
	Options
	// Kubeconfig is used to find the cluster's other etcd members.
	Kubeconfig string
	// Confirm asks the operator a question.
	Confirm func(question string) bool
}

type resetRun struct {
	ResetOptions
	reset config.ResetConfiguration
	facts config.Facts
}

// Reset undoes init or join on this host, whichever tool ran it, or runs one phase of that. file.Reset must be set.
func Reset(ctx context.Context, file *config.File, options ResetOptions) error {
	if err := options.requirePrivilege(file.Reset.IgnorePreflightErrors); err != nil {
		return err
	}
	r := &resetRun{ResetOptions: options}
	// The node's own files know its runtime, even on a host with several.
	file.Reset.CRISocket = cmp.Or(file.Reset.CRISocket, registrationOnDisk(host.Layout()).CRISocket)
	var err error
	if r.facts, err = Facts(ctx, Need{Program: r.Program, Runtime: r.runs("cleanup-node")}, file.Reset.CRISocket, ""); err != nil {
		return err
	}
	session, err := options.open(r.facts.Layout, "", "")
	if err != nil {
		return err
	}
	defer session.unlock()
	var findings finding.List
	r.reset, findings = file.ResetConfig(r.facts)
	if err := session.View(phasePreflight).Judge(findings); err != nil {
		return err
	}
	// A mistaken folder is refused while the node is still whole.
	if _, err := r.planEmpty(r.reset.CertificatesDir); err != nil && r.runs("cleanup-node") {
		return err
	}
	// Each step finds what it needs in files that only a later one removes, so a reset can be run again.
	return session.run(ctx, plan.Select([]plan.Step{
		{Name: phasePreflight, Plan: r.planPreflight},
		{Name: "remove-etcd-member/member", After: []string{phasePreflight}, Plan: r.planLeaveEtcd},
		{Name: "cleanup-node/stop", After: []string{"remove-etcd-member"}, Plan: r.planStop},
		{Name: "remove-etcd-member/data", After: []string{"cleanup-node"}, Plan: r.planEtcdData},
		{Name: "cleanup-node/files", After: []string{"remove-etcd-member"}, Plan: r.planFiles},
	}, r.runs))
}

func (r *resetRun) planPreflight(_ context.Context, v plan.View) ([]plan.Change, error) {
	question := "This removes Kubernetes' pods, keys and settings from this host"
	if dir := etcdDataOnDisk(v, r.facts.Layout); dir != "" && r.runs("remove-etcd-member") {
		question += ", and deletes its etcd data in " + dir
	}
	if r.reset.Force || r.DryRun || r.Confirm(question+". Go on?") {
		return nil, nil
	}
	return nil, finding.Errorf("", "reset was not confirmed, and nothing was changed").Next("answer y, or pass --force")
}

// How long reset waits for an API server: it is often run because there is none.
const resetAPIPatience = 5 * time.Second

func (r *resetRun) planLeaveEtcd(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !v.Exists(r.facts.Layout.Manifest(layout.Etcd)) && !v.Exists(r.facts.Layout.Manifest(layout.APIServer)) {
		return nil, nil
	}
	spec, client := r.describeNode(ctx)
	if spec == nil {
		v.Warn(finding.Warnf("EtcdMemberStays", "cannot tell which etcd member this node is").
			Next("if the cluster lives on, see `slipway etcd members` on another control plane"))
		return nil, nil
	}
	leave, err := planRemoveEtcdMember(ctx, v, spec, client)
	return append(planDelist(v, spec, client), leave...), err
}

// describeNode does without the API, and then returns no client.
func (r *resetRun) describeNode(ctx context.Context) (*config.Spec, *kube.Client) {
	l := r.facts.Layout
	local := Local{Facts: r.facts, State: State{Node: registrationOnDisk(l)}}
	local.Endpoint, _ = endpointOnDisk(l)
	if client, err := kube.FromFile(r.Kubeconfig); err == nil {
		ctx, cancel := context.WithTimeout(ctx, resetAPIPatience)
		defer cancel()
		if stored, err := Stored(ctx, client); err == nil {
			if spec, err := local.Spec(stored); err == nil {
				return spec, client
			}
		}
	}
	spec, err := local.Spec(config.Stored{Cluster: "apiVersion: " + config.V1beta4 + "\nkind: " + config.ClusterKind})
	if err != nil {
		return nil, nil
	}
	spec.Cluster.CertificatesDir = r.reset.CertificatesDir
	return spec, nil
}

// etcdDataOnDisk is the data folder of the etcd that this node's manifest runs, or "".
func etcdDataOnDisk(v plan.View, l layout.Layout) string {
	return mountedFolder(v, l, layout.Etcd, "etcd-data")
}

// planEtcdData deletes only what a manifest proves to be this node's: the usual folder may be an external etcd's.
func (r *resetRun) planEtcdData(_ context.Context, v plan.View) ([]plan.Change, error) {
	if dir := etcdDataOnDisk(v, r.facts.Layout); dir != "" {
		return r.planEmpty(dir)
	}
	if usual := r.facts.Layout.Path("/var/lib/etcd"); exists(usual + "/member") {
		v.Warn(finding.Warnf("EtcdData", "%s holds etcd data that no manifest on this node claims, so it stays", usual).
			Next("if nothing else uses it, delete it before the next init or control-plane join"))
	}
	return nil, nil
}

// planStop goes on past a service manager or a runtime that is broken, which may be why reset is run.
func (r *resetRun) planStop(_ context.Context, v plan.View) ([]plan.Change, error) {
	bestEffort := func(name, remedy string, do func(context.Context) error) plan.Action {
		return plan.Action{Name: name, Do: func(ctx context.Context) error {
			if err := do(ctx); err != nil && ctx.Err() == nil {
				v.Warn(finding.Warnf("", "cannot %s", name).Quoting(err.Error()).Next("%s", remedy))
			}
			return ctx.Err()
		}}
	}
	changes := planNoAutoRenewal(v)
	for i, change := range changes {
		if action, is := change.(plan.Action); is {
			changes[i] = bestEffort(action.Name, "run it yourself, once systemd answers", action.Do)
		}
	}
	return append(changes,
		bestEffort("stop the kubelet", "stop it yourself, if it runs", func(ctx context.Context) error {
			service, err := host.Kubelet()
			if err != nil {
				return err
			}
			return service.Stop(ctx)
		}),
		bestEffort("remove the pods", "start the container runtime and run reset again", func(ctx context.Context) error {
			return withRuntime(r.reset.CRISocket, func(runtime *cri.Runtime) error { return runtime.RemovePods(ctx) })
		}),
	), nil
}

func (r *resetRun) planFiles(_ context.Context, v plan.View) ([]plan.Change, error) {
	l := r.facts.Layout
	var changes []plan.Change
	if !l.Windows() {
		// When this fails nothing is deleted: a volume that is still mounted holds a user's data.
		changes = append(changes, plan.Action{Name: "unmount what is below " + l.KubeletDir(), Do: func(context.Context) error {
			return host.UnmountBelow(l.KubeletDir(), r.reset.UnmountFlags...)
		}})
	}
	files, _ := filepath.Glob(journalPath(l, "*")) // the pattern is well formed
	files = append(files, statePath(l))
	for _, name := range []string{layout.AdminConf, layout.SuperAdminConf, layout.KubeletConf, layout.BootstrapKubeletConf, layout.ControllerManagerConf, layout.SchedulerConf} {
		files = append(files, l.Kubeconfig(name))
	}
	for _, path := range files {
		changes = append(changes, plan.File{Path: path, Remove: true, Secret: true})
	}
	dirs := []string{l.ManifestsDir(), r.reset.CertificatesDir, l.KubeletDir()}
	if r.reset.CleanupTmpDir {
		dirs = append(dirs, l.KubernetesDir()+"/tmp")
	}
	for _, dir := range dirs {
		emptied, err := r.planEmpty(dir)
		if err != nil {
			return nil, err
		}
		changes = append(changes, emptied...)
	}
	if accounts, err := readAccounts(v); err == nil && !l.Windows() {
		if without := accounts.WithoutRootless(); !bytes.Equal(without.Passwd, accounts.Passwd) || !bytes.Equal(without.Group, accounts.Group) {
			changes = append(changes, planAccounts(without)...)
		}
	}
	return changes, nil
}

func (r *resetRun) planEmpty(dir string) ([]plan.Change, error) {
	l := r.facts.Layout
	holds := func(inner string) bool {
		// Rel knows that Windows ignores case and takes either slash.
		below, err := filepath.Rel(dir, inner)
		return err == nil && below != "." && filepath.IsLocal(below)
	}
	if holds(l.KubernetesDir()) || holds(l.StateDir()) {
		return nil, finding.Errorf("", "will not empty %s, which holds more than Kubernetes' files", dir).Next("check --cert-dir and etcd's data folder")
	}
	if entries, err := os.ReadDir(dir); len(entries) == 0 && (err == nil || os.IsNotExist(err)) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "empty " + dir, Irreversible: true, Do: func(context.Context) error { return host.EmptyDir(dir) }}}, nil
}
