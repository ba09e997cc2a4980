//go:build e2e && long && linux

package e2e

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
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
}

// send runs the task with a program. Only a first run gets the stored config: a later one may find no API server.
func (s serviceTakeover) send(program, build string, local config.LocalEtcd, first bool) harness.Result {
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
	request, err := json.Marshal(agent.Request{Build: build, Kind: agent.KindOf(task), Task: fields})
	if err != nil {
		s.t.Fatal(err)
	}
	return s.host.StartWithInput(string(request), "env", "TMPDIR=/var/tmp/crashes", program, agent.Command).Wait()
}

// A lone member is the hard case: the API is down whenever it is, and no other member has its data.
func TestALoneEtcdServiceIsTakenOver(t *testing.T) {
	const build = "takeover-test"
	programs := t.TempDir()
	for name, tags := range map[string]string{"steady": "", "crashing": "crashtest"} {
		command := exec.Command("go", "build", "-tags", tags, "-ldflags", "-X slipway/internal/cli.version="+build,
			"-o", filepath.Join(programs, name), "slipway/cmd/slipway")
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	c := kubespray.New(t, kubespray.Shape{ControlPlanes: 1, Workers: 1})
	cp := c.ControlPlanes[0]
	cp.Upload(filepath.Join(programs, "steady"), "/usr/local/bin/slipway")
	cp.Upload(filepath.Join(programs, "crashing"), "/usr/local/bin/crashing")
	cp.Run("mkdir", "/var/tmp/crashes")

	s := serviceTakeover{t: t, host: cp}
	s.stored.Cluster = cp.Kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "jsonpath={.data.ClusterConfiguration}")
	file, _ := config.Load("kubeadm-config", []byte(s.stored.Cluster))
	s.cluster = *file.Cluster
	good := config.LocalEtcd{DataDir: "/var/lib/etcd", ExtraArgs: []config.Arg{{Name: "election-timeout", Value: "5000"}, {Name: "heartbeat-interval", Value: "250"}}}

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
			result := s.send("crashing", build, local, !cp.Exists("/var/lib/slipway/takeover.journal"))
			if result.Status != -1 && result.Status != 137 {
				t.Fatalf("it was not killed: %s", result)
			}
			if strings.Contains(result.Stdout, text) {
				return
			}
		}
		t.Fatalf("no run came as far as %q", text)
	}
	members := cp.Run("slipway", "etcd", "members")
	cp.Run("slipway", "backup", "/root/before.tar.gz")
	writer := startSteadyWriter(t, c.Lab, cp)

	t.Log("an image that the host cannot get is refused before anything stops")
	before, lacking := servicePID(), good
	lacking.ImageTag = "3.5.99-0"
	wantContains(t, s.send("slipway", build, lacking, true).String(), "ImageUnavailable", "etcd:3.5.99-0")
	if servicePID() != before || cp.Exists("/etc/kubernetes/ssl/etcd/ca.key") || cp.Exists("/var/lib/slipway/takeover.journal") {
		t.Fatal("a refused takeover has changed the host")
	}

	t.Log("a pod that does not start is rolled back, though each run is killed, on the way back too")
	fatal := good
	fatal.ExtraArgs = []config.Arg{{Name: "election-timeout", Value: "60000"}} // etcd takes at most 50000
	crashUntil(fatal, "put back "+etcdManifestFile)
	wantContains(t, s.send("slipway", build, fatal, false).String(), "election-timeout", "RolledBack")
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
	if result := s.send("slipway", build, good, false); result.Status != 0 || cp.Exists("/var/lib/slipway/takeover.journal") {
		t.Fatalf("the takeover does not finish: %s", result)
	}
	awaitAPI()
	wantContains(t, cp.ReadFile(etcdManifestFile), "--name=etcd1", "--election-timeout=5000", "etcd:3.5.36-0")
	cp.Run("cmp", "/etc/ssl/etcd/ssl/ca.pem", "/etc/kubernetes/ssl/etcd/ca.crt")
	if now := cp.Run("slipway", "etcd", "members"); now != members {
		t.Errorf("the members were\n%s\nand are\n%s", members, now)
	}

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
	writer.finish(t)
}
