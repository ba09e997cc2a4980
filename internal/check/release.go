package check

import (
	"fmt"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/release"
)

// EndOfLifeCheck names the finding of EndOfLife.
const EndOfLifeCheck = "EndOfLife"

// EndOfLife warns of a control plane whose minor gets no more fixes.
func EndOfLife(r release.Release, now time.Time) finding.List {
	day, ended := r.EndOfLife(now)
	if !ended {
		return nil
	}
	next := "get a newer slipway, and with it a minor that is maintained"
	if oldest := release.OldestMaintained(now); oldest != "" {
		next = "use " + oldest + " or later"
	}
	return finding.List{finding.Warnf(EndOfLifeCheck, "Kubernetes %s reached its end of life on %s, and gets no more security fixes", r.Minor(), day.Format(time.DateOnly)).
		Next("%s; a running cluster gets there one minor at a time, starting with `slipway upgrade plan`", next)}
}

// Unknown says what this build does not know of a node's release: an error for a minor, and a warning for the tags of a patch release.
func Unknown(spec *config.Spec) finding.List {
	if spec.Release.Untested() {
		return unknownMinor(spec)
	}
	return assumedTags(spec)
}

// UnknownMinor is what Unknown says of a minor, as a warning. It is for the commands that do not set a node's version.
func UnknownMinor(spec *config.Spec) finding.List {
	return unknownMinor(spec).Ignoring([]string{kubernetesVersionCheck})
}

func unknownMinor(spec *config.Spec) finding.List {
	r := spec.Release
	if !r.Untested() {
		return nil
	}
	tags, assumed := spec.Tags()
	images := fmt.Sprintf("image tags: the bundle's are used, %s", tags)
	if assumed {
		images = fmt.Sprintf("image tags: not known, so %s are assumed; installing from a bundle brings the right ones", tags)
	}
	version := r.Kubernetes()
	if version != r.Kubeadm() {
		version += " with kubeadm " + r.Kubeadm()
	}
	gaps := []string{
		images,
		"removed flags and gates: not known, so compare extraArgs and featureGates with the release notes",
		"kubeadm's manifests, objects and own gates: not known, so they are as in " + r.LastKnown(),
		"end of life: not known, so there will be no warning of it",
	}
	return finding.List{finding.Errorf(kubernetesVersionCheck, "this build knows Kubernetes %s, and not %s", release.Supported(), version).
		At(spec.Place(config.ClusterKind, "kubernetesVersion")).
		Next("use a newer slipway; or pass --ignore-preflight-errors=%s to init, join, upgrade or a fleet's apply, and go on with these gaps:\n- %s",
			kubernetesVersionCheck, strings.Join(gaps, "\n- "))}
}

// assumedTags is silent where the tags decide no more than the pause image, which the runtime chooses anyway.
func assumedTags(spec *config.Spec) finding.List {
	tags, assumed := spec.Tags()
	if !assumed || !spec.ControlPlane {
		return nil
	}
	var open []string
	if local := spec.Cluster.Etcd.Local; local != nil && local.ImageTag == "" {
		open = append(open, "etcd "+tags.Etcd)
	}
	if dns := spec.Cluster.DNS; !dns.Disabled && dns.ImageTag == "" {
		open = append(open, "CoreDNS "+tags.CoreDNS)
	}
	if open == nil {
		return nil
	}
	r := spec.Release
	return finding.List{finding.Warnf("ImageTags", "%s is later than this build knows, so the image tags of %s are assumed: %s",
		r.Kubeadm(), r.LastKnown(), strings.Join(append(open, "pause "+tags.Pause), ", ")).
		Next("these serve for a patch release; for its own, run `slipway install` with a bundle of %s first, or use a newer slipway", r.Kubeadm())}
}
