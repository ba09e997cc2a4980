//go:build e2e && linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"net"
	"testing"

	"slipway/internal/config"
	"slipway/internal/pki"
	"slipway/test/harness"
)

const hardened = settingsHead + "profile: hardened\n"

func inTheClear(cp *harness.Host, text string) bool {
	return cp.Try("grep", "-q", text, "/var/lib/etcd/member/snap/db").Status == 0
}

// wantSecureDoctor passes over what is wrong with the sandbox's kernel, and with a cluster that is old or has no pod network.
func wantSecureDoctor(t *testing.T, h *harness.Host) {
	t.Helper()
	wantStatus(t, h.Try("slipway", "doctor", "--cis", "--ignore", "SystemVerification,PodNetwork,NodeNotReady,Unschedulable,EndOfLife"), 0, "4.1.9")
}

func TestHardenedNode(t *testing.T) {
	cp := harness.New(t).Host("cp")
	initCluster(cp, "slipway", hardened)
	wantSecureDoctor(t, cp)
	cp.Kubectl("create", "secret", "generic", "precious", "--from-literal=word="+secretValue)
	wantContains(t, cp.Kubectl("get", "--raw", "/api/v1/nodes/cp/proxy/healthz"), "ok")
	wantContains(t, cp.ReadFile("/var/log/kube-apiserver/audit.log"), `"name":"precious"`)
	wantNoDiff(t, cp, "slipway", "diff", "-f", clusterFile)
	if inTheClear(cp, secretValue) {
		t.Error("etcd has the Secret in the clear")
	}
	testServingRefusals(t, cp, cp, "10.96.0.1", "kubernetes.default.svc")
}

// testServingRefusals asks, with a node's own credentials, for certificates with hosts that are not its own.
func testServingRefusals(t *testing.T, cp, from *harness.Host, hosts ...string) {
	for i, host := range hosts {
		profile, name := pki.NodeClient(from.Name), fmt.Sprint("posing-", i)
		if address := net.ParseIP(host); address != nil {
			profile.IPs = []net.IP{address}
		} else {
			profile.DNSNames = []string{host}
		}
		request, _, err := pki.NewRequest(profile, config.ECDSAP256)
		if err != nil {
			t.Fatal(err)
		}
		from.StartWithInput(fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: %s},
  spec: {signerName: kubernetes.io/kubelet-serving, usages: [digital signature, server auth], request: %q}}`, name, base64.StdEncoding.EncodeToString(request)),
			"kubectl", "--kubeconfig=/etc/kubernetes/kubelet.conf", "create", "--validate=false", "-f", "-").Succeed()
		wantKubectl(t, cp, "Denied", "get", "csr", name, "-o", "jsonpath={.status.conditions[*].type} {.status.certificate}")
		wantContains(t, cp.Kubectl("get", "csr", name, "-o", "jsonpath={.status.conditions[0].message}"), host)
	}
}
