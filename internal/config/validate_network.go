package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/finding"
)

const (
	servicePath = "networking.serviceSubnet"
	podPath     = "networking.podSubnet"
	// The API server's allocator takes at most this many host bits, and DNS needs the tenth address.
	mostServiceBits, fewestServiceBits = 20, 4
	// The controller manager cuts a pod range into at most 2^16 node ranges.
	mostNodeBits = 16
)

func family(addr netip.Addr) string { return string(FamilyOf(addr)) }

func families(prefixes []netip.Prefix) []string {
	names := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		names[i] = family(prefix.Addr())
	}
	return names
}

func (r report) networking(s *Spec) {
	n := s.Cluster.Networking
	if !isDNSName(n.DNSDomain) {
		r.fail("networking.dnsDomain", is(n.DNSDomain, "which is not a DNS name"), dnsNameRule)
	}
	services, pods := r.ranges(servicePath, n.ServiceSubnet), r.ranges(podPath, n.PodSubnet)
	if r.file.unreadable(ClusterKind, servicePath) {
		services = nil
	}
	for _, service := range services {
		length := service.Addr().BitLen()
		if hostBits := length - service.Bits(); hostBits > mostServiceBits || hostBits < fewestServiceBits {
			r.fail(servicePath, fmt.Sprintf("has %s, whose size the API server and cluster DNS cannot work with", service),
				fmt.Sprintf("use a mask from /%d to /%d", length-mostServiceBits, length-fewestServiceBits))
		}
	}
	if len(pods) == 0 {
		return
	}
	allocates := s.allocatesPodRanges()
	for _, pod := range pods {
		for _, service := range services {
			switch {
			case !pod.Overlaps(service):
			case pod.Bits() >= service.Bits() && allocates:
				r.fail(podPath, fmt.Sprintf("has %s, which lies inside the service range %s, so no node would get a pod range", pod, service), "choose ranges that do not overlap")
			default:
				r.warn(podPath, fmt.Sprintf("has %s, which overlaps the service range %s; a network plugin that picks pod addresses itself may give out a Service's", pod, service),
					"choose ranges that do not overlap")
			}
		}
	}
	// A family that is being added comes to the pods first.
	if len(services) > 0 && !slices.Equal(families(pods), families(services)) && s.Settings.PodRangeChange == nil {
		r.familiesDiffer(pods, services)
	}
	if allocates {
		r.nodeMasks(s, pods)
	}
}

func (r report) familiesDiffer(pods, services []netip.Prefix) {
	severity := finding.Warning
	if !slices.Contains(families(pods), family(services[0].Addr())) {
		severity = finding.Error // no pod could reach the API or DNS through their Services
	}
	r.add(severity, podPath, fmt.Sprintf("is %s, but %s is %s", strings.Join(families(pods), " then "), servicePath, strings.Join(families(services), " then ")),
		"give both the same IP families in the same order")
}

// ranges returns nil for a list that it reported.
func (r report) ranges(path, list string) []netip.Prefix {
	if list == "" {
		return nil
	}
	var prefixes []netip.Prefix
	for text := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(text)
		if err != nil || prefix.Addr().Is4In6() {
			r.fail(path, is(list, "which is not an address range"), "write it as in 10.244.0.0/16, or two with a comma and no space between them for dual stack")
			return nil
		}
		if prefix != prefix.Masked() {
			r.warn(path, fmt.Sprintf("has %s, which means the range %s", prefix, prefix.Masked()), "write the range's first address, or a longer mask")
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	if len(prefixes) > 2 || len(prefixes) == 2 && prefixes[0].Addr().Is4() == prefixes[1].Addr().Is4() {
		r.fail(path, is(list, "which has more than one range of an IP family"), "keep one range, or one IPv4 and one IPv6 range")
		return nil
	}
	return prefixes
}

func (s *Spec) allocatesPodRanges() bool {
	value, _ := ArgValue(s.Cluster.ControllerManager.ExtraArgs, "allocate-node-cidrs")
	allocates, err := strconv.ParseBool(value)
	return allocates || err != nil
}

const maskFlag = "node-cidr-mask-size"

// nodeMask returns the mask of each node's part of a pod range, and the flag that sets it.
func (s *Spec) nodeMask(pod netip.Prefix) (mask int, flag string, err error) {
	flag = maskFlag + "-" + strings.ToLower(family(pod.Addr()))
	for _, name := range []string{flag, maskFlag} {
		if value, set := ArgValue(s.Cluster.ControllerManager.ExtraArgs, name); set && value != "0" {
			mask, err = strconv.Atoi(value)
			return mask, name, err
		}
	}
	if pod.Addr().Is4() {
		return 24, flag, nil
	}
	return 64, flag, nil
}

func (r report) nodeMasks(s *Spec, pods []netip.Prefix) {
	const path = "controllerManager.extraArgs"
	set := func(flag string) bool {
		value, found := ArgValue(s.Cluster.ControllerManager.ExtraArgs, flag)
		return found && value != "0"
	}
	own := maskFlag + "-" + strings.ToLower(family(pods[0].Addr()))
	other := maskFlag + "-ipv6"
	if own == other {
		other = maskFlag + "-ipv4"
	}
	switch {
	case set(maskFlag) && (len(pods) == 2 || set(own) || set(other)):
		r.fail(item(path, maskFlag), "stops the controller manager in a dual-stack cluster, and beside a flag for one family",
			"use only "+maskFlag+"-ipv4 and "+maskFlag+"-ipv6")
		return
	case len(pods) == 1 && set(other):
		r.fail(item(path, other), "stops the controller manager, since "+podPath+" has no range of that family", "remove it, or use "+own)
	}
	for _, pod := range pods {
		mask, flag, err := s.nodeMask(pod)
		remedy := "change the range, or set " + flag + " in " + path
		switch nodeBits := mask - pod.Bits(); {
		case err != nil || mask < 0 || mask > pod.Addr().BitLen():
			value, _ := ArgValue(s.Cluster.ControllerManager.ExtraArgs, flag)
			r.fail(item(path, flag), is(value, "which is not the length of an %s mask", family(pod.Addr())), "write the number alone, as in \"24\"")
		case nodeBits < 0:
			r.fail(podPath, fmt.Sprintf("has %s, which is smaller than the /%d that each node gets", pod, mask), remedy)
		case nodeBits > mostNodeBits:
			r.fail(podPath, fmt.Sprintf("has %s, which is more than %d bits larger than the /%d that each node gets", pod, mostNodeBits, mask), remedy)
		case nodeBits == 0:
			r.warn(podPath, fmt.Sprintf("has %s, which at a /%d for each node leaves no pod range for a second node", pod, mask), remedy)
		}
	}
}

// addresses checks this node's addresses against the cluster's ranges.
func (r report) addresses(s *Spec, endpointPath string) {
	advertised, _ := netip.ParseAddr(s.Endpoint.AdvertiseAddress)
	r.outsideRanges(s, endpointPath+".advertiseAddress", advertised)
	nodeIPPath, addrs := item("nodeRegistration.kubeletExtraArgs", "node-ip"), nodeIPs(s.Node.KubeletExtraArgs)
	for _, addr := range addrs {
		if addr != advertised {
			r.outsideRanges(s, nodeIPPath, addr)
		}
	}
	if r.kind == InitKind {
		host, _ := SplitEndpoint(s.Cluster.ControlPlaneEndpoint)
		if shared, _ := netip.ParseAddr(host); shared != advertised {
			r.about(ClusterKind).outsideRanges(s, "controlPlaneEndpoint", shared)
		}
	}

	services := s.ServiceRanges()
	if len(services) == 0 {
		return
	}
	primary := family(services[0].Addr())
	if len(addrs) > 0 && family(addrs[0]) != primary {
		r.warn(nodeIPPath, fmt.Sprintf("starts with an %s address, but the cluster's first service range is %s", family(addrs[0]), primary), "put the "+primary+" address first")
	}
	if flag, set := ArgValue(s.Cluster.APIServer.ExtraArgs, "advertise-address"); set && s.ControlPlane {
		advertised, _ = netip.ParseAddr(flag)
	}
	reconciler, _ := ArgValue(s.Cluster.APIServer.ExtraArgs, "endpoint-reconciler-type")
	if !advertised.IsValid() || advertised.IsUnspecified() || family(advertised) == primary || reconciler == "none" {
		return
	}
	if r.kind == InitKind && (s.Place(ClusterKind, servicePath) != "" || r.file.unreadable(ClusterKind, servicePath)) {
		r.about(ClusterKind).fail(servicePath, fmt.Sprintf("starts with the %s range %s, but the API server's address %s is %s, so it would not start", primary, services[0], advertised, family(advertised)),
			fmt.Sprintf("put an %s range first, or advertise an %s address", family(advertised), primary))
	} else {
		r.fail(endpointPath+".advertiseAddress", is(advertised.String(), "but the cluster's serviceSubnet starts with an %s range, so the API server would not start", primary),
			"advertise an "+primary+" address, or for a new cluster start serviceSubnet with an "+family(advertised)+" range")
	}
}

// outsideRanges mostly warns: a node inside a range works until its address is given out.
func (r report) outsideRanges(s *Spec, path string, addr netip.Addr) {
	const remedy = "choose cluster ranges that the nodes' network does not use"
	for _, service := range s.AllServiceRanges() {
		switch {
		case !service.Contains(addr):
		case addr == s.APIServiceIP() || addr == s.DNSIP():
			r.fail(path, is(addr.String(), "which the service range %s reserves for the API or DNS", service), remedy)
		case s.KubeProxy.String("mode") == "nftables":
			r.fail(path, is(addr.String(), "inside the service range %s, where kube-proxy's nftables mode drops what no Service owns", service), remedy)
		default:
			r.warn(path, is(addr.String(), "inside the service range %s (serviceSubnet), so a Service may be given the same address", service), remedy)
		}
	}
	for _, pod := range s.PodRanges() {
		if pod.Contains(addr) {
			r.warn(path, is(addr.String(), "inside the pod range %s (podSubnet), so a pod may be given the same address", pod), remedy)
		}
	}
}
