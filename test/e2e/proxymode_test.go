//go:build e2e && long && linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/bundle"
	"slipway/test/harness"
)

const (
	askProxyMode = "curl -sSf -m 20 http://127.0.0.1:10249/proxyMode"
	// listRules prints the name of each chain, table, link and virtual server of Kubernetes and flannel, read without slipway.
	listRules = `set +e
		{ iptables-save; ip6tables-save; iptables-legacy-save; ip6tables-legacy-save; } 2>/dev/null | grep -oE '^:(KUBE|FLANNEL)-\S+' | sort -u
		nft list tables | grep -E 'kube-proxy|flannel'; ls /sys/class/net | grep kube; grep -sE '^(TCP|UDP) ' /proc/net/ip_vs; true`
)

// wantProxyMode checks that each host runs a mode, and has no rule of another.
func wantProxyMode(t *testing.T, mode string, hosts ...*harness.Host) {
	t.Helper()
	ofKubelet := regexp.MustCompile(`^:KUBE-(FIREWALL|KUBELET-CANARY|IPTABLES-HINT)$`)
	for _, h := range hosts {
		if running := h.Try("sh", "-c", askProxyMode); running.Stdout != mode {
			t.Errorf("%s should run %s: %s", h.Name, mode, running)
		}
		rules := h.Shell(listRules)
		wantContains(t, rules, ":KUBE-KUBELET-CANARY", ":KUBE-FIREWALL")
		for line := range strings.SplitSeq(strings.TrimSpace(rules), "\n") {
			belongs := mode == "nftables" && strings.HasPrefix(line, "table ") || mode == "iptables" && strings.HasPrefix(line, ":")
			if !belongs && !ofKubelet.MatchString(line) {
				t.Errorf("%s runs %s, and has %s", h.Name, mode, line)
			}
		}
	}
}

// wantNoModeChange checks that the DaemonSet is as it was before.
func wantNoModeChange(t *testing.T, cp *harness.Host) {
	t.Helper()
	set := cp.Kubectl("-n", "kube-system", "get", "daemonset", "kube-proxy", "-o", "yaml")
	wantContains(t, set, "type: RollingUpdate")
	maps := cp.Kubectl("-n", "kube-system", "get", "configmaps", "-o", "name")
	if strings.Contains(set, "mode-change") || strings.Contains(maps, "kube-proxy-") {
		t.Errorf("the change has left something:\n%s%s", maps, set)
	}
}

func kubeProxyProcesses(hosts ...*harness.Host) (all string) {
	for _, h := range hosts {
		all += h.Try("pidof", "kube-proxy").Stdout
	}
	return all
}

func restartKubeProxy(t *testing.T, h *harness.Host) {
	t.Helper()
	h.Shell("kill $(pidof kube-proxy); sleep 1")
	harness.Eventually(t, time.Minute, func() error { return h.Try("sh", "-c", askProxyMode).Err() })
}

func logRulesOnFailure(t *testing.T, hosts ...*harness.Host) {
	t.Cleanup(func() {
		for _, h := range hosts {
			if t.Failed() {
				rules, _ := h.Output("sh", "-c", "curl -sSk -m 2 https://10.96.0.1/livez || nft list ruleset") // its text says what failed
				t.Logf("the rules of %s:\n%s", h.Name, rules)
			}
		}
	})
}

func TestProxyModeOfAFleet(t *testing.T) {
	f := storedFleet(t, 3, 2)
	cp1, w2 := f.servers[0], f.workers[1]
	logRulesOnFailure(t, f.all...)

	// A host whose iptables was once the legacy one.
	w2.Shell("ip6tables-legacy -t nat -N KUBE-SERVICES; ip6tables-legacy -t nat -A OUTPUT -j KUBE-SERVICES")
	f.kubeProxy = "mode: nftables\n"
	f.underTraffic(t, "iptables to nftables", func() {
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, "[w1] start kube-proxy in nftables mode")
		time.Sleep(500 * time.Millisecond)
		t.Log(run.Kill())
		restartKubeProxy(t, w2)
		if mode := w2.Shell(askProxyMode); mode != "iptables" {
			t.Errorf("a kube-proxy that restarted before its turn runs %s", mode)
		}
		t.Log(f.apply(t))
	})
	wantProxyMode(t, "nftables", f.all...)
	wantNoModeChange(t, cp1)
	wantStatus(t, f.start(t, "diff").Wait(), 0)

	// flannel waits for kube-proxy's rules, and every other pod for flannel.
	w2.Stop()
	w2.Boot()
	awaitBoot(t, w2)
	harness.Eventually(t, 2*time.Minute, func() error {
		return w2.Try("sh", "-c", "nft list table ip flannel-ipv4 && test -s /run/slipway-flannel/flannel.conflist").Err()
	})
	harness.Eventually(t, time.Minute, func() error { return cp1.Try("curl", "-sSf", "-m", "1", "http://"+w2.IP+":30080").Err() })
	flannel := w2.Shell("cat $(ls -t /var/log/pods/kube-system_kube-flannel-*/kube-flannel/*.log | head -1)")
	if strings.Contains(flannel, "i/o timeout") {
		t.Errorf("flannel dialled the API before kube-proxy had written its rules:\n%s", flannel)
	}
	wantProxyMode(t, "nftables", w2)

	w2.Shell("iptables -t nat -N KUBE-SVC-OLD")
	wantContains(t, fmt.Sprint(w2.Try("slipway", "doctor")), "[KubeProxyRemains]", "KUBE-SVC-OLD")
	wantContains(t, w2.Run("slipway", "apply", "--yes"), "delete the rules that another mode")
	wantProxyMode(t, "nftables", w2)

	f.kubeProxy = "mode: iptables\n"
	f.underTraffic(t, "nftables to iptables", func() { f.applyKilledAt(t, "[cp2] have kube-proxy follow the stored config") })
	wantProxyMode(t, "iptables", f.all...)
	wantNoModeChange(t, cp1)
	wantStatus(t, f.start(t, "diff").Wait(), 0)
	if doctor := f.start(t, "doctor").Wait(); strings.Contains(doctor.String(), "KubeProxy") {
		t.Error(doctor)
	}
	refuseAndFailProxyMode(t, f)
}

func refuseAndFailProxyMode(t *testing.T, f liveFleet) {
	cp1 := f.servers[0]
	untouched := kubeProxyProcesses(f.all...)
	f.kubeProxy = "mode: ipvs\n"
	if cp1.Exists("/proc/net/ip_vs") {
		t.Log("this machine's kernel has IPVS, so no host can be without it")
	} else {
		wantStatus(t, f.start(t, "apply", "--yes").Wait(), 1, "has no IPVS")
	}
	f.kubeProxy = "mode: nftables\n"
	cp1.WriteFile("/root/mode.yaml", harness.ComponentConfigs+f.kubeProxy)
	wantStatus(t, cp1.Try("slipway", "apply", "--yes", "-f", "/root/mode.yaml"), 1, "cannot change from iptables to nftables from one node")
	listed := f.hosts
	f.hosts = listed[:len(listed)-1]
	wantStatus(t, f.start(t, "apply", "--yes").Wait(), 1, "[KubeProxyUnlisted]", "unchecked: w2")
	f.hosts = listed
	if now := kubeProxyProcesses(f.all...); now != untouched {
		t.Errorf("a refusal has restarted kube-proxy: %q, then %q", untouched, now)
	}

	// Only in nftables mode does kube-proxy read this field, and exit at it.
	untouched = kubeProxyProcesses(f.all[1:]...)
	f.kubeProxy = "mode: nftables\nnftables: {masqueradeBit: 99}\n"
	failed := f.start(t, "apply", "--yes").Wait()
	t.Log(failed)
	wantStatus(t, failed, 1, "cp1: kube-proxy does not serve this node in nftables mode", "must be within the range")
	f.kubeProxy = ""
	f.apply(t)
	if now := kubeProxyProcesses(f.all[1:]...); now != untouched {
		t.Errorf("one node's failure has restarted the others' kube-proxy: %q, then %q", untouched, now)
	}
	wantProxyMode(t, "iptables", cp1)
	wantNoModeChange(t, cp1)
}

func TestProxyModeOfALoneNode(t *testing.T) {
	lab := harness.New(t)
	cp := lab.Host("cp1")
	const flannel = settingsHead + "podNetwork: flannel\n"
	initCluster(cp, "slipway", flannel)
	apply := func(kubeProxy string, flags ...string) harness.Result {
		cp.WriteFile("/root/mode.yaml", harness.ComponentConfigs+kubeProxy)
		return cp.Try(slices.Concat([]string{"slipway", "apply", "--yes", "-f", "/root/mode.yaml"}, flags)...)
	}

	cp.Shell("iptables -P FORWARD DROP")
	wantStatus(t, apply("mode: nftables\n"), 1, "[KubeProxyLoss]", "iptables drops forwarded packets")
	cp.Shell("iptables -P FORWARD ACCEPT")

	wantStatus(t, apply("mode: nftables\nnftables: {masqueradeBit: 99}\n"), 1, "must be within the range")
	harness.Eventually(t, time.Minute, func() error { return cp.Try("sh", "-c", askProxyMode+" | grep -x iptables").Err() })

	changed := apply("mode: nftables\n")
	t.Log(changed)
	wantStatus(t, changed, 0, "NodePorts no longer answer on 127.0.0.1", "kube-proxy serves this node in nftables mode")
	wantProxyMode(t, "nftables", cp)
	wantNoDiff(t, cp, "slipway", "diff", "-f", "/root/mode.yaml")
}

// addIPVSWorker joins a host whose kube-proxy runs IPVS. The hosts that share the machine's kernel cannot run that mode.
// They keep iptables, since the ConfigMap is edited under their running pods.
func addIPVSWorker(t *testing.T, f *liveFleet) *harness.Host {
	tools, err := bundle.Debian(t.Context(), []string{"ipset", "ipvsadm"}, func(message string) { t.Log(message) })
	if err != nil {
		t.Fatal(err)
	}
	program, err := os.ReadFile(harness.Binary(t))
	if err != nil {
		t.Fatal(err)
	}
	sum := sha256.Sum256(program)
	cp1 := f.servers[0]
	// The sandbox's image of kube-proxy has no ipset.
	cp1.Kubectl("-n", "kube-system", "patch", "daemonset", "kube-proxy", "-p", `{"spec": {"template": {"spec": {
		"volumes": [{"name": "ipset", "hostPath": {"path": "/opt/ipset", "type": "DirectoryOrCreate"}}],
		"containers": [{"name": "kube-proxy", "volumeMounts": [{"name": "ipset", "mountPath": "/opt/ipset"}], "env": [
			{"name": "PATH", "value": "/usr/local/bin:/usr/sbin:/bin:/opt/ipset"}, {"name": "LD_LIBRARY_PATH", "value": "/opt/ipset"}]}]}}}}`)
	vm := f.lab.Host("w2", harness.VM(), harness.Carrying(tools, "/opt/tools"),
		harness.Carrying(harness.Binary(t), fmt.Sprintf("/opt/slipway.d/bin/fleet/slipway-%x", sum[:6])))
	cp1.Kubectl("-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=1m")
	cp1.Shell(`export KUBECONFIG=/etc/kubernetes/admin.conf
		kubectl -n kube-system get configmap kube-proxy -o yaml | sed 's/^    mode: .*/    mode: ipvs/' | kubectl replace -f -`)
	vm.Shell(`mkdir -p /opt/ipset; cd /opt/tools
		cp -a $(find . -path '*bin/ipset' -o -path '*bin/ipvsadm' -o -name 'libipset.so*' -o -name 'libnl*.so*' -o -name 'libpopt.so*') /opt/ipset
		modprobe -a ip_vs ip_vs_rr; sysctl net.ipv4.ip_forward=1`)
	t.Log(vm.Run(joinArgs(cp1, "slipway", "slipway")...))
	f.workers = append(f.workers, vm)
	f.all = slices.Concat(f.servers[:1], f.workers)
	f.hosts = append(f.hosts, fleetLine(vm, "worker"))
	return vm
}

func TestProxyModeFromIPVS(t *testing.T) {
	f := storedFleet(t, 1, 1)
	f.apply(t)     // a stored copy may have older images than the bundle
	f.version = "" // comparing a bundle with an emulated host's files takes minutes
	cp1, vm := f.servers[0], addIPVSWorker(t, &f)
	const tools = "export PATH=$PATH:/opt/ipset LD_LIBRARY_PATH=/opt/ipset\n"
	before := vm.Shell(tools + askProxyMode + "; echo; ipset list -n; " + listRules)
	t.Log(before)
	wantContains(t, before, "ipvs\n", "KUBE-CLUSTER-IP", "kube-ipvs0", ":KUBE-NODE-PORT", "TCP ")
	vm.Shell(tools + "ipset save >sets; ipvsadm -Sn >servers; iptables-save >chains; ip -o address show kube-ipvs0 | grep -oP 'inet \\K\\S+' >addresses")

	f.kubeProxy = "mode: nftables\n"
	f.underTraffic(t, "IPVS to nftables", func() {
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, "[w2] drain, then start kube-proxy in nftables mode")
		killed := run.Kill()
		t.Log(killed)
		wantContains(t, killed.Stderr, "from ipvs to nftables", "the connections that IPVS carries")
		t.Log(f.apply(t))
	})
	wantProxyMode(t, "nftables", f.all...)
	if sets := vm.Shell(tools + "ipset list -n"); sets != "" {
		t.Errorf("these ipsets are left:\n%s", sets)
	}
	wantNoModeChange(t, cp1)
	wantNodes(t, cp1, "", "cp1 w1 w2")
	if cordoned := cp1.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.unschedulable}"); cordoned != "" {
		t.Error("a node is still cordoned")
	}

	// kube-proxy has removed most of it by itself. Here it is all back, beside another program's, for destroy to remove.
	id := cp1.Kubectl("get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}")
	vm.Shell(tools + `ipset restore <sets; ipvsadm -R <servers; iptables-restore <chains
		ip link add kube-ipvs0 type dummy; for a in $(cat addresses); do ip address add $a dev kube-ipvs0; done
		ipvsadm -A -t 198.51.100.7:80 -s rr; ipset create mine hash:ip`)
	destroyed := f.start(t, "destroy", "--yes", "--no-backup", "--cluster-id", id).Wait()
	t.Log(destroyed)
	wantStatus(t, destroyed, 0)
	if left := strings.Fields(vm.Shell(tools + "ipset list -n; " + listRules)); !slices.Equal(left, []string{"mine", "TCP", "C6336407:0050", "rr"}) {
		t.Errorf("only the other program's should be left: %q", left)
	}
}
