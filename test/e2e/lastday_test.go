//go:build e2e && long && linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/test/harness"
)

// lastDay is a cluster that is stopped, loses its power, is started, and is destroyed.
type lastDay struct {
	*fleetFile
	hosts, servers, workers []*harness.Host
	// identity opens the cluster's backups.
	identity *age.X25519Identity
}

const lastDayStore = "/srv/backups"

// lastDayPod has no controller, and data that a drain would delete. It counts its starts, and its hook notes each stop.
const lastDayPod = `apiVersion: v1
kind: Pod
metadata: {name: keeper, labels: {app: keeper}}
spec:
  nodeName: w1
  volumes: [{name: scratch, emptyDir: {}}]
  containers:
  - name: main
    image: "IMAGE"
    command: [sh, -c, "trap 'echo term >>/scratch/log; exit 0' TERM; echo start >>/scratch/log; sleep 86400 & wait"]
    lifecycle: {preStop: {exec: {command: [sh, -c, "echo hook >>/scratch/log"]}}}
    volumeMounts: [{name: scratch, mountPath: /scratch}]
`

func TestStopStartAndDestroy(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1", "w2"}, harness.SSH(), harness.Version(prebuiltTo))
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	d := lastDay{hosts: hosts, servers: hosts[:3], workers: hosts[3:], identity: identity}
	d.fleetFile = &fleetFile{lab: lab, version: prebuiltTo,
		fleet:    "manifests: [web.yaml]\nfiles: [{source: secret.pem, path: /etc/store/secret.pem}]\n",
		settings: fmt.Sprintf("podNetwork: flannel\nrenewCertificates: true\nbackups: {schedule: daily, to: %s, recipients: [%s]}\n", lastDayStore, identity.Recipient()),
	}
	for _, h := range d.servers {
		h.Run("mkdir", "-p", lastDayStore)
		d.fleetFile.hosts = append(d.fleetFile.hosts, fleetLine(h, "control-plane"))
	}
	for _, h := range d.workers {
		d.fleetFile.hosts = append(d.fleetFile.hosts, fleetLine(h, "worker"))
	}
	d.write(t, "web.yaml", fleetWeb)
	d.write(t, "secret.pem", "-----BEGIN PRIVATE KEY-----\n")
	d.apply(t)
	cp1 := hosts[0]
	applyPods(cp1, lastDayPod)
	awaitPod(t, cp1, "keeper")
	wantKubectl(t, cp1, "2", "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}")
	cp1.Run("systemctl", "start", "slipway-backup")
	pods := cp1.Kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.uid}")

	writer, caller := startSteadyWriter(t, lab, d.servers...), startCaller(t, lab, d.workers)
	d.stop(t)
	d.expireCertificates(t)
	d.cutPower(t)
	d.startAgain(t)
	// Right after the command, with no wait of the test's own.
	if log := cp1.Kubectl("exec", "keeper", "--", "cat", "/scratch/log"); strings.Join(strings.Fields(log), " ") != "start hook term start" {
		t.Errorf("the pod without a controller has this in its emptyDir: %q", log)
	}
	if now := cp1.Kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.uid}"); now != pods {
		t.Errorf("the pods were %s, and are %s", pods, now)
	}
	caller.finish(t)
	writer.finish(t)
	wantEtcdVoters(t, cp1, 3)
	wantNoJoinSecrets(t, cp1)
	d.wantWorkingKubeconfig(t, "fleet.kubeconfig")
	wantStatus(t, d.start(t, "start", "--yes").Wait(), 0, "no host is stopped")
	wantStatus(t, d.start(t, "diff").Wait(), 0)

	d.destroy(t)
}

// Here the CAs expire too, and the cluster is destroyed while it is stopped, after a power cut.
func TestStopStartAndDestroyWithEtcdHosts(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1", "e1", "e2", "e3"}, harness.SSH(), harness.Version(prebuiltTo))
	cp1, members := hosts[0], hosts[2:]
	d := lastDay{hosts: hosts, servers: hosts[:1], workers: hosts[1:2]}
	d.fleetFile = &fleetFile{lab: lab, version: prebuiltTo, settings: "podNetwork: flannel\n"}
	d.fleetFile.hosts = []string{fleetLine(cp1, "control-plane"), fleetLine(hosts[1], "worker")}
	for _, h := range members {
		d.fleetFile.hosts = append(d.fleetFile.hosts, fleetLine(h, "etcd"))
	}
	d.apply(t)
	id := cp1.Kubectl("get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}")
	cp1.Kubectl("create", "configmap", "before")

	output := d.succeed(t, "stop", "--yes")
	if strings.Index(output, "[e1] stop its member") < strings.LastIndex(output, "[cp1] done") {
		t.Error("etcd did not stop last")
	}
	d.wantNothingRunning(t)
	d.expireCertificates(t)
	for _, h := range members {
		h.WriteFile("/root/short.yaml", h.ClusterConfig()+"certificateValidityPeriod: 1s\n")
		h.Shell(renewBriefly)
	}
	expireCA(t, cp1, pki.ClusterCA, hosts[:2])
	expireCA(t, cp1, pki.EtcdCA, append(hosts[:1:1], members...))
	d.reboot(t)
	d.wantNothingRunning(t)

	// One member stays away, so the first start cannot succeed.
	members[2].Stop()
	first := d.start(t, "start", "--yes").Wait()
	t.Log(first)
	wantRefusal(t, first, "the cluster runs, but e3 did not answer")
	wantContains(t, first.Stdout, "expired: etcd-healthcheck-client, etcd-peer, etcd-server, etcd-ca")
	if strings.Index(first.Stdout, "[cp1] renew") < strings.Index(first.Stdout, "[cluster] done") {
		t.Error("etcd did not start first")
	}
	members[2].Boot()
	awaitBoot(t, members[2])
	wantOnlyAdvice(t, d.start(t, "diff").Wait(), "`slipway start -f fleet.yaml`")
	d.succeed(t, "start", "--yes")
	cp1.Kubectl("get", "configmap", "before")
	announced := cp1.Kubectl("get", "configmap", "-n", "kube-public", "cluster-info", "-o", "jsonpath={.data.kubeconfig}")
	wantContains(t, announced, base64.StdEncoding.EncodeToString([]byte(hosts[1].ReadFile(pkiDir+"ca.crt"))))

	// The same pods also start again without a boot.
	d.succeed(t, "stop", "--yes")
	d.succeed(t, "start", "--yes")
	d.succeed(t, "stop", "--yes")
	d.reboot(t)

	// These stand for Kubespray's keys after a takeover, a person's kubeconfig, and kube-proxy's other kinds of rules.
	cp1.Shell(`install -D /etc/kubernetes/pki/etcd/ca.crt /etc/ssl/etcd/ssl/ca.pem
		install /etc/kubernetes/pki/etcd/ca.key /etc/ssl/etcd/ssl/ca-key.pem
		install -D /etc/kubernetes/admin.conf /root/.kube/config
		nft 'add table ip kube-proxy; add chain ip kube-proxy services'
		iptables-legacy -N KUBE-SERVICES
		iptables-legacy -A INPUT -m comment --comment 'two words' -j KUBE-SERVICES
		iptables-legacy -N MINE`)
	// Only the etcd hosts are left for the second run.
	d.killAt(t, "[cp1] remove the pods", "destroy", "--yes", "--no-backup", "--cluster-id", id)
	wantContains(t, d.succeed(t, "destroy", "--yes", "--no-backup", "--cluster-id", id), "[e1] delete its pods")
	d.wantNothingLeft(t)
	wantContains(t, cp1.Run("iptables-legacy-save"), "MINE")
}

func authorityOn(t *testing.T, h *harness.Host, name string) pki.Authority {
	t.Helper()
	ca, err := pki.ReadFile(func(path string) ([]byte, error) { return []byte(h.ReadFile(path)), nil }).Authority(layout.Layout{}.PKIDir(), name)
	if err != nil {
		t.Fatal(err)
	}
	return ca
}

// expireCA gives hosts a certificate for the same key, with a life of one second.
func expireCA(t *testing.T, from *harness.Host, name string, hosts []*harness.Host) {
	expiring, err := authorityOn(t, from, name).Extend(time.Now(), time.Second)
	if err != nil {
		t.Fatal(err)
	}
	ca, _ := pki.CertificateNamed(name)
	for _, h := range hosts {
		h.WriteFile(ca.CertPath(layout.Layout{}.PKIDir()), string(pki.EncodeCerts(expiring.Cert())))
	}
}

// killAt kills a command as soon as it has printed something.
func (d lastDay) killAt(t *testing.T, text string, args ...string) {
	t.Helper()
	run := d.start(t, args...)
	awaitOutput(t, run, text)
	t.Log(run.Kill())
}

func (d lastDay) succeed(t *testing.T, args ...string) string {
	t.Helper()
	result := d.start(t, args...).Wait()
	if result.Status != 0 {
		t.Fatal(result)
	}
	t.Log(result)
	return result.Stdout
}

const clusterPrograms = `grep -hxE 'kubelet|etcd|kube-.*|coredns|flanneld|haproxy|httpd' /proc/[0-9]*/comm 2>/dev/null || true`

func (d lastDay) wantNothingRunning(t *testing.T) {
	t.Helper()
	for _, h := range d.hosts {
		if running := h.Shell(clusterPrograms); running != "" {
			t.Errorf("%s runs:\n%s", h.Name, running)
		}
	}
}

// wantOnlyAdvice checks that a command names the way out, and no other.
func wantOnlyAdvice(t *testing.T, result harness.Result, advice ...string) {
	t.Helper()
	output := result.Stdout + result.Stderr
	wantContains(t, output, advice...)
	if regexp.MustCompile("etcd recover|restore a|slipway reset").MatchString(output) {
		t.Errorf("it advises more than %q: %s", advice, result)
	}
}

func (d lastDay) stop(t *testing.T) {
	wantStatus(t, d.start(t, "stop", "--dry-run").Wait(), 0, "stopped, and so is every pod", "stop its member of etcd")
	d.killAt(t, "[w1] stopping", "stop", "--yes")
	wantOnlyAdvice(t, d.start(t, "apply", "--yes").Wait(), "the cluster is stopped", "`slipway start -f fleet.yaml`")
	d.succeed(t, "stop", "--yes")
	d.wantNothingRunning(t)
	wantContains(t, d.hosts[0].Run("ls", node.SafetyFolder), "before-stop-")
}

// renewBriefly plays the passing of a year. A stopped host refuses a renewal, so its record stands aside meanwhile.
var renewBriefly = fmt.Sprintf("mv %[1]s /root/record; slipway certs renew all --config /root/short.yaml; mv /root/record %[1]s", node.StopPath(layout.Layout{}))

// expireCertificates gives the control planes' certificates and every kubelet's a life of one second.
func (d lastDay) expireCertificates(t *testing.T) {
	ca := authorityOn(t, d.servers[0], pki.ClusterCA)
	for _, cp := range d.servers {
		cp.WriteFile("/root/short.yaml", cp.ClusterConfig()+"certificateValidityPeriod: 1s\n")
		cp.Shell(renewBriefly)
	}
	for _, h := range slices.Concat(d.servers, d.workers) {
		cert, key, err := ca.Credentials(pki.NodeClient(h.Name), config.ECDSAP256, time.Now(), time.Second)
		if err != nil {
			t.Fatal(err)
		}
		h.WriteFile(strings.TrimSpace(h.Run("realpath", layout.Layout{}.KubeletClientCert())), string(cert)+string(key))
	}
}

func awaitBoot(t *testing.T, h *harness.Host) {
	t.Helper()
	harness.Eventually(t, time.Minute, func() error { return h.Try("systemctl", "is-active", "multi-user.target").Err() })
}

// reboot has all hosts without power at once.
func (d lastDay) reboot(t *testing.T) {
	for _, h := range d.hosts {
		h.Stop()
	}
	for _, h := range d.hosts {
		h.Boot()
	}
	for _, h := range d.hosts {
		awaitBoot(t, h)
	}
}

func (d lastDay) cutPower(t *testing.T) {
	d.reboot(t)
	for _, cp := range d.servers { // the sandbox's hosts start no timers at boot
		cp.Run("systemctl", "start", "slipway-backup.timer", "slipway-auto-renew.timer")
	}
	for _, command := range [][]string{{"doctor"}, {"status"}, {"etcd", "recover", "--yes"}, {"etcd", "members"}, {"backup", "now.tar.gz"}} {
		wantOnlyAdvice(t, d.start(t, command...).Wait(), "the cluster is stopped", "`slipway start -f fleet.yaml`")
	}
	cp1 := d.servers[0]
	for _, command := range []string{"doctor", "etcd members", "etcd recover --yes", "apply --yes", "scheduled-backup", "certs renew all --restart --if-due"} {
		wantOnlyAdvice(t, cp1.Try("sh", "-c", "slipway "+command), "the cluster is stopped", "`slipway start`")
	}
	wantRefusal(t, d.start(t, "destroy", "--yes").Wait(), "[LastBackup]", "--no-backup")
	wantStatus(t, d.start(t, "stop", "--yes").Wait(), 0, "stopped already")
	d.wantNothingRunning(t)
}

func (d lastDay) startAgain(t *testing.T) {
	d.killAt(t, "[cp2] start the kubelet", "start", "--yes")
	wantContains(t, d.succeed(t, "start", "--yes"), "renew its certificates", "The cluster runs again.")
	for _, h := range d.workers {
		if h.Exists("/etc/kubernetes/bootstrap-kubelet.conf") {
			t.Errorf("the token is still on %s", h.Name)
		}
	}
}

func (d lastDay) destroy(t *testing.T) {
	cp1, w2 := d.servers[0], d.workers[1]
	id := cp1.Kubectl("get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}")
	cp1.Kubectl("create", "configmap", "last-words")
	wantRefusal(t, d.start(t, "destroy", "--yes").Wait(), "[ClusterIdentity]")
	wantRefusal(t, d.start(t, "destroy", "--yes", "--cluster-id", "kubernetes", "--ignore-preflight-errors=all").Wait(), "[ClusterIdentity]")
	// Another cluster may have the same CA.
	const told = "/var/lib/kubelet/.slipway-cluster"
	w2.Run("sed", "-i", "s/"+id+"/another/", told)
	wantRefusal(t, d.start(t, "destroy", "--yes", "--cluster-id", id, "--ignore-preflight-errors=all").Wait(), "w2: it belongs to another cluster")
	w2.Run("sed", "-i", "s/another/"+id+"/", told)

	// A killed restore leaves this, and the operator has a rule of their own.
	cp1.WriteFile("/var/tmp/slipway-restore-1/backup", "-----BEGIN PRIVATE KEY-----\n")
	w2.Run("iptables", "-A", "INPUT", "-p", "tcp", "--dport", "9", "-m", "comment", "--comment", "mine", "-j", "DROP")
	const listStore = "cd " + lastDayStore + " && sha256sum *"
	store := cp1.Shell(listStore)
	wantContains(t, w2.Shell("iptables-save; ip link"), "KUBE-SERVICES", "FLANNEL", "flannel.1")

	d.killAt(t, "[w1] remove the pods", "destroy", "--yes", "--cluster-id", id)
	wantOnlyAdvice(t, d.start(t, "apply", "--yes").Wait(), "partly destroyed", "`slipway destroy -f fleet.yaml`")
	backups, _ := filepath.Glob(d.path("fleet-last-*"))
	if len(backups) != 1 {
		t.Fatalf("the last backups are %v", backups)
	}
	if err := os.Rename(backups[0], d.path("elsewhere")); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, d.start(t, "destroy", "--yes", "--cluster-id", id).Wait(), "[LastBackup]")
	if err := os.Rename(d.path("elsewhere"), backups[0]); err != nil {
		t.Fatal(err)
	}
	wantContains(t, d.succeed(t, "destroy", "--yes", "--cluster-id", id), "is destroyed", backups[0])

	d.wantNothingLeft(t)
	wantContains(t, w2.Run("iptables-save"), "mine")
	if now := cp1.Shell(listStore); now != store {
		t.Errorf("the store had\n%sand has\n%s", store, now)
	}
	d.write(t, "identity", d.identity.String())
	wantContains(t, d.lab.Slipway("restore", "--verify-only", "--identity", "identity", backups[0]).Succeed(), "a snapshot of")
	wantStatus(t, d.start(t, "destroy", "--yes", "--cluster-id", id).Wait(), 0, "nothing to destroy")
}

// leftovers prints whatever a host still has of a cluster. It knows nothing of where slipway has put things.
const leftovers = `grep -rlsE 'BEGIN [A-Z ]*PRIVATE KEY|client-key-data|age-encryption.org' /etc /root /home /tmp /run /opt/slipway.d /var \
  --exclude-dir=ssh --exclude-dir=containerd --exclude-dir=bin --exclude-dir=dpkg --devices=skip || true
find /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/backups/slipway /etc/cni/net.d ! -type d 2>/dev/null || true
find /etc/systemd/system -name '*slipway*' ! -path '*/containerd.service.d/*'
{ iptables-save; iptables-legacy-save; ip6tables-save; nft list ruleset; } 2>/dev/null | grep -iE 'kube|flannel|cni' || true
ip -o link | grep -E 'cni|flannel|veth|kube' | grep -v ': eth0' || true
ip route | grep 10.244 || true
ip netns list
grep kubelet /proc/mounts || true
ctr -n k8s.io containers list -q`

func (d lastDay) wantNothingLeft(t *testing.T) {
	t.Helper()
	d.wantNothingRunning(t)
	for _, h := range d.hosts {
		if left := h.Shell(leftovers); left != "" {
			t.Errorf("%s still has:\n%s", h.Name, left)
		}
	}
}
