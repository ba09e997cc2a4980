package config

import "path"

// PodNetwork is the pod network that slipway installs.
type PodNetwork string

// The choices.
const (
	NoPodNetwork PodNetwork = "none"
	Flannel      PodNetwork = "flannel"
)

const (
	// FlannelVersion is the release that new and upgraded clusters get.
	FlannelVersion = "v0.28.11"
	// DefaultFlannelImage is the one that flannel's project publishes.
	DefaultFlannelImage = "ghcr.io/flannel-io/flannel:" + FlannelVersion
	// DefaultPodSubnet is for a cluster with flannel that names none.
	DefaultPodSubnet = "10.244.0.0/16"
)

// RunsFlannel reports whether slipway keeps flannel in the cluster.
func (s *Spec) RunsFlannel() bool { return s.Settings.PodNetwork == Flannel }

// FlannelImage follows imageRepository.
func (s *Spec) FlannelImage() string { return s.Cluster.Mirrored(DefaultFlannelImage) }

// Mirrored is where the cluster gets an image that is not Kubernetes' own: from its imageRepository, if it names one.
func (c ClusterConfiguration) Mirrored(image string) string {
	if c.ImageRepository == "" || c.ImageRepository == DefaultImageRepository {
		return image
	}
	return c.ImageRepository + "/" + path.Base(image)
}

// DefaultProbeImage runs the pods that prove a pod network. It needs sh, httpd, wget and nslookup, as BusyBox has them.
const DefaultProbeImage = "docker.io/library/busybox:1.37"

// defaultPodSubnet gives flannel a range to divide.
func (s *Spec) defaultPodSubnet() {
	if s.RunsFlannel() && s.Cluster.Networking.PodSubnet == "" {
		s.Cluster.Networking.PodSubnet = DefaultPodSubnet
	}
}
