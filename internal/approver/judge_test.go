package approver

import (
	"net"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/pki"
	"slipway/internal/render"
)

func TestANodeGetsOnlyItsOwnHosts(t *testing.T) {
	node := func(name string, addresses ...string) corev1.Node {
		made := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		for _, address := range addresses {
			made.Status.Addresses = append(made.Status.Addresses, corev1.NodeAddress{Address: address})
		}
		return made
	}
	spec := &config.Spec{Cluster: config.ClusterConfiguration{ControlPlaneEndpoint: "192.0.2.10:6443", Networking: config.Networking{ServiceSubnet: "10.96.0.0/12", DNSDomain: "cluster.local"}}}
	spec.Cluster.APIServer.CertSANs = []string{"api.example", "192.0.2.100"}
	c := Cluster{Spec: spec, Resolve: func(name string) []string { return map[string][]string{"alias.example": {"192.0.2.21"}}[name] }, Nodes: []corev1.Node{
		node("cp", "192.0.2.10"), node("w1", "192.0.2.21", "2001:db8:0::1", "w1.example", "alias.example"), node("w2", "192.0.2.22"),
		// It has written whatever it liked into its own Node.
		node("liar", "192.0.2.22", "192.0.2.100", "api.example", "10.96.0.1", "127.0.64.43", "liar.default.svc", "bank.example", "cp"),
	}}
	c.Nodes[0].Labels = map[string]string{render.LabelControlPlane: ""}
	judge := func(asker, subject, hosts string, usages ...certificatesv1.KeyUsage) string {
		profile := pki.NodeClient(subject)
		for host := range strings.FieldsSeq(hosts) {
			if address := net.ParseIP(host); address != nil {
				profile.IPs = append(profile.IPs, address)
			} else {
				profile.DNSNames = append(profile.DNSNames, host)
			}
		}
		request, _, err := pki.NewRequest(profile, config.ECDSAP256)
		if err != nil {
			t.Fatal(err)
		}
		return c.Judge(certificatesv1.CertificateSigningRequestSpec{
			Request: request, Username: "system:node:" + asker, Groups: []string{"system:nodes"}, Usages: append(usages, certificatesv1.UsageServerAuth),
		}).Reason
	}
	for _, c := range []struct{ got, want string }{
		{judge("cp", "cp", "cp 192.0.2.10"), ""},
		{judge("w1", "w1", "w1 w1.example alias.example 192.0.2.21 2001:db8::1"), ""},
		{judge("w1", "w2", "w2"), "subject"},
		{judge("w1", "w1", "w1", certificatesv1.UsageClientAuth), "usages"},
		{judge("w1", "w1", ""), "names or addresses"},
		{judge("w1", "w1", "192.0.2.99"), "does not list"},
		{judge("gone", "gone", "gone"), "no Node"},
		{judge("liar", "liar", "192.0.2.22"), "the node w2"},
		{judge("liar", "liar", "cp"), "the node cp"},
		{judge("liar", "liar", "192.0.2.100"), "API servers"},
		{judge("liar", "liar", "api.example"), "API servers"},
		{judge("liar", "liar", "10.96.0.1"), "cluster itself"},
		{judge("liar", "liar", "127.0.64.43"), "cluster itself"},
		{judge("liar", "liar", "liar.default.svc"), "cluster itself"},
		{judge("liar", "liar", "bank.example"), "does not lead to it"},
	} {
		if !strings.Contains(c.got, c.want) || c.want == "" && c.got != "" {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
