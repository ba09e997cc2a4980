package netprobe

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// Result is what a test saw. Each list of findings is empty if that part went well.
type Result struct {
	// Started are the nodes on which a pod ran, and Reported those whose pod has tried all that it was asked to.
	Started, Reported []string
	// NotRun is about pods that lacked their image, or that a kubelet turned away. That says nothing of the network.
	NotRun finding.List
	// Stuck is about the other pods that did not do their work.
	Stuck                 finding.List
	Traffic, Service, DNS finding.List
	Policy                PolicyResult
	// Left warns of a namespace that could not be removed.
	Left finding.List
}

// Findings gives only the first cause: Services travel between pods, and DNS through a Service.
func (r Result) Findings() finding.List {
	first := r.Traffic
	if first == nil {
		first = r.Service
	}
	if first == nil {
		first = r.DNS
	}
	return slices.Concat(r.NotRun, r.Stuck, first, r.Policy.Found, r.Left)
}

func (r *Result) addObstacles(obstacles []obstacle, image string) {
	add := func(to *finding.List, summary, remedy string, causes ...cause) {
		var evidence []string
		for _, o := range obstacles {
			if slices.Contains(causes, o.cause) {
				evidence = append(evidence, o.node+": "+strings.TrimSpace(o.says))
			}
		}
		if evidence != nil {
			*to = append(*to, finding.Errorf(Finding, "%s on %d node(s)", summary, len(evidence)).Quoting(evidence...).Next("%s", remedy))
		}
	}
	add(&r.NotRun, "the test pod's image "+image+" cannot be had",
		"apply a bundle that this slipway has made, which has the image; "+
			"or give `verify` or `doctor --network` a BusyBox that the nodes can pull, with --network-image", noImage)
	add(&r.NotRun, "the kubelet turned the test pod away", "make room for two pods on those nodes", turnedAway)
	add(&r.Stuck, "the test pod did not run",
		"see the kubelet and the pod network's own pod on those nodes, and run the same command again", starting, ended)
}

// reportOf is "" until a client has tried everything.
func reportOf(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if ended := container.State.Terminated; ended != nil && strings.HasSuffix(ended.Message, "done\n") {
			return ended.Message
		}
	}
	return ""
}

func hasReported(pod *corev1.Pod) bool { return reportOf(pod) != "" }

// failuresOf has the ways that the clients have reported, by the first word of their lines.
func failuresOf(clients, servers []corev1.Pod) map[string][]string {
	nodeAt := map[string]string{}
	for _, server := range servers {
		for _, address := range server.Status.PodIPs {
			nodeAt[asHost(address.IP)] = server.Spec.NodeName
		}
	}
	failed := map[string][]string{}
	for _, client := range clients {
		for line := range strings.Lines(reportOf(&client)) {
			kind, peer, named := strings.Cut(strings.TrimSpace(line), " ")
			where := "from " + client.Spec.NodeName
			switch {
			case kind == "service" && named:
				where += " to " + peer
			case named:
				where += " to " + nodeAt[peer] + " (" + peer + ")"
			}
			failed[kind] = append(failed[kind], where)
		}
	}
	return failed
}

// addMissingFamilies names the nodes whose pods cannot even try one of the cluster's families.
func (r *Result) addMissingFamilies(servers []corev1.Pod, families []config.Family) {
	for _, family := range families {
		lacking := slices.DeleteFunc(slices.Clone(servers), func(pod corev1.Pod) bool { return HasFamily(&pod, family) })
		if len(lacking) > 0 {
			missing := finding.Errorf(Finding, "the cluster has an %[1]s pod range, and pods get no %[1]s address on these nodes", family)
			r.Traffic = append(r.Traffic, missing.Quoting(nodesOf(lacking)...).
				Next("turn %s on in the pod network, and see that each Node has such a range; then run the same command again", family))
		}
	}
}

// HasFamily reports a pod with an address of a family.
func HasFamily(pod *corev1.Pod, family config.Family) bool {
	return slices.ContainsFunc(pod.Status.PodIPs, func(own corev1.PodIP) bool {
		address, _ := netip.ParseAddr(own.IP) // the API server has checked it
		return family.Has(address)
	})
}

// addReports names the pairs of nodes that fail.
func (r *Result) addReports(clients, servers []corev1.Pod) {
	r.Reported = nodesOf(clients)
	failed := failuresOf(clients, servers)
	add := func(to *finding.List, kind, summary, remedy string) {
		if failed[kind] != nil {
			slices.Sort(failed[kind])
			found := finding.Errorf(Finding, "%s", summary).Quoting(failed[kind]...).Next("%s; then run the same command again", remedy)
			*to = append(*to, found)
		}
	}
	add(&r.Traffic, "pod", "pods cannot reach each other",
		"see the pod network's pods on those nodes, and let its traffic through between them: for flannel, UDP port 8472")
	add(&r.Traffic, "large", "small answers travel between pods, and large ones do not",
		"lower the pod network's MTU to what the path between those nodes carries, less its own header")
	add(&r.Service, "service", "pods cannot reach a Service", "see kube-proxy's pod on those nodes, or what stands in for it")
	add(&r.DNS, "dns", "pods cannot look up the cluster's names",
		"see the CoreDNS pods, and that the kubelet's clusterDNS is the address of the Service kube-dns")
}
