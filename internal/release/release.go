// Package release holds what differs between Kubernetes releases. It alone compares versions;
// other packages ask it for a named capability.
package release

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// Keys are the four versions that decide behaviour. Any of them may be empty.
type Keys struct {
	// ControlPlane is the target version. Empty means the kubeadm release.
	ControlPlane string
	// Kubelet is this node's kubelet. Empty means the control plane's version.
	Kubelet string
	// Etcd is the etcd image's tag. Empty, or a tag that is no version, means the default one.
	Etcd string
	// Kubeadm is the release to stand in for. Empty means the control plane's version, else the kubelet's, else Reference.
	Kubeadm string
}

// Release answers questions about one combination of versions. Make it with For.
type Release struct {
	controlPlane, kubelet, etcd, kubeadm *version.Version
}

// For resolves the keys. A minor newer than the last row is treated like that row, and Untested reports it.
func For(keys Keys) (Release, error) {
	var r Release
	var err error
	if r.kubeadm, err = supported(cmp.Or(keys.Kubeadm, keys.ControlPlane, keys.Kubelet, Reference)); err != nil {
		return Release{}, err
	}
	if r.controlPlane, err = supported(cmp.Or(keys.ControlPlane, r.Kubeadm())); err != nil {
		return Release{}, err
	}
	if r.kubelet, err = parse(cmp.Or(keys.Kubelet, r.Kubernetes())); err != nil {
		return Release{}, err
	}
	if r.etcd, err = version.ParseGeneric(keys.Etcd); err != nil || r.etcd.Major() != 3 {
		r.etcd = version.MustParseGeneric(r.EtcdTag())
	}
	return r, nil
}

func parse(text string) (*version.Version, error) {
	v, err := version.ParseSemantic(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a version such as %s", text, Reference)
	}
	return v, nil
}

func supported(text string) (*version.Version, error) {
	v, err := parse(text)
	if err == nil && !since(v, oldestMinor, 0) {
		return nil, fmt.Errorf("version %s is too old: %s are supported", text, Supported())
	}
	return v, err
}

// since ignores pre-release suffixes, so that a release candidate behaves like its release.
func since(v *version.Version, minor, patch uint) bool {
	return cmp.Or(cmp.Compare(v.Major(), 1), cmp.Compare(v.Minor(), minor), cmp.Compare(v.Patch(), patch)) >= 0
}

// Supported names the range of minors that have a row.
func Supported() string { return fmt.Sprintf("1.%d to 1.%d", oldestMinor, newestMinor) }

var labelPattern = regexp.MustCompile(`^((ci|release)/)?(stable|latest)(-\d+(\.(\d+))?)?$`)

// IsLabel reports whether text is a name such as "stable-1", which must be looked up to get a version.
func IsLabel(text string) bool { return labelPattern.MatchString(text) }

// LabelMinor returns the first release of the minor that a label such as "stable-1.33" names, or "" when it names none.
func LabelMinor(label string) string {
	if parts := labelPattern.FindStringSubmatch(label); parts != nil && parts[6] != "" {
		return "v1." + parts[6] + ".0"
	}
	return ""
}

// Normalize spells a version as "v1.34.3", without the "ci/" or "release/" that may lead it.
func Normalize(text string) (string, error) {
	v, err := parse(strings.TrimPrefix(strings.TrimPrefix(text, "ci/"), "release/"))
	if err != nil {
		return "", err
	}
	return "v" + v.String(), nil
}

// Kubernetes is the control plane's version, such as "v1.34.3".
func (r Release) Kubernetes() string { return "v" + r.controlPlane.String() }

// Kubelet is the kubelet's version.
func (r Release) Kubelet() string { return "v" + r.kubelet.String() }

// Kubeadm is the kubeadm release that slipway stands in for.
func (r Release) Kubeadm() string { return "v" + r.kubeadm.String() }

// Minor is the control plane's minor, such as "1.34".
func (r Release) Minor() string { return minorOf(r.controlPlane) }

// KubeadmMinor is the minor of the kubeadm release.
func (r Release) KubeadmMinor() string { return minorOf(r.kubeadm) }

func minorOf(v *version.Version) string { return fmt.Sprintf("%d.%d", v.Major(), v.Minor()) }

// Untested reports a control plane or kubeadm release newer than the last row.
func (r Release) Untested() bool {
	return since(r.controlPlane, newestMinor+1, 0) || since(r.kubeadm, newestMinor+1, 0)
}

func rowFor(v *version.Version) row {
	all := rows()
	found := all[0]
	for _, candidate := range all {
		if since(v, candidate.minor, candidate.patch) {
			found = candidate
		}
	}
	return found
}

// keepsEarlierEtcd reports that kubeadm gives an earlier control plane the last etcd that it knew for that minor.
// Only 1.34 does. Other releases give every target their own.
func (r Release) keepsEarlierEtcd() bool {
	return r.kubeadm.Minor() == 34 && r.controlPlane.Minor() < 34
}

// EtcdTag is the default etcd image tag.
func (r Release) EtcdTag() string {
	switch {
	case !r.keepsEarlierEtcd():
		return rowFor(r.kubeadm).etcd
	case since(r.kubeadm, 34, 2):
		return rowFor(r.controlPlane.WithPatch(math.MaxUint32)).etcd
	}
	return rowFor(r.controlPlane.WithPatch(0)).etcd
}

// CoreDNSTag is the default CoreDNS image tag.
func (r Release) CoreDNSTag() string { return rowFor(r.kubeadm).coreDNS }

// PauseTag is the sandbox image's tag.
func (r Release) PauseTag() string { return rowFor(r.kubeadm).pause }
