package config

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	tokenutil "k8s.io/cluster-bootstrap/token/util"

	"slipway/internal/finding"
	"slipway/internal/release"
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

// token never shows the value: a token with one mistake is still mostly a secret.
func (r report) token(path, token string) {
	const form = "a token is 6 characters, a dot and 16 more, all lower-case letters or digits; `token generate` prints one"
	id, secret, dotted := strings.Cut(token, ".")
	switch {
	case tokenutil.IsValidBootstrapToken(token):
	case token == "":
		r.fail(path, "is missing", "run `token create --print-join-command` on a control-plane node to get one")
	case !dotted:
		r.fail(path, "is not a bootstrap token: it has no dot", form)
	case len(id) != 6 || len(secret) != 16:
		r.fail(path, fmt.Sprintf("is not a bootstrap token: its parts have %d and %d characters", len(id), len(secret)), form)
	default:
		r.fail(path, "is not a bootstrap token: it has a character that is not allowed", form)
	}
}

func (t *BootstrapToken) authenticates() bool { return slices.Contains(t.Usages, "authentication") }

func (r report) tokens(tokens []BootstrapToken) {
	first := map[string]string{}
	for i, token := range tokens {
		path := item("bootstrapTokens", i)
		if token.Token != "" {
			r.token(path+".token", token.Token)
			id, _, _ := strings.Cut(token.Token, ".")
			if other, repeated := first[id]; repeated {
				r.fail(path+".token", "has the same first part as "+other+", and would replace it", "give each token its own first six characters")
			}
			first[id] = path
		}
		if token.TTL != nil && token.Expires != nil {
			r.fail(path+".expires", "is set together with ttl", "keep one of the two")
		}
		if token.TTL != nil && token.TTL.Duration < 0 {
			r.fail(path+".ttl", is(token.TTL.Duration.String(), "which is negative"), "give it a length such as 24h, or 0s for a token that never expires")
		}
		for j, usage := range token.Usages {
			oneOf(r, item(path+".usages", j), usage, "signing", "authentication")
		}
		if len(token.Groups) > 0 && !token.authenticates() {
			r.fail(path+".groups", "is set on a token that cannot authenticate", "add authentication to usages, or remove the groups")
		}
		for j, group := range token.Groups {
			if tokenutil.ValidateBootstrapGroupName(group) != nil {
				r.fail(item(path+".groups", j), is(group, "which a token cannot be in"), "use a lower-case name that starts with system:bootstrappers:")
			}
		}
	}
}

func isHex32(text string) bool {
	raw, err := hex.DecodeString(text)
	return err == nil && len(raw) == 32
}

func (r report) certificateKey(path, key string) {
	if key != "" && !isHex32(key) {
		r.fail(path, fmt.Sprintf("is not 64 hexadecimal digits (it has %d characters)", len(key)),
			"use the key that `init phase upload-certs --upload-certs` or `certs certificate-key` prints")
	}
}

func (r report) discovery(d Discovery) {
	const byToken, byFile = "discovery.bootstrapToken", "discovery.file.kubeConfigPath"
	if (d.BootstrapToken == nil) == (d.File == nil) {
		r.fail("discovery", "needs exactly one of bootstrapToken and file",
			"run `token create --print-join-command` on a control-plane node for the token, or name a kubeconfig in file.kubeConfigPath")
	}
	if d.TLSBootstrapToken != "" && (d.BootstrapToken == nil || d.BootstrapToken.Token != d.TLSBootstrapToken) {
		r.token("discovery.tlsBootstrapToken", d.TLSBootstrapToken)
	}
	if t := d.BootstrapToken; t != nil {
		r.token(byToken+".token", t.Token)
		if t.APIServerEndpoint == "" {
			r.fail(byToken+".apiServerEndpoint", "is missing", "give the cluster's address as host:port")
		} else {
			// A name to dial may be in any case.
			r.hostPort(byToken+".apiServerEndpoint", strings.ToLower(t.APIServerEndpoint), true)
		}
		if len(t.CACertHashes) == 0 && !t.UnsafeSkipCAVerification {
			r.fail(byToken+".caCertHashes", "is missing, so anyone who has the token could pose as the cluster",
				"add the hash that `token create --print-join-command` prints (--discovery-token-ca-cert-hash), "+
					"or accept the risk with unsafeSkipCAVerification (--discovery-token-unsafe-skip-ca-verification)")
		}
		for i, hash := range t.CACertHashes {
			if digits, ok := strings.CutPrefix(strings.ToLower(hash), "sha256:"); !ok || !isHex32(digits) {
				r.fail(item(byToken+".caCertHashes", i), is(hash, "which is not sha256: and 64 hexadecimal digits"),
					"copy the whole hash that `token create --print-join-command` prints")
			}
		}
	}
	if d.File != nil {
		source := d.File.KubeConfigPath
		if parsed, err := url.Parse(source); source == "" {
			r.fail(byFile, "is missing", "name a kubeconfig by its path or its HTTPS URL")
		} else if strings.Contains(source, "://") && (err != nil || parsed.Scheme != "https" || parsed.Host == "") {
			source, _, _ = strings.Cut(source, "?")
			r.fail(byFile, is(source, "which is not an HTTPS URL"), "serve the file over HTTPS, or copy it to this node and give its path")
		}
	}
}

func (r report) caCertPath(path string) {
	r.absolute("caCertPath", path)
	if !strings.HasSuffix(path, ".crt") {
		r.fail("caCertPath", is(path, "which does not end in .crt"), "name the file to which the cluster's CA certificate is written, or remove the key")
	}
}

// ignoredByJoin warns of documents that only init reads, unless the file is plainly meant for init too.
func (r report) ignoredByJoin() {
	if r.file.source(InitKind) != nil {
		return
	}
	for _, ignored := range []struct{ kind, remedy string }{
		{ClusterKind, "remove it from this file"},
		{KubeletKind, "for this node alone, put the settings in a kubeletconfiguration patch and name its folder in patches.directory"},
		{KubeProxyKind, "change the kube-proxy ConfigMap in kube-system instead"},
	} {
		if r.file.source(ignored.kind) != nil {
			r.about(ignored.kind).warn("", "is ignored by join, which takes it from the cluster", ignored.remedy)
		}
	}
}

// NodeSpecificFlag reports a kubelet flag whose value cannot be right for more than one node.
func NodeSpecificFlag(name string) bool {
	return name == "node-ip" || name == "provider-id" || name == "hostname-override"
}

func (r report) settings(s Settings) {
	if _, err := release.For(release.Keys{Kubeadm: s.KubeadmVersion}); err != nil {
		r.fail("kubeadmVersion", "cannot be used: "+err.Error(), "name a kubeadm release, or remove the key to follow kubernetesVersion")
	}
	if image := s.LoadBalancerImage; image != "" && !IsImageName(image) {
		r.fail("loadBalancerImage", is(image, "which is not an image's name"), "write one such as "+DefaultBalancerImage)
	}
	r.args("clusterKubeletArgs", s.ClusterKubeletArgs)
	for _, arg := range s.ClusterKubeletArgs {
		if NodeSpecificFlag(arg.Name) {
			r.fail(item("clusterKubeletArgs", arg.Name), "differs from node to node", "move it to each node's nodeRegistration.kubeletExtraArgs")
		}
	}
}
