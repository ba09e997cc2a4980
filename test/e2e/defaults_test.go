//go:build e2e && long && linux

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// TestDefaultsHarmNoWorkload runs the fleet's commands with no safety option, beside pods that notice any harm.
func TestDefaultsHarmNoWorkload(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1"}, harness.SSH(), harness.Version(prebuiltTo))
	cp1, cp2, cp3, w1 := hosts[0], hosts[1], hosts[2], hosts[3]
	f := &fleetFile{lab: lab, version: prebuiltTo, settings: "podNetwork: flannel\n", hosts: []string{
		fleetLine(cp1, "control-plane"), fleetLine(cp2, "control-plane"), fleetLine(cp3, "control-plane"), fleetLine(w1, "worker"),
	}}
	f.apply(t)

	t.Run("stand-ins are refused elsewhere, and images go by digest", func(t *testing.T) { testRealImages(t, f, w1.For(t)) })
	t.Run("emptyDir data stays", func(t *testing.T) { testEmptyDirStays(t, f, cp1.For(t), w1) })
	t.Run("DNS answers through a drain", func(t *testing.T) { testDNSThroughADrain(t, f, cp1.For(t), w1) })
	t.Run("a rotation cuts no pod off", func(t *testing.T) { testRotationUnderPods(t, f, cp1.For(t), w1.For(t)) })
	t.Run("expired certificates on all control planes", func(t *testing.T) { testAllExpired(t, f, hosts[:3]) })
	t.Run("reset keeps the quorum", func(t *testing.T) {
		cp2, cp3 := cp2.For(t), cp3.For(t)
		cp3.Stop()
		defer cp3.Boot()
		refused := cp2.StartWithInput("y\n", "slipway", "reset").Wait()
		wantRefusal(t, refused, "[EtcdQuorum]", "cp3")
		if strings.Contains(refused.Stdout+refused.Stderr, "Go on?") {
			t.Errorf("it asked first: %s", refused)
		}
		wantRefusal(t, cp2.Try("slipway", "reset", "phase", "cleanup-node"), "[EtcdQuorum]")
		cp1.For(t).Kubectl("create", "configmap", "after-the-refusal")
	})
}

func testRealImages(t *testing.T, f *fleetFile, worker *harness.Host) {
	worker.Run("mv", "/run/systemd/container", "/root/container")
	refused, allowed := f.start(t, "apply", "--yes").Wait(), f.start(t, "diff", "--ignore-preflight-errors=SandboxBundle").Wait()
	worker.Run("mv", "/root/container", "/run/systemd/container")
	wantRefusal(t, refused, "w1: ", "[SandboxBundle]")
	wantStatus(t, allowed, 0)

	proxy := "registry.k8s.io/kube-proxy:v" + prebuiltTo
	worker.Run("ctr", "--namespace=k8s.io", "images", "tag", "--force", harness.BusyboxImage, proxy)
	harness.Eventually(t, time.Minute, func() error {
		if diff := f.start(t, "diff").Wait(); !strings.Contains(diff.Stdout, "replace "+proxy) {
			return errors.New(diff.String())
		}
		return nil
	})
	wantContains(t, f.apply(t), "import "+proxy)
	wantStatus(t, f.start(t, "diff").Wait(), 0)
}

func applyPods(cp *harness.Host, manifest string) {
	cp.Apply(strings.ReplaceAll(manifest, "IMAGE", harness.BusyboxImage))
}

func awaitPod(t *testing.T, cp *harness.Host, app string) {
	t.Helper()
	wantKubectl(t, cp, "true", "get", "pods", "-l", "app="+app, "-o", "jsonpath={.items[*].status.containerStatuses[0].ready}")
}

const podWithScratch = `apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: scratch, emptyDir: {}}]
      containers: [{name: main, image: "IMAGE", command: [sleep, "3600"], volumeMounts: [{name: scratch, mountPath: /scratch}]}]
`

func testEmptyDirStays(t *testing.T, f *fleetFile, cp, worker *harness.Host) {
	applyPods(cp, podWithScratch)
	defer cp.Kubectl("delete", "deployment", "cache")
	awaitPod(t, cp, "cache")
	cp.Kubectl("exec", "deployment/cache", "--", "sh", "-c", "echo precious >/scratch/data")

	f.hosts[3] = fleetLine(worker, "worker", "kubeletExtraArgs: [{name: max-pods, value: '50'}]")
	if output := f.apply(t); strings.Contains(output, "drain") {
		t.Errorf("a limit that the pods fit needs no drain:\n%s", output)
	}
	wantKubectl(t, cp, "50", "get", "node", worker.Name, "-o", "jsonpath={.status.capacity.pods}")

	draining := *f
	draining.hosts = slices.Clone(f.hosts)
	draining.hosts[3] = fleetLine(worker, "worker", reservesMemory)
	wantRefusal(t, draining.start(t, "apply", "--yes").Wait(), "[EmptyDirData]", "default/cache-")
	wantRefusal(t, f.start(t, "reboot", "--yes").Wait(), "[EmptyDirData]")
	worker.For(t).WriteFile("/root/few.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n"+
		"nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: '1'}]}\n")
	wantRefusal(t, worker.Try("slipway", "apply", "--yes", "-f", "/root/few.yaml"), "[EmptyDirData]", "default/cache-")
	wantKubectl(t, cp, "precious", "exec", "deployment/cache", "--", "cat", "/scratch/data")

	draining.fleet = "rollout: {deleteEmptyDirData: true}\n"
	wantStatus(t, draining.start(t, "diff").Wait(), 1, "drain, then")
}

const dnsClient = `apiVersion: v1
kind: Pod
metadata: {name: resolver, labels: {app: resolver}}
spec:
  nodeName: cp1
  terminationGracePeriodSeconds: 1
  containers:
  - name: main
    image: "IMAGE"
    command: [sh, -c, "while sleep 0.2; do nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null && echo ok || echo failed $(date +%T); done"]
`

func testDNSThroughADrain(t *testing.T, f *fleetFile, cp, worker *harness.Host) {
	cp.Kubectl("cordon", "cp1", "cp2", "cp3")
	cp.Kubectl("-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-dns")
	wantKubectl(t, cp, "w1 w1 true true", "-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-dns", "-o",
		"jsonpath={.items[*].spec.nodeName} {.items[*].status.containerStatuses[0].ready}")
	cp.Kubectl("uncordon", "cp1", "cp2", "cp3")
	applyPods(cp, dnsClient)
	defer cp.Kubectl("delete", "pod", "resolver")
	awaitPod(t, cp, "resolver")

	f.hosts[3] = fleetLine(worker, "worker", reservesMemory)
	wantContains(t, f.apply(t), "the only DNS pod that answers")

	// The rollout leaves a single replica, on the worker. Its pods answer until their successor does.
	cp.Kubectl("cordon", "cp1", "cp2", "cp3")
	cp.Kubectl("-n", "kube-system", "patch", "deployment", "coredns", "--patch",
		`{"spec": {"replicas": 1, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}, "template": {"metadata": {"labels": {"moved": "yes"}}}}}`)
	defer cp.Kubectl("-n", "kube-system", "scale", "deployment", "coredns", "--replicas=2")
	dnsPods := []string{"-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-dns", "-o"}
	wantKubectl(t, cp, "w1", append(dnsPods, "jsonpath={.items[*].spec.nodeName}")...)
	cp.Kubectl("uncordon", "cp1", "cp2", "cp3")
	f.hosts[3] = fleetLine(worker, "worker", strings.Replace(reservesMemory, "64Mi", "65Mi", 1))
	wantContains(t, f.apply(t), "the only DNS pod that answers")
	wantKubectl(t, cp, "ReplicaSet", append(dnsPods, "jsonpath={.items[*].metadata.ownerReferences[0].kind}")...)
	wantOnlyOK(t, cp.Kubectl("logs", "resolver"))
}

func wantOnlyOK(t *testing.T, log string) {
	t.Helper()
	succeeded, failed := strings.Count(log, "ok\n"), strings.ReplaceAll(log, "ok\n", "")
	t.Logf("%d requests succeeded", succeeded)
	if succeeded == 0 || failed != "" {
		t.Errorf("these did not:\n%s", failed)
	}
}

// Each kubectl is client-go 1.34. Its proxy runs throughout, so it reads the CA once and the token now and then.
// The image is one with the C library that kubectl needs.
const longLivedClient = `apiVersion: v1
kind: Pod
metadata: {name: client, labels: {app: client}}
spec:
  nodeName: w1
  terminationGracePeriodSeconds: 1
  volumes: [{name: kubectl, hostPath: {path: /opt/test}}]
  containers:
  - name: proxy
    image: registry.k8s.io/kube-proxy:v` + prebuiltTo + `
    command: [/test/kubectl, proxy]
    volumeMounts: [{name: kubectl, mountPath: /test}]
  - name: caller
    image: registry.k8s.io/kube-proxy:v` + prebuiltTo + `
    command: [sh, -c, "sleep 5; while sleep 0.2; do /test/kubectl -s 127.0.0.1:8001 get --raw /api >/dev/null && echo ok || date +%T; done"]
    volumeMounts: [{name: kubectl, mountPath: /test}]
`

// likeKubeVIP mounts a kubeconfig as a single file.
const likeKubeVIP = `apiVersion: v1
kind: Pod
metadata: {name: vip, namespace: kube-system}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  volumes: [{name: kubeconfig, hostPath: {path: /etc/kubernetes/admin.conf}}]
  containers:
  - name: main
    image: "IMAGE"
    command: [sh, -c, "trap exit TERM; while sleep 1; do :; done"]
    volumeMounts: [{name: kubeconfig, mountPath: /admin.conf}]
`

const replacedByHand = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: by-hand, namespace: kube-system}
spec:
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: {app: by-hand}}
  template:
    metadata: {labels: {app: by-hand}}
    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: "IMAGE", command: [sleep, "3600"]}]}
`

func testRotationUnderPods(t *testing.T, f *fleetFile, cp, worker *harness.Host) {
	worker.Upload(f.lab.Bundle(prebuiltTo).Binary("kubectl"), "/opt/test/kubectl")
	applyPods(cp, longLivedClient)
	applyPods(cp, replacedByHand)
	cp.WriteFile("/etc/kubernetes/manifests/vip.yaml", strings.ReplaceAll(likeKubeVIP, "IMAGE", harness.BusyboxImage))
	awaitPod(t, cp, "client")
	oldCA := cp.ReadFile(pkiDir + "ca.crt")
	cp.WriteFile("/root/old-ca.crt", oldCA)
	cp.Run("cp", "/etc/kubernetes/admin.conf", "/root/old.conf")
	cp.Run("slipway", "token", "create", "--ttl", "0")
	wantTrustedByOldCA := func(server *harness.Host) {
		t.Helper()
		cp.Run("curl", "-sSf", "--cacert", "/root/old-ca.crt", fmt.Sprintf("https://%s:6443/version", server.IP))
	}
	wantFreshMount := func() {
		t.Helper()
		if cp.Kubectl("-n", "kube-system", "exec", "vip-cp1", "--", "cat", "/admin.conf") != cp.ReadFile("/etc/kubernetes/admin.conf") {
			t.Error("the static pod has an old admin.conf")
		}
	}

	// Opening the key set is what an outside verifier needs. The test takes the hour off the record.
	cp.Kubectl("create", "clusterrolebinding", "open-keys", "--clusterrole=system:service-account-issuer-discovery", "--group=system:unauthenticated")
	signingKey := cp.ReadFile(pkiDir + "sa.key")
	wantRefusal(t, f.start(t, "rotate", "all", "--yes").Wait(), "[TokenVerifiers]", "open-keys", "the rotation stops here")
	if published := cp.Kubectl("get", "--raw=/openid/v1/jwks"); strings.Count(published, `"kid"`) != 2 || cp.ReadFile(pkiDir+"sa.key") != signingKey {
		t.Errorf("want both keys published, and the old one signing: %s", published)
	}
	record := cp.Kubectl("-n", "kube-system", "get", "configmap", "slipway-key-published", "-o", "jsonpath={.data.record}")
	record = regexp.MustCompile(`"since":"[^"]*"`).ReplaceAllString(record, `"since":"`+time.Now().Add(-61*time.Minute).Format(time.RFC3339)+`"`)
	cp.Kubectl("-n", "kube-system", "patch", "configmap", "slipway-key-published", "--patch", fmt.Sprintf(`{"data": {"record": %q}}`, record))

	rotated := f.start(t, "rotate", "all", "--yes").Wait()
	t.Log(outlineOf(rotated))
	wantStatus(t, rotated, 0, "[OldCATrusted]", "default/client", "kube-system/by-hand")
	wantOnlyOK(t, cp.Kubectl("logs", "client", "-c", "caller"))
	t.Log(cp.Kubectl("logs", "client", "-c", "proxy"))
	wantKubectl(t, cp, "0 0", "get", "pod", "client", "-o", "jsonpath={.status.containerStatuses[*].restartCount}")
	wantTrustedByOldCA(cp)
	wantRefusal(t, cp.Try("kubectl", "--kubeconfig=/root/old.conf", "get", "--raw=/api"), "must be logged in")
	if now := cp.ReadFile(pkiDir + "ca.crt"); now == oldCA || strings.Count(now, "BEGIN") != 1 {
		t.Errorf("ca.crt is not the new CA alone:\n%s", now)
	}
	wantNoJoinSecrets(t, cp)
	wantFreshMount()

	cp.Run("slipway", "certs", "renew", "all", "--restart")
	wantTrustedByOldCA(cp)
	wantFreshMount()

	cp4 := f.lab.Host("cp4", harness.SSH(), harness.Version(prebuiltTo))
	joined := *f
	joined.hosts = slices.Concat(f.hosts, []string{fleetLine(cp4, "control-plane")})
	joined.apply(t)
	wantTrustedByOldCA(cp4)
	joined.hosts[4] = fleetLine(cp4, "control-plane", "state: absent")
	joined.apply(t)

	doctor := func() harness.Result { return f.start(t, "doctor", "--ignore", "SystemVerification,EndOfLife").Wait() }
	wantContains(t, doctor().Stdout, "[OldCATrusted]", "default/client")
	cp.Kubectl("delete", "pod", "client")
	cp.Kubectl("-n", "kube-system", "delete", "daemonset", "by-hand", "--cascade=foreground")
	if after := doctor(); strings.Contains(after.Stdout, "OldCATrusted") {
		t.Errorf("no pod is that old, and yet: %s", after)
	}
}

func TestTheOldCAStillLeadsToTheAPIAfterAnUpgrade(t *testing.T) {
	cp := harness.New(t).Host("cp", harness.Version(prebuiltFrom), harness.AlsoVersions(prebuiltTo))
	initCluster(cp, "slipway", "")
	cp.Run("cp", pkiDir+"ca.crt", "/root/old-ca.crt")
	cp.Run("slipway", "rotate", "ca", "--yes")
	rotated := cp.ReadFile(pkiDir + "apiserver.crt")
	cp.Run("slipway", "upgrade", "apply", prebuiltTo, "--yes", "--ignore-preflight-errors=ControlPlaneNodesReady")
	if cp.ReadFile(pkiDir+"apiserver.crt") == rotated {
		t.Error("the upgrade has not renewed the certificate")
	}
	wantContains(t, cp.Run("curl", "-sSf", "--cacert", "/root/old-ca.crt", "https://"+cp.IP+":6443/version"), "v"+prebuiltTo)
}

// testAllExpired runs the commands of docs/bad-night.md, after each etcd has restarted on certificates that its peers refuse.
func testAllExpired(t *testing.T, f *fleetFile, servers []*harness.Host) {
	for _, cp := range servers {
		cp := cp.For(t)
		cp.WriteFile("/root/short.yaml", cp.ClusterConfig()+"certificateValidityPeriod: 1s\n")
		cp.Run("slipway", "certs", "renew", "all", "--config", "/root/short.yaml")
	}
	for _, cp := range servers {
		cp.For(t).Stop()
	}
	for _, cp := range servers {
		cp.For(t).Boot()
	}
	for _, cp := range servers {
		harness.Eventually(t, 2*time.Minute, func() error {
			return cp.Try("sh", "-c", "systemctl is-active ssh && grep -qx etcd /proc/[0-9]*/comm").Err()
		})
	}
	wantContains(t, f.start(t, "certs", "check-expiration").Wait().Stdout, "cp1", "cp2", "cp3")
	f.run(t, "certs", "renew", "all", "--restart")
	wantEtcdVoters(t, servers[0].For(t), 3)
	for _, cp := range servers {
		cp.For(t).Kubectl("create", "configmap", "through-"+cp.Name)
	}
}
