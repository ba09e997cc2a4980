// Package reset is `reset`.
package reset

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/balancer"
	"slipway/internal/node/member"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/timer"
	"slipway/internal/node/virtualip"
	"slipway/internal/plan"
)

// Options are the choices of reset that are not part of a config file.
type Options struct {
	node.Options
	// Kubeconfig is used to find the cluster's other etcd members.
	Kubeconfig string
	// MustLeaveEtcd stops the reset, before it changes anything, if the node's member cannot be removed.
	MustLeaveEtcd bool
	// Leaving is nil for a host that may stay in use.
	Leaving *Leaving
	// Confirm asks the operator a question.
	Confirm func(question string) bool
}

type run struct {
	Options
	reset config.ResetConfiguration
	facts config.Facts
	// spec and api are what describeNode found. Each may be nil.
	spec *config.Spec
	api  *kube.Client
}

// Run undoes init or join on this host, whichever tool ran it, or runs one phase of that. file.Reset must be set.
func Run(ctx context.Context, file *config.File, options Options) (err error) {
	if err := options.RequirePrivilege(file.Reset.IgnorePreflightErrors); err != nil {
		return err
	}
	r := &run{Options: options}
	// The node's own files know its runtime, even on a host with several.
	file.Reset.CRISocket = cmp.Or(file.Reset.CRISocket, node.Registration(host.Layout()).CRISocket)
	if r.facts, err = node.Facts(ctx, node.Need{Program: r.Program, Runtime: r.Runs("cleanup-node")}, file.Reset.CRISocket, ""); err != nil {
		return err
	}
	n, err := node.OpenHost(ctx, options.Options, node.Reset, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	var findings finding.List
	r.reset, findings = file.ResetConfig(r.facts)
	if err := n.View(node.Preflight).Judge(findings); err != nil {
		return err
	}
	r.reset.Force = r.reset.Force || r.DryRun
	// A mistaken folder is refused while the node is still whole.
	if _, err := r.planEmpty(r.reset.CertificatesDir); err != nil && r.Runs("cleanup-node") {
		return err
	}
	if err := r.checkQuorum(ctx, n.View(node.Preflight)); err != nil {
		return err
	}
	// Each step finds what it needs in files that only a later one removes, so a reset can be run again.
	return n.Complete(ctx, plan.Select([]plan.Step{
		{Name: node.Preflight, Plan: r.planPreflight},
		{Name: "remove-etcd-member/member", After: []string{node.Preflight}, Plan: r.planLeaveEtcd},
		{Name: "cleanup-node/stop", After: []string{"remove-etcd-member"}, Plan: r.planStop},
		{Name: "remove-etcd-member/data", After: []string{"cleanup-node"}, Plan: r.planEtcdData},
		{Name: "cleanup-node/leftovers", After: []string{"remove-etcd-member"}, Plan: r.planLeftovers},
		{Name: "cleanup-node/pod-network", After: []string{"cleanup-node/leftovers"}, Plan: planPodNetwork},
		{Name: "cleanup-node/network-policy", After: []string{"cleanup-node/leftovers"}, Plan: addon.PlanNoEnforcerRules},
		{Name: "cleanup-node/files", After: []string{"cleanup-node/pod-network"}, Plan: r.planFiles},
		{Name: "cleanup-node/firewall", After: []string{"cleanup-node/files"}, Plan: planFirewall},
		{Name: "cleanup-node/records", After: []string{"cleanup-node/files"}, Plan: planNoRecords},
	}, r.Runs))
}

func (r *run) isControlPlane(v plan.View) bool {
	return v.Exists(r.facts.Layout.Manifest(layout.Etcd)) || v.Exists(r.facts.Layout.Manifest(layout.APIServer))
}

// checkQuorum comes before the question, and before any single phase that would end this node's etcd.
func (r *run) checkQuorum(ctx context.Context, v plan.View) error {
	leaves := r.Runs("remove-etcd-member")
	if !r.isControlPlane(v) || !leaves && !r.Runs("cleanup-node") {
		return nil
	}
	r.spec, r.api = r.describeNode(ctx, v)
	if r.spec == nil || r.MustLeaveEtcd { // PlanLeave then refuses all this and more
		return nil
	}
	return v.Judge(member.CheckLoss(ctx, v, r.spec, r.api, leaves).Ignoring(r.reset.IgnorePreflightErrors))
}

func (r *run) planPreflight(_ context.Context, v plan.View) ([]plan.Change, error) {
	question := "This removes Kubernetes' pods, keys and settings from this host"
	if dir := etcdDataOnDisk(v, r.facts.Layout); dir != "" && r.Runs("remove-etcd-member") {
		question += ", and deletes its etcd data in " + dir
	}
	if r.reset.Force || r.Confirm(question+". Go on?") {
		return nil, nil
	}
	return nil, finding.Errorf("", "reset was not confirmed, and nothing was changed").Next("answer y, or pass --force")
}

func (r *run) planLeaveEtcd(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !r.isControlPlane(v) {
		return nil, nil
	}
	if r.spec == nil {
		v.Warn(finding.Warnf("EtcdMemberStays", "cannot tell which etcd member this node is").
			Next("if the cluster lives on, see `slipway etcd members` on another control plane"))
		return nil, nil
	}
	leave, err := member.PlanLeave(ctx, v, r.spec, r.api, r.MustLeaveEtcd)
	return slices.Concat(virtualip.PlanStepAside(v, r.facts.Layout), balancer.PlanDelist(v, r.spec, r.api), leave), err
}

// describeNode goes by the files that kubeadm writes too, since the node's state may be what is damaged. Without an API it returns no client.
func (r *run) describeNode(ctx context.Context, v plan.View) (*config.Spec, *kube.Client) {
	local := node.Local{Facts: r.facts, State: node.State{Node: node.Registration(r.facts.Layout)}}
	local.Endpoint, _ = node.Endpoint(r.facts.Layout)
	if found, err := local.FindConfig(ctx, v, node.Search{Kubeconfig: r.Kubeconfig, Everywhere: true}); err == nil {
		if spec, err := local.Spec(found.Stored); err == nil {
			return spec, found.API
		}
	}
	spec, err := local.Spec(node.StoredOnDisk(r.facts))
	if err != nil {
		return nil, nil
	}
	if !v.Exists(r.facts.Layout.Manifest(layout.APIServer)) {
		spec.Cluster.CertificatesDir = r.reset.CertificatesDir
	}
	return spec, nil
}

// etcdDataOnDisk is the data folder of the etcd that this node's manifest runs, or "".
func etcdDataOnDisk(v plan.View, l layout.Layout) string {
	return node.MountedFolder(v, l, layout.Etcd, "etcd-data")
}

// planEtcdData deletes only what a manifest proves to be this node's: the usual folder may be an external etcd's.
func (r *run) planEtcdData(_ context.Context, v plan.View) ([]plan.Change, error) {
	if dir := etcdDataOnDisk(v, r.facts.Layout); dir != "" {
		return r.planEmpty(dir)
	}
	if usual := r.facts.Layout.Path("/var/lib/etcd"); host.Exists(usual + "/member") {
		v.Warn(finding.Warnf("EtcdData", "%s holds etcd data that no manifest on this node claims, so it stays", usual).
			Next("if nothing else uses it, delete it before the next init or control-plane join"))
	}
	return r.planDataAside(), nil
}

// planDataAside deletes what a restore or a recovery has set aside on a control plane whose member has since moved to the etcd hosts.
func (r *run) planDataAside() (changes []plan.Change) {
	if r.spec == nil || !r.spec.ExternalEtcd() { // elsewhere, nothing shows whose data that is
		return nil
	}
	dir := r.facts.Layout.Path("/var/lib/etcd")
	if r.spec.HostedEtcd() {
		dir = r.spec.Settings.EtcdHosts.Members.DataDir
	}
	entries, _ := os.ReadDir(dir) // most nodes have no such folder
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "member.before-") && !strings.HasPrefix(entry.Name(), "member.removed-") {
			continue
		}
		aside := filepath.Join(dir, entry.Name())
		changes = append(changes, plan.Action{Name: "delete " + aside, Irreversible: true, Do: func(context.Context) error { return os.RemoveAll(aside) }})
	}
	return changes
}

// planStop goes on past a service manager or a runtime that is broken, which may be why reset is run.
func (r *run) planStop(_ context.Context, v plan.View) ([]plan.Change, error) {
	bestEffort := func(name, remedy string, do func(context.Context) error) plan.Action {
		return plan.Action{Name: name, Do: func(ctx context.Context) error {
			if err := do(ctx); err != nil && ctx.Err() == nil {
				v.Warn(finding.Warnf("", "cannot %s", name).Quoting(err.Error()).Next("%s", remedy))
			}
			return ctx.Err()
		}}
	}
	changes := append(timer.PlanRemoval(v), timer.PlanNoServices(v, r.facts.Layout)...)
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
			return cri.With(r.reset.CRISocket, func(runtime *cri.Runtime) error { return runtime.RemovePods(ctx) })
		}),
	), nil
}

func (r *run) planFiles(_ context.Context, v plan.View) ([]plan.Change, error) {
	l := r.facts.Layout
	var changes []plan.Change
	if !l.Windows() {
		// When this fails nothing is deleted: a volume that is still mounted holds a user's data.
		changes = append(changes, plan.Action{Name: "unmount what is below " + l.KubeletDir(), Do: func(context.Context) error {
			return host.UnmountBelow(l.KubeletDir(), r.reset.UnmountFlags...)
		}})
	}
	files := append(node.Journals(l), node.StatePath(l))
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
	if accounts, err := staticpod.ReadAccounts(v); err == nil && !l.Windows() {
		if without := accounts.WithoutRootless(); !bytes.Equal(without.Passwd, accounts.Passwd) || !bytes.Equal(without.Group, accounts.Group) {
			changes = append(changes, staticpod.PlanAccounts(without)...)
		}
	}
	return changes, nil
}

func (r *run) planEmpty(dir string) ([]plan.Change, error) {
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
