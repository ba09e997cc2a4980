//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/doctor"
	"slipway/test/harness"
)

const (
	// faultTimeout is every timeout of these tests' configs: far beyond what a loaded machine needs to name a cause.
	faultTimeout = 2 * time.Minute
	// faultLimit is how soon after a program's first failure the command must have stopped.
	faultLimit = 10 * time.Second
)

// faultNamed checks that a command failed, that it said each of the things, and that no timeout ended it.
func faultNamed(t *testing.T, fault string, result harness.Result, says ...string) {
	t.Helper()
	t.Logf("%s: named after %.1f s\n%s", fault, result.Elapsed.Seconds(), result.Stderr)
	if result.Status == 0 {
		t.Fatalf("%s: the command succeeded", fault)
	}
	for _, part := range says {
		if !strings.Contains(result.Stderr, part) {
			t.Errorf("%s: it did not say %q", fault, part)
		}
	}
	if result.Elapsed >= faultTimeout || strings.Contains(result.Stderr, "is not healthy after") {
		t.Fatalf("%s: only a timeout ended the wait", fault)
	}
}

// firstLogged prints the time of the first line that holds $1, in the kubelet's log or a container's.
// It has to watch, because the kubelet deletes the logs of earlier runs.
const firstLogged = `
until line=$({ cat /var/log/pods/*/*/*.log; journalctl -q -u kubelet -o short-iso-precise; } 2>/dev/null | grep -aF -m1 -- "$1"); do sleep 0.5; done
date -d "${line%% *}" +%s%N`

// faultNamedInTime is faultNamed for a program that fails with the given words. The clock starts when it first
// logs them, so the time that a busy machine takes to start the program does not count.
func faultNamedInTime(t *testing.T, fault string, h *harness.Host, command []string, words string, says ...string) {
	t.Helper()
	watch := h.Start("sh", "-c", firstLogged, "watch", words)
	result := h.Try(command...)
	ended := time.Now()
	faultNamed(t, fault, result, append(says, words)...)
	defer time.AfterFunc(faultLimit, func() { watch.Kill() }).Stop()
	var nanoseconds int64
	if _, err := fmt.Sscan(watch.Wait().Stdout, &nanoseconds); err != nil {
		t.Errorf("%s: no log holds %q", fault, words)
		return
	}
	delay := ended.Sub(time.Unix(0, nanoseconds))
	t.Logf("%s: stopped %.1f s after the first failure", fault, delay.Seconds())
	if delay > faultLimit {
		t.Errorf("%s: that is later than %s", fault, faultLimit)
	}
}

// faultConfig is an init config as the mistakes that are in it. Each field is more lines for its document.
type faultConfig struct{ init, cluster, kubelet, patch string }

// write puts the config on the host, and returns the init that reads it.
func (c faultConfig) write(h *harness.Host, ignore ...string) []string {
	h.Shell("rm -rf patches; mkdir patches")
	if c.patch != "" {
		h.WriteFile("/root/patches/kube-apiserver.yaml", c.patch)
	}
	timeouts := fmt.Sprintf("timeouts: {controlPlaneComponentHealthCheck: %[1]s, kubeletHealthCheck: %[1]s, tlsBootstrap: %[1]s}\n", faultTimeout)
	h.WriteFile(clusterFile, h.ClusterConfig()+c.cluster+
		"\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\npatches: {directory: /root/patches}\n"+timeouts+c.init+
		strings.Replace(harness.ComponentConfigs, "kind: KubeletConfiguration\n", "kind: KubeletConfiguration\n"+c.kubelet+"\n", 1))
	return []string{"slipway", "init", "--config", "cluster.yaml", "--ignore-preflight-errors=" + strings.Join(ignore, ",")}
}

const (
	// faultSwap shows a swap file to this host alone. The machine's own swap is not touched.
	faultSwap        = `printf 'Filename Type Size Used Priority\n/swap.img file 1024 0 -2\n' >swaps; mount --bind swaps /proc/swaps`
	faultFailOnSwap  = "nodeRegistration: {kubeletExtraArgs: [{name: fail-swap-on, value: 'true'}]}"
	faultControllers = "controllerManager: {extraArgs: [{name: controllers, value: '*,nonesuch'}]}"
)

var faultCgroupDriver = faultConfig{kubelet: "cgroupDriver: cgroupfs"}

// One host meets one fault after another, and is never reset. The Config check would stop
// some of the later ones before anything is written, so it is ignored to let them through.
func TestFaultsOfInit(t *testing.T) {
	lab := harness.New(t)
	cp := lab.Host("cp1")

	cp.Shell(faultSwap + `
		cp /etc/containerd/config.toml containerd.toml
		sed -i '0,/^version.*/s//&\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]/' /etc/containerd/config.toml
		systemctl restart containerd
		echo nameserver 127.0.0.1 >loopback.conf
		mkdir -p /var/lib/etcd /etc/kubernetes/manifests
		mount -t tmpfs -o size=1m tmpfs /var/lib/etcd
		mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N "" -f hostkey; /usr/sbin/sshd -h /root/hostkey -p 10259 -o PidFile=/root/holder.pid
		until [ -s holder.pid ]; do sleep 0.1; done`)
	cp.WriteFile("/etc/kubernetes/manifests/kube-scheduler.yaml.bak",
		"{apiVersion: v1, kind: Pod, metadata: {name: kube-scheduler, namespace: kube-system}, spec: {containers: [{name: x, image: x}]}}")
	proxied := slices.Insert(faultConfig{init: faultFailOnSwap, kubelet: "resolvConf: /root/loopback.conf"}.write(cp), 0, "HTTPS_PROXY=http://127.0.0.1:3128")
	faultNamed(t, "the host's faults", cp.Try(proxied...),
		"disabled_plugins", "[Port-10259]", "sshd", "kube-scheduler.yaml.bak", "[DiskSpace]", "NO_PROXY", "loopback.conf", "[Swap]", "/swap.img")
	cp.Shell(`cp containerd.toml /etc/containerd/config.toml; systemctl restart containerd
		umount /var/lib/etcd /proc/swaps; kill $(cat holder.pid); rm /etc/kubernetes/manifests/*.bak`)

	// containerd 2 tells the kubelet its driver, so only an older one can differ.
	older := lab.Host("older", harness.DebianRuntime())
	faultNamed(t, "cgroup driver mismatch", older.Try(faultCgroupDriver.write(older)...), "[CgroupDriver]", "cluster.yaml:", "[ContainerRuntimeVersion]")
	older.Destroy()
	faultNamed(t, "missing image", cp.Try(faultConfig{cluster: "etcd: {local: {imageRepository: '127.0.0.1:5999'}}"}.write(cp)...), "[ImagePull]", "127.0.0.1:5999/etcd")
	cp.WriteFile("/srv/audit/policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\n")
	audited := faultConfig{cluster: "apiServer: {extraArgs: [{name: audit-policy-file, value: /srv/audit/policy.yaml}], " +
		"extraVolumes: [{name: audit, hostPath: /srv/audit, mountPath: /srv/audit}]}"}
	faultNamed(t, "audit policy", cp.Try(audited.write(cp)...), "[ComponentFile]", "it has no rules")
	faultNamedInTime(t, "kubelet flag", cp, faultConfig{init: "nodeRegistration: {kubeletExtraArgs: [{name: nope, value: '1'}]}"}.write(cp, "Config"),
		"unknown flag: --nope", "[KubeletStart]", "kubeletExtraArgs[nope]")
	faultNamedInTime(t, "API server flag", cp, faultConfig{cluster: "apiServer: {extraArgs: [{name: event-ttl, value: abc}]}"}.write(cp, "Config"),
		"invalid duration", "kube-apiserver exits at start", "cluster.yaml:6  apiServer.extraArgs[event-ttl]")
	// This one must exit twice, and the machine decides how long that takes. The long tier times it.
	faultNamed(t, "controller manager flag", cp.Try(faultConfig{cluster: faultControllers}.write(cp, "Config")...),
		"(twice", "not in the list of known controllers", "cluster.yaml:6  controllerManager.extraArgs[controllers]")
	cp.Run(faultConfig{}.write(cp)...)

	faultDoctor(t, cp, 2, "PodNetwork")
	lab.PodNetwork(cp)
	harness.Eventually(t, faultTimeout, func() error { return cp.TryKubectl("get", "serviceaccount", "default").Err() })
	cp.Apply("{apiVersion: v1, kind: Pod, metadata: {name: greedy}, spec: {tolerations: [{operator: Exists}], containers: [{name: x, image: " +
		harness.BusyboxImage + ", resources: {requests: {cpu: '999'}}}]}}")
	faultDoctor(t, cp, 1, "Unschedulable")
	cp.WriteFile("/root/app.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: picky}, spec: {nodeSelector: {disk: gold}, containers: [{name: x, image: x}]}}")
	wantContains(t, cp.Try("slipway", "doctor", "--manifests", "app.yaml", "--report", "report.tgz").Stdout, "picky")
	cp.Shell(`set -x; test $(stat -c %a report.tgz) = 600
		tar xzf report.tgz
		grep -q etcd-servers slipway-report/manifests/kube-apiserver.yaml; test -s slipway-report/logs/kubelet.log; ls slipway-report/logs/etcd-*
		{ slipway token list -o jsonpath='{.token}{"\n"}' | cut -d. -f2; cat /etc/kubernetes/pki/*.key; awk '/client-key-data/ {print $2}' /etc/kubernetes/*.conf; } |
			grep -v '^-----' | grep '.\{16\}' >secrets
		if grep -rlFf secrets slipway-report; then exit 1; fi`)
}

// faultDoctor waits until doctor exits with a status, and has the named findings among its own.
func faultDoctor(t *testing.T, h *harness.Host, status int, names ...string) {
	t.Helper()
	for deadline := time.Now().Add(faultTimeout); ; time.Sleep(time.Second) {
		run := h.Try("slipway", "doctor", "-o", "json", "--ignore", "SystemVerification,EndOfLife") // the machine may have cgroup v1, and any date
		var result doctor.Result
		if err := json.Unmarshal([]byte(run.Stdout), &result); err != nil {
			t.Fatalf("%v: %s", err, run)
		}
		var found []string
		for _, f := range result.Findings {
			found = append(found, f.Name)
		}
		if run.Status == status && !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(found, name) }) {
			t.Logf("doctor on %s took %.1f s and found %v", h.Name, run.Elapsed.Seconds(), found)
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("doctor on %s: want status %d and %v, got %d and %+v", h.Name, status, names, run.Status, result.Findings)
		}
	}
}
