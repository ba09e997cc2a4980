//go:build e2e && long && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/agent"
	"slipway/test/harness"
	"slipway/test/kubespray"
)

const etcdManifestFile = "/etc/kubernetes/manifests/etcd.yaml"

// serviceTakeover sends one host the fleet's task itself, so that the host's half can be killed at chosen changes.
type serviceTakeover struct {
	t       *testing.T
	host    *harness.Host
	cluster config.ClusterConfiguration
	stored  config.Stored
	// builds has the version of each program, which takes a task from no other.
	builds map[string]string
}

// send runs the task with a program. Only a first run gets the stored config: a later one may find no API server.
func (s serviceTakeover) send(program string, local config.LocalEtcd, first bool) harness.Result {
	s.cluster.Etcd = config.Etcd{Local: &local}
	var task agent.TakeOverEtcd
	task.Config = agent.Config{FileName: "fleet.yaml", Cluster: &s.cluster}
	if first {
		task.Stored = s.stored
	}
	fields, err := json.Marshal(task)
	if err != nil {
		s.t.Fatal(err)
	}
	request, err := json.Marshal(agent.Request{Build: s.builds[program], Kind: agent.KindOf(task), Task: fields})
	if err != nil {
		s.t.Fatal(err)
	}
	return s.host.StartWithInput(string(request), "env", "TMPDIR=/var/tmp/crashes", program, agent.Command).Wait()
}

// toConvert builds a cluster as Kubespray does, and writes the file that converts it.
func toConvert(t *testing.T, shape kubespray.Shape) conversion {
	cluster := kubespray.New(t, shape)
	c := conversion{cluster, fleetFile{lab: cluster.Lab}}
	adopted := c.Lab.Slipway("adopt", "root@"+c.ControlPlanes[0].IP, "--convert", "-o", "fleet.yaml").Wait()
	t.Log(adopted)
	wantStatus(t, adopted, 0, "--enable-v2", "imageTag keeps etcd at 3.5.36")
	c.edit(t, "kind: Fleet\n", "kind: Fleet\nbundle: "+c.Lab.Bundle(kubespray.Version).Dir+"\n")
	return c
}

// memberList has each member's ID, name and addresses.
func memberList(t *testing.T, c conversion) string {
	t.Helper()
	var status struct{ Members etcd.Members }
	first := c.ControlPlanes[0].For(t)
	first.Upload(harness.Binary(t), "/root/slipway")
	said := first.Try("/root/slipway", "etcd", "status", "-o", "json")
	if err := json.Unmarshal([]byte(said.Stdout), &status); err != nil || len(status.Members) != len(c.Etcd) {
		t.Errorf("want %d members (%v) from %s", len(c.Etcd), err, said)
	}
	return fmt.Sprint(status.Members)
}

func wantMembers(t *testing.T, c conversion, before string) {
	t.Helper()
	if now := memberList(t, c); now != before {
		t.Errorf("the members were %s, and are %s", before, now)
	}
}

func TestEtcdServicesOnHostsOfTheirOwnAreTakenOver(t *testing.T) {
	c := toConvert(t, kubespray.Shape{ControlPlanes: 1, Workers: 1, EtcdHosts: 3})
	cp, members := c.ControlPlanes[0], memberList(t, c)
	writer := startSteadyWriter(t, c.Lab, cp)
	c.killAt(t, "[e1] write /etc/kubernetes/pki/etcd/ca.key")
	c.killAt(t, "[e2] stop etcd.service")
	c.apply(t)
	wantContains(t, c.apply(t), "Nothing differs")
	wantMembers(t, c, members)
	for _, h := range c.Etcd {
		if h.Try("systemctl", "start", "etcd").Status == 0 {
			t.Errorf("the service starts on %s", h.Name)
		}
		h.Run("cmp", kubespray.EtcdCertificates+"/ca.pem", "/etc/kubernetes/pki/etcd/ca.crt")
	}
	wantContains(t, cp.ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"), "/etc/kubernetes/ssl/apiserver-etcd-client.crt")

	c.edit(t, `value: "100000"`, `value: "50000"`)
	c.apply(t)
	wantContains(t, c.Etcd[0].ReadFile(etcdManifestFile), "--snapshot-count=50000", "--name=etcd1")
	wantMembers(t, c, members)
	writer.finish(t)
}

// A lone member is the hard case: the API is down whenever it is, and no other member has its data.
func TestALoneEtcdServiceIsTakenOver(t *testing.T) {
	crashing := filepath.Join(t.TempDir(), "crashing")
	if output, err := exec.Command("go", "build", "-tags", "crashtest", "-o", crashing, "slipway/cmd/slipway").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	c := toConvert(t, kubespray.Shape{ControlPlanes: 1, Workers: 1})
	cp := c.ControlPlanes[0]
	cp.Upload(harness.Binary(t), "/usr/local/bin/slipway")
	cp.Upload(crashing, "/usr/local/bin/crashing")
	cp.Run("mkdir", "/var/tmp/crashes")

	s := serviceTakeover{t: t, host: cp, builds: map[string]string{}}
	for _, program := range []string{"slipway", "crashing"} {
		s.builds[program] = strings.TrimSpace(cp.Run(program, "version", "-o", "short"))
	}
	s.stored.Cluster = cp.Kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "jsonpath={.data.ClusterConfiguration}")
	file, _ := config.Load("fleet.yaml", []byte(readText(t, c.file.path("fleet.yaml"))))
	s.cluster = *file.Cluster
	good := *s.cluster.Etcd.Local

	servicePID := func() string {
		return strings.TrimSpace(cp.Run("systemctl", "show", "etcd", "--value", "--property=MainPID"))
	}
	awaitAPI := func() {
		harness.Eventually(t, 4*time.Minute, func() error { return cp.TryKubectl("get", "--raw", "/readyz").Err() })
	}
	// crashUntil kills the task after each change, up to the one that has a text.
	crashUntil := func(local config.LocalEtcd, text string) {
		t.Helper()
		for range 30 {
			result := s.send("crashing", local, !cp.Exists("/var/lib/slipway/takeover.journal"))
			if result.Status != -1 && result.Status != 137 {
				t.Fatalf("it was not killed: %s", result)
			}
			if strings.Contains(result.Stdout, text) {
				return
			}
		}
		t.Fatalf("no run came as far as %q", text)
	}
	members := memberList(t, c)
	cp.Run("slipway", "backup", "/root/before.tar.gz")
	writer := startSteadyWriter(t, c.Lab, cp)

	t.Log("an image that the host cannot get is refused before anything stops")
	before, lacking := servicePID(), good
	lacking.ImageTag = "3.5.99-0"
	wantContains(t, s.send("slipway", lacking, true).String(), "ImageUnavailable", "etcd:3.5.99-0")
	if servicePID() != before || cp.Exists("/etc/kubernetes/ssl/etcd/ca.key") || cp.Exists("/var/lib/slipway/takeover.journal") {
		t.Fatal("a refused takeover has changed the host")
	}

	t.Log("a pod that does not start is rolled back, though each run is killed, on the way back too")
	fatal := good
	fatal.ExtraArgs = []config.Arg{{Name: "election-timeout", Value: "60000"}} // etcd takes at most 50000
	crashUntil(fatal, "put back "+etcdManifestFile)
	wantContains(t, s.send("slipway", fatal, false).String(), "election-timeout", "RolledBack")
	if left := cp.Shell("find /etc/kubernetes/ssl /etc/kubernetes/manifests /etc/systemd/system/etcd.service.d /var/lib/slipway -type f" +
		" \\( -path '*etcd*' -o -name '*.journal' \\)"); left != "" || servicePID() == "0" {
		t.Fatalf("the service has the process %s, and the rollback has left:\n%s", servicePID(), left)
	}
	awaitAPI()

	t.Log("a host that loses its power half way starts the service or the pod, and never both")
	cp.Shell("rm -r /var/tmp/crashes/*")
	crashUntil(good, "stop etcd.service")
	cp.Stop()
	cp.Boot()
	awaitAPI()
	crashUntil(good, "write "+etcdManifestFile)
	cp.Stop()
	cp.Boot()
	if pid := servicePID(); pid != "0" {
		t.Fatalf("the service has started beside the manifest, as the process %s", pid)
	}
	crashUntil(good, "write /etc/systemd/system/etcd.service.d/slipway.conf")
	if result := s.send("slipway", good, false); result.Status != 0 || cp.Exists("/var/lib/slipway/takeover.journal") {
		t.Fatalf("the takeover does not finish: %s", result)
	}
	awaitAPI()
	wantContains(t, cp.ReadFile(etcdManifestFile), "--name=etcd1", "--election-timeout=5000", "etcd:3.5.36-0")
	cp.Run("cmp", "/etc/ssl/etcd/ssl/ca.pem", "/etc/kubernetes/ssl/etcd/ca.crt")
	wantMembers(t, c, members)

	t.Log("Kubespray's next run cannot start the service")
	cp.Shell("cp /etc/systemd/system/etcd.service /root/unit; rm /etc/systemd/system/etcd.service; cp /root/unit /etc/systemd/system/etcd.service")
	cp.Shell("systemctl daemon-reload; systemctl enable etcd")
	if started := cp.Try("systemctl", "start", "etcd"); started.Status == 0 || servicePID() != "0" {
		t.Errorf("the service starts: %s", started)
	}

	t.Log("a backup from before the takeover leaves the member running")
	manifest := cp.ReadFile(etcdManifestFile)
	cp.Run("slipway", "restore", "/root/before.tar.gz", "--yes")
	if cp.ReadFile(etcdManifestFile) != manifest {
		t.Error("the restore has changed etcd's manifest")
	}
	awaitAPI()

	t.Log("the rest of the conversion leaves the pod as it is")
	c.apply(t)
	if cp.ReadFile(etcdManifestFile) != manifest {
		t.Errorf("etcd's manifest was\n%s\nand is\n%s", manifest, cp.ReadFile(etcdManifestFile))
	}
	writer.finish(t)

	t.Log("the member keeps its name through a backup and a restore")
	cp.Run("slipway", "backup", "/root/after.tar.gz")
	cp.Run("slipway", "restore", "/root/after.tar.gz", "--yes")
	wantContains(t, memberList(t, c), " etcd1 ")
	wantContains(t, c.apply(t), "Nothing differs")
}
