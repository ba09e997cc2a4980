//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/pki"
	"slipway/test/harness"
)

const etcdPKI = "/etc/kubernetes/pki/etcd/"

// hostedFleet has one control plane, and etcd on three hosts of its own.
type hostedFleet struct {
	fleetFile
	cp      *harness.Host
	members []*harness.Host
}

func (f *hostedFleet) all() []*harness.Host { return append(slices.Clone(f.members), f.cp) }

func (f *hostedFleet) succeed(t *testing.T, args ...string) string {
	t.Helper()
	result := f.start(t, args...).Wait()
	if result.Status != 0 {
		t.Fatal(result)
	}
	t.Log(outlineOf(result))
	return result.Stdout + result.Stderr
}

// etcdServes is what a member serves its clients.
func etcdServes(h *harness.Host) string {
	return h.Shell(`curl -sk --cert ` + etcdPKI + `healthcheck-client.crt --key ` + etcdPKI + `healthcheck-client.key -o /dev/null -w '%{certs}' https://127.0.0.1:2379/version |
		sed -n '/BEGIN CERT/,/END CERT/{p;/END CERT/q}'`)
}

// keepEtcdClient copies each member's client certificate aside, for etcdTakesKeptClient.
func keepEtcdClient(t *testing.T, members []*harness.Host) {
	for _, h := range members {
		h.For(t).Shell("cat " + etcdPKI + "healthcheck-client.crt " + etcdPKI + "healthcheck-client.key >/root/kept.pem")
	}
}

func etcdTakesKeptClient(h *harness.Host) bool {
	return h.Try("curl", "-skf", "--cert", "/root/kept.pem", "https://127.0.0.1:2379/version").Status == 0
}

// wantEtcdCAReplaced follows keepEtcdClient and a rotation. old is the CA from before.
func wantEtcdCAReplaced(t *testing.T, old string, members, controlPlanes []*harness.Host) {
	t.Helper()
	now := members[0].For(t).ReadFile(etcdPKI + "ca.crt")
	if now == old || strings.Count(now, "BEGIN") != 1 {
		t.Errorf("etcd's CA is:\n%s", now)
	}
	for _, h := range slices.Concat(members, controlPlanes) {
		h = h.For(t)
		if h.ReadFile(etcdPKI+"ca.crt") != now || h.ReadFile(etcdPKI+"ca.key") != members[0].ReadFile(etcdPKI+"ca.key") {
			t.Errorf("%s has another CA for etcd", h.Name)
		}
		if strings.Contains(h.ReadFile("/etc/kubernetes/pki/rotation.json"), "private") {
			t.Errorf("%s still has the rotation's keys", h.Name)
		}
	}
	for _, h := range members {
		h.For(t).Run("curl", "-sf", "--cacert", etcdPKI+"ca.crt", "--cert", etcdPKI+"healthcheck-client.crt", "--key", etcdPKI+"healthcheck-client.key",
			"https://127.0.0.1:2379/health")
		if etcdTakesKeptClient(h.For(t)) {
			t.Errorf("%s still takes a client of the old CA", h.Name)
		}
	}
}

func TestUpkeepOfEtcdHosts(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp", "e1", "e2", "e3"}, harness.Bare())
	f := &hostedFleet{cp: hosts[0], members: hosts[1:]}
	f.fleetFile = fleetFile{
		lab: lab, version: harness.DefaultVersion(), hosts: []string{fleetLine(f.cp, "control-plane")}, cluster: withQuota(24),
		settings: "podNetwork: flannel\nprofile: hardened\nrenewCertificates: true\nmetricsDirectory: /var/lib/gauges\n",
	}.withEtcdHosts(f.members)
	f.apply(t)

	t.Run("reports", f.testReports)
	t.Run("commands for nodes are refused", f.testRefusals)
	t.Run("a full etcd", f.testFull)
	for _, stage := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"renewal", f.testRenewal},
		{"a rotation is taken back", f.testRotationUndone},
		{"all keys are rotated", f.testRotation},
		{"reboot", f.testReboot},
		{"everything has expired", f.testExpired},
	} {
		t.Run(stage.name, func(t *testing.T) {
			writer := startSteadyWriter(t, lab, f.cp.For(t))
			stage.run(t)
			writer.finish(t)
		})
	}
	f.wantSettled(t, hosts...)
}

func (f *hostedFleet) testReports(t *testing.T) {
	e1 := f.members[0].For(t)
	table := strings.Join(strings.Fields(f.succeed(t, "status", "--check")), " ")
	wantContains(t, table, e1.IP+" - etcd Voter - v"+f.version, "etcd: 3 of 3 members healthy")
	wantContains(t, f.succeed(t, "status", "-o", "prometheus"), `slipway_host_reachable{host="`+e1.IP+`"`, `role="etcd"`)
	wantContains(t, f.succeed(t, "etcd", "status"), "e3", "24.0 MiB")
	wantContains(t, e1.Run("slipway", "etcd", "members"), "e3", "leader")
	wantStatus(t, f.start(t, "doctor", "--cis", "--ignore", "SystemVerification,EndOfLife").Wait(), 0, "e3", "The fleet is healthy")
	wantStatus(t, e1.Try("slipway", "doctor", "--cis", "--ignore", "SystemVerification"), 0, "etcd cluster", "etcd verifies its peers", "the kubelet takes no requests")
	wantContains(t, f.succeed(t, "verify", "--skip", "pods,traffic,services,dns,policy,logs,exec,registries,backup"),
		"1 of 1 answer, and are nodes; 3 of 3 etcd hosts answer", "and 3 etcd host(s)")
	e1.Run("systemctl", "start", "slipway-metrics.service")
	wantContains(t, e1.ReadFile("/var/lib/gauges/slipway.prom"), `certificate="etcd-peer"`, "slipway_node_etcd_quota_bytes 2", `slipway_node_unreadable{part="etcd"} 0`)

	expiries := f.succeed(t, "certs", "check-expiration")
	if wantContains(t, expiries, "apiserver-etcd-client", "e3:\n", "etcd-peer"); strings.Count(expiries, "\netcd-ca ") != 4 || strings.Contains(expiries, "MISSING") {
		t.Error(expiries)
	}
	unlisted := f.fleetFile
	unlisted.hosts = f.hosts[:1]
	wantStatus(t, unlisted.start(t, "doctor", "--ignore", "SystemVerification,EndOfLife").Wait(), 1, "the host of the etcd member e1 is not in the file")
	wantRefusal(t, unlisted.start(t, "rotate", "etcd-ca", "--yes").Wait(), "the etcd member e1 is on no host that takes part", "`role: etcd`")
}

func (f *hostedFleet) testRefusals(t *testing.T) {
	e1 := f.members[0].For(t)
	e1.WriteFile("/root/cluster.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n")
	before := kubeProcesses(e1)
	for _, command := range []string{
		"init --ignore-preflight-errors=all",
		"join " + f.cp.IP + ":6443 --token abcdef.0123456789abcdef --discovery-token-unsafe-skip-ca-verification",
		"upgrade node",
		"upgrade apply --yes v" + f.version,
		"upgrade plan",
		"apply --yes -f /root/cluster.yaml",
		"diff -f /root/cluster.yaml",
	} {
		wantRefusal(t, e1.Try(strings.Fields("slipway "+command)...), "an etcd host", "next:")
	}
	wantRefusal(t, e1.Try("slipway", "rotate", "etcd-ca", "--yes"), "name the fleet's file")
	if after := kubeProcesses(e1); after != before {
		t.Errorf("processes before:\n%safter:\n%s", before, after)
	}
}

func (f *hostedFleet) testFull(t *testing.T) {
	fillEtcd(t, f.cp, false)
	if out := f.succeed(t, "etcd", "defrag"); strings.Count(out, "has room for a defragmentation") != 3 || !strings.Contains(out, "etcd takes writes") {
		t.Error(out)
	}
	wantWrites(t, f.cp)
	wantContains(t, f.cp.For(t).Run("slipway", "etcd", "defrag"), "e3 went from", "etcd takes writes")

	fillEtcd(t, f.cp, true)
	f.cluster = withQuota(300) + "certificateValidityPeriod: 2000h\n"
	f.apply(t)
	wantWrites(t, f.cp)
	f.cp.For(t).Shell("export KUBECONFIG=/etc/kubernetes/admin.conf; kubectl get configmaps -o name | grep -E 'live-|history' | xargs kubectl delete --wait=false")
}

func (f *hostedFleet) testRenewal(t *testing.T) {
	const client = "/etc/kubernetes/pki/apiserver-etcd-client.crt"
	e1 := f.members[0].For(t)
	served, oldClient, processes := etcdServes(e1), f.cp.For(t).ReadFile(client), kubeProcesses(f.members...)
	wantContains(t, f.succeed(t, "certs", "renew", "all", "--restart"), "[e3] etcd accepts this host's client certificate")
	if etcdServes(e1) == served || f.cp.For(t).ReadFile(client) == oldClient || kubeProcesses(f.members...) != processes {
		t.Error("the certificates were not all renewed, or something on an etcd host has restarted")
	}
	chain, err := pki.ParseCerts([]byte(etcdServes(e1)))
	if err != nil || pki.Life(chain[0]).Round(time.Hour) != 2000*time.Hour {
		t.Errorf("the new certificate does not last as the file says: %v", err)
	}

	// A certificate is valid from five minutes before it is made, so this one is due at once.
	e1.WriteFile("/root/short.yaml", validFor("2m"))
	e1.Run("slipway", "certs", "renew", "all", "--config", "/root/short.yaml")
	served = etcdServes(e1)
	e1.Run("systemctl", "start", "slipway-auto-renew.service")
	if etcdServes(e1) == served {
		t.Errorf("the timer has not renewed:\n%s", e1.Run("journalctl", "-u", "slipway-auto-renew"))
	}
	f.succeed(t, "certs", "auto-renew", "enable")
	e1.Run("systemctl", "is-active", "slipway-renew-certs.timer")

	oldCA := e1.ReadFile(etcdPKI + "ca.crt")
	f.succeed(t, "certs", "renew", "all", "--restart", "--extend-cas")
	for _, h := range f.all() {
		if h.For(t).ReadFile(etcdPKI+"ca.crt") == oldCA {
			t.Errorf("etcd's CA was not extended on %s", h.Name)
		}
	}
}

func validFor(period string) string {
	return "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ncertificateValidityPeriod: " + period + "\n"
}

func (f *hostedFleet) testRotationUndone(t *testing.T) {
	e3 := f.members[2].For(t)
	key := e3.ReadFile(etcdPKI + "ca.key")
	keepEtcdClient(t, f.members)
	f.succeed(t, "rotate", "etcd-ca", "--yes", "--keep-old")
	if e3.ReadFile(etcdPKI+"ca.key") == key || !etcdTakesKeptClient(e3) {
		t.Error("e3 has not switched, or no longer takes the old CA")
	}
	f.succeed(t, "rotate", "etcd-ca", "--yes", "--undo")
	if e3.ReadFile(etcdPKI+"ca.key") != key || !etcdTakesKeptClient(e3) || strings.Count(e3.ReadFile(etcdPKI+"ca.crt"), "BEGIN") != 1 {
		t.Error("e3 is not back at the old CA alone")
	}
}

func (f *hostedFleet) testRotation(t *testing.T) {
	e2 := f.members[1].For(t)
	old := e2.ReadFile(etcdPKI + "ca.crt")
	keepEtcdClient(t, f.members)
	run := f.start(t, "rotate", "all", "--yes")
	awaitOutput(t, run, "[e2] restart etcd")
	t.Log(outlineOf(run.Kill()))
	if keys := strings.Count(e2.ReadFile("/etc/kubernetes/pki/rotation.json"), `"private"`); keys != 2 {
		t.Errorf("e2 holds %d private keys, and needs only the two of etcd's CA", keys)
	}
	wantContains(t, f.succeed(t, "rotate", "all", "--yes"), "[e3] etcd-ca: the new key is accepted, and the old one is refused", "e3 went from")
	wantEtcdCAReplaced(t, old, f.members, []*harness.Host{f.cp})

	ca, err := pki.ParseCerts([]byte(f.cp.For(t).ReadFile("/etc/kubernetes/pki/ca.crt")))
	if err != nil {
		t.Fatal(err)
	}
	wantContains(t, e2.ReadFile("/var/lib/kubelet/.slipway-etcd-host"), pki.Pin(ca[0]))
}

func (f *hostedFleet) testReboot(t *testing.T) {
	for _, h := range f.members { // a shutdown would wait 90 s for containers that ignore SIGTERM
		h.For(t).WriteFile("/etc/systemd/system.conf.d/quick.conf", "[Manager]\nDefaultTimeoutStopSec=5s\n")
		h.For(t).Run("systemctl", "daemon-reload")
	}
	stopPower := f.lab.KeepPowered(f.members...)
	defer stopPower()
	command := []string{"reboot", "--yes", "--hosts", "e1,e2", "--run", "echo patched >>/root/patched"}
	run := f.start(t, command...)
	awaitOutput(t, run, "[e1] waiting until its etcd member stays up")
	t.Log(outlineOf(run.Kill()))
	f.succeed(t, command...)
	if boots := fmt.Sprint(stopPower()); boots != "map[e1:1 e2:1]" {
		t.Errorf("the boots are %s", boots)
	}
	if ran := f.members[0].For(t).ReadFile("/root/patched"); ran != "patched\n" {
		t.Errorf("the command wrote %q", ran)
	}
	wantEtcdVoters(t, f.members[0].For(t), 3)
	for _, h := range f.members { // a sandbox's host masks timers.target, and so starts no timer as it boots
		h.For(t).Shell("for unit in slipway-auto-renew.timer slipway-metrics.timer; do systemctl is-enabled $unit; systemctl start $unit; done")
	}
}

func (f *hostedFleet) testExpired(t *testing.T) {
	f.succeed(t, "certs", "auto-renew", "disable")
	for _, h := range f.all() {
		h.For(t).WriteFile("/root/short.yaml", validFor("10s"))
	}
	f.succeed(t, "certs", "renew", "all", "--config", "/root/short.yaml")
	harness.Eventually(t, time.Minute, func() error {
		if !strings.Contains(f.cp.For(t).Try("slipway", "certs", "check-expiration").String(), "expired") {
			return fmt.Errorf("the certificates of %s are still valid", f.cp.Name)
		}
		return nil
	})
	for _, h := range f.members { // connections that are open outlast their certificates
		h.For(t).Shell("kill $(grep -lx etcd /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3)")
	}
	wantRefusal(t, f.start(t, "etcd", "members").Wait(), "no etcd member answers")
	f.succeed(t, "certs", "renew", "all", "--restart")
	wantWrites(t, f.cp)
}

// recordingUFW keeps rules and filters nothing, since a real firewall needs a host with a kernel of its own.
const recordingUFW = `#!/bin/sh
rule=$(echo "$*" | sed 's/ comment slipway$//; s/delete //')
case "$*" in
"show added") sed 's/^/ufw /' /etc/ufw/rules ;;
*"delete "*) sed -i "\|^$rule\$|d" /etc/ufw/rules; echo "- $rule" >>/etc/ufw/log ;;
*) echo "$rule" >>/etc/ufw/rules; echo "+ $rule" >>/etc/ufw/log ;;
esac
`

func TestFirewallRulesFollowEtcd(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp", "e1", "e2", "e3"}, harness.Bare())
	cp, members := hosts[0], hosts[1:]
	var etcdRules []string
	for _, h := range hosts {
		h.WriteFile("/usr/sbin/ufw", recordingUFW)
		h.WriteFile("/etc/ufw/ufw.conf", "ENABLED=yes\n")
		h.WriteFile("/etc/default/ufw", "DEFAULT_OUTPUT_POLICY=ACCEPT\n")
		h.Shell("chmod +x /usr/sbin/ufw; touch /etc/ufw/rules")
		etcdRules = append(etcdRules, "allow from "+h.IP+" to any port 2379,2380 proto tcp\n")
	}
	// wantPassing checks that the control plane let the etcd hosts in during a move, and no longer does.
	wantPassing := func() {
		t.Helper()
		log, rules := cp.Shell("cat /etc/ufw/log; : >/etc/ufw/log"), cp.ReadFile("/etc/ufw/rules")
		for i, rule := range etcdRules[1:] {
			if wantContains(t, log, "+ "+rule); strings.Contains(rules, members[i].IP) {
				t.Errorf("the control plane still has:\n%s", rules)
			}
		}
	}
	stacked := fleetFile{lab: lab, version: harness.DefaultVersion(), hosts: []string{fleetLine(cp, "control-plane")}}
	f := stacked.withEtcdHosts(members)
	f.apply(t)
	wantPassing()
	for _, h := range members {
		if rules := h.ReadFile("/etc/ufw/rules"); rules != strings.Join(etcdRules, "") {
			t.Errorf("%s has:\n%s", h.Name, rules)
		}
	}
	f.wantSettled(t, hosts...)

	// A control plane that is joined by hand must be able to renew its certificate for etcd too.
	cp.Run("slipway", "init", "phase", "upload-certs", "--upload-certs")
	wantContains(t, cp.Kubectl("-n", "kube-system", "get", "secret", "kubeadm-certs", "-o", "yaml"), "etcd-ca.key:")

	f = stacked.withEtcdHosts(members, "state: absent")
	wantStatus(t, f.start(t, "diff", "--out", "back.plan").Wait(), 1, "join etcd")
	t.Log(lab.Slipway("apply", "--plan", "back.plan").Succeed())
	wantPassing()
	if rules := members[0].ReadFile("/etc/ufw/rules"); rules != "" {
		t.Errorf("e1 still has:\n%s", rules)
	}
	f.wantSettled(t, cp)
}
