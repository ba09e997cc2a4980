package approver

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/render"
)

// Verdict is the answer to one request. With no Reason it is approved.
type Verdict struct {
	Reason string
	// MayPass says that the Node's status may just be behind.
	MayPass bool
}

func refuse(format string, args ...any) Verdict { return Verdict{Reason: fmt.Sprintf(format, args...)} }

func notYet(format string, args ...any) Verdict {
	return Verdict{Reason: fmt.Sprintf(format, args...), MayPass: true}
}

// Cluster is what a request is judged by.
type Cluster struct {
	Spec  *config.Spec
	Nodes []corev1.Node
	// Resolve gives a name's addresses.
	Resolve func(name string) []string
}

// longestLife is that of the controller manager's own default.
const longestLife = 366 * 24 * time.Hour

// Judge lets a node have only its own names and addresses. The same CA signs the API servers, so any other could pose as one.
func (c Cluster) Judge(request certificatesv1.CertificateSigningRequestSpec) Verdict {
	name, fromNode := strings.CutPrefix(request.Username, "system:node:")
	block, _ := pem.Decode(request.Request)
	if !fromNode || !slices.Contains(request.Groups, "system:nodes") || block == nil {
		return refuse("it is not a node's request")
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	allowed := []certificatesv1.KeyUsage{certificatesv1.UsageServerAuth, certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment}
	own := slices.IndexFunc(c.Nodes, func(node corev1.Node) bool { return node.Name == name })
	switch {
	case err != nil:
		return refuse("it cannot be read")
	case asked.Subject.CommonName != request.Username || !slices.Equal(asked.Subject.Organization, []string{"system:nodes"}):
		return refuse("its subject is not the node that asks")
	case !slices.Contains(request.Usages, allowed[0]) || slices.ContainsFunc(request.Usages, func(usage certificatesv1.KeyUsage) bool { return !slices.Contains(allowed, usage) }):
		return refuse("its usages are not those of a server")
	case request.ExpirationSeconds != nil && time.Duration(*request.ExpirationSeconds)*time.Second > longestLife:
		return refuse("it asks for more than a year")
	case len(asked.EmailAddresses)+len(asked.URIs) > 0 || len(asked.DNSNames)+len(asked.IPAddresses) == 0:
		return refuse("it must have names or addresses, and nothing else")
	case own < 0:
		return notYet("there is no Node %s", name)
	}
	hosts := asked.DNSNames
	for _, address := range asked.IPAddresses {
		hosts = append(hosts, address.String())
	}
	var verdict Verdict
	for _, host := range hosts {
		if of := c.judgeHost(c.Nodes[own], strings.ToLower(host)); of.Reason != "" && !of.MayPass {
			return of
		} else if of.Reason != "" {
			verdict = of
		}
	}
	return verdict
}

func reports(node corev1.Node, host string) bool {
	return node.Name == host || slices.ContainsFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool { return sameHost(address.Address, host) })
}

func sameHost(a, b string) bool {
	first, err := netip.ParseAddr(a)
	second, _ := netip.ParseAddr(b) // a name is equal to no address
	return strings.EqualFold(a, b) || err == nil && first == second
}

// judgeHost does not take a node's word: it writes its own addresses.
func (c Cluster) judgeHost(node corev1.Node, host string) Verdict {
	address, notAddress := netip.ParseAddr(host)
	endpoint, _ := config.SplitEndpoint(c.Spec.Cluster.ControlPlaneEndpoint)
	ofServers := slices.ContainsFunc(append([]string{endpoint}, c.Spec.Cluster.APIServer.CertSANs...), func(san string) bool {
		return sameHost(san, host) || strings.HasPrefix(san, "*.") && strings.HasSuffix(host, strings.ToLower(san[1:]))
	})
	for _, other := range c.Nodes {
		if other.Name != node.Name && host != node.Name && reports(other, host) {
			return refuse("%s belongs to the node %s", host, other.Name)
		}
	}
	switch {
	case c.ofTheCluster(host, address):
		return refuse("%s belongs to the cluster itself", host)
	case ofServers && notAddress != nil && host != node.Name:
		return refuse("%s is a name of the API servers", host)
	case ofServers && !render.IsControlPlane(node): // a kubelet cannot give itself that label, which comes a moment after its Node
		return notYet("%s belongs to the API servers", host)
	case !reports(node, host):
		return notYet("the Node does not list %s", host)
	case notAddress != nil && host != node.Name && !strings.HasPrefix(host, node.Name+".") && !strings.HasPrefix(node.Name, host+".") &&
		!slices.ContainsFunc(c.Resolve(host), func(found string) bool { return reports(node, found) }):
		return refuse("%s is not the node's name, and does not lead to it", host)
	}
	return Verdict{}
}

func (c Cluster) ofTheCluster(host string, address netip.Addr) bool {
	if address.IsValid() {
		return !address.IsGlobalUnicast() || slices.ContainsFunc(slices.Concat(c.Spec.AllServiceRanges(), c.Spec.PodRangesInUse()), func(p netip.Prefix) bool { return p.Contains(address) })
	}
	return slices.Contains([]string{"localhost", "kubernetes", "kubernetes.default"}, host) || strings.Contains(host, "*") ||
		strings.HasSuffix(host, ".svc") || strings.HasSuffix(host, ".svc."+c.Spec.Cluster.Networking.DNSDomain)
}
