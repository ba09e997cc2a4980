package release

import "k8s.io/apimachinery/pkg/util/version"

// ServiceCIDRsSince is the first minor that has ServiceCIDRs, for messages.
const ServiceCIDRsSince = "1.33"

// Emulating is the release for a control plane with --emulated-version. A value that names no minor changes nothing.
func (r Release) Emulating(minor string) Release {
	if emulated, err := version.ParseGeneric(minor); err == nil {
		r.controlPlane = emulated
	}
	return r
}

// ServiceCIDRs reports API servers that, by default, take the Services' ranges from ServiceCIDR objects.
func (r Release) ServiceCIDRs() bool { return since(r.controlPlane, 33, 0) }

// ServiceBitmap reports API servers that, by default, also keep the older bitmap of the Services' addresses.
func (r Release) ServiceBitmap() bool { return !since(r.controlPlane, 34, 0) }
