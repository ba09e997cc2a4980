package staticpod

import (
	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// WithOwnMember is a control plane's Spec with a member that stands in for the etcd hosts'. version is theirs, or "" for the config's.
// The member is of the same minor. Within that it takes an image that the host is likely to have.
func WithOwnMember(spec *config.Spec, version string) *config.Spec {
	own := spec.WithEtcdAt(nil)
	tag := release.TagOf(own.Image(layout.Etcd))
	if release.MinorsBetween(version, tag) == 0 {
		if own.Cluster.Etcd.Local.ImageTag == "" {
			return own
		}
		return WithEtcdTag(own, tag)
	}
	bundled := ""
	for _, tags := range spec.Facts.BundledTags {
		if release.MinorsBetween(version, tags.Etcd) == 0 && !release.Older(tags.Etcd, bundled) {
			bundled = tags.Etcd
		}
	}
	if bundled != "" {
		return WithEtcdTag(own, bundled)
	}
	return WithEtcdTag(own, release.EtcdTagOf(version))
}
