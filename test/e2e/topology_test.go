//go:build e2e && linux

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
	"slipway/test/suites"
)

const sharedFiles = "ca.crt ca.key sa.key sa.pub front-proxy-ca.crt front-proxy-ca.key etcd/ca.crt etcd/ca.key"

// copyFiles copies the files, named with spaces between them, from a folder on one host to a folder on another.
func copyFiles(from *harness.Host, fromDir string, to *harness.Host, toDir, names string) {
	for name := range strings.FieldsSeq(names) {
		to.WriteFile(toDir+"/"+name, from.ReadFile(fromDir+"/"+name))
	}
}

func TestThreeControlPlanesSurviveTheLossOfOne(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "cp2", "cp3"})
	cp1, cp2, cp3 := hosts[0], hosts[1], hosts[2]
	cp1.WriteFile(clusterFile, strings.Replace(cp1.ClusterConfig(), cp1.IP+":6443", harness.Endpoint, 1)+harness.ComponentConfigs)
	cp1.Run("slipway", "init", "--config", clusterFile)

	// Both join at the same moment: one with uploaded certificates, one with copied files.
	copyFiles(cp1, "/etc/kubernetes/pki", cp3, "/etc/kubernetes/pki", sharedFiles)
	uploaded, copied := joinArgs(cp1, "slipway", "slipway", controlPlaneFlags(cp1, "slipway")...), joinArgs(cp1, "slipway", "slipway", "--control-plane")
	second, third := cp2.Start(uploaded...), cp3.Start(copied...)
	second.Succeed()
	third.Succeed()
	wantNodes(t, cp1, controlPlanes, "cp1 cp2 cp3")
	wantEtcdVoters(t, cp1, 3)
	if cp2.Exists("/etc/kubernetes/super-admin.conf") {
		t.Error("a joined control plane has super-admin.conf")
	}

	cp1.Kubectl("create", "configmap", "before")
	cp1.Stop()
	// A Deployment gets its pod only once a controller manager has taken over.
	harness.Eventually(t, time.Minute, func() error {
		return cp2.TryKubectl("create", "deployment", "after", "--image", harness.BusyboxImage).Err()
	})
	wantKubectl(t, cp3, "after", "get", "pods", "-o", "jsonpath={.items[*].metadata.labels.app}")
	wantKubectl(t, cp3, "configmap/before", "get", "configmap", "before", "-o", "name")
}

const externalEtcdFiles = "etcd/ca.crt apiserver-etcd-client.crt apiserver-etcd-client.key"

// startExternalEtcd returns the part of a ClusterConfiguration that uses it, with externalEtcdFiles in /etc/store.
func startExternalEtcd(t *testing.T, lab *harness.Lab, store *harness.Host, flags ...string) string {
	store.Upload(lab.Bundle(store.Version).Binary("etcd"), "/usr/bin/etcd")
	store.Shell(`for name in etcd-ca etcd-server apiserver-etcd-client; do slipway init phase certs $name; done`)
	store.Start(append([]string{"etcd", "--data-dir=/var/lib/outside", "--listen-client-urls=https://0.0.0.0:2379", "--advertise-client-urls=https://" + store.IP + ":2379",
		"--cert-file=/etc/kubernetes/pki/etcd/server.crt", "--key-file=/etc/kubernetes/pki/etcd/server.key",
		"--client-cert-auth", "--trusted-ca-file=/etc/kubernetes/pki/etcd/ca.crt"}, flags...)...)
	harness.Eventually(t, time.Minute, func() error { return store.Try("bash", "-c", "</dev/tcp/127.0.0.1/2379").Err() })
	return fmt.Sprintf(`etcd:
  external:
    endpoints: [https://%s:2379]
    caFile: /etc/store/etcd/ca.crt
    certFile: /etc/store/apiserver-etcd-client.crt
    keyFile: /etc/store/apiserver-etcd-client.key
`, store.IP)
}

func TestExternalEtcd(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "store"})
	cp1, cp2, store := hosts[0], hosts[1], hosts[2]

	// With HTTP on a port of its own, the version check has to use httpEndpoints.
	external := startExternalEtcd(t, lab, store, "--listen-client-http-urls=https://0.0.0.0:2382") + "    httpEndpoints: [https://" + store.IP + ":2382]\n"
	cp1.WriteFile(clusterFile, cp1.ClusterConfig()+external+harness.ComponentConfigs)
	wantRefusal(t, cp1.Try("slipway", "init", "--config", clusterFile), "[ExternalEtcdClientCertificates]")

	copyFiles(store, "/etc/kubernetes/pki", cp1, "/etc/store", externalEtcdFiles)
	cp1.Run("slipway", "init", "--config", clusterFile)
	cp2.Run(joinArgs(cp1, "slipway", "slipway", controlPlaneFlags(cp1, "slipway")...)...)
	cp1.Kubectl("create", "configmap", "shared")
	wantKubectl(t, cp2, "configmap/shared", "--server", "https://"+cp2.IP+":6443", "get", "configmap", "shared", "-o", "name")
	for _, cp := range hosts[:2] {
		if cp.Exists("/etc/kubernetes/manifests/etcd.yaml") || cp.Exists("/etc/kubernetes/pki/etcd") {
			t.Errorf("%s has files of a local etcd", cp.Name)
		}
	}

	cp2.Run("slipway", "reset", "--force")
	wantKubectl(t, cp1, "configmap/shared", "get", "configmap", "shared", "-o", "name")
}

// The CAs' keys never reach the control plane: it makes requests, and another host signs them.
func TestExternalCA(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "vault"})
	cp, vault := hosts[0], hosts[1]
	vault.Shell(`for name in ca front-proxy-ca etcd-ca; do slipway init phase certs $name --cert-dir /root/ca; done`)
	copyFiles(vault, "/root/ca", cp, "/etc/kubernetes/pki", "ca.crt front-proxy-ca.crt etcd/ca.crt")
	cp.WriteFile(clusterFile, cp.ClusterConfig()+harness.ComponentConfigs)
	wantRefusal(t, cp.Try("slipway", "init", "--config", clusterFile), "ca.key")

	cp.Run("slipway", "reset", "--force")
	cp.Run("slipway", "certs", "generate-csr", "--config", clusterFile)
	copyFiles(vault, "/root/ca", cp, "/etc/kubernetes/pki", "ca.crt front-proxy-ca.crt etcd/ca.crt")
	for request := range strings.FieldsSeq(cp.Run("find", "/etc/kubernetes", "-name", "*.csr")) {
		authority, usage := "ca", "clientAuth"
		switch {
		case strings.Contains(request, "etcd"):
			authority, usage = "etcd/ca", "clientAuth,serverAuth"
		case strings.Contains(request, "front-proxy"):
			authority = "front-proxy-ca"
		case strings.HasSuffix(request, "/apiserver.csr"):
			usage = "serverAuth"
		}
		vault.WriteFile("/root/request.csr", cp.ReadFile(request))
		cert := vault.Shell(fmt.Sprintf(`openssl x509 -req -in /root/request.csr -CA /root/ca/%[1]s.crt -CAkey /root/ca/%[1]s.key -days 90 \
			-copy_extensions copy -extfile <(echo extendedKeyUsage=%s)`, authority, usage))
		base := strings.TrimSuffix(request, ".csr")
		if !strings.HasSuffix(base, ".conf") {
			cp.WriteFile(base+".crt", cert)
			continue
		}
		cp.WriteFile("/root/signed.crt", cert)
		cp.Shell(`export KUBECONFIG=` + base + `
			kubectl config set-cluster kubernetes --certificate-authority /etc/kubernetes/pki/ca.crt --embed-certs
			kubectl config set-credentials "$(kubectl config view -o 'jsonpath={.users[0].name}')" --client-certificate /root/signed.crt --embed-certs`)
	}

	cp.Run("slipway", "init", "--config", clusterFile)
	wantNodes(t, cp, controlPlanes, "cp1")
	if keys := cp.Run("find", "/etc/kubernetes", "-name", "*ca.key"); keys != "" {
		t.Errorf("a key was made for an external CA:\n%s", keys)
	}
	wantContains(t, cp.ReadFile("/etc/kubernetes/manifests/kube-controller-manager.yaml"), "--cluster-signing-key-file=\n")
}

// Each cluster gets working pods on another minor, and tries another kind of network, discovery or service manager.
func TestClusterOnEachMinor(t *testing.T) {
	t.Run("1.31 on containerd 1.6 with file discovery", func(t *testing.T) {
		lab, cp, worker := twoHosts(t, harness.Version("1.31.4"), harness.DebianRuntime())
		initCluster(cp, "slipway", "")
		worker.WriteFile("/root/discovery.conf", clusterInfo(cp))
		worker.Run("slipway", "join", "--discovery-file", "/root/discovery.conf", "--tls-bootstrap-token", newToken(cp))
		wantWorkingCluster(t, lab, cp, worker)
		wantContains(t, cp.Kubectl("get", "node", "w1", "-o", "jsonpath={.status.nodeInfo.containerRuntimeVersion}"), "containerd://1.6.")
		wantKubectl(t, cp, "unix:///var/run/containerd/containerd.sock",
			"get", "node", "w1", "-o", `jsonpath={.metadata.annotations.kubeadm\.alpha\.kubernetes\.io/cri-socket}`)
	})
	t.Run("1.32 under OpenRC with HTTPS discovery", func(t *testing.T) {
		lab, cp, worker := twoHosts(t, harness.Version("1.32.3"), harness.OpenRC())
		cp.WriteFile(clusterFile, cp.ClusterConfig()+strings.Replace(harness.ComponentConfigs, "failSwapOn:", "cgroupDriver: cgroupfs\nfailSwapOn:", 1))
		cp.Run("slipway", "init", "--config", clusterFile)
		url := serveOverHTTPS(t, lab, worker, clusterInfo(cp))
		worker.Run("SSL_CERT_FILE=/root/web.crt", "slipway", "join", "--discovery-file", url, "--tls-bootstrap-token", newToken(cp))
		wantWorkingCluster(t, lab, cp, worker)
	})
	t.Run("1.33 on IPv6 alone", func(t *testing.T) {
		lab, cp, worker := twoHosts(t, harness.Version("1.33.4"))
		addressedCluster(cp, worker, "fd00:244::/56", "fd00:96::/112", func(h *harness.Host) string { return h.IPv6 })
		wantWorkingCluster(t, lab, cp, worker)
		wantKubectl(t, cp, "fd00:96::a", "-n", "kube-system", "get", "service", "kube-dns", "-o", "jsonpath={.spec.clusterIP}")
	})
	t.Run("the newest with dual stack", func(t *testing.T) {
		lab, cp, worker := twoHosts(t)
		addressedCluster(cp, worker, "10.244.0.0/16,fd00:244::/56", "10.96.0.0/16,fd00:96::/112", func(h *harness.Host) string { return h.IP + "," + h.IPv6 })
		wantWorkingCluster(t, lab, cp, worker)
		wantContains(t, cp.Kubectl("get", "node", "w1", "-o", "jsonpath={.status.nodeInfo.containerRuntimeVersion}"), "containerd://2.")
		cp.Apply(`{apiVersion: v1, kind: Service, metadata: {name: both, namespace: kube-system},
			spec: {ipFamilyPolicy: RequireDualStack, clusterIPs: [10.96.0.53, "fd00:96::53"], clusterIP: 10.96.0.53, selector: {k8s-app: kube-dns}, ports: [{port: 8181}]}}`)
		for _, address := range []string{"10.96.0.53", "[fd00:96::53]"} {
			harness.Eventually(t, time.Minute, func() error { return worker.Try("curl", "-sSfm2", "http://"+address+":8181/ready").Err() })
		}
		t.Run("kubeadm's suite", func(t *testing.T) {
			// The suite expects the Secret of uploaded certificates.
			controlPlaneFlags(cp.For(t), "slipway")
			suites.Kubeadm(t, lab, cp.For(t))
		})
	})
}

func twoHosts(t *testing.T, options ...harness.Option) (lab *harness.Lab, cp, worker *harness.Host) {
	lab = harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1"}, options...)
	return lab, hosts[0], hosts[1]
}

func wantWorkingCluster(t *testing.T, lab *harness.Lab, cp, worker *harness.Host) {
	t.Helper()
	lab.PodNetwork(cp)
	lab.WaitReady(cp, worker)
	lab.CheckPodTraffic(cp, cp, worker)
	wantContains(t, cp.Kubectl("get", "--raw", "/version"), `"gitVersion": "v`+cp.Version)
}

func clusterInfo(cp *harness.Host) string {
	return cp.Kubectl("-n", "kube-public", "get", "configmap", "cluster-info", "-o", "jsonpath={.data.kubeconfig}")
}

func newToken(cp *harness.Host) string {
	return strings.TrimSpace(cp.Run("slipway", "token", "create"))
}

// serveOverHTTPS returns the URL of a document, whose certificate it leaves in the host's /root/web.crt.
func serveOverHTTPS(t *testing.T, lab *harness.Lab, host *harness.Host, document string) string {
	host.Shell(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=web -addext subjectAltName=IP:` + harness.MachineIP +
		` -keyout /root/web.key -out /root/web.crt`)
	pair, err := tls.X509KeyPair([]byte(host.ReadFile("/root/web.crt")), []byte(host.ReadFile("/root/web.key")))
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: lab.Listen(0), TLS: &tls.Config{Certificates: []tls.Certificate{pair}}, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, document) }),
	}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL + "/discovery.conf"
}

// addressedCluster builds a cluster on the given ranges. addresses lists a host's, the primary one first.
func addressedCluster(cp, worker *harness.Host, pods, services string, addresses func(*harness.Host) string) {
	primary, _, _ := strings.Cut(addresses(cp), ",")
	cp.WriteFile(clusterFile, fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q}
nodeRegistration: {kubeletExtraArgs: [{name: node-ip, value: %q}]}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking: {podSubnet: %q, serviceSubnet: %q}
`, primary, addresses(cp), pods, services)+harness.ComponentConfigs)
	cp.Run("slipway", "init", "--config", clusterFile)
	worker.WriteFile("/root/join.yaml", joinConfig(joinArgs(cp, "slipway", "slipway"))+
		fmt.Sprintf("nodeRegistration: {kubeletExtraArgs: [{name: node-ip, value: %q}]}\n", addresses(worker)))
	worker.Run("slipway", "join", "--config", "/root/join.yaml")
}

// joinConfig is the JoinConfiguration that the words of a printed join command amount to.
func joinConfig(command []string) string {
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {apiServerEndpoint: %q, token: %s, caCertHashes: [%q]}}
`, strings.Trim(command[2], `'"`), command[4], command[6])
}
