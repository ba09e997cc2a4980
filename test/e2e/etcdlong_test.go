//go:build e2e && long && linux

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"slipway/internal/doctor"
	"slipway/internal/shelf"
	"slipway/test/harness"
)

func withQuota(mebibytes int) string {
	return fmt.Sprintf("etcd: {local: {extraArgs: [{name: quota-backend-bytes, value: '%d'}]}}\n", mebibytes<<20)
}

// fillEtcd writes until the quota stops it: many objects, or else one over and over.
func fillEtcd(t *testing.T, cp *harness.Host, live bool) {
	t.Helper()
	name := "history"
	if live {
		name = "live-$RANDOM-$n"
	}
	wantContains(t, cp.For(t).Shell(`export KUBECONFIG=/etc/kubernetes/admin.conf
for n in $(seq 200); do
  head -c 740000 /dev/urandom | base64 -w0 >/root/blob
  kubectl create configmap `+name+` --from-file=/root/blob --dry-run=client -o json | kubectl apply --server-side --validate=false -f - 2>&1 >/dev/null || break
done`), "database space exceeded")
}

func wantWrites(t *testing.T, cp *harness.Host) {
	t.Helper()
	cp.For(t).Kubectl("create", "configmap", fmt.Sprint("written-", time.Now().UnixNano()))
}

func TestFullEtcdOfOneMember(t *testing.T) {
	cp := harness.New(t).Host("cp")
	initCluster(cp, "slipway", withQuota(24))
	fillEtcd(t, cp, false)
	wantStatus(t, cp.Try("slipway", "etcd", "status"), 0, "NOSPACE", "24.0 MiB", "slipway etcd defrag")
	wantContains(t, cp.Run("slipway", "etcd", "defrag"), "etcd takes writes")
	wantWrites(t, cp)

	fillEtcd(t, cp, true)
	cp.Try("slipway", "etcd", "defrag") // the first may just find room for one more
	fillEtcd(t, cp, true)
	wantStatus(t, cp.Try("slipway", "doctor"), 2, "[EtcdSpace]", "configmaps: ")
	cp.WriteFile(clusterFile, cp.ClusterConfig()+withQuota(28)+harness.ComponentConfigs)
	cp.Run("slipway", "apply", "--yes", "-f", clusterFile)
	wantWrites(t, cp)
	wantContains(t, cp.Try("slipway", "upgrade", "plan", "v"+cp.Version).String(), "[EtcdSpace]")
}

// objectStore is a real S3 server, which the hosts reach at the machine's address.
type objectStore struct {
	lab     *harness.Lab
	dir     string
	process *harness.Process
}

const (
	storeURL         = "http://" + harness.MachineIP + ":8333"
	storeCredentials = "[default]\naws_access_key_id = tester\naws_secret_access_key = s3cret-of-the-store\n"
)

func (s *objectStore) start(t *testing.T) {
	const identities = `{"identities": [{"name": "tester", "credentials": [{"accessKey": "tester", "secretKey": "s3cret-of-the-store"}], "actions": ["Admin"]}]}`
	if err := os.WriteFile(filepath.Join(s.dir, "s3.json"), []byte(identities), 0o600); err != nil {
		t.Fatal(err)
	}
	s.process = s.lab.Start(exec.Command(harness.Server(t, "weed"), "server", "-dir="+s.dir, "-ip="+harness.MachineIP, "-s3", "-s3.config="+filepath.Join(s.dir, "s3.json"),
		"-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=30", "-volume.minFreeSpace=1GiB"))
	harness.Eventually(t, 2*time.Minute, func() error {
		if exists, err := s.client(t).BucketExists(t.Context(), "backups"); err != nil || !exists {
			return cmp.Or(err, s.client(t).MakeBucket(t.Context(), "backups", minio.MakeBucketOptions{}), errors.New("the bucket was missing"))
		}
		_, err := s.client(t).PutObject(t.Context(), "backups", "prod/not-ours.tar.gz", strings.NewReader("kept"), 4, minio.PutObjectOptions{})
		return err
	})
}

func (s *objectStore) client(t *testing.T) *minio.Client {
	client, err := minio.New(strings.TrimPrefix(storeURL, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4("tester", "s3cret-of-the-store", ""), Transport: &http.Transport{DialContext: s.lab.Dial}, MaxRetries: 1,
	})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func (s *objectStore) names(t *testing.T) (names []string) {
	for object := range s.client(t).ListObjectsIter(t.Context(), "backups", minio.ListObjectsOptions{Prefix: "prod/"}) {
		names = append(names, path.Base(object.Key))
	}
	return names
}

func TestEtcdOfAFleet(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3"}, harness.SSH())
	f := fleetFile{lab: lab, cluster: withQuota(24), fleet: "loadBalancer: {image: \"" + harness.HAProxyImage + "\"}\n"}
	for _, h := range hosts {
		f.hosts = append(f.hosts, fleetLine(h, "control-plane"))
	}
	f.apply(t)
	t.Run("a full etcd", func(t *testing.T) {
		wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), "etcd has its quorum")
		fillEtcd(t, hosts[0], false)
		t.Log(f.run(t, "etcd", "defrag"))
		wantWrites(t, hosts[1])
		fillEtcd(t, hosts[0], true)
		f.cluster = withQuota(200)
		f.apply(t)
		wantWrites(t, hosts[1])
		wantContains(t, f.run(t, "status"), "3 of 3 members healthy", "quota of 200.0 MiB")
	})
	lose := func(t *testing.T, restart bool) {
		last := fmt.Sprint("last-", time.Now().Unix())
		hosts[2].For(t).Kubectl("create", "configmap", last)
		hosts[0].Destroy()
		hosts[1].Destroy()
		if restart {
			hosts[2].Stop()
			hosts[2].Boot()
			harness.Eventually(t, 2*time.Minute, func() error { return hosts[2].Try("bash", "-c", "</dev/tcp/"+hosts[2].IP+"/2380").Err() })
		} else {
			wantStatus(t, hosts[2].Try("slipway", "backup", "/root/survivor.tar.gz", "--overwrite"), 0, "etcd has no quorum")
		}
		copy(hosts, lab.Hosts([]string{"cp1", "cp2"}, harness.SSH()))
		began := time.Now()
		result := f.start(t, "etcd", "recover", "--yes").Wait()
		t.Log(outlineOf(result), time.Since(began))
		if result.Status != 0 {
			t.Fatal(result)
		}
		wantEtcdVoters(t, hosts[0].For(t), 3)
		wantKubectl(t, hosts[0].For(t), "", "-n", "kube-system", "get", "configmap", string(shelf.PauseRecord), "--ignore-not-found")
		wantKubectl(t, hosts[0].For(t), "configmap/"+last, "get", "configmap", last, "-o", "name")
		wantStatus(t, f.start(t, "diff").Wait(), 0)
	}
	t.Run("two of three are destroyed", func(t *testing.T) { lose(t, false) })
	t.Run("and the survivor has lost power too", func(t *testing.T) { lose(t, true) })
}

func TestScheduledBackups(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3"}, harness.SSH())
	store := &objectStore{lab: lab, dir: t.TempDir()}
	store.start(t)
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	f := fleetFile{lab: lab, fleet: "loadBalancer: {image: \"" + harness.HAProxyImage + "\"}\nfiles: [{source: s3.ini, path: /etc/slipway/s3.ini}]\n"}
	for _, h := range hosts {
		f.hosts = append(f.hosts, fleetLine(h, "control-plane"))
	}
	f.write(t, "s3.ini", storeCredentials)
	toStore := "to: 's3://backups/prod', endpoint: '" + storeURL + "', credentialsFile: /etc/slipway/s3.ini"
	f.settings = "backups: {schedule: whenever, " + toStore + ", recipients: [" + identity.Recipient().String() + "]}\n"
	wantRefusal(t, f.start(t, "apply", "--yes").Wait(), "backups.schedule cannot be used", "fleet.yaml:")
	f.settings = "renewCertificates: true\n" + strings.Replace(f.settings, "whenever", "'*:*:0/30', keep: 2, defragment: true, rehearse: true", 1)
	f.apply(t)
	mistaken := f
	mistaken.settings = strings.Replace(f.settings, "credentialsFile: /etc/slipway/s3.ini", "credentialsFile: /root/wrong.ini", 1)
	for _, h := range hosts {
		h.WriteFile("/root/wrong.ini", strings.Replace(storeCredentials, "s3cret", "wrong", 1))
	}
	wantStatus(t, mistaken.start(t, "apply", "--yes").Wait(), 1, "[BackupStore]", "does not take a backup from this host")
	wantContains(t, hosts[2].Run("systemctl", "list-timers"), "slipway-backup.timer", "slipway-auto-renew.timer")

	// awaitBackup waits for one that starts from now on.
	awaitBackup := func(t *testing.T, cp *harness.Host) shelf.Good {
		var result doctor.Result
		began := time.Now()
		harness.Eventually(t, 3*time.Minute, func() error {
			time.Sleep(5 * time.Second)
			if said := cp.Try("slipway", "doctor", "-o", "json"); json.Unmarshal([]byte(said.Stdout), &result) != nil || result.LastBackup == nil || result.LastBackup.Time.Before(began) {
				return errors.New(said.String() + cp.Try("journalctl", "-u", "slipway-backup").Stdout)
			}
			return nil
		})
		return *result.LastBackup
	}
	doctorSays := func(t *testing.T, cp *harness.Host, text string) {
		harness.Eventually(t, 3*time.Minute, func() error {
			time.Sleep(3 * time.Second)
			if said := cp.Try("slipway", "doctor").Stdout; !strings.Contains(said, text) {
				return errors.New(said)
			}
			return nil
		})
	}
	first := awaitBackup(t, hosts[0])
	down := slices.IndexFunc(hosts, func(h *harness.Host) bool { return h.Name == first.Node })
	wantContains(t, hosts[down].Run("journalctl", "-u", "slipway-backup"), "on a copy, etcd, kube-apiserver started")
	up := hosts[(down+1)%3]

	t.Run("another control plane takes over, and old ones go", func(t *testing.T) {
		hosts[down].Stop()
		defer hosts[down].Boot()
		awaitBackup(t, up)
		awaitBackup(t, up)
		harness.Eventually(t, time.Minute, func() error {
			names := store.names(t)
			good := strings.Count(strings.Join(names, " "), ".good")
			if good != 2 || slices.Contains(names, path.Base(first.Place)) || !slices.Contains(names, "not-ours.tar.gz") {
				return fmt.Errorf("the store has %v", names)
			}
			return nil
		})
		wantContains(t, f.run(t, "status"), "last good backup: ", "s3://backups/prod/")
	})
	t.Run("a store that dies in an upload costs nothing", func(t *testing.T) {
		up.Shell(`for n in $(seq 40); do head -c 900000 /dev/urandom >/root/blob; kubectl --kubeconfig /etc/kubernetes/admin.conf create configmap blob-$n --from-file=/root/blob; done`)
		awaitBackup(t, up)
		for deadline, uploading := time.Now().Add(2*time.Minute), false; !uploading; time.Sleep(30 * time.Millisecond) {
			for upload := range store.client(t).ListIncompleteUploads(t.Context(), "backups", "prod/", true) {
				uploading = upload.Err == nil
			}
			if time.Now().After(deadline) {
				t.Fatal("no upload was seen")
			}
		}
		before := store.names(t)
		store.process.Kill()
		doctorSays(t, up, "the scheduled backup failed")
		for _, h := range hosts {
			h.Run("systemctl", "stop", "slipway-backup.timer", "slipway-backup.service")
		}
		store.start(t)
		if after := store.names(t); !slices.Equal(before, after) {
			t.Errorf("the store had %v, and has %v", before, after)
		}
	})
	t.Run("nor does a full disk", func(t *testing.T) {
		for _, h := range hosts {
			h.Shell("mkdir /small && mount -t tmpfs -o size=400m tmpfs /small")
		}
		f.settings = "backups: {schedule: '*:*:0/30', keep: 1, to: /small/backups}\n"
		f.apply(t)
		hasGoodBackup := func(h *harness.Host) error {
			return h.Try("slipway", "restore", "--verify-only", "--latest", "/small/backups").Err()
		}
		for _, h := range hosts {
			harness.Eventually(t, 3*time.Minute, func() error { return hasGoodBackup(h) })
		}
		for _, h := range hosts {
			h.Run("mount", "-o", "remount,size=160m", "/small")
		}
		doctorSays(t, up, "MiB needed")
		for _, h := range hosts {
			harness.Eventually(t, time.Minute, func() error { return hasGoodBackup(h) })
		}
	})
	t.Run("the newest restores on a blank host", func(t *testing.T) {
		for _, h := range hosts {
			h.Destroy()
		}
		blank := lab.Host("blank").For(t)
		blank.WriteFile("/root/.aws/credentials", storeCredentials)
		blank.WriteFile("/root/key", identity.String())
		restore := []string{"slipway", "restore", "s3://backups/prod", "--s3-endpoint", storeURL, "--s3-credentials-file", "/root/.aws/credentials"}
		t.Log("\n" + blank.Run(append(restore, "--list")...))
		before := store.names(t)
		wantContains(t, blank.Run(append(restore, "--latest", "-i", "/root/key", "--yes")...), "backups are paused", "slipway backup resume")
		wantKubectl(t, blank, "configmap/blob-40", "get", "configmap", "blob-40", "-o", "name")
		wantContains(t, blank.Run("systemctl", "list-timers"), "slipway-backup.timer")

		blank.Run("systemctl", "start", "slipway-backup")
		wantContains(t, blank.Try("slipway", "doctor").String(), "[BackupsPaused]")
		if after := store.names(t); !slices.Equal(before, after) {
			t.Errorf("before the restore the store had %v, and it has %v", before, after)
		}
		wantStatus(t, blank.Try("slipway", "backup", "resume"), 0, "no longer paused")
		if resumed := awaitBackup(t, blank); resumed.Node != "blank" {
			t.Errorf("after the resume, the last backup is %+v", resumed)
		}
	})
}
