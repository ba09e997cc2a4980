package config

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/internal/finding"
)

// NoAddress names the warning that a control-plane node has no address to advertise.
// It is only a warning because commands that make no use of the address must still work.
const NoAddress = "AdvertiseAddress"

// node checks nodeRegistration as it was written and as it was resolved.
func (r report) node(given, node NodeRegistrationOptions) {
	const name, args = "nodeRegistration.name", "nodeRegistration.kubeletExtraArgs"
	switch {
	case !isDNSName(node.Name) && given.Name == "":
		r.fail(name, fmt.Sprintf("is not set, and the host name %s cannot name a Node", quote(node.Name)), "set it, or pass --node-name: "+dnsNameRule)
	case !isDNSName(node.Name):
		r.fail(name, is(given.Name, "which cannot name a Node"), dnsNameRule)
	case given.Name != "" && given.Name != node.Name:
		r.warn(name, is(given.Name, "but the Node will be called %q", node.Name), "write it that way, so that scripts find the Node")
	}
	if override, _ := ArgValue(node.KubeletExtraArgs, "hostname-override"); override != "" && nodeName(override) != node.Name {
		severity := finding.Warning
		if r.kind == InitKind && given.Name != "" {
			severity = finding.Error
		}
		r.add(severity, item(args, "hostname-override"), is(override, "but certificates and labels are made for the node %s", quote(node.Name)),
			"set "+name+" to the name that you want, and remove this flag")
	}
	r.criSocket("nodeRegistration.criSocket", given.CRISocket)
	r.pullPolicy("nodeRegistration.imagePullPolicy", node.ImagePullPolicy)
	r.args(args, node.KubeletExtraArgs)
	r.nodeIP(item(args, "node-ip"), node.KubeletExtraArgs)
	for i, taint := range node.Taints {
		r.taint(item("nodeRegistration.taints", i), taint)
	}
}

func (r report) nodeIP(path string, args []Arg) {
	value, _ := ArgValue(args, "node-ip")
	addrs := nodeIPs(args)
	switch {
	case value == "":
	case len(addrs) != strings.Count(value, ",")+1:
		r.fail(path, is(value, "which is not an IP address"), "write one address without a mask, or one of each family with a comma between them")
	case len(addrs) > 2 || len(addrs) == 2 && addrs[0].Is4() == addrs[1].Is4():
		r.fail(path, is(value, "but the kubelet takes only one address of each family"), "keep one IPv4 address, one IPv6 address, or one of each")
	}
}

func nodeIPs(args []Arg) []netip.Addr {
	var addrs []netip.Addr
	value, _ := ArgValue(args, "node-ip")
	for text := range strings.SplitSeq(value, ",") {
		if addr, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (r report) taint(path string, taint corev1.Taint) {
	if len(validation.IsQualifiedName(taint.Key)) > 0 {
		r.fail(path+".key", is(taint.Key, "which is not a taint's key"), "write a name such as example.com/dedicated, with value and effect as keys of their own")
	}
	if len(validation.IsValidLabelValue(taint.Value)) > 0 {
		r.fail(path+".value", is(taint.Value, "which is not a taint's value"), "use up to 63 letters, digits, dashes, underscores and dots")
	}
	if taint.Effect == "" {
		r.fail(path+".effect", "is missing", "add NoSchedule, PreferNoSchedule or NoExecute")
	}
	oneOf(r, path+".effect", taint.Effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
}

func (r report) criSocket(path, socket string) {
	switch {
	case socket == "", strings.HasPrefix(socket, "unix:///"), strings.HasPrefix(socket, "npipe://"):
	case withScheme(socket) != socket:
		r.warn(path, is(socket, "which has no scheme"), "write it as "+quote(withScheme(socket)))
	default:
		r.fail(path, is(socket, "which is not the URL of a local socket"),
			"write it as in unix:///run/containerd/containerd.sock, with three slashes, or npipe:////./pipe/NAME on Windows")
	}
}

func (r report) endpoint(path string, endpoint APIEndpoint, facts Facts) {
	if port := strconv.Itoa(int(endpoint.BindPort)); !isPort(port) {
		r.fail(path+".bindPort", "is "+port+", which is not a port", "use a number from 1 to 65535")
	}
	path, text := path+".advertiseAddress", endpoint.AdvertiseAddress
	switch addr, _ := netip.ParseAddr(text); {
	case !isIP(text):
		r.fail(path, is(text, "which is not an IP address"), "write this node's address without a port or mask; a DNS name belongs in controlPlaneEndpoint")
	case addr.IsUnspecified() && !facts.Offline:
		*r.list = append(*r.list, finding.Warnf(NoAddress, "this host has no default route from which to take the API server's address").
			Next("set %s, or pass --apiserver-advertise-address", path))
	case addr.IsLoopback() || addr.IsMulticast() || addr.IsLinkLocalUnicast():
		r.fail(path, is(text, "which the API server cannot publish as its endpoint"), "use an address of this node that is not loopback, link-local or multicast")
	}
}
