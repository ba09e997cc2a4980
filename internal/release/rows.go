package release

// Reference is the kubeadm release that slipway stands in for when nothing names another.
const Reference = "v1.37.2"

// Where Kubernetes publishes its releases, and the environment variable that names a mirror in its place.
const (
	Server         = "https://dl.k8s.io"
	MirrorVariable = "SLIPWAY_RELEASE_MIRROR"
)

// The Kubernetes minors that have a row.
const (
	oldestMinor = 31
	newestMinor = 37
)

// kubeadm's own feature gates.
const (
	ControlPlaneKubeletLocalMode     = "ControlPlaneKubeletLocalMode"
	EtcdLearnerMode                  = "EtcdLearnerMode"
	NodeLocalCRISocket               = "NodeLocalCRISocket"
	PublicKeysECDSA                  = "PublicKeysECDSA"
	RootlessControlPlane             = "RootlessControlPlane"
	WaitForAllControlPlaneComponents = "WaitForAllControlPlaneComponents"
)

// row holds the image tags from one patch release up to the next row.
type row struct {
	minor, patch         uint
	etcd, coreDNS, pause string
}

// rows is in ascending order.
func rows() []row {
	return []row{
		{31, 0, "3.5.15-0", "v1.11.1", "3.10"},
		{31, 1, "3.5.15-0", "v1.11.3", "3.10"},
		{31, 14, "3.5.24-0", "v1.11.3", "3.10"},
		{32, 0, "3.5.16-0", "v1.11.3", "3.10"},
		{32, 10, "3.5.24-0", "v1.11.3", "3.10"},
		{33, 0, "3.5.21-0", "v1.12.0", "3.10"},
		{33, 6, "3.5.24-0", "v1.12.0", "3.10"},
		{34, 0, "3.6.4-0", "v1.12.1", "3.10.1"},
		{34, 2, "3.6.5-0", "v1.12.1", "3.10.1"},
		{35, 0, "3.6.6-0", "v1.13.1", "3.10.1"},
		{36, 0, "3.6.8-0", "v1.14.2", "3.10.2"},
		{37, 0, "3.7.0-0", "v1.14.6", "3.10.2"},
	}
}

// stage is what a feature gate is in one kubeadm minor.
type stage int

const (
	absent stage = iota // not added yet
	off
	on
	locked  // always on, and may still be named
	builtIn // always on, and may no longer be named
	dropped // gone with its feature
)

// gateRow has one stage for each minor from oldestMinor to newestMinor.
type gateRow struct {
	name   string
	stages [newestMinor - oldestMinor + 1]stage
}

func gateRows() []gateRow {
	return []gateRow{
		{ControlPlaneKubeletLocalMode, [...]stage{off, off, on, on, locked, builtIn, builtIn}},
		{EtcdLearnerMode, [...]stage{on, locked, builtIn, builtIn, builtIn, builtIn, builtIn}},
		{NodeLocalCRISocket, [...]stage{absent, off, off, on, on, locked, builtIn}},
		{PublicKeysECDSA, [...]stage{off, off, off, off, off, off, dropped}},
		{RootlessControlPlane, [...]stage{off, off, off, off, off, off, off}},
		{WaitForAllControlPlaneComponents, [...]stage{off, off, on, locked, builtIn, builtIn, builtIn}},
	}
}
