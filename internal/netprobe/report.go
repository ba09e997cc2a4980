package netprobe

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
)

// reportOf is "" until a client has tried everything.
func reportOf(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if ended := container.State.Terminated; ended != nil && strings.HasSuffix(ended.Message, "done\n") {
			return ended.Message
		}
	}
	return ""
}

// judge names the pairs of nodes that fail. Services and DNS travel between pods, so they count only once that works.
func judge(clients, servers []corev1.Pod) (found finding.List) {
	nodeAt := map[string]string{}
	for _, server := range servers {
		for _, address := range server.Status.PodIPs {
			nodeAt[asHost(address.IP)] = server.Spec.NodeName
		}
	}
	failed := map[string][]string{}
	for _, client := range clients {
		for line := range strings.Lines(reportOf(&client)) {
			kind, peer, toPod := strings.Cut(strings.TrimSpace(line), " ")
			where := "from " + client.Spec.NodeName
			if toPod {
				where += " to " + nodeAt[peer] + " (" + peer + ")"
			}
			failed[kind] = append(failed[kind], where)
		}
	}
	add := func(kind, summary, remedy string) {
		if slices.Sort(failed[kind]); failed[kind] != nil {
			found = append(found, finding.Errorf(Finding, "%s", summary).Quoting(failed[kind]...).Next("%s", remedy))
		}
	}
	add("pod", "pods cannot reach each other", "see the pod network's pods on those nodes, and let its traffic through between them: for flannel, UDP port 8472")
	add("large", "small answers travel between pods, and large ones do not", "lower the pod network's MTU to what the path between those nodes carries, less its own header")
	if found == nil {
		add("service", "pods cannot reach a Service", "see kube-proxy's pod on those nodes, or what stands in for it")
	}
	if found == nil {
		add("dns", "pods cannot look up the cluster's names", "see the CoreDNS pods, and that the kubelet's clusterDNS is the address of the Service kube-dns")
	}
	return found
}
