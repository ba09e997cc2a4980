package timer

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/plan"
)

// proxyFile has the proxy through which backups reach an object store. The other services talk only to the cluster.
// It is apart from the unit because a proxy's address may hold a password, and systemd shows a unit's settings to every user.
// It lies beside the unit because SELinux lets systemd read there.
const proxyFile = unitDir + BackupUnit + ".env"

// planProxy takes this command's own proxy, with which the store is tried. A shell without one leaves the file as it is,
// or gives a new one the proxy that the control plane was built with.
func planProxy(v plan.View, spec *config.Spec) []plan.Change {
	backups := spec.Settings.Backups
	if !spec.ControlPlane || backups == nil || !strings.HasPrefix(backups.To, config.S3Scheme) {
		return planNoProxy(v)
	}
	content := environmentFile(host.ProxyEnv())
	if content == nil && !v.Exists(proxyFile) {
		content = environmentFile(spec.Facts.ProxyEnv)
	}
	if content == nil {
		return nil
	}
	return []plan.Change{plan.File{Path: proxyFile, Content: content, Mode: 0o600, Secret: true}}
}

func planNoProxy(v plan.View) []plan.Change {
	if !v.Exists(proxyFile) {
		return nil
	}
	return []plan.Change{plan.File{Path: proxyFile, Remove: true, Secret: true}}
}

// environmentFile is nil if none of the variables is one that Go reads.
func environmentFile(variables []corev1.EnvVar) (content []byte) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	for _, variable := range variables {
		if slices.Contains([]string{"http_proxy", "https_proxy", "no_proxy"}, strings.ToLower(variable.Name)) {
			content = fmt.Appendf(content, "%s=\"%s\"\n", variable.Name, escape.Replace(variable.Value))
		}
	}
	return content
}
