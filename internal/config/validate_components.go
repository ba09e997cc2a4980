package config

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"slipway/internal/finding"
)

// kubelet checks the values in a KubeletConfiguration that stop a kubelet, or that contradict the cluster.
func (r report) kubelet(s *Spec, doc Document) {
	if rotates, set := s.Kubelet.Bool("rotateCertificates"); s.Balanced() && set && !rotates {
		r.fail("rotateCertificates", "is false, so a joining kubelet would wait for its certificate before it starts the load balancer that it needs for that",
			"remove it, or give the cluster a controlPlaneEndpoint of your own")
	}
	r.kubeletValues(doc)
	r.kubeletPairs(doc)
	r.kubeletAgainstCluster(s, doc)
}

// CheckKubelet reports the keys, types and values of a kubelet's own config file that would stop it.
func CheckKubelet(text []byte) finding.List {
	file, found := Load(KubeletKind, text)
	r := newReport(file, KubeletKind)
	r.kubeletValues(file.Kubelet)
	r.kubeletPairs(file.Kubelet)
	return append(found, r.findings().With(finding.Error)...)
}

// kubeletValues checks each value by itself.
func (r report) kubeletValues(doc Document) {
	r.choice(doc, "cgroupDriver", "systemd", "cgroupfs")
	r.choice(doc, "authorization.mode", "Webhook", "AlwaysAllow")
	r.choice(doc, "hairpinMode", "promiscuous-bridge", "hairpin-veth", "none")
	r.choice(doc, "cpuManagerPolicy", "none", "static")
	r.choice(doc, "memoryManagerPolicy", "None", "Static", "BestEffort")
	r.choice(doc, "topologyManagerPolicy", "none", "best-effort", "restricted", "single-numa-node")
	r.choice(doc, "topologyManagerScope", "container", "pod")
	r.choice(doc, "memorySwap.swapBehavior", "NoSwap", "LimitedSwap")
	r.choice(doc, "configMapAndSecretChangeDetectionStrategy", "Get", "Cache", "Watch")
	r.choice(doc, "logging.format", "text", "json")
	r.choice(doc, "tlsMinVersion", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13")
	for _, key := range []string{"port", "readOnlyPort", "healthzPort"} {
		r.between(doc, key, 0, 65535)
	}
	r.between(doc, "maxPods", 0, 1<<31-1)
	r.between(doc, "imageGCHighThresholdPercent", 0, 100)
	r.between(doc, "imageGCLowThresholdPercent", 0, 100)
	r.between(doc, "containerLogMaxFiles", 2, 1<<31-1)
	r.address(doc, "address")
	r.address(doc, "healthzBindAddress")
	if size := doc.String("containerLogMaxSize"); size != "" {
		r.quantity("containerLogMaxSize", size)
	}
	r.kubeletResources(doc)
}

func (r report) choice(doc Document, path string, allowed ...string) {
	oneOf(r, path, doc.String(strings.Split(path, ".")...), allowed...)
}

func (r report) between(doc Document, key string, low, high int64) {
	if value, set := doc.Int(key); set && (value < low || value > high) {
		r.fail(key, fmt.Sprintf("is %d, which is out of range", value), fmt.Sprintf("use a number from %d to %d", low, high))
	}
}

func (r report) address(doc Document, key string) {
	if value := doc.String(key); value != "" && !isIP(value) {
		r.fail(key, is(value, "which is not an IP address"), "write the address alone, without a port")
	}
}

func (r report) quantity(path, value string) {
	if quickToParse(value) {
		if parsed, err := resource.ParseQuantity(value); err == nil && parsed.Sign() >= 0 {
			return
		}
	}
	r.fail(path, is(value, "which is not a quantity"), "write it as in 250m, 512Mi or 2Gi, with no B and no space")
}

func (d Document) keys(key string) []string {
	values, _ := typed[map[string]any](d, []string{key})
	return slices.Sorted(maps.Keys(values))
}

func (r report) kubeletResources(doc Document) {
	for _, key := range []string{"systemReserved", "kubeReserved"} {
		for _, name := range doc.keys(key) {
			oneOf(r, item(key, clipped(name)), name, "cpu", "memory", "ephemeral-storage", "pid")
			r.quantity(item(key, clipped(name)), doc.String(key, name))
		}
	}
	for _, key := range []string{"evictionHard", "evictionSoft", "evictionMinimumReclaim"} {
		for _, signal := range doc.keys(key) {
			path, value := item(key, clipped(signal)), doc.String(key, signal)
			oneOf(r, path, signal, "memory.available", "allocatableMemory.available", "nodefs.available", "nodefs.inodesFree",
				"imagefs.available", "imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree", "pid.available")
			number, isPercent := strings.CutSuffix(value, "%")
			if !isPercent {
				r.quantity(path, value)
			} else if percent, err := strconv.ParseFloat(number, 64); err != nil || percent < 0 || percent > 100 {
				r.fail(path, is(value, "which is not a percentage"), "write it as in 10%, with no < before it")
			}
			if key == "evictionSoft" && value != "0%" && value != "100%" && doc.String("evictionSoftGracePeriod", signal) == "" {
				r.fail(path, "has no grace period, so the kubelet would not start", "add the same signal to evictionSoftGracePeriod")
			}
		}
	}
}

func (r report) kubeletPairs(doc Document) {
	const highKey, lowKey = "imageGCHighThresholdPercent", "imageGCLowThresholdPercent"
	high, highSet := doc.Int(highKey)
	low, lowSet := doc.Int(lowKey)
	path := highKey
	if !highSet {
		high, path = 85, lowKey
	}
	if !lowSet {
		low = 80
	}
	if low >= high {
		r.fail(path, fmt.Sprintf("leaves the low threshold (%d) not below the high one (%d), so the kubelet would not start", low, high), "set both, with "+lowKey+" the smaller")
	}
	total, _ := time.ParseDuration(doc.String("shutdownGracePeriod"))
	if critical, _ := time.ParseDuration(doc.String("shutdownGracePeriodCriticalPods")); critical > total {
		r.fail("shutdownGracePeriodCriticalPods", is(critical.String(), "longer than shutdownGracePeriod (%s), of which it is a part", total), "make shutdownGracePeriod at least as long")
	}
	if rotates, set := doc.Bool("rotateCertificates"); set && !rotates {
		r.warn("rotateCertificates", "is false, but is always written as true", "turn it off with a kubeletconfiguration patch if you must")
	}
}

func (r report) kubeletAgainstCluster(s *Spec, doc Document) {
	servers := doc.Strings("clusterDNS")
	for i, server := range servers {
		if !isIP(server) {
			r.fail(item("clusterDNS", i), is(server, "which is not an IP address"), "write one address in each item, or remove clusterDNS")
			return
		}
	}
	dns := s.DNSIP()
	if len(servers) > 0 && dns.IsValid() && !s.Cluster.DNS.Disabled && !slices.ContainsFunc(servers, func(server string) bool { return netip.MustParseAddr(server) == dns }) {
		r.warn("clusterDNS", is(strings.Join(servers, ","), "but the cluster's DNS Service gets %s", dns), "remove clusterDNS, unless a resolver of your own answers there")
	}
	defaults := s.kubeletDefaults()
	for _, expected := range []struct{ path, otherwise string }{
		{"clusterDomain", "pods search a domain that cluster DNS does not serve"},
		{"staticPodPath", "the kubelet does not see the control plane's manifests"},
		{"authentication.x509.clientCAFile", "the kubelet may not trust the API server"},
		{"authorization.mode", "whoever can authenticate can run commands in any pod"},
	} {
		keys := strings.Split(expected.path, ".")
		if value, want := doc.String(keys...), defaults.String(keys...); value != "" && value != want && strings.TrimRight(value, "/.") != want {
			r.warn(expected.path, is(value, "so %s", expected.otherwise), "remove it, or set it to "+quote(want))
		}
	}
	maxPods, _ := doc.Int("maxPods")
	for _, pod := range s.PodRanges() {
		mask, flag, err := s.nodeMask(pod)
		if hostBits := pod.Addr().BitLen() - mask; err == nil && s.allocatesPodRanges() && hostBits >= 0 && hostBits < 31 && maxPods > 1<<hostBits {
			r.warn("maxPods", fmt.Sprintf("is %d, more than the addresses in each node's /%d", maxPods, mask), "lower it, or set a shorter "+flag+" in controllerManager.extraArgs")
		}
	}
}

func (r report) kubeProxy(s *Spec, doc Document) {
	r.choice(doc, "mode", "iptables", "ipvs", "nftables")
	r.choice(doc, "detectLocalMode", "ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix")
	r.address(doc, "bindAddress")
	for _, key := range []string{"healthzBindAddress", "metricsBindAddress"} {
		value := doc.String(key)
		if host, port, err := net.SplitHostPort(value); value != "" && !isIP(value) && (err != nil || !isIP(host) || !isPort(port)) {
			r.fail(key, is(value, "which is not an IP address with a port"), "write it as in 0.0.0.0:10249")
		}
	}
	for i, text := range doc.Strings("nodePortAddresses") {
		if _, err := netip.ParsePrefix(text); err != nil && !slices.Contains([]string{"primary", "localhost", "all"}, text) {
			r.fail(item("nodePortAddresses", i), is(text, "which is not an address range"), "write it as in 192.0.2.0/24, or primary")
		}
	}
	own, pods := r.ranges("clusterCIDR", doc.String("clusterCIDR")), s.PodRanges()
	if len(own) > 0 && len(pods) > 0 && !slices.Equal(own, pods) {
		r.warn("clusterCIDR", is(doc.String("clusterCIDR"), "but %s is %s", podPath, quote(s.Cluster.Networking.PodSubnet)), "remove it, and it follows podSubnet")
	}
	if doc != nil && s.Cluster.Proxy.Disabled {
		r.warn("", "is not used, since proxy.disabled is true", "remove one of the two")
	}
}
