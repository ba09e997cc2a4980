//go:build e2e && linux

// Package backup proves backups against a real etcd on loopback. It needs root, and no test hosts.
package backup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"slipway/internal/backup"
	"slipway/internal/bundle"
	"slipway/internal/etcd"
	"slipway/test/harness"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeURL(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	ok(t, listener.Close())
	return "http://" + listener.Addr().String()
}

func newMember(t *testing.T, name string) etcd.Local {
	return etcd.Local{Name: name, PeerURLs: []string{freeURL(t)}, ClientURLs: []string{freeURL(t)}, DataDir: filepath.Join(t.TempDir(), "data")}
}

// start runs the etcd of a Kubernetes version until stop is called or the test ends.
func start(t *testing.T, version string, m etcd.Local) (client *clientv3.Client, stop func()) {
	b, err := bundle.Ensure(t.Context(), bundle.Options{Version: version, Source: bundle.Packages, CacheDir: bundle.DefaultCacheDir(), Progress: func(string) {}})
	ok(t, err)
	cmd := exec.Command(b.Binary("etcd"), "--name="+m.Name, "--data-dir="+m.DataDir, "--wal-dir="+m.WALDir, "--log-level=error", "--unsafe-no-fsync",
		"--heartbeat-interval=20", "--election-timeout=100", "--initial-cluster="+m.Name+"="+m.PeerURLs[0],
		"--listen-peer-urls="+m.PeerURLs[0], "--initial-advertise-peer-urls="+m.PeerURLs[0],
		"--listen-client-urls="+m.ClientURLs[0], "--advertise-client-urls="+m.ClientURLs[0])
	var log strings.Builder
	cmd.Stderr = &log
	ok(t, cmd.Start())
	client, err = clientv3.New(clientv3.Config{Endpoints: m.ClientURLs, Logger: zap.NewNop()})
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Log(log.String())
		}
	})
	ok(t, err)
	t.Cleanup(func() { _ = client.Close() })
	harness.Eventually(t, time.Minute, func() error {
		_, err := etcd.New(m.ClientURLs, nil).Members(t.Context())
		return err
	})
	return client, stop
}

// controlPlane is the root folder of a node whose API server is down and whose external etcd is the member.
func controlPlane(t *testing.T, client *clientv3.Client) string {
	for name, data := range map[string]string{
		"kubelet-config": "",
		"kubeadm-config": fmt.Sprintf("{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v1.34.3, etcd: {external: {endpoints: [%q]}}}", client.Endpoints()[0]),
	} {
		_, err := client.Put(t.Context(), "/registry/configmaps/kube-system/"+name, fmt.Sprintf(`{"data": {"ClusterConfiguration": %q}}`, data))
		ok(t, err)
	}
	root := t.TempDir()
	write := func(path, content string) {
		ok(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
		ok(t, os.WriteFile(root+path, []byte(content), 0o600))
	}
	for name := range strings.FieldsSeq(`admin.conf kubelet.conf controller-manager.conf scheduler.conf pki/ca.crt pki/front-proxy-ca.crt pki/sa.key pki/sa.pub
		manifests/kube-controller-manager.yaml manifests/kube-scheduler.yaml ../../var/lib/kubelet/config.yaml`) {
		write("/etc/kubernetes/"+name, "not read by a backup")
	}
	write("/etc/kubernetes/manifests/kube-apiserver.yaml", fmt.Sprintf(`{kind: Pod, spec: {containers: [{command: [kube-apiserver, "--etcd-servers=%s"]}]},
		metadata: {name: kube-apiserver, annotations: {kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint: "192.0.2.10:6443"}}}`, client.Endpoints()[0]))
	write("/passphrase", "correct horse")
	return root
}

func slipway(t *testing.T, root string, args ...string) (string, *os.ProcessState) {
	cmd := exec.Command(harness.Binary(t), append([]string{"--rootfs", root}, args...)...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(output), cmd.ProcessState
}

func wantOutput(t *testing.T, root string, succeeds bool, part string, args ...string) *os.ProcessState {
	t.Helper()
	output, state := slipway(t, root, args...)
	if state.Success() != succeeds || !strings.Contains(output, part) {
		t.Fatalf("%v: want success %v and %q, got %v:\n%s", args, succeeds, part, state, output)
	}
	return state
}

func TestCommandsOnAnArchive(t *testing.T) {
	client, stop := start(t, harness.DefaultVersion(), newMember(t, "outside"))
	root := controlPlane(t, client)
	wantOutput(t, root, true, "not that etcd's own keys", "backup", "/plain")
	wantOutput(t, root, false, "already exists", "backup", "/plain")
	wantOutput(t, root, true, `"encrypted":true`, "backup", "/sealed", "--passphrase-file=/passphrase", "-o", "json")
	wantOutput(t, root, true, "no snapshot", "backup", "/small", "--without-snapshot")
	stop()
	wantOutput(t, root, false, "[EtcdUnreachable]", "backup", "/plain", "--overwrite")

	wantOutput(t, root, true, "a snapshot of", "restore", "--verify-only", "/plain")
	wantOutput(t, root, true, "a snapshot of", "restore", "--verify-only", "/sealed", "--passphrase-file=/passphrase")
	wantOutput(t, root, false, "[BackupKey]", "restore", "--verify-only", "/sealed")
	// What the manual says of the format holds for tools that know nothing of slipway.
	unpack := exec.Command("sh", "-c", "mkdir unpacked && cd unpacked && tar -xzf ../plain && sha256sum -c SHA256SUMS && test -s "+backup.SnapshotEntry)
	unpack.Dir = root
	if output, err := unpack.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
	ok(t, os.Truncate(root+"/plain", 1000))
	wantOutput(t, root, false, "is cut short [BackupDamaged]", "restore", "--verify-only", "/plain")
}

func TestRestoredDataOpens(t *testing.T) {
	for name, c := range map[string]struct {
		version    string
		ownLogDisk bool
	}{"etcd 3.5": {"1.33.4", false}, "etcd 3.6": {"1.34.3", false}, "etcd 3.7": {"1.37.2", false}, "wal-dir": {"1.37.2", true}} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			old := newMember(t, "cp1")
			if c.ownLogDisk {
				old.WALDir = filepath.Join(t.TempDir(), "log")
			}
			client, stop := start(t, c.version, old)
			put, err := client.Put(ctx, "word", "saved")
			ok(t, err)
			// A full etcd is one reason to take a backup.
			alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: put.Header.MemberId, Alarm: pb.AlarmType_NOSPACE}
			_, err = pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, alarm)
			ok(t, err)
			path := filepath.Join(t.TempDir(), "backup")
			ok(t, backup.Save(ctx, backup.ToFile(path, nil), &backup.Manifest{}, etcd.New(old.ClientURLs, nil).Snapshot))
			_, err = client.AlarmDisarm(ctx, &clientv3.AlarmMember{})
			ok(t, err)
			archive, err := backup.Open(ctx, path, nil)
			ok(t, err)

			// The second time, the revision must pass that of the first restore.
			for round := range 2 {
				seen, err := client.Put(ctx, "word", "lost")
				ok(t, err)
				data := backup.Data{Member: newMember(t, "spare"), Token: fmt.Sprint("token", round)}
				data.Member.DataDir, data.Member.WALDir = old.DataDir, old.WALDir
				ok(t, data.Stage(ctx, archive))
				if !data.Staged() || data.InPlace() {
					t.Fatal("it is not staged")
				}
				stop()
				aside := data.Aside(fmt.Sprint(".before", round))
				ok(t, data.Swap(fmt.Sprint(".before", round)))
				if _, err := os.Stat(aside + "/snap/db"); err != nil || !data.InPlace() {
					t.Fatalf("the data was not swapped: %v", err)
				}

				client, stop = start(t, c.version, data.Member)
				got, err := client.Get(ctx, "word")
				ok(t, err)
				if string(got.Kvs[0].Value) != "saved" || got.Header.Revision <= seen.Header.Revision || got.Header.ClusterId == seen.Header.ClusterId {
					t.Errorf("after %v it has %v", seen.Header, got)
				}
				if event := <-client.Watch(ctx, "word", clientv3.WithRev(seen.Header.Revision)); !errors.Is(event.Err(), rpctypes.ErrCompacted) {
					t.Errorf("a watch from before is not told to start over: %v", event)
				}
				if members, err := client.MemberList(ctx); err != nil || len(members.Members) != 1 || members.Members[0].PeerURLs[0] != data.Member.PeerURLs[0] {
					t.Errorf("its members are %v, %v", members, err)
				}
			}
		})
	}
}
