package release

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
)

// Builders lists one kubeadm release for each minor that may have written the files of this control plane:
// its own, the next, and the one before, whose files an upgrade can leave in place.
func (r Release) Builders() []string {
	builders := []string{r.Kubernetes(), fmt.Sprintf("v1.%d.0", r.controlPlane.Minor()+1)}
	if before := r.controlPlane.Minor() - 1; before >= oldestMinor {
		builders = append(builders, fmt.Sprintf("v1.%d.0", before))
	}
	return builders
}

// KubeletBuilders is Builders for the kubelet's files, which may be as old as the kubelet is.
func (r Release) KubeletBuilders() []string {
	builders := r.Builders()
	for minor := max(r.kubelet.Minor(), oldestMinor); minor+1 < r.controlPlane.Minor(); minor++ {
		builders = append(builders, fmt.Sprintf("v1.%d.0", minor))
	}
	return builders
}

// TagOf is the tag of an image, or "" when it has none.
func TagOf(image string) string {
	name, _, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], "@")
	_, tag, _ := strings.Cut(name, ":")
	return strings.ReplaceAll(tag, "_", "+")
}

// compare passes over what vendors add to a version. known is false when either is none.
func compare(a, b string) (order int, known bool) {
	x, errX := version.ParseGeneric(a)
	y, errY := version.ParseGeneric(b)
	if errX != nil || errY != nil {
		return 0, false
	}
	return cmp.Or(cmp.Compare(x.Major(), y.Major()), cmp.Compare(x.Minor(), y.Minor()), cmp.Compare(x.Patch(), y.Patch())), true
}

// Older reports that a came before b. Like AtLeast, Same and Differ, it is false when either is no version.
func Older(a, b string) bool { order, _ := compare(a, b); return order < 0 }

// AtLeast reports that a is b or later.
func AtLeast(a, b string) bool { order, known := compare(a, b); return known && order >= 0 }

// Same reports two names of one version.
func Same(a, b string) bool { order, known := compare(a, b); return known && order == 0 }

// Differ reports two different versions.
func Differ(a, b string) bool { order, _ := compare(a, b); return order != 0 }

// MinorsBetween is how many minors to lies ahead of from, or 0 when either is no version.
func MinorsBetween(from, to string) int {
	x, errX := version.ParseGeneric(from)
	y, errY := version.ParseGeneric(to)
	if errX != nil || errY != nil {
		return 0
	}
	return int(y.Minor()) - int(x.Minor())
}

// Stability says how finished a release is.
type Stability int

// The stabilities.
const (
	Stable Stability = iota
	Candidate
	Experimental
)

var (
	candidateSuffix    = regexp.MustCompile(`^rc(\.\d+)?$`)
	experimentalSuffix = regexp.MustCompile(`^(alpha|beta|rc)`)
)

// Stability judges the control plane's version. A vendor's suffix does not make a release unstable.
func (r Release) Stability() Stability {
	switch suffix := r.controlPlane.PreRelease(); {
	case candidateSuffix.MatchString(suffix):
		return Candidate
	case experimentalSuffix.MatchString(suffix):
		return Experimental
	}
	return Stable
}

// Removes reports whether the control plane no longer has what a release such as "1.32" removes.
func (r Release) Removes(removedIn string) bool {
	order, known := compare(removedIn, r.Minor())
	return known && order <= 0
}

// EtcdPatch is the release that etcd's upgrade guide asks for before a version or tag leaves its minor.
// It is "" for one that is late enough.
func EtcdPatch(from string) string {
	for _, patch := range []string{"3.5.32", "3.6.11"} {
		if order, _ := compare(from, patch); order < 0 && MinorsBetween(from, patch) == 0 {
			return patch
		}
	}
	return ""
}

// EtcdFirst is the EtcdPatch on the way between two versions or tags, or "" when there is none to pass through.
func EtcdFirst(from, to string) string {
	if MinorsBetween(from, to) < 1 {
		return ""
	}
	return EtcdPatch(from)
}

// OldestProbedEtcd is the first release that serves /livez and /readyz, which the kubelet asks.
const OldestProbedEtcd = "3.5.11"

// EtcdTagOf is the image tag of an etcd release.
func EtcdTagOf(version string) string { return version + "-0" }

// NextMinor is the label of the minor after the control plane's, and the release of it to assume without a lookup.
// Both are empty when that minor has no row.
func (r Release) NextMinor() (label, assumed string) {
	next := r.controlPlane.Minor() + 1
	if next > newestMinor {
		return "", ""
	}
	return fmt.Sprintf("stable-1.%d", next), newestOf(next)
}

// WithKubelet is the same release with another kubelet. A text that is no version changes nothing.
func (r Release) WithKubelet(kubelet string) Release {
	if parsed, err := parse(kubelet); err == nil {
		r.kubelet = parsed
	}
	return r
}

// Emulates is the earlier minor that an API server says it acts as, such as "1.36", or "". Before 1.33 it said so in place of its own.
func Emulates(info apiversion.Info) string {
	acts := "1." + strings.TrimSuffix(cmp.Or(info.EmulationMinor, info.Minor), "+")
	if MinorsBetween(acts, info.GitVersion) < 1 {
		return ""
	}
	return acts
}

// NewestOfMinor is the newest known release of the minor so many after a version's, or "" when that minor has no row.
func NewestOfMinor(from string, ahead int) string {
	parsed, err := version.ParseGeneric(from)
	if err != nil || int(parsed.Minor())+ahead > newestMinor {
		return ""
	}
	return newestOf(parsed.Minor() + uint(ahead))
}

// KubeletFallsBehind reports a kubelet that a control plane of that version would not support.
func KubeletFallsBehind(kubelet, controlPlane string) bool {
	return MinorsBetween(kubelet, controlPlane) > 3
}

// EtcdPatchBefore is the etcd release through which a cluster must pass on its way up to this minor, or "".
func (r Release) EtcdPatchBefore() string {
	if r.controlPlane.Minor() <= oldestMinor {
		return ""
	}
	return EtcdFirst(rowFor(r.controlPlane.WithMinor(r.controlPlane.Minor()-1)).etcd, r.EtcdTag())
}
