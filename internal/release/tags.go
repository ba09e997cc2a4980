package release

import (
	"fmt"
	"regexp"
)

// Tags are those of the images whose versions are kubeadm's choice.
type Tags struct {
	Etcd    string `json:"etcd"`
	CoreDNS string `json:"coreDNS"`
	Pause   string `json:"pause"`
}

func (t Tags) String() string {
	return fmt.Sprintf("etcd %s, CoreDNS %s and pause %s", t.Etcd, t.CoreDNS, t.Pause)
}

var tagPattern = regexp.MustCompile(`^v?\d+\.\d+[\w.-]{0,100}$`)

// Valid reports that each of the three is an image tag that starts with a version.
func (t Tags) Valid() bool {
	return tagPattern.MatchString(t.Etcd) && tagPattern.MatchString(t.CoreDNS) && tagPattern.MatchString(t.Pause)
}

// BundledTags has the tags of bundles' images, by the bundles' Kubernetes versions.
type BundledTags map[string]Tags

// Tags are those of the kubeadm release's bundle where there is one, since its images may be the only ones in reach, and else the rows'.
// assumed says that they are an earlier release's, because this one is later than any known of its minor.
func (r Release) Tags(bundled BundledTags) (tags Tags, assumed bool) {
	tags, held := bundled[r.Kubeadm()]
	if !held {
		return Tags{r.EtcdTag(), r.CoreDNSTag(), r.PauseTag()}, since(r.kubeadm, r.knownMinor(), newestPatch(r.knownMinor())+1)
	}
	if r.keepsEarlierEtcd() {
		tags.Etcd = r.EtcdTag()
	}
	return tags, false
}

// LastKnown is the newest known release of the kubeadm release's minor, or of the last minor that has a row.
func (r Release) LastKnown() string { return newestOf(r.knownMinor()) }

func (r Release) knownMinor() uint {
	if since(r.kubeadm, newestMinor, 0) {
		return newestMinor
	}
	return r.kubeadm.Minor()
}
