//go:build e2e && long && linux

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"slipway/internal/backup"
	"slipway/internal/node"
	"slipway/test/harness"
)

const backupFolder = "/var/backups/cluster"

// filesIn is empty for a folder that is missing.
func filesIn(h *harness.Host, dir string) []string { return strings.Fields(h.Try("ls", dir).Stdout) }

func TestBackupsFailSafe(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3"}, harness.SSH())
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	f := fleetFile{lab: lab, fleet: "loadBalancer: {image: \"" + harness.HAProxyImage + "\"}\nfiles: [{source: login, path: /etc/slipway/login}]\n"}
	for _, h := range hosts {
		f.hosts = append(f.hosts, fleetLine(h, "control-plane"))
		h.WriteFile("/root/key", identity.String())
	}
	f.write(t, "login", "puller:password-of-the-registry\n")
	settings := func(schedule string) string {
		return "registries: {registry.example: {credentialsFile: /etc/slipway/login}}\n" +
			fmt.Sprintf("backups: {schedule: '%s', keep: 1, to: %s, recipients: [%s]}\n", schedule, backupFolder, identity.Recipient())
	}
	f.settings = settings("yearly")
	f.apply(t)

	stage := func(name string, test func(t *testing.T, cp1, cp2, cp3 *harness.Host)) {
		if !t.Run(name, func(t *testing.T) { test(t, hosts[0].For(t), hosts[1].For(t), hosts[2].For(t)) }) {
			t.FailNow()
		}
	}
	stage("each control plane has a good backup in its own folder", func(t *testing.T, cp1, cp2, cp3 *harness.Host) {
		for _, h := range []*harness.Host{cp1, cp2, cp3} {
			harness.Eventually(t, 2*time.Minute, func() error {
				return h.Try("slipway", "restore", "--verify-only", "--latest", backupFolder, "-i", "/root/key").Err()
			})
		}
	})

	const safetyCopy = "before-rotation-20200101T000000Z.tar.gz"
	stage("an unencrypted safety copy gets encrypted", func(t *testing.T, _, _, cp3 *harness.Host) {
		cp3.Run("mkdir", "-p", node.SafetyFolder)
		cp3.Run("slipway", "backup", node.SafetyFolder+"/"+safetyCopy)
		harness.Eventually(t, time.Minute, func() error {
			cp3.Try("systemctl", "start", "slipway-backup")
			if files := filesIn(cp3, node.SafetyFolder); !slices.Equal(files, []string{safetyCopy + ".age"}) {
				return fmt.Errorf("the safety copies are %q", files)
			}
			return nil
		})
	})

	stage("a fleet's backup passes over a member that is cut off", func(t *testing.T, cp1, _, _ *harness.Host) {
		if err := cp1.IsolateFromHosts(); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, time.Minute, func() error {
			stale := cp1.Try("slipway", "backup", fmt.Sprint("/root/stale-", time.Now().UnixNano()))
			if stale.Status != 0 || !strings.Contains(stale.Stdout, "quorum:") {
				return errors.New(stale.String())
			}
			return nil
		})
		f.run(t, "backup", "fleet.backup")
		archive, err := backup.Open(t.Context(), f.path("fleet.backup"), nil)
		if err != nil {
			t.Fatal(err)
		}
		if archive.Etcd.NoQuorum || archive.Node.Name == "cp1" {
			t.Errorf("it came from %s, with no quorum: %t", archive.Node.Name, archive.Etcd.NoQuorum)
		}
		if err := cp1.Reconnect(); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, 2*time.Minute, func() error { return cp1.TryKubectl("--server=https://"+cp1.IP+":6443", "get", "--raw=/readyz").Err() })
		wantEtcdVoters(t, cp1, 3)
	})

	stage("a control plane that leaves keeps no secret, and loses no backup", func(t *testing.T, cp1, _, cp3 *harness.Host) {
		cp3.Shell("mkdir -p /var/lib/slipway/replaced/old && echo key >/var/lib/slipway/replaced/old/ca.key")
		const logins = "grep -rl -e Authorization -e 'Logins that slipway' /etc/containerd || true"
		scheduled := filesIn(cp3, backupFolder)
		wantContains(t, cp3.Shell(logins), "hosts.toml")
		wantStatus(t, cp3.Try("slipway", "reset", "--dry-run"), 0,
			"[SecretsLeft]", backupFolder, node.SafetyFolder, "/var/lib/slipway/replaced", "hosts.toml", "/etc/slipway/login")

		f.hosts[2] = fleetLine(cp3, "control-plane", "state: absent")
		f.apply(t)
		secrets := "find /var/backups/{cluster,slipway} /var/lib/slipway/replaced -type f; find /etc -path /etc/slipway/login; "
		if left := cp3.Shell(secrets + logins); left != "" {
			t.Errorf("these are left:\n%s", left)
		}
		wantContains(t, strings.Join(filesIn(cp1, backupFolder), " "), scheduled...)
		cp1.Run("slipway", "restore", "--verify-only", node.SafetyFolder+"/"+safetyCopy+".age", "-i", "/root/key")
	})

	stage("an outage of the API costs no backup", func(t *testing.T, cp1, cp2, _ *harness.Host) {
		f.hosts, f.settings = f.hosts[:2], settings("*:*:0/10")
		f.apply(t)
		// Without its manifest a host would be no control plane, so the API servers are ended, and nothing starts them again.
		for _, h := range []*harness.Host{cp1, cp2} {
			h.Shell("systemctl stop kubelet; kill -KILL $(pidof kube-apiserver)")
		}
		awaitBackups := func(count int) (files []string) {
			harness.Eventually(t, 3*time.Minute, func() error {
				files = filesIn(cp1, backupFolder)
				if strings.Count(strings.Join(files, " "), "-no-api.tar.gz.age.good") < count {
					return fmt.Errorf("the folder has %q", files)
				}
				return nil
			})
			return files
		}
		before := awaitBackups(1)
		if !slices.ContainsFunc(before, func(name string) bool { return !strings.Contains(name, "-no-api") }) {
			t.Errorf("no backup from before the outage is left: %q", before)
		}
		wantContains(t, strings.Join(awaitBackups(2), " "), before...)
	})
}
