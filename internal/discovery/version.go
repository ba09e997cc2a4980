package discovery

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/release"
)

const (
	labelTimeout = 10 * time.Second
	labelFinding = "KubernetesVersionLabel"
)

// KubernetesVersion looks up the version that a label such as "stable-1.34" or "ci/latest" stands for.
func KubernetesVersion(ctx context.Context, label string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, labelTimeout)
	defer cancel()
	path := label
	if !strings.Contains(label, "/") {
		path = "release/" + label
	}
	base := strings.TrimSuffix(cmp.Or(os.Getenv(release.MirrorVariable), release.Server), "/")
	failure := finding.Errorf(labelFinding, "cannot look up the version that %q stands for", label).
		Next("name a version such as %s, or set %s to a mirror of dl.k8s.io", release.Reference, release.MirrorVariable)
	body, err := get(ctx, http.DefaultClient, base+"/"+path+".txt")
	if err != nil {
		return "", failure.Quoting(err.Error())
	}
	version, err := release.Normalize(strings.TrimSpace(string(body)))
	if err != nil {
		return "", failure.Quoting("the answer is not a version")
	}
	return version, nil
}

// TargetVersion is KubernetesVersion as init applies it. A plain "stable" stays within the minor of the kubeadm
// release, and when that minor cannot be looked up, as on a machine with no way out, the release itself is used.
func TargetVersion(ctx context.Context, label string, standIn release.Release) (string, finding.List) {
	ownMinor := "stable-" + standIn.KubeadmMinor()
	if label == "stable" || label == "stable-1" {
		label = ownMinor
	}
	version, err := KubernetesVersion(ctx, label)
	switch {
	case err == nil:
		return version, nil
	case label != ownMinor || ctx.Err() != nil:
		return "", finding.From(err)
	}
	warnings := finding.From(err).Ignoring([]string{labelFinding})
	warnings[0].Summary += ", so " + standIn.Kubeadm() + " is used"
	return standIn.Kubeadm(), warnings
}
