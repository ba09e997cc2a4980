package addon

import (
	"context"
	"slices"
	"strings"

	"github.com/coredns/corefile-migration/migration"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// CoreDNSMove is the running CoreDNS, on its way to the target's.
type CoreDNSMove struct {
	From, To string
	corefile string
}

// ReadCoreDNS returns nil when the cluster has no CoreDNS of kubeadm's.
func ReadCoreDNS(ctx context.Context, v plan.View, next *config.Spec) (*CoreDNSMove, error) {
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
	return &CoreDNSMove{number(render.MainContainer(pod).Image), number(next.Image(config.CoreDNSImage)), configMap.Data[render.CoreDNSKey]}, nil
}

// Backwards reports a running CoreDNS that is newer than the target, and so stays.
func (m CoreDNSMove) Backwards() bool { return release.Older(m.To, m.From) }

// migrate returns the Corefile for the new version. The library drops comments, so a file that
// needs no change stays as it is, and so does one that the library cannot follow.
func (m CoreDNSMove) migrate() (string, finding.List) {
	if m.From == m.To || m.Backwards() {
		return m.corefile, nil
	}
	const edit = "kubectl -n kube-system edit configmap coredns"
	notices, err := migration.Deprecated(m.From, m.To, m.corefile)
	migrated := m.corefile
	if err == nil && slices.ContainsFunc(notices, func(n migration.Notice) bool { return n.Severity != migration.SevNewDefault }) {
		migrated, err = migration.Migrate(m.From, m.To, m.corefile, true)
	}
	if err != nil {
		return m.corefile, finding.List{finding.Warnf("CoreDNSMigration", "the Corefile cannot be checked for CoreDNS %s, and stays as it is", m.To).
			Quoting(err.Error()).Next("compare it with CoreDNS's release notes: `%s`", edit)}
	}
	var found finding.List
	if migrated != m.corefile {
		found = append(found, finding.Warnf("CoreDNSMigration", "the Corefile is rewritten for CoreDNS %s, and the old one kept under %s", m.To, corefileBackupKey).
			Quoting(describe(notices)...))
	}
	if unknown, _ := migration.Unsupported(m.From, m.To, migrated); len(unknown) > 0 { // Deprecated took these versions
		found = append(found, finding.Warnf("CoreDNSUnsupportedPlugins", "parts of the Corefile are kept without a check for CoreDNS %s", m.To).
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

// CheckCorefile says what the upgrade would do to the Corefile.
func CheckCorefile(ctx context.Context, v plan.View, next *config.Spec) finding.List {
	move, err := ReadCoreDNS(ctx, v, next)
	if move == nil || err != nil { // the addon's own step reports a cluster that does not answer
		return nil
	}
	_, found := move.migrate()
	return found
}

// PlanCoreDNSUpgrade moves CoreDNS and its Corefile to the target's version.
func PlanCoreDNSUpgrade(ctx context.Context, v plan.View, next *config.Spec) ([]plan.Change, error) {
	move, err := ReadCoreDNS(ctx, v, next)
	if err != nil || move == nil {
		return nil, err
	}
	if move.Backwards() {
		v.Notef("CoreDNS stays at %s, which is newer than %s", move.From, move.To)
		return nil, nil
	}
	changes, err := PlanCoreDNS(ctx, v, next)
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
