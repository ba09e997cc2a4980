//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/internal/node"
	"slipway/test/harness"
)

const (
	volumeOnTheHost = `apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv/disk, type: DirectoryOrCreate}}
`
	setThatDeletesClaims = `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database}
spec:
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: database}}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
  template:
    metadata: {labels: {app: database}}
    spec:
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/hostname: cp1}
      containers: [{name: main, image: "` + harness.BusyboxImage + `", command: [sleep, "3600"], volumeMounts: [{name: data, mountPath: /data}]}]
`
)

func configMapWith(name, key string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {%s: set}}\n", name, key)
}

func testPruneKeeps(t *testing.T, f smallFleet) {
	cp := f.cp
	cp.Apply(volumeOnTheHost)
	f.fleet += "manifests: [app.yaml]\nprune: true\n"
	f.write(t, "app.yaml", setThatDeletesClaims+configMapWith("listed", "ours")+configMapWith("shared", "ours")+configMapWith("alone", "ours"))
	f.apply(t)
	awaitPod(t, cp, "database")
	cp.Kubectl("exec", "database-0", "--", "sh", "-c", "echo precious >/data/file")
	cp.WriteFile("/root/theirs.yaml", configMapWith("shared", "theirs"))
	cp.Kubectl("apply", "--server-side", "--field-manager=helm", "-f", "/root/theirs.yaml")

	f.write(t, "app.yaml", configMapWith("listed", "ours"))
	wantStatus(t, f.start(t, "apply", "--yes").Wait(), 0,
		"delete the ConfigMap alone", "[NotPruned]", "helm manages it too", "data-database-0 would go with it")
	wantKubectl(t, cp, "", "get", "configmap", "alone", "--ignore-not-found")
	wantKubectl(t, cp, "set set", "get", "configmap", "shared", "-o", "jsonpath={.data.ours} {.data.theirs}")
	wantKubectl(t, cp, "database data-database-0", "get", "statefulset/database", "pvc/data-database-0", "-o",
		"jsonpath={.items[*].metadata.name} {.items[*].metadata.deletionTimestamp}")
	wantKubectl(t, cp, "precious", "exec", "database-0", "--", "cat", "/data/file")

	// The claim does go with its set, so the danger was real.
	cp.Kubectl("delete", "statefulset/database", "configmap/shared")
	wantKubectl(t, cp, "", "get", "pvc", "-o", "name")
}

func testFullBackupFolder(t *testing.T, f smallFleet) {
	f.cp.Shell("mkdir /small && mount -t tmpfs -o size=16m tmpfs /small")
	defer f.cp.Run("umount", "/small")
	wrong := *f.fleetFile
	wrong.settings += "backups: {schedule: daily, to: /small/backups}\n"
	wantStatus(t, wrong.start(t, "apply", "--yes").Wait(), 1, "[BackupStore]", "MiB needed")
	wantAbsent(t, f.cp.Run("systemctl", "list-timers", "--all"), "slipway-backup")
	wantStatus(t, f.start(t, "diff").Wait(), 0, "Nothing differs")
}

func testScheduleInGMT(t *testing.T, f smallFleet) {
	cp := f.cp
	cp.Run("ln", "-sf", "/usr/share/zoneinfo/GMT", "/etc/localtime")
	wantContains(t, cp.Run("systemd-analyze", "calendar", "yearly"), " GMT")
	schedule := "backups: {schedule: yearly, to: " + backupFolder + "}\n"
	cp.WriteFile("/root/schedule.yaml", settingsHead+schedule)
	wantStatus(t, cp.Try("TZ=GMT", "slipway", "config", "validate", "-f", "/root/schedule.yaml"), 0, "ok")

	f.settings += schedule
	f.apply(t)
	harness.Eventually(t, time.Minute, func() error {
		cp.Try("systemctl", "start", "slipway-backup")
		return cp.Try("slipway", "restore", "--verify-only", "--latest", backupFolder).Err()
	})
	// The schedule also tells that no second backup is due.
	first := strings.Join(filesIn(cp, backupFolder), " ")
	cp.Run("systemctl", "start", "slipway-backup")
	if now := strings.Join(filesIn(cp, backupFolder), " "); now != first {
		t.Errorf("the folder had %s, and has %s", first, now)
	}
}

const movablePod = `apiVersion: apps/v1
kind: Deployment
metadata: {name: movable}
spec:
  selector: {matchLabels: {app: movable}}
  template:
    metadata: {labels: {app: movable}}
    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: "IMAGE", command: [sleep, "3600"]}]}
`

// wantDrainedBy looks as soon as the work is done. Without a drain, the pod would still be bound to the worker then.
func (f smallFleet) wantDrainedBy(t *testing.T, work func()) {
	t.Helper()
	f.cp.Kubectl("cordon", "cp1")
	applyPods(f.cp, movablePod)
	defer f.cp.Kubectl("delete", "deployment", "movable", "--cascade=foreground")
	awaitPod(t, f.cp, "movable")
	f.cp.Kubectl("uncordon", "cp1")
	work()
	// The evicted pod has ended, but its host may have gone down before the kubelet deleted it.
	const notEnded = "--field-selector=status.phase!=Failed,status.phase!=Succeeded"
	if nodes := f.cp.Kubectl("get", "pods", "-l", "app=movable", notEnded, "-o", "jsonpath={.items[*].spec.nodeName}"); nodes != "cp1" {
		t.Errorf("the pod is on %q", nodes)
	}
}

func testRebootDrains(t *testing.T, f smallFleet) {
	restarting := *f.fleetFile
	restarting.hosts = []string{f.hosts[0], fleetLine(f.worker, "worker", reservesMemory)}
	diff := restarting.start(t, "diff").Wait()
	wantStatus(t, diff, 1, "restarts kubelet")
	wantAbsent(t, diff.Stdout, "drain")

	// A shutdown would wait 90 s for containers that ignore SIGTERM.
	f.worker.WriteFile("/etc/systemd/system.conf.d/quick.conf", "[Manager]\nDefaultTimeoutStopSec=5s\n")
	f.worker.Run("systemctl", "daemon-reload")
	stopPower := f.lab.KeepPowered(f.worker)
	defer stopPower()
	f.wantDrainedBy(t, func() { wantContains(t, f.run(t, "reboot", "--yes", "--hosts", "w1"), "drain, then reboot") })
	if boots := stopPower()["w1"]; boots != 1 {
		t.Errorf("the worker booted %d times", boots)
	}
}

func testRemovalDrains(t *testing.T, f smallFleet) {
	f.hosts[1] = fleetLine(f.worker, "worker", "state: absent")
	f.wantDrainedBy(t, func() { wantContains(t, f.apply(t), "drain, then reset") })
	wantNodes(t, f.cp, "", "cp1")
}

// bulkySecrets make 15 MB, which fit the small quota once and not twice.
const bulkySecrets = `for n in $(seq 75); do
  echo "{apiVersion: v1, kind: Secret, metadata: {name: bulk-$n, labels: {size: bulk}}, data: {blob: $(head -c 200000 /dev/urandom | base64 -w0)}}"
  echo ---
done >/root/bulk.yaml`

func testSecretsAndTheQuota(t *testing.T, f smallFleet) {
	cp := f.cp
	cp.Kubectl("create", "secret", "generic", "precious", "--from-literal=word="+secretValue)
	cp.Shell(bulkySecrets)
	cp.Kubectl("create", "--validate=false", "-f", "/root/bulk.yaml")

	f.settings += "secretsEncryption: true\n"
	refused := f.start(t, "apply", "--yes").Wait()
	t.Log(outlineOf(refused))
	wantStatus(t, refused, 1, "[EtcdSpace]", "could fill the quota", "raise quota-backend-bytes")
	wantWrites(t, cp)

	f.cluster = strings.Replace(f.cluster, withQuota(smallQuota), withQuota(4*smallQuota), 1)
	wantContains(t, f.apply(t), "in the new form")
	wantPreciousSecret(t, cp)
	if inTheClear(cp, secretValue) {
		t.Error("etcd has a Secret in the clear")
	}
	cp.Kubectl("delete", "secrets", "-l", "size=bulk", "--wait=false")
}

func testCopyOfAnUpgrade(t *testing.T, f smallFleet) {
	cp := f.cp
	cp.Kubectl("create", "configmap", "before-the-upgrade")
	saved := wordAfter(t, mustUpgrade(t, cp, "apply", prebuiltTo, "--yes"), "wrote the backup ")
	saved = strings.TrimSuffix(saved, ",")
	wantContains(t, saved, node.SafetyFolder+"/before-upgrade-")
	cp.Kubectl("delete", "configmap", "before-the-upgrade")

	wantStatus(t, cp.Try("slipway", "rehearse", "--backup", saved, "--", "kubectl", "get", "configmap", "before-the-upgrade"), 0, "The rehearsal passed")
	cp.Run("slipway", "restore", saved, "--yes")
	wantKubectl(t, cp, "configmap/before-the-upgrade", "get", "configmap", "before-the-upgrade", "-o", "name")
	wantContains(t, cp.Kubectl("get", "--raw", "/version"), `"v`+prebuiltFrom+`"`)
}
