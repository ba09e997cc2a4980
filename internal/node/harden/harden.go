// Package harden plans the files, modes and owners that the security Settings need on a node.
package harden

import (
	"context"
	"os"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// EtcdAccount owns etcd's data on a hardened node.
const EtcdAccount = "etcd"

// auditPolicy says who changed what, and who read a Secret. It logs no bodies, which may hold credentials.
const auditPolicy = `# Written by slipway for the hardened profile. For a policy of your own, set audit-policy-file in apiServer.extraArgs.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  resources: [{resources: [secrets, serviceaccounts/token, pods/exec, pods/attach, pods/portforward]}]
- level: None
  verbs: [get, list, watch]
- level: None
  resources:
  - {resources: [events, nodes/status]}
  - {group: events.k8s.io}
  - {group: coordination.k8s.io}
  - {group: authorization.k8s.io}
  - {group: authentication.k8s.io}
- level: Metadata
`

// PlanPolicy writes the audit policy, if it is the one in use.
func PlanPolicy(_ context.Context, _ plan.View, spec *config.Spec) ([]plan.Change, error) {
	if file, _ := config.ArgValue(spec.Cluster.APIServer.ExtraArgs, config.AuditPolicyFlag); file != config.AuditPolicyFile || !spec.ControlPlane {
		return nil, nil
	}
	return []plan.Change{plan.File{Path: config.AuditPolicyFile, Content: []byte(auditPolicy), Mode: 0o600, Owes: []string{layout.APIServer}}}, nil
}

// PlanFirstKey gives a new cluster its encryption config.
func PlanFirstKey(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	file := config.EncryptionFile(spec.Cluster.CertificatesDir)
	if !spec.Cluster.OwnsEncryption() || v.Exists(file) {
		return nil, nil
	}
	none, err := encryption.Parse(nil)
	return []plan.Change{creds.PrivateFile(file, none.With(encryption.NewKey(), encryption.Identity()))}, err
}

// PlanTakeOver gives a running control plane slipway's encryption config, with just the keys that it has now.
// Every control plane can do so on its own; a key comes later, in stages.
func PlanTakeOver(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	file := config.EncryptionFile(spec.Cluster.CertificatesDir)
	running := staticpod.EncryptionFileOf(node.Manifest(v, spec.Layout, layout.APIServer))
	switch {
	case !spec.ControlPlane || !spec.Cluster.OwnsEncryption() || v.Exists(file) && (running == "" || running == file):
		return nil, nil
	case running == file || running == "" && spec.Settings.Progress().SecretsEncrypted:
		return nil, finding.Errorf("ComponentFile", "%s is missing, and the cluster's Secrets cannot be read without it", file).
			Next("copy it from another control plane, or from a backup")
	case running == "":
		none, err := encryption.Parse(nil)
		return []plan.Change{creds.PrivateFile(file, none.With(encryption.Identity()))}, err
	}
	content, err := v.ReadFile(running)
	return []plan.Change{creds.PrivateFile(file, content)}, err
}

// PlanModes closes the kubelet's files to all but root, and gives etcd's folder to its account. etcd itself still runs as root.
func PlanModes(ctx context.Context, v plan.View, spec *config.Spec) (changes []plan.Change, err error) {
	if !spec.Settings.Hardened() || spec.Layout.Windows() {
		return nil, nil
	}
	for _, file := range append(host.KubeletUnitFiles(ctx), spec.KubeletConfigFile()) {
		if info, err := os.Stat(file); err == nil && info.Mode().Perm()&^0o600 != 0 && !host.ReadOnly(file) {
			changes = append(changes, plan.Action{Name: "close " + file + " to all but root", Do: func(context.Context) error { return os.Chmod(file, 0o600) }})
		}
	}
	local, err := etcd.ReadLocal(v.ReadFile, spec.Layout)
	if err != nil || local == nil || spec.Gate(release.RootlessControlPlane) {
		return changes, err
	}
	accounts, err := staticpod.ReadAccounts(v)
	if err != nil {
		return nil, err
	}
	accounts, owner, err := accounts.With(EtcdAccount)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(local.DataDir); err == nil && info.Mode().Perm() == 0o700 {
		if uid, gid := host.OwnerOf(info); owner == (host.Owner{UID: int64(uid), GID: int64(gid)}) {
			return changes, nil
		}
	}
	return slices.Concat(changes, staticpod.PlanAccounts(accounts), []plan.Change{plan.Action{Name: "give " + local.DataDir + " to " + EtcdAccount, Do: func(context.Context) error {
		return staticpod.HandOver(render.Owner{Path: local.DataDir, Account: render.Account(owner), Mode: 0o700})
	}}}), nil
}

// servingPatience allows for an approver that has only just started.
const servingPatience = time.Minute

// WaitServing waits until the kubelet has its signed certificate. It only warns: the node works without, but for logs and exec.
func WaitServing(ctx context.Context, v plan.View, spec *config.Spec) error {
	if !spec.Settings.SignsKubelets() {
		return nil
	}
	if err := wait.Until(ctx, servingPatience, func(context.Context) error {
		_, err := os.Stat(kubelet.ServingCert(spec))
		return err
	}); err != nil && ctx.Err() == nil {
		v.Warn(finding.Warnf("KubeletServingCertificate", "the kubelet has no serving certificate after %s, so logs and exec fail on this node", servingPatience).
			Next("see `kubectl describe csr`, and `journalctl -u %s` on a control plane", timer.ApproverUnit))
	}
	return ctx.Err()
}

// Steps end the making or the changing of a node. spec is asked for only when they run.
func Steps(spec func(context.Context, plan.View) (*config.Spec, error)) []plan.Step {
	with := func(planner node.Planner) func(context.Context, plan.View) ([]plan.Change, error) {
		return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			known, err := spec(ctx, v)
			if err != nil {
				return nil, err
			}
			return planner(ctx, v, known)
		}
	}
	return []plan.Step{
		{Name: Phase + "/modes", Plan: with(PlanModes)},
		{Name: Phase + "/services", Plan: with(timer.PlanServices), Wait: func(ctx context.Context, v plan.View) error {
			known, err := spec(ctx, v)
			if err != nil {
				return err
			}
			return WaitServing(ctx, v, known)
		}},
	}
}

// Phase is the path of Steps.
const Phase = "settings"

// Known is for Steps, where the Spec is at hand.
func Known(spec *config.Spec) func(context.Context, plan.View) (*config.Spec, error) {
	return func(context.Context, plan.View) (*config.Spec, error) { return spec, nil }
}
