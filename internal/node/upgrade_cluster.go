package node

import (
	"context"
	"slices"
	"strings"

	"github.com/coredns/corefile-migration/migration"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// planStoredConfig moves the cluster's version on. slipway's settings change only when their kubeadm release is left behind.
func (u *upgradeRun) planStoredConfig(ctx context.Context, v plan.View) ([]plan.Change, error) {
	next := u.roll.spec
	changes, err := kube.Apply(ctx, v, render.KubeadmConfig(next)...)
	if err != nil || next.Settings.KubeadmVersion == u.current.Settings.KubeadmVersion {
		return changes, err
	}
	// This node may have opted out of settings that hold for the others.
	shared, findings := config.StoredSpec(u.local.Facts, u.stored, next.Node, &next.Endpoint)
	if shared == nil {
		return nil, findings
	}
	shared.Settings.KubeadmVersion = next.Settings.KubeadmVersion
	settings, err := planRendered(ctx, v, shared, render.SlipwayConfig)
	return append(changes, settings...), err
}

func (u *upgradeRun) planStoredKubelet(ctx context.Context, v plan.View) ([]plan.Change, error) {
	spec := *u.roll.spec
	var err error
	if spec.KubeletProvided, err = userWritten(ctx, v, render.KubeletConfigName); err != nil {
		return nil, err
	}
	return planRendered(ctx, v, &spec, render.KubeletConfigMap)
}

// userWritten reports a stored component config that must not be marked as generated: kubeadm would then drop its settings.
func userWritten(ctx context.Context, v plan.View, name string) (bool, error) {
	stored, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(name))
	return stored != nil && stored.Annotations[render.AnnotationConfigHash] != render.ConfigHash(stored.Data), err
}

// planBootstrapRights leaves cluster-info itself alone.
func planBootstrapRights(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	info, err := render.ClusterInfo(spec, nil)
	if err != nil {
		return nil, err
	}
	return kube.Apply(ctx, v, slices.Concat(render.BootstrapRBAC(spec), info[1:])...)
}

// addon holds an addon back until every API server runs the new version, so the last control plane upgrades it.
func (u *upgradeRun) addon(name string, result *UpgradeResult, planner specPlanFunc) planFunc {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		next := u.roll.spec
		if !next.ControlPlane {
			return nil, nil
		}
		var survey check.Survey
		if err := kube.Retry(ctx, apiTimeout(next), func(ctx context.Context) (err error) {
			survey, err = check.TakeSurvey(ctx, u.client, next.Endpoint.BindPort)
			return err
		}); err != nil {
			return nil, err
		}
		result.Behind = slices.DeleteFunc(survey.Behind(next.Release.Kubernetes()), func(node string) bool {
			return node == next.Node.Name && u.runs(phaseControlPlane)
		})
		if len(result.Behind) > 0 {
			v.Notef("%s waits until these control planes are upgraded too: %s", name, list(result.Behind))
			return nil, nil
		}
		return planner(ctx, v, next)
	}
}

func planKubeProxyUpgrade(ctx context.Context, v plan.View, next *config.Spec) ([]plan.Change, error) {
	running, err := v.Object(ctx, string(kube.DaemonSets.System().Named(render.KubeProxyName)))
	if err != nil || running == nil { // the cluster does without it
		return nil, err
	}
	spec := *next
	if spec.KubeProxyProvided, err = userWritten(ctx, v, render.KubeProxyName); err != nil {
		return nil, err
	}
	return planKubeProxy(ctx, v, &spec)
}

// coreDNSMove is the running CoreDNS, on its way to the target's.
type coreDNSMove struct{ from, to, corefile string }

// readCoreDNS returns nil when the cluster has no CoreDNS of kubeadm's.
func readCoreDNS(ctx context.Context, v plan.View, next *config.Spec) (*coreDNSMove, error) {
	deployment, err := kube.Read[appsv1.Deployment](ctx, v, kube.Deployments.System().Named(render.CoreDNSName))
	if err != nil || deployment == nil || next.Cluster.DNS.Disabled {
		return nil, err
	}
	configMap, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(render.CoreDNSName))
	if err != nil || configMap == nil {
		return nil, err
	}
	number := func(image string) string {
		version, _, _ := strings.Cut(strings.TrimPrefix(release.TagOf(image), "v"), "-")
		return version
	}
	pod := &corev1.Pod{Spec: deployment.Spec.Template.Spec}
	pod.Name = render.CoreDNSName
	return &coreDNSMove{number(render.MainContainer(pod).Image), number(next.Image(config.CoreDNSImage)), configMap.Data[render.CoreDNSKey]}, nil
}

func (m coreDNSMove) backwards() bool { return release.Older(m.to, m.from) }

// migrate returns the Corefile for the new version. The library drops comments, so a file that
// needs no change stays as it is, and so does one that the library cannot follow.
func (m coreDNSMove) migrate() (string, finding.List) {
	if m.from == m.to || m.backwards() {
		return m.corefile, nil
	}
	const edit = "kubectl -n kube-system edit configmap coredns"
	notices, err := migration.Deprecated(m.from, m.to, m.corefile)
	migrated := m.corefile
	if err == nil && slices.ContainsFunc(notices, func(n migration.Notice) bool { return n.Severity != migration.SevNewDefault }) {
		migrated, err = migration.Migrate(m.from, m.to, m.corefile, true)
	}
	if err != nil {
		return m.corefile, finding.List{finding.Warnf("CoreDNSMigration", "the Corefile cannot be checked for CoreDNS %s, and stays as it is", m.to).
			Quoting(err.Error()).Next("compare it with CoreDNS's release notes: `%s`", edit)}
	}
	var found finding.List
	if migrated != m.corefile {
		found = append(found, finding.Warnf("CoreDNSMigration", "the Corefile is rewritten for CoreDNS %s, and the old one kept under %s", m.to, corefileBackupKey).
			Quoting(describe(notices)...))
	}
	if unknown, _ := migration.Unsupported(m.from, m.to, migrated); len(unknown) > 0 { // Deprecated took these versions
		found = append(found, finding.Warnf("CoreDNSUnsupportedPlugins", "parts of the Corefile are kept without a check for CoreDNS %s", m.to).
			Quoting(describe(unknown)...).Next("compare them with CoreDNS's release notes: `%s`", edit))
	}
	return migrated, found
}

func describe(notices []migration.Notice) []string {
	lines := make([]string, len(notices))
	for i, notice := range notices {
		lines[i] = notice.ToString()
	}
	return lines
}

const corefileBackupKey = "Corefile-backup"

func checkCorefile(ctx context.Context, v plan.View, next *config.Spec) finding.List {
	move, err := readCoreDNS(ctx, v, next)
	if move == nil || err != nil { // the addon's own step reports a cluster that does not answer
		return nil
	}
	_, found := move.migrate()
	return found
}

func planCoreDNSUpgrade(ctx context.Context, v plan.View, next *config.Spec) ([]plan.Change, error) {
	move, err := readCoreDNS(ctx, v, next)
	if err != nil || move == nil {
		return nil, err
	}
	if move.backwards() {
		v.Notef("CoreDNS stays at %s, which is newer than %s", move.from, move.to)
		return nil, nil
	}
	changes, err := planCoreDNS(ctx, v, next)
	migrated, _ := move.migrate()
	if err != nil || migrated == move.corefile {
		return changes, err
	}
	// First, so that no new pod meets the old file.
	rewrite, err := kube.Edit(ctx, v, kube.ConfigMaps.System().Named(render.CoreDNSName), func(configMap *corev1.ConfigMap) {
		configMap.Data[render.CoreDNSKey], configMap.Data[corefileBackupKey] = migrated, move.corefile
	})
	return append(rewrite, changes...), err
}
