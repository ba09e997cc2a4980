//go:build e2e && long && linux

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway/internal/render"
	"slipway/test/harness"
)

// The nodes talk on a second subnet, and one of them is reached through another.
func TestFleetWithFlannel(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp", "w1", "w2"}, harness.Bare())
	cp, w1, w2 := hosts[0], hosts[1], hosts[2]
	inside := func(h *harness.Host) string { return "10.20.0." + h.IP[strings.LastIndex(h.IP, ".")+1:] }
	addAddress := func(h *harness.Host) { h.Run("ip", "address", "add", inside(h)+"/24", "dev", "eth0") }
	for _, h := range hosts {
		addAddress(h)
	}
	f := fleetFile{lab: lab, version: cp.Version, settings: "podNetwork: flannel\n", hosts: []string{
		fleetLine(cp, "control-plane", "nodeIP: "+inside(cp)), fleetLine(w1, "worker", "nodeIP: "+inside(w1), "pool: all"),
		fleetLine(w2, "worker", "nodeIP: "+inside(w2), "pool: all", "ssh: {proxyJump: "+cp.IP+"}"),
	}}
	const objects = "manifests: [web.yaml]\nprune: true\n"
	withPods := func(count int, rollout string) {
		// The reservation is what makes each change a drain.
		f.fleet = fmt.Sprintf("%spools: {all: {kubelet: {maxPods: %d, systemReserved: {memory: %[2]dMi}}}}\nrollout: {%s}\n", objects, count, rollout)
	}
	wantPods := func(t *testing.T, want string) {
		t.Helper()
		wantKubectl(t, cp.For(t), want, "get", "nodes", "w1", "w2", "-o", "jsonpath={.items[*].status.capacity.pods} {.items[*].spec.unschedulable}")
	}
	withPods(60, "")
	f.write(t, "web.yaml", fleetWeb+"---\n{apiVersion: v1, kind: Namespace, metadata: {name: kept}}\n")
	// A host like Flatcar.
	w1.Shell("mkdir -p /lib/modules && mount --bind /usr /usr && mount -o remount,bind,ro /usr")
	f.apply(t)
	if states := cp.Kubectl("get", "nodes", "-o", `jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}`); states != "True True True" {
		t.Errorf("on return the nodes' Ready is %s", states)
	}
	wantKubectl(t, cp, inside(w2), "get", "node", "w2", "-o", "jsonpath={.status.addresses[0].address}")
	wantContains(t, w1.Run("ls", "/opt/bin"), "containerd", "kubelet", "slipway")

	doctor := func() harness.Result {
		return f.start(t, "doctor", "--network", "--ignore", "SystemVerification").Wait()
	}
	stage := changeStages(t, cp, cp)
	stage("doctor proves the network, and names the pair that fails", func(t *testing.T, cp, _ *harness.Host) {
		wantStatus(t, doctor(), 0, "The fleet is healthy")
		w2.Run("iptables", "-I", "INPUT", "-s", inside(w1), "-p", "udp", "--dport", "8472", "-j", "DROP")
		cp.Apply("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}")
		result := doctor()
		if wantStatus(t, result, 2, "from w1 to w2", "flannel enforces none"); strings.Contains(result.Stdout, "from cp") {
			t.Error(result)
		}
		w2.Run("iptables", "-D", "INPUT", "1")
	})
	stage("a canary", func(t *testing.T, cp, _ *harness.Host) {
		withPods(61, "")
		wantRefusal(t, f.start(t, "apply", "--yes", "--hosts", "w3").Wait(), `--hosts names "w3"`)
		wantContains(t, f.apply(t, "--hosts", "w2"), "1 step(s) are left")
		wantPods(t, "60 61")
	})
	stage("harm stops a rollout", func(t *testing.T, cp, _ *harness.Host) {
		// Its pods are ready only while the host has this file, and only w1 has it.
		w1.WriteFile("/srv/ready/yes", "")
		cp.Apply(strings.ReplaceAll(fragile, "IMAGE", harness.BusyboxImage))
		wantKubectl(t, cp, "1", "get", "deployment", "fragile", "-o", "jsonpath={.status.availableReplicas}")
		withPods(62, "drainTimeout: 25s")
		for range 2 {
			wantRefusal(t, f.start(t, "apply", "--yes").Wait(), "w1: ", "Deployment default/fragile has 0 available, and had 1")
		}
		wantPods(t, "62 61")
		cp.Kubectl("delete", "deployment", "fragile")
		f.apply(t)
		wantPods(t, "62 62")
	})
	stage("pruning", func(t *testing.T, cp, _ *harness.Host) {
		f.write(t, "web.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}\n")
		wantStatus(t, f.start(t, "diff").Wait(), 1, "delete the Deployment web", "the Namespace kept has left the manifests, and stays")
		f.apply(t)
		wantKubectl(t, cp, "service/kubernetes", "get", "deployments,services,poddisruptionbudgets", "-o", "name")
		wantKubectl(t, cp, "Active", "get", "namespace", "kept", "-o", "jsonpath={.status.phase}")
	})
	stage("a lost lock stops a run", func(t *testing.T, cp, _ *harness.Host) {
		withPods(63, "")
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, "[w1] drain")
		cp.Shell(`kill -9 $(grep -l fleet-task /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3 | while read -r pid; do grep -qs ^slipway /proc/$pid/comm && echo $pid; done)`)
		wantRefusal(t, run.Wait(), "the fleet's lock is lost")
		f.apply(t)
		wantPods(t, "63 63")
	})
	stage("two at once, and one loses power", func(t *testing.T, cp, _ *harness.Host) {
		withPods(64, "workers: 2")
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, "[w2] write /var/lib/kubelet/config.yaml")
		w2.Stop()
		result := run.Wait()
		wantRefusal(t, result, "w2: ")
		if strings.Index(result.Stdout, "[w2] drain") > strings.Index(result.Stdout, "[w1] done") {
			t.Errorf("they took turns: %s", result)
		}
		wantContains(t, f.run(t, "status"), "NoSSH")
		w2.Boot()
		addAddress(w2)
		harness.Eventually(t, time.Minute, func() error { return w2.Try("bash", "-c", "</dev/tcp/127.0.0.1/22").Err() })
		f.apply(t)
		wantPods(t, "64 64")
		f.wantSettled(t, hosts...)
	})
	stage("a node comes back with another range", func(t *testing.T, cp, _ *harness.Host) {
		w2 := w2.For(t)
		first := wantPodInRange(t, cp, w2)
		cp.Kubectl("delete", "node", "w2")
		cp.Kubectl("delete", "pods", "--all-namespaces", "--field-selector=spec.nodeName=w2", "--force")
		w2.Run("systemctl", "restart", "kubelet")
		harness.Eventually(t, 2*time.Minute, func() error {
			if config := w2.ReadFile(render.FlannelCNIFile); strings.Contains(config, first) {
				return errors.New(config)
			}
			return nil
		})
		second := wantPodInRange(t, cp, w2)

		w2.Run("slipway", "reset", "--force")
		if links := w2.Run("ip", "link"); strings.Contains(links, "cni0") || strings.Contains(links, "flannel") || w2.Exists(render.FlannelCNIFile) {
			t.Errorf("reset has left flannel's file or interfaces:\n%s", links)
		}
		cp.Kubectl("delete", "node", "w2")
		f.apply(t)
		if third := wantPodInRange(t, cp, w2); first == second || second == third {
			t.Errorf("the ranges %s, %s and %s prove nothing", first, second, third)
		}
	})
}

// wantPodInRange starts a pod on a node, and returns the node's range.
func wantPodInRange(t *testing.T, cp, node *harness.Host) string {
	t.Helper()
	applyPods(cp, "{apiVersion: v1, kind: Pod, metadata: {name: placed, labels: {app: placed}}, "+
		"spec: {nodeName: "+node.Name+", terminationGracePeriodSeconds: 0, containers: [{name: main, image: 'IMAGE'}]}}")
	defer cp.Kubectl("delete", "pod", "placed")
	awaitPod(t, cp, "placed")
	address := cp.Kubectl("get", "pod", "placed", "-o", "jsonpath={.status.podIP}")
	addresses := cp.Kubectl("get", "node", node.Name, "-o", "jsonpath={.spec.podCIDR}")
	if !netip.MustParsePrefix(addresses).Contains(netip.MustParseAddr(address)) {
		t.Errorf("the pod has %s, and its node %s", address, addresses)
	}
	return addresses
}

const fragile = `apiVersion: apps/v1
kind: Deployment
metadata: {name: fragile}
spec:
  selector: {matchLabels: {app: fragile}}
  template:
    metadata: {labels: {app: fragile}}
    spec:
      terminationGracePeriodSeconds: 1
      affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchFields: [{key: metadata.name, operator: In, values: [w1]}]}}]}}
      volumes: [{name: ready, hostPath: {path: /srv/ready, type: DirectoryOrCreate}}]
      containers:
      - name: main
        image: "IMAGE"
        command: [sleep, "3600"]
        volumeMounts: [{name: ready, mountPath: /ready}]
        readinessProbe: {exec: {command: [cat, /ready/yes]}, periodSeconds: 1}
`

// These need no compiling, for tests in which any upgrade will do.
const prebuiltFrom, prebuiltTo = "1.33.4", "1.34.3"

func TestFleetWithExternalEtcdAndNoBundle(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "store"}, harness.SSH(), harness.Version(prebuiltFrom), harness.AlsoVersions(prebuiltTo))
	cp1, cp2, store := hosts[0], hosts[1], hosts[2]
	external := startExternalEtcd(t, lab, store)
	f := fleetFile{lab: lab, cluster: external, settings: "podNetwork: flannel\n", hosts: []string{fleetLine(cp1, "control-plane"), fleetLine(cp2, "control-plane")}}
	f.fleet = "loadBalancer: {image: \"" + harness.HAProxyImage + "\"}\nfiles:\n"
	for name := range strings.FieldsSeq(externalEtcdFiles) {
		f.write(t, filepath.Base(name), store.ReadFile("/etc/kubernetes/pki/"+name))
		f.fleet += "- {source: " + filepath.Base(name) + ", path: /etc/store/" + name + "}\n"
	}
	f.apply(t)
	f.wantSettled(t, cp1, cp2)

	f.cluster += "kubernetesVersion: v" + prebuiltTo + "\n"
	wantStatus(t, f.start(t, "apply", "--yes").Wait(), 0, "there is no bundle, so the kubelet stays")
	for _, cp := range hosts[:2] {
		wantContains(t, cp.Kubectl("--server=https://"+cp.IP+":6443", "get", "--raw=/version"), "v"+prebuiltTo)
		cp.Install(prebuiltTo, "kubelet")
	}
	f.apply(t)
	wantKubectl(t, cp1, "v"+prebuiltTo+" v"+prebuiltTo, "get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.kubeletVersion} {.items[*].spec.unschedulable}")
	f.wantSettled(t, cp1, cp2)
}
