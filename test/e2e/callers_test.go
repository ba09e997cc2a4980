//go:build e2e && linux

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/test/harness"
)

// The tools that drive kubeadm, each with the calls that it makes and the output that it reads.
func TestCallersOfKubeadm(t *testing.T) {
	for _, caller := range []struct {
		name string
		run  func(t *testing.T, cp, other *harness.Host)
	}{{"kind", asKind}, {"minikube", asMinikube}, {"Cluster API", asClusterAPI}, {"Kubespray", asKubespray}} {
		t.Run(caller.name, func(t *testing.T) {
			_, cp, other := twoHosts(t)
			for _, host := range []*harness.Host{cp, other} {
				host.Run("ln", "-s", harness.SlipwayAsKubeadm, "/usr/local/bin/kubeadm")
				wantContains(t, host.Run("kubeadm", "--help"), "sandbox")
			}
			caller.run(t, cp, other)
			wantNodes(t, cp, "", "cp1 w1")
		})
	}
}

const callerToken = "abcdef.0123456789abcdef"

func asKind(t *testing.T, cp, worker *harness.Host) {
	file := func(host *harness.Host) string {
		registration := fmt.Sprintf(`nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs: {node-ip: %s, node-labels: "", provider-id: "kind://docker/kind/%s"}
skipPhases: [preflight]
`, host.IP, host.Name)
		return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
metadata: {name: config}
clusterName: kind
kubernetesVersion: v%[1]s
controlPlaneEndpoint: %[2]s:6443
apiServer: {certSANs: [localhost, 127.0.0.1], extraArgs: {runtime-config: ""}}
scheduler: {extraArgs: null}
networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
metadata: {name: config}
bootstrapTokens: [{token: %[3]s}]
localAPIEndpoint: {advertiseAddress: %[4]s, bindPort: 6443}
%[5]s---
apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
metadata: {name: config}
discovery: {bootstrapToken: {apiServerEndpoint: "%[2]s:6443", token: %[3]s, unsafeSkipCAVerification: true}}
%[5]s`, cp.Version, cp.IP, callerToken, host.IP, registration) + harness.ComponentConfigs
	}
	cp.WriteFile("/kind/kubeadm.conf", file(cp))
	worker.WriteFile("/kind/kubeadm.conf", file(worker))

	present := strings.Fields(cp.Run("ctr", "-n", "k8s.io", "images", "list", "-q"))
	for image := range strings.Lines(cp.Run("kubeadm", "config", "images", "list", "--config", "/kind/kubeadm.conf")) {
		if !slices.Contains(present, strings.TrimSuffix(image, "\n")) {
			t.Errorf("the line %q is not one of the release's images", image)
		}
	}
	result := cp.Try("kubeadm", "init", "--config=/kind/kubeadm.conf", "--skip-token-print", "--v=6")
	if result.Status != 0 || strings.Contains(result.Stdout+result.Stderr, callerToken) {
		t.Fatalf("want success without the token: %s", result)
	}
	worker.Run("kubeadm", "join", "--config", "/kind/kubeadm.conf", "--v=6")
	admin, err := clientcmd.Load([]byte(cp.ReadFile("/etc/kubernetes/admin.conf")))
	if err != nil || len(admin.Clusters) != 1 || len(admin.AuthInfos) != 1 || len(admin.Contexts) != 1 {
		t.Errorf("admin.conf must have one cluster, one user and one context (error: %v)", err)
	}

	// After a restart with a new address, kind has the serving certificate made again.
	cp.Shell("rm /etc/kubernetes/pki/apiserver.{crt,key}; sed -i 's/localhost, /localhost, 192.0.2.99, /' /kind/kubeadm.conf")
	cp.Run("kubeadm", "init", "phase", "certs", "apiserver", "--config", "/kind/kubeadm.conf")
	wantContains(t, cp.Run("openssl", "x509", "-noout", "-text", "-in", "/etc/kubernetes/pki/apiserver.crt"), "192.0.2.99")
}

func asMinikube(t *testing.T, cp, worker *harness.Host) {
	const ignored = "--ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests,DirAvailable--var-lib-minikube,DirAvailable--var-lib-minikube-etcd," +
		"FileAvailable--etc-kubernetes-manifests-kube-scheduler.yaml,FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml," +
		"FileAvailable--etc-kubernetes-manifests-kube-controller-manager.yaml,FileAvailable--etc-kubernetes-manifests-etcd.yaml,Port-10250,Swap,NumCPU,Mem"
	cp.WriteFile("/var/lib/minikube/etcd/left-over", "")
	output := initCluster(cp, "kubeadm", "certificatesDir: /var/lib/minikube/certs\netcd: {local: {dataDir: /var/lib/minikube/etcd}}\n", ignored)
	if !regexp.MustCompile(`(?s)\[certs\].*\[control-plane\].*\[bootstrap-token\]`).MatchString(output) ||
		strings.Index(output, "[control-plane]") < strings.Index(output, "[certs]") || strings.Index(output, "[bootstrap-token]") < strings.Index(output, "[control-plane]") {
		t.Errorf("the markers are missing or out of order:\n%s", output)
	}
	if cp.Exists("/etc/kubernetes/pki/ca.key") || !cp.Exists("/var/lib/minikube/certs/ca.key") {
		t.Error("the keys are not in certificatesDir alone")
	}

	ca := cp.ReadFile("/var/lib/minikube/certs/ca.crt")
	for _, phase := range []string{"certs all", "kubeconfig all", "kubelet-start", "control-plane all", "etcd local", "addon all"} {
		cp.Shell("kubeadm init phase " + phase + " --config " + clusterFile)
	}
	if cp.ReadFile("/var/lib/minikube/certs/ca.crt") != ca {
		t.Error("the phases replaced the CA")
	}
	worker.WriteFile("/var/lib/minikube/certs/ca.crt", ca) // it copies this to every node itself
	printed := cp.Run("kubeadm", "token", "create", "--print-join-command", "--ttl=0")
	worker.Shell(strings.TrimSpace(strings.Replace(printed, "kubeadm", "env PATH=$PATH kubeadm", 1)) +
		" --ignore-preflight-errors=all --cri-socket unix:///run/containerd/containerd.sock --node-name=w1")
}

func asClusterAPI(t *testing.T, cp, second *harness.Host) {
	// Its own controller makes these. The real kubeadm stands in for it.
	second.Shell(`for name in ca front-proxy-ca etcd-ca sa; do /usr/bin/kubeadm init phase certs $name --kubernetes-version v` + cp.Version + `; done`)
	copyFiles(second, "/etc/kubernetes/pki", cp, "/etc/kubernetes/pki", sharedFiles)
	initCluster(cp, "kubeadm", "")
	for name := range strings.FieldsSeq(sharedFiles) {
		if path := "/etc/kubernetes/pki/" + name; cp.ReadFile(path) != second.ReadFile(path) {
			t.Errorf("init replaced %s", path)
		}
	}

	cp.Shell(`export KUBECONFIG=/etc/kubernetes/admin.conf
		kubectl -n kube-system get configmap kubeadm-config -o yaml |
			sed 's/^    scheduler: {}/    scheduler: {extraArgs: [{name: v, value: "3"}]}/' | kubectl replace -f -`)
	second.WriteFile("/run/kubeadm/join.yaml", joinConfig(joinArgs(cp, "kubeadm", "kubeadm"))+"controlPlane: {localAPIEndpoint: {}}\n")
	second.Run("kubeadm", "join", "--config", "/run/kubeadm/join.yaml")
	wantContains(t, second.ReadFile("/etc/kubernetes/manifests/kube-scheduler.yaml"), "--v=3")
	for _, component := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		wantKubectl(t, cp, "pod/"+component+"-cp1 pod/"+component+"-w1", "-n", "kube-system", "get", "pods", component+"-cp1", component+"-w1", "-o", "name")
	}
}

func asKubespray(t *testing.T, cp, worker *harness.Host) {
	const admin = "/etc/kubernetes/admin.conf"
	cp.WriteFile(clusterFile, cp.ClusterConfig()+`scheduler: {extraArgs: null, extraVolumes: null}
dns: null
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply: {kubernetesVersion: v`+cp.Version+`, skipPhases: null, ignorePreflightErrors: null, patches: null}
`+harness.ComponentConfigs)
	cp.Run("kubeadm", "config", "validate", "--config", clusterFile)
	cp.Run("kubeadm", "init", "--config="+clusterFile, "--ignore-preflight-errors=", "--skip-phases=", "--upload-certs")

	lines := strings.Split(strings.TrimSpace(cp.Run("kubeadm", "init", "phase", "--config", clusterFile, "upload-certs", "--upload-certs")), "\n")
	if key := lines[len(lines)-1]; !regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString(key) {
		t.Errorf("the last line, %q, is not the key", key)
	}
	if soon := cp.Run("kubeadm", "certs", "check-expiration", "-o", "jsonpath={.certificates[?(@.residualTime<86400.0)].name}"); strings.TrimSpace(soon) != "" {
		t.Errorf("new certificates are listed as expiring: %s", soon)
	}
	residual := cp.Run("kubeadm", "certs", "check-expiration", "-o", `jsonpath={.certificates[?(@.name=="apiserver")].residualTime}`)
	if seconds, err := strconv.ParseFloat(strings.TrimSpace(residual), 64); err != nil || seconds < 364*86400 {
		t.Errorf("residualTime is %q, want a year in seconds", residual)
	}
	cp.WriteFile("/root/user.conf", cp.Run("kubeadm", "kubeconfig", "user", "--client-name", "someone", "--org", "kubeadm:cluster-admins"))
	wantContains(t, cp.Run("kubectl", "--kubeconfig", "/root/user.conf", "auth", "whoami"), "someone")

	token := strings.TrimSpace(cp.Run("kubeadm", "--kubeconfig", admin, "token", "create"))
	wantRefusal(t, cp.Try("kubeadm", "--kubeconfig", admin, "token", "create", token), "already exists")
	worker.Run("kubeadm", "join", cp.IP+":6443", "--token", token, "--discovery-token-unsafe-skip-ca-verification", "--ignore-preflight-errors=", "--skip-phases=")

	// It tells a Service that cannot be changed from other failures by the API's words.
	wantRefusal(t, cp.Try("kubeadm", "init", "phase", "addon", "coredns", "--service-cidr", "10.97.0.0/16"), "may not change once set")
}
