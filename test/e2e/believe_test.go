//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
	"slipway/test/kubespray"
)

// adopted is a cluster that Kubespray built, which slipway manages as it is.
type adopted struct{ conversion }

func TestAnAdoptedKubesprayClusterIsBelieved(t *testing.T) {
	t.Run("one control plane", func(t *testing.T) { testAdopted(t, kubespray.Shape{ControlPlanes: 1, Workers: 1}) })
	t.Run("three control planes", func(t *testing.T) { testAdopted(t, kubespray.Shape{ControlPlanes: 3, Workers: 1}) })
}

func testAdopted(t *testing.T, shape kubespray.Shape) {
	cluster := kubespray.New(t, shape)
	c := adopted{conversion{cluster, fleetFile{lab: cluster.Lab}}}
	writer := startSteadyWriter(t, c.Lab, c.ControlPlanes...)
	for _, stage := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"adoption restarts nothing", c.testAdoption},
		{"a change that a flag would defeat is refused", c.testRefusal},
		{"a pool's settings and a flag reach the kubelet, and go again", c.testPool},
		{"the cluster's settings reach every kubelet", c.testClusterSettings},
		{"etcd's new client files stay", c.testReissuedFiles},
		{"a new worker is like its peers", c.testNewWorker},
		{"a backup has the kubelet's real files", c.testBackup},
		{"doctor finds a kube-proxy that is cut off", c.testDoctor},
		{"addresses stay through a renewal and an upgrade", c.testAddresses},
		{"the real settings are restored where the kubelet reads the usual files", c.testRestoreToUsualFiles},
	} {
		t.Run(stage.name, stage.run)
	}
	if len(c.ControlPlanes) > 1 {
		writer.finishWithNoneRefused(t)
	} else {
		writer.finish(t)
	}
}

func (c adopted) wantSettled(t *testing.T) {
	t.Helper()
	diff := c.start("diff").Wait()
	wantStatus(t, diff, 0, "Nothing differs")
	if strings.Contains(diff.Stderr, "Kubelet") || strings.Contains(diff.Stderr, "HandEdit") {
		t.Error(diff)
	}
}

// wantChanges compares what the kubelets report with what they did before. Each change is "NODE FIELD VALUE".
func (c adopted) wantChanges(t *testing.T, before map[string]string, want ...string) {
	t.Helper()
	after, all := c.liveKubelets(t), maps.Clone(before)
	maps.Copy(all, after)
	var got []string
	for _, setting := range slices.Sorted(maps.Keys(all)) {
		if before[setting] != after[setting] {
			got = append(got, setting+" "+after[setting])
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the kubelets changed in %q, not in %q", got, want)
	}
}

func kubeletCommandLine(t *testing.T, h *harness.Host) string {
	return h.For(t).Shell(`tr '\0' ' ' </proc/$(pgrep -x kubelet)/cmdline`)
}

func (c adopted) testAdoption(t *testing.T) {
	before := kubeProcesses(c.Hosts()...)
	c.Lab.Slipway("adopt", "root@"+c.ControlPlanes[0].IP, "-o", "fleet.yaml").Succeed()
	wantContains(t, c.apply(t), "Nothing differs")
	c.edit(t, "kind: Fleet\n", "kind: Fleet\nbundle: "+c.Lab.Bundle(kubespray.Version).Dir+"\n")
	c.apply(t)
	c.wantSettled(t)
	if kubeProcesses(c.Hosts()...) != before {
		t.Error("something has restarted")
	}
}

const (
	noPool       = "  name: w1\n"
	inPool       = "  name: w1\n  pool: small\n  kubeletExtraArgs: [{name: v, value: '3'}, {name: node-status-max-images, value: '7'}]\n"
	outOfPool    = "  name: w1\n  kubeletExtraArgs: []\n"
	poolSettings = "kind: Fleet\npools: {small: {kubelet: {maxPods: 50, kubeReserved: {cpu: 110m}}}}\n"
)

func (c adopted) testRefusal(t *testing.T) {
	worker := c.Workers[0].For(t)
	c.edit(t, "kind: Fleet\n", poolSettings, noPool, inPool)
	env, settings := worker.ReadFile(kubespray.KubeletEnv), worker.ReadFile(kubespray.KubeletConfig)
	worker.WriteFile(kubespray.KubeletEnv, strings.Replace(env, `KUBELET_CLOUDPROVIDER=""`, `KUBELET_CLOUDPROVIDER="--max-pods=99"`, 1))
	defer worker.WriteFile(kubespray.KubeletEnv, env)
	refused := c.start("apply", "--yes").Wait()
	wantRefusal(t, refused, "[KubeletOverride]", "maxPods gives way to --max-pods in "+kubespray.KubeletEnv)
	if strings.Contains(refused.Stdout, "drain") || worker.ReadFile(kubespray.KubeletConfig) != settings {
		t.Errorf("it has begun: %s", refused)
	}
}

func (c adopted) testPool(t *testing.T) {
	worker := c.Workers[0].For(t)
	before, flags := c.liveKubelets(t), kubeletCommandLine(t, worker)
	said := c.apply(t)
	t.Log(said)
	wantContains(t, said, "drain, then", "write "+kubespray.KubeletConfig, "+maxPods: 50", "the kubelet's live config has the new settings")
	c.wantChanges(t, before,
		"w1 kubeReserved map[cpu:110m ephemeral-storage:500Mi memory:256Mi pid:1000]",
		"w1 logging "+strings.Replace(before["w1 logging"], "verbosity:2", "verbosity:3", 1),
		"w1 maxPods 50", "w1 nodeStatusMaxImages 7")
	wantContains(t, kubeletCommandLine(t, worker), "--v=3 --node-ip="+worker.IP, "--runtime-cgroups=")
	c.wantSettled(t)

	// Another run of Kubespray writes its own value again, and the kubelet is down.
	worker.Shell("systemctl stop kubelet; sed -i 's/^maxPods: 50/maxPods: 110/' " + kubespray.KubeletConfig)
	wantStatus(t, c.start("diff").Wait(), 1, "write "+kubespray.KubeletConfig, "+maxPods: 50")
	worker.Run("systemctl", "start", "kubelet")

	c.edit(t, inPool, outOfPool)
	c.apply(t)
	c.wantChanges(t, before)
	if now := kubeletCommandLine(t, worker); now != flags {
		t.Errorf("the flags were %s, and are %s", flags, now)
	}
	c.wantSettled(t)
}

func (c adopted) testClusterSettings(t *testing.T) {
	before := c.liveKubelets(t)
	c.edit(t, "kind: KubeletConfiguration\n", "kind: KubeletConfiguration\nmaxPods: 90\n")
	c.apply(t)
	var want []string
	for _, node := range c.Nodes() {
		want = append(want, node.Name+" maxPods 90")
	}
	c.wantChanges(t, before, want...)
	wantKubectl(t, c.ControlPlanes[0].For(t), "", "get", "nodes", "-o", "jsonpath={.items[*].spec.unschedulable}")
	c.wantSettled(t)
}

func (c adopted) etcdClients(t *testing.T) (sums string) {
	for _, cp := range c.ControlPlanes {
		sums += cp.For(t).Shell("sha256sum " + kubespray.EtcdCertificates + "/node-*")
	}
	return sums
}

func (c adopted) testReissuedFiles(t *testing.T) {
	old := c.etcdClients(t)
	c.ReissueEtcdClients()
	reissued := c.etcdClients(t)
	wantContains(t, c.apply(t), "Nothing differs")
	if now := c.etcdClients(t); now != reissued || now == old {
		t.Errorf("the files are\n%sand were reissued as\n%s", now, reissued)
	}
}

func (c adopted) testNewWorker(t *testing.T) {
	first := c.ControlPlanes[0].For(t)
	added := c.Lab.Host("w2", harness.Bare(), harness.Version(kubespray.Version))
	c.edit(t, "hosts:\n", "hosts:\n- "+fleetLine(added, "worker")+"\n")
	wantContains(t, c.apply(t), "kube-proxy dials 127.0.0.1:6443, so this node gets a load balancer there", "Services work on this node")
	c.Connect(added)
	c.Lab.CheckPodTraffic(first, added, c.Workers[0])
	c.Workers = append(c.Workers, added)
	c.wantWorkersAlike(t)
	for _, cp := range c.ControlPlanes {
		wantContains(t, added.ReadFile("/etc/kubernetes/manifests/slipway-balancer.yaml"), cp.IP+":6443")
	}
	wantContains(t, added.ReadFile("/etc/kubernetes/kubelet.conf"), "server: https://127.0.0.1:6443")
	wantContains(t, kubeletCommandLine(t, added), "--v=2", "--runtime-cgroups=")
	c.wantSettled(t)
}

func (c adopted) wantWorkersAlike(t *testing.T) {
	t.Helper()
	live := c.liveKubelets(t)
	for setting := range live {
		_, field, _ := strings.Cut(setting, " ")
		want := strings.ReplaceAll(live["w1 "+field], c.Workers[0].IP, c.Workers[1].IP)
		if got := live["w2 "+field]; got != want {
			t.Errorf("w2 has %s %s, not %s", field, got, want)
			live["w2 "+field] = want
		}
	}
}

func (c adopted) testBackup(t *testing.T) {
	last := c.ControlPlanes[len(c.ControlPlanes)-1].For(t)
	before := c.liveKubelets(t)
	env, settings := last.ReadFile(kubespray.KubeletEnv), last.ReadFile(kubespray.KubeletConfig)
	last.Run("slipway", "backup", "/root/saved.tar.gz")
	c.ReissueEtcdClients()
	reissued := c.etcdClients(t)
	last.Run("rm", kubespray.KubeletConfig)
	last.WriteFile(kubespray.KubeletEnv, strings.Replace(env, "--v=2", "--v=5", 1))
	last.Run("slipway", "restore", "/root/saved.tar.gz", "--yes")
	if last.ReadFile(kubespray.KubeletEnv) != env || last.ReadFile(kubespray.KubeletConfig) != settings {
		t.Error("the kubelet's files are not back")
	}
	if c.etcdClients(t) != reissued {
		t.Error("etcd's old client files are back")
	}
	c.wantChanges(t, before)
	c.wantSettled(t)
}

// dialled has each address at which a part of the cluster dials the API.
func (c adopted) dialled(t *testing.T) string {
	addresses := c.ControlPlanes[0].For(t).Shell("kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kube-proxy -o 'jsonpath={.data.kubeconfig\\.conf}' | grep server:")
	for _, node := range c.Nodes() {
		addresses += node.For(t).Shell("grep -H '^    server: https' /etc/kubernetes/*.conf")
	}
	return addresses
}

func (c adopted) testAddresses(t *testing.T) {
	first := c.ControlPlanes[0].For(t)
	before := c.dialled(t)
	c.start("certs", "renew", "all", "--restart").Succeed()
	c.edit(t, c.Lab.Bundle(kubespray.Version).Dir, c.Lab.Bundle(kubespray.NextVersion).Dir,
		"kubernetesVersion: v"+kubespray.Version, "kubernetesVersion: v"+kubespray.NextVersion)
	c.apply(t)
	wantKubectl(t, first, strings.TrimSpace(strings.Repeat("v"+kubespray.NextVersion+" ", len(c.Nodes()))),
		"get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.kubeletVersion}")
	if after := c.dialled(t); after != before {
		t.Errorf("the addresses were\n%sand are\n%s", before, after)
	}
	for _, cp := range c.ControlPlanes {
		wantContains(t, cp.For(t).ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"), "node-"+cp.Name+".pem")
	}
	wantContains(t, first.Kubectl("get", "--raw", "/api/v1/nodes/w1/proxy/configz"), `"maxPods":90`, `"memory":"512Mi"`)
	c.wantWorkersAlike(t)
	c.Lab.CheckPodTraffic(first, c.Workers[1], c.Workers[0])
	wantContains(t, first.Run("slipway", "token", "create", "--print-join-command"), first.IP+":6443")
	c.wantSettled(t)
}

func (c adopted) testDoctor(t *testing.T) {
	first, worker := c.ControlPlanes[0].For(t), c.Workers[0].For(t)
	wantServices := func(status, evidence string) {
		t.Helper()
		harness.Eventually(t, time.Minute, func() error {
			said := worker.Try("slipway", "doctor", "-o", "json")
			text := strings.Join(strings.Fields(said.Stdout), "")
			if !strings.Contains(text, `"name":"Services","status":"`+status) || !strings.Contains(said.Stdout, evidence) {
				return fmt.Errorf("want Services %s from %s", status, said)
			}
			return nil
		})
	}
	wantServices("healthy", "")
	worker.Shell("cd /etc/kubernetes; cp kubelet.conf /root; sed -i s/localhost/" + first.IP + "/ kubelet.conf; mv manifests/haproxy.yml /root")
	wantServices("errors", "kube-proxy dials 127.0.0.1:6443, where nothing listens")
	worker.Shell("cd /etc/kubernetes; mv /root/kubelet.conf .; mv /root/haproxy.yml manifests")
	wantServices("healthy", "")
	worker.Run("iptables", "-t", "raw", "--insert", "OUTPUT", "-d", "10.233.0.1", "-j", "DROP")
	defer worker.Run("iptables", "-t", "raw", "--delete", "OUTPUT", "-d", "10.233.0.1", "-j", "DROP")
	wantServices("errors", "the Service kubernetes does not answer")
}

// The host is left as a newly installed one would be: with the usual unit, and none of Kubespray's files for the kubelet.
func (c adopted) testRestoreToUsualFiles(t *testing.T) {
	last := c.ControlPlanes[len(c.ControlPlanes)-1].For(t)
	before := c.liveKubelets(t)
	last.Run("slipway", "backup", "/root/later.tar.gz")
	last.WriteFile("/etc/systemd/system/kubelet.service", strings.Replace(c.Workers[1].For(t).ReadFile("/etc/systemd/system/kubelet.service"),
		"/usr/bin/kubelet", "/usr/local/bin/kubelet", 1))
	last.Shell("systemctl stop kubelet; systemctl daemon-reload; rm " + kubespray.KubeletConfig + " " + kubespray.KubeletEnv)
	last.Run("slipway", "restore", "/root/later.tar.gz", "--yes")
	wantContains(t, kubeletCommandLine(t, last), "--config=/var/lib/kubelet/config.yaml", "--node-ip="+last.IP, "--v=2")
	c.wantChanges(t, before)
	c.wantSettled(t)
}
