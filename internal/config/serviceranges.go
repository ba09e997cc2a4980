package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/release"
)

const (
	// ServiceSubnetField is in the ClusterConfiguration, and ExtraServiceSubnetsField in the Settings.
	ServiceSubnetField       = servicePath
	ExtraServiceSubnetsField = "extraServiceSubnets"

	// NoBitmapGate ends the API servers' second record of the Services' addresses.
	NoBitmapGate    = "DisableAllocatorDualWrite"
	serviceCIDRGate = "MultiCIDRServiceAllocator"
)

// ExtraServiceRanges are those of the Settings.
func (s *Spec) ExtraServiceRanges() []netip.Prefix {
	var all []netip.Prefix
	for _, text := range s.Settings.ExtraServiceSubnets {
		if prefix, err := netip.ParsePrefix(text); err == nil { // validation reports the others
			all = append(all, prefix.Masked())
		}
	}
	return all
}

// AllServiceRanges are serviceSubnet's, and then the extra ones.
func (s *Spec) AllServiceRanges() []netip.Prefix {
	return slices.Concat(s.ServiceRanges(), s.ExtraServiceRanges())
}

// ServiceMasks are the shortest and the longest mask that a Service range of an address's family may have.
func ServiceMasks(address netip.Addr) (shortest, longest int) {
	return address.BitLen() - mostServiceBits, address.BitLen() - fewestServiceBits
}

// gateOf reads a feature gate from a component's flags.
func gateOf(args []Arg, gate string) (on, set bool) {
	for _, arg := range args {
		if arg.Name != "feature-gates" {
			continue
		}
		for pair := range strings.SplitSeq(arg.Value, ",") {
			name, text, _ := strings.Cut(pair, "=")
			value, err := strconv.ParseBool(strings.TrimSpace(text))
			if err == nil && strings.TrimPrefix(strings.TrimSpace(name), "kube:") == gate {
				on, set = value, true
			}
		}
	}
	return on, set
}

// serverRelease is the release that the API servers act as. A trial's is the stored version already.
func (s *Spec) serverRelease() release.Release {
	emulated, _ := ArgValue(s.Cluster.APIServer.ExtraArgs, "emulated-version")
	return s.Release.Emulating(strings.TrimPrefix(emulated, "kube="))
}

// WhyNoServiceCIDRs says what keeps the cluster from using ServiceCIDRs, and what to do first. Both are empty if nothing does.
func (s *Spec) WhyNoServiceCIDRs() (cause, remedy string) {
	if acting := s.serverRelease(); !acting.ServiceCIDRs() {
		return fmt.Sprintf("ServiceCIDRs came with Kubernetes %s, and the control plane acts as %s", release.ServiceCIDRsSince, acting.Minor()),
			"first upgrade to " + release.ServiceCIDRsSince + " or later, and end any trial"
	}
	manager := s.Cluster.ControllerManager.ExtraArgs
	for _, args := range [][]Arg{s.Cluster.APIServer.ExtraArgs, manager} {
		if on, set := gateOf(args, serviceCIDRGate); set && !on {
			return "the feature gate " + serviceCIDRGate + " is off", "first take it out of the extraArgs, and apply"
		}
	}
	controllers, set := ArgValue(manager, "controllers")
	listed := strings.Split(controllers, ",")
	const controller = "service-cidr-controller"
	if set && !slices.Contains(listed, controller) && (slices.Contains(listed, "-"+controller) || !slices.Contains(listed, "*")) {
		return "the controller manager does not run " + controller, "first turn it on in controllerManager.extraArgs, and apply"
	}
	return "", ""
}

// KeepsServiceBitmap reports API servers that also note each Service's address in a bitmap. It keeps the size that it was made with.
func (s *Spec) KeepsServiceBitmap() bool {
	if ended, set := gateOf(s.Cluster.APIServer.ExtraArgs, NoBitmapGate); set {
		return !ended
	}
	return s.serverRelease().ServiceBitmap()
}

// extraServiceRanges judges the Settings' ranges beside the cluster's other documents.
func (r report) extraServiceRanges(s *Spec) {
	r = r.about(SettingsKind)
	var earlier []netip.Prefix
	for i, text := range s.Settings.ExtraServiceSubnets {
		prefix, _ := netip.ParsePrefix(text) // whyNoServiceRange reports the zero value
		problem, remedy := whyNoServiceRange(prefix)
		if at := slices.IndexFunc(earlier, prefix.Overlaps); problem == "" && at >= 0 {
			problem, remedy = fmt.Sprintf("which overlaps %s, also in this list", earlier[at]), "keep the wider of the two"
		}
		// A file that is only being read need not name the cluster's other ranges.
		if problem == "" && (r.file.Cluster != nil || !s.Facts.Offline) {
			problem, remedy = r.whyRangeIsTaken(s, prefix)
		}
		if problem != "" {
			r.fail(item(ExtraServiceSubnetsField, i), is(text, "%s", problem), remedy)
			continue
		}
		earlier = append(earlier, prefix)
	}
	if cause, remedy := s.WhyNoServiceCIDRs(); cause != "" && len(earlier) > 0 {
		r.fail(ExtraServiceSubnetsField, "cannot be used: "+cause, remedy)
	}
}

func whyNoServiceRange(prefix netip.Prefix) (problem, remedy string) {
	shortest, longest := ServiceMasks(prefix.Addr())
	switch {
	case !prefix.IsValid() || prefix.Addr().Is4In6():
		return "which is not an address range", "write one range in each item, as in 10.112.0.0/16"
	case prefix != prefix.Masked():
		return "which does not start at the range's first address", fmt.Sprintf("write %s, or a longer mask", prefix.Masked())
	case !prefix.Addr().IsGlobalUnicast():
		return "whose addresses pods cannot dial", "choose a private range that nothing else uses"
	case prefix.Bits() < shortest || prefix.Bits() > longest:
		return "which is too large or too small for a Service range", fmt.Sprintf("use a mask from /%d to /%d", shortest, longest)
	}
	return "", ""
}

func (r report) whyRangeIsTaken(s *Spec, prefix netip.Prefix) (problem, remedy string) {
	const chooseFree = "choose a range that nothing else uses"
	services, pods := s.ServiceRanges(), s.PodRanges()
	if own := family(prefix.Addr()); len(services) > 0 && !slices.Contains(families(services), own) {
		return fmt.Sprintf("but %s has no %s range, so no Service could get such an address", servicePath, own), "take it out, or give " + servicePath + " an " + own + " range"
	}
	if at := slices.IndexFunc(services, prefix.Overlaps); at >= 0 {
		return fmt.Sprintf("which overlaps %s of %s", services[at], servicePath), "take it out if that holds it all, or else " + chooseFree
	}
	if at := slices.IndexFunc(pods, prefix.Overlaps); at >= 0 {
		return fmt.Sprintf("which overlaps the pod range %s", pods[at]), chooseFree
	}
	for _, host := range append(r.hostAddresses(s), s.SharedHosts()...) {
		if address, err := netip.ParseAddr(host); err == nil && prefix.Contains(address) {
			return fmt.Sprintf("which holds %s, an address of the cluster's hosts", address), chooseFree
		}
	}
	return "", ""
}

// SharedHosts are the names and addresses at which the config reaches the API and an external etcd. Some may be empty.
func (s *Spec) SharedHosts() []string {
	shared, _ := SplitEndpoint(s.Cluster.ControlPlaneEndpoint)
	hosts := append(s.Settings.userNames(), shared)
	if external := s.Cluster.Etcd.External; external != nil {
		for _, endpoint := range external.Endpoints {
			hosts = append(hosts, HostOf(endpoint))
		}
	}
	return hosts
}
