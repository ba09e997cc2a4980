//go:build e2e && long && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/test/harness"
	"slipway/test/kubespray"
)

// conversion is a cluster that Kubespray built, and its operator.
type conversion struct {
	*kubespray.Cluster
	file fleetFile
}

func (c conversion) start(args ...string) *harness.Process {
	return c.Lab.Slipway(append(args, "-f", "fleet.yaml")...)
}

func (c conversion) apply(t *testing.T) string {
	t.Helper()
	result := c.start("apply", "--yes").Wait()
	if result.Status != 0 {
		t.Fatal(result)
	}
	t.Log(outlineOf(result))
	return result.Stdout
}

func (c conversion) edit(t *testing.T, oldAndNew ...string) {
	t.Helper()
	text := readText(t, c.file.path("fleet.yaml"))
	for pair := range slices.Chunk(oldAndNew, 2) {
		wantContains(t, text, pair[0])
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	c.file.write(t, "fleet.yaml", text)
}

// killAt ends the operator's slipway once it has printed a text, and with it those on the hosts, which would finish their tasks.
func (c conversion) killAt(t *testing.T, text string) {
	t.Helper()
	run := c.start("apply", "--yes")
	for !strings.Contains(run.Output(), text) {
		if run.Ended() {
			t.Errorf("it ended before %q: %s", text, run.Wait())
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
	run.Signal(syscall.SIGSTOP)
	var kills []*harness.Process
	for _, h := range c.Hosts() {
		kills = append(kills, h.For(t).Start("sh", "-c", `kill -KILL $(pgrep -f '[ ]fleet-task') 2>/dev/null || true`))
	}
	for _, kill := range kills {
		kill.Wait()
	}
	t.Logf("killed at %q:%s", text, outlineOf(run.Kill()))
}

// liveKubelets has the settings that each node's kubelet reports.
func (c conversion) liveKubelets(t *testing.T) map[string]string {
	t.Helper()
	settings := map[string]string{}
	for _, node := range c.Nodes() {
		var live struct{ KubeletConfig config.Document }
		answer := c.ControlPlanes[0].For(t).Kubectl("get", "--raw", "/api/v1/nodes/"+node.Name+"/proxy/configz")
		if err := json.Unmarshal([]byte(answer), &live); err != nil || len(live.KubeletConfig) == 0 {
			t.Fatalf("%s: %v in %s", node.Name, err, answer)
		}
		for field, value := range live.KubeletConfig {
			settings[node.Name+" "+field] = fmt.Sprint(value)
		}
	}
	return settings
}

// A DaemonSet's pods stay through drains. Each asks the address that its kubelet gave it.
const resolvers = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: resolver}
spec:
  selector: {matchLabels: {app: resolver}}
  template:
    metadata: {labels: {app: resolver}}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [cp1, w1]}]}]
      containers:
      - name: main
        image: "` + harness.BusyboxImage + `"
        command: [sh, -c, "while sleep 1; do nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null && echo ok || echo failed $(date +%T); done"]
`

func TestAKubesprayClusterIsConverted(t *testing.T) {
	t.Run("one control plane", func(t *testing.T) { testConversion(t, kubespray.Shape{ControlPlanes: 1, Workers: 1}) })
	t.Run("three control planes", func(t *testing.T) { testConversion(t, kubespray.Shape{ControlPlanes: 3, Workers: 1}) })
}

func testConversion(t *testing.T, shape kubespray.Shape) {
	cluster := kubespray.New(t, shape)
	c := conversion{cluster, fleetFile{lab: cluster.Lab}}
	first := c.ControlPlanes[0]
	c.turnRenewalTimerOn()
	first.Apply(resolvers)
	first.Kubectl("rollout", "status", "daemonset/resolver", "--timeout=2m")
	members := memberList(t, c)
	writer := startSteadyWriter(t, c.Lab, c.ControlPlanes...)

	stages := []struct {
		name string
		run  func(*testing.T)
	}{
		{"adopt names Kubespray's parts", c.testAdoption},
		{"a conversion that is killed at each stage is finished", c.testKilledConversion},
		{"it grows by a worker", c.testGrowth},
		{"it is hardened", c.testHardening},
		{"it is upgraded", c.testUpgrade},
	}
	for _, stage := range stages {
		var ended bool // a stage that has only found something wrong leaves a cluster for the next
		t.Run(stage.name, func(t *testing.T) {
			stage.run(t)
			ended = true
		})
		if !ended {
			return
		}
	}
	wantMembers(t, c, members)
	if len(c.ControlPlanes) > 1 {
		writer.finishWithNoneRefused(t)
	} else {
		writer.finish(t)
	}
	harness.Eventually(t, time.Minute, func() error { return first.TryKubectl("logs", "-l", "app=resolver").Err() })
	wantOnlyOK(t, first.Kubectl("logs", "-l", "app=resolver", "--tail=-1"))
}

// turnRenewalTimerOn is auto_renew_certificates.
func (c conversion) turnRenewalTimerOn() {
	for _, cp := range c.ControlPlanes {
		cp.WriteFile("/etc/systemd/system/k8s-certs-renew.service", "[Service]\nType=oneshot\nExecStart=/usr/local/bin/k8s-certs-renew.sh\n")
		cp.WriteFile("/etc/systemd/system/k8s-certs-renew.timer", "[Timer]\nOnActiveSec=30d\n[Install]\nWantedBy=multi-user.target\n")
		cp.Run("systemctl", "enable", "--now", "k8s-certs-renew.timer")
	}
}

func (c conversion) testAdoption(t *testing.T) {
	first, before := c.ControlPlanes[0], kubeProcesses(c.Hosts()...)
	said := c.Lab.Slipway("adopt", "root@"+first.IP, "-o", "plain.yaml").Succeed()
	t.Log(said)
	wantContains(t, said, "slipway now manages: the control plane", "still Kubespray's", kubespray.KubeletConfig, "haproxy.yml), on w1",
		"etcd as a service", "k8s-certs-renew.timer", "the Service coredns at "+kubespray.DNSAddress, "Left "+kubespray.EtcdCertificates+"/ca.pem out")
	if plain := readText(t, c.file.path("plain.yaml")); strings.Contains(plain, "convertFrom") || strings.Contains(plain, "source:") {
		t.Errorf("the plain file converts, or lists Kubespray's files:\n%s", plain)
	}
	wantStatus(t, c.Lab.Slipway("apply", "--yes", "-f", "plain.yaml").Wait(), 0, "Nothing differs")
	wantRefusal(t, c.Lab.Slipway("reboot", "--yes", "-f", "plain.yaml").Wait(), "[ForeignEtcd]", "adopt --convert")
	wantRefusal(t, c.Lab.Slipway("rotate", "ca", "--yes", "-f", "plain.yaml").Wait(), "[ForeignRenewal]")

	t.Log(c.Lab.Slipway("adopt", "root@"+first.IP, "--convert", "-o", "fleet.yaml").Wait())
	t.Log(readText(t, c.file.path("fleet.yaml")))
	c.edit(t, "kind: Fleet\n", "kind: Fleet\nbundle: "+c.Lab.Bundle(kubespray.Version).Dir+"\n")
	diff := c.start("diff").Wait()
	t.Log(diff)
	wantStatus(t, diff, 1, "until this step, Kubespray can take the cluster back", "drain, then move the kubelet", "turn etcd's service into a static pod")
	if strings.Contains(diff.Stdout, " from unset to ") || strings.Contains(diff.Stdout, " to unset") {
		t.Error("the file changes a kubelet's settings")
	}
	if kubeProcesses(c.Hosts()...) != before {
		t.Error("something has restarted")
	}
}

func (c conversion) testKilledConversion(t *testing.T) {
	first, last, worker := c.ControlPlanes[0].For(t), c.ControlPlanes[len(c.ControlPlanes)-1], c.Workers[0].For(t)
	before := c.liveKubelets(t)
	addOns := []string{"-n", "kube-system", "get", "deployment/coredns", "service/coredns", "configmap/coredns", "-o", "jsonpath={.items[*].spec} {.items[*].data}"}
	addOnsBefore := first.Kubectl(addOns...)

	c.killAt(t, "] balance over")
	wantRefusal(t, c.Lab.Slipway("apply", "--yes", "-f", "plain.yaml").Wait(), "[Conversion]", "does not have convertFrom")
	wantRefusal(t, c.start("reboot", "--yes").Wait(), "a conversion from Kubespray is unfinished")
	c.killAt(t, "[cp1] write /etc/systemd/system/kubelet.service")
	c.killAt(t, "[w1] drain, then move the kubelet")
	c.killAt(t, "["+last.Name+"] write /etc/kubernetes/manifests/etcd.yaml")
	c.killAt(t, "[cp1] write /etc/kubernetes/manifests/kube-apiserver.yaml")
	c.killAt(t, "[w1] write /etc/kubernetes/kubelet.conf")
	c.killAt(t, "[w1] remove Kubespray's proxy")
	c.apply(t)
	wantContains(t, c.apply(t), "Nothing differs")

	after := c.liveKubelets(t)
	all := maps.Clone(before)
	maps.Copy(all, after)
	for setting := range all {
		if before[setting] != after[setting] {
			t.Errorf("%s was %s, and is %s", setting, before[setting], after[setting])
		}
	}
	for _, node := range c.Nodes() {
		wantContains(t, node.For(t).Shell(`tr '\0' ' ' </proc/$(pgrep -x kubelet)/cmdline`),
			"--config=/var/lib/kubelet/config.yaml", "--node-ip="+node.IP, "--v=2", "--runtime-cgroups=")
	}
	for _, cp := range c.ControlPlanes {
		for _, unit := range []string{"etcd", "k8s-certs-renew.timer"} {
			if cp.For(t).Try("systemctl", "is-active", unit).Status == 0 {
				t.Errorf("%s still runs on %s", unit, cp.Name)
			}
		}
		cp.For(t).Run("systemctl", "is-active", "slipway-auto-renew.timer")
	}
	if worker.Exists("/etc/kubernetes/manifests/haproxy.yml") || worker.Exists(kubespray.KubeletConfig) {
		t.Error("the worker still has Kubespray's files")
	}
	wantContains(t, worker.ReadFile("/etc/kubernetes/kubelet.conf"), config.BalancerEndpoint)
	wantContains(t, first.Kubectl("-n", "kube-system", "get", "configmap", "kube-proxy", "-o", "yaml"), config.BalancerEndpoint)
	wantKubectl(t, first, "", "get", "nodes", "-o", "jsonpath={.items[*].spec.unschedulable}")
	if addOnsAfter := first.Kubectl(addOns...); addOnsAfter != addOnsBefore {
		t.Errorf("the DNS was\n%s\nand is\n%s", addOnsBefore, addOnsAfter)
	}
	wantStatus(t, first.Try("kubeadm", "certs", "check-expiration"), 0, "etcd-server", "apiserver-etcd-client")
	wantStatus(t, first.Try("kubeadm", "upgrade", "plan", "v"+kubespray.Version, "--ignore-preflight-errors=all"), 0, "Cluster version: "+kubespray.Version)
}

func (c conversion) testGrowth(t *testing.T) {
	first := c.ControlPlanes[0].For(t)
	added := c.Lab.Host("w2", harness.Bare(), harness.Version(kubespray.Version))
	c.edit(t, "hosts:\n", "hosts:\n- "+fleetLine(added, "worker")+"\n")
	c.apply(t)
	c.Connect(added)
	c.Lab.CheckPodTraffic(first, added, c.Workers[0])
	wantContains(t, first.Kubectl("get", "--raw", "/api/v1/nodes/w2/proxy/configz"), `"clusterDNS":["`+kubespray.DNSAddress+`"]`, `"memory":"512Mi"`)
}

func (c conversion) testHardening(t *testing.T) {
	c.edit(t, "kind: Settings\n", "kind: Settings\nprofile: hardened\n")
	c.apply(t)
	for _, cp := range c.ControlPlanes {
		wantContains(t, cp.For(t).ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"), config.EncryptionFlag, config.KubeletCAFlag, config.AuditPolicyFlag)
	}
	wantContains(t, c.ControlPlanes[0].For(t).Kubectl("get", "--raw", "/api/v1/nodes/w1/proxy/configz"), `"serverTLSBootstrap":true`)
}

func (c conversion) testUpgrade(t *testing.T) {
	first := c.ControlPlanes[0].For(t)
	c.edit(t, c.Lab.Bundle(kubespray.Version).Dir, c.Lab.Bundle(kubespray.NextVersion).Dir,
		"kubernetesVersion: v"+kubespray.Version, "kubernetesVersion: v"+kubespray.NextVersion)
	c.apply(t)
	wantKubectl(t, first, strings.TrimSpace(strings.Repeat("v"+kubespray.NextVersion+" ", len(c.Nodes())+1)),
		"get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.kubeletVersion}")
	wantKubectl(t, first, "coredns "+kubespray.DNSAddress, "-n", "kube-system", "get", "services", "-o", "jsonpath={.items[*].metadata.name} {.items[*].spec.clusterIP}")
	wantContains(t, c.apply(t), "Nothing differs")
	first.Upload(c.Lab.Bundle(kubespray.NextVersion).Binary("kubeadm"), "/root/kubeadm")
	wantStatus(t, first.Try("/root/kubeadm", "upgrade", "plan", "v"+kubespray.NextVersion, "--ignore-preflight-errors=all"), 0, "Cluster version: "+kubespray.NextVersion)
}

// The page's commands need no bundle, since the fixture's hosts have the images.
func TestThePageOnLeavingKubespray(t *testing.T) {
	c := kubespray.New(t, kubespray.Shape{ControlPlanes: 1, Workers: 1})
	root := t.TempDir()
	runIn(t, checkout, "sh", "-ec", `mkdir -p "$0/usr/share/doc/slipway"; cp -r docs "$0/usr/share/doc/slipway"; ln -s "$1" "$0/slipway"`, root, harness.Binary(t))
	user := newUser{fleetFile{lab: c.Lab}, root, []string{"HOME=" + c.Lab.SSH().Home, "PATH=" + root + ":" + os.Getenv("PATH")}}
	first := c.ControlPlanes[0]
	for _, node := range c.Nodes() { // in place of Docker Hub
		node.Run("ctr", "-n", "k8s.io", "images", "tag", harness.HAProxyImage, config.DefaultBalancerImage)
	}
	vip := strings.NewReplacer("IMAGE", harness.BusyboxImage, "    volumeMounts", "    securityContext: {capabilities: {add: [NET_ADMIN]}}\n    volumeMounts")
	first.WriteFile("/etc/kubernetes/manifests/vip.yaml", vip.Replace(likeKubeVIP))

	before := kubeProcesses(c.Hosts()...)
	wantContains(t, user.follow(t, "taking-over.md", "1.", nil), "does not understand these", "may hold the API's address (vip, in ")
	user.follow(t, "taking-over.md", "2.", nil)
	user.follow(t, "taking-over.md", "3.", nil)
	if kubeProcesses(c.Hosts()...) != before {
		t.Error("taking over has restarted something")
	}

	worker := c.Workers[0]
	worker.Shell(`sed -i 's/^Restart=always$/&\nTimeoutStopSec=77/' /etc/systemd/system/kubelet.service; systemctl daemon-reload`)
	t.Run("a kubelet that does not run as its new files say is put back", func(t *testing.T) { testKubeletRollback(t, c.Lab, first.For(t)) })
	user.follow(t, "taking-over.md", "4.", nil)
	wantContains(t, worker.Shell("systemctl cat kubelet"), "20-from-kubespray.conf", "TimeoutStopSec=77")
	converted := readText(t, user.path("converted.yaml"))
	user.write(t, "converted.yaml", regexp.MustCompile(`(?m)^    imageTag: 3\..*\n`).ReplaceAllString(converted, ""))
	before = kubeProcesses(c.Hosts()...)
	wantContains(t, user.enter(t, "slipway apply -f converted.yaml"), "change settings")
	if kubeProcesses(c.Hosts()...) != before {
		t.Error("removing etcd's tag has restarted something")
	}
	again := user.enter(t, "slipway adopt root@"+first.IP+" -o again.yaml")
	if wantContains(t, again, "etcd, the kubelets", "the Service coredns"); strings.Contains(again, "haproxy.yml") {
		t.Error("the proxy is still there")
	}
	wantContains(t, user.enter(t, "slipway diff -f again.yaml"), "Nothing differs")
}

// Kubespray's unit does not read the drop-in's variable, and the usual one does.
func testKubeletRollback(t *testing.T, lab *harness.Lab, cp *harness.Host) {
	const dropIn = "/etc/systemd/system/kubelet.service.d/extra.conf"
	cp.Shell(`mkdir -p /etc/systemd/system/kubelet.service.d; printf '[Service]\nEnvironment=KUBELET_EXTRA_ARGS=--max-pods=50\n' >` + dropIn)
	defer cp.Shell("rm " + dropIn + "; systemctl daemon-reload")
	wantStatus(t, lab.Slipway("adopt", "root@"+cp.IP, "--convert", "-o", "first.yaml").Wait(), 0)
	failed := lab.Slipway("apply", "--yes", "-f", "first.yaml").Wait()
	t.Log(failed)
	wantRefusal(t, failed, "[ForeignKubelet]", "--max-pods from unset to 50", "rolled back")
	wantContains(t, cp.Shell(`tr '\0' ' ' </proc/$(pgrep -x kubelet)/cmdline`), "--config="+kubespray.KubeletConfig)
}
