//go:build e2e && long && linux

package e2e

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"slipway/test/harness"
)

// TestWorkThatGoesOnAtAHost is about what runs on a host while the operator comes and goes: a fleet's task, and the timers.
func TestWorkThatGoesOnAtAHost(t *testing.T) {
	lab := harness.New(t)
	host := lab.Host("cp1", harness.SSH())
	f := fleetFile{lab: lab, hosts: []string{fleetLine(host, "control-plane")}}
	f.apply(t)
	lab.PodNetwork(host)
	lab.WaitReady(host)
	stage := changeStages(t, host, host)
	runOnHost := func(t *testing.T, f fleetFile, cp *harness.Host, command string) *harness.Process {
		cp.Run("rm", "-f", "/root/pid")
		reboot := f.start(t, "reboot", "--yes", "--if-required", "--run", "echo $$ >/root/pid; "+command)
		harness.Eventually(t, 2*time.Minute, func() error {
			if reboot.Ended() {
				t.Fatal(reboot.Wait())
			}
			return cp.Try("test", "-s", "/root/pid").Err()
		})
		return reboot
	}

	for _, user := range []string{"root", harness.SudoUser} {
		stage("Ctrl-C stops the task of "+user, func(t *testing.T, cp, _ *harness.Host) {
			f := f
			f.hosts = []string{fleetLine(cp, "control-plane", "ssh: {user: "+user+"}")}
			reboot := runOnHost(t, f, cp, "exec sleep 3600")
			reboot.Signal(syscall.SIGINT)
			wantRefusal(t, reboot.Wait())
			harness.Eventually(t, 30*time.Second, func() error { return cp.Try("sh", "-c", "! kill -0 $(cat /root/pid)").Err() })
		})
	}
	stage("the task of a run that is killed goes on to its end", func(t *testing.T, cp, _ *harness.Host) {
		runOnHost(t, f, cp, "until [ -e /root/killed ]; do sleep 0.2; done; sleep 2; touch /root/finished").Kill()
		cp.Run("touch", "/root/killed")
		harness.Eventually(t, time.Minute, func() error { return cp.Try("test", "-e", "/root/finished").Err() })
	})

	stage("the timers of an earlier release are replaced and removed", func(t *testing.T, cp, _ *harness.Host) {
		cp.Upload("../stored/testdata/4d71735/control-plane.tar.gz", "/root/earlier.tar.gz")
		cp.Shell(`tar -xzf /root/earlier.tar.gz -C / --wildcards 'etc/systemd/system/*renew*'
			systemctl enable --now slipway-renew-certs.timer slipway-auto-renew.timer`)
		cp.Run("slipway", "certs", "auto-renew", "enable")
		wantContains(t, cp.Run("systemctl", "show", "--property=ExecStart", "slipway-renew-certs"), "/usr/bin/slipway certs renew all")
		cp.Run("systemctl", "start", "slipway-renew-certs")
		wantContains(t, cp.Try("slipway", "certs", "auto-renew", "disable").String(), "slipway-auto-renew.timer goes on renewing")

		cp.Run("cp", "/usr/bin/slipway", "/root/slipway")
		cp.Run("/root/slipway", "certs", "auto-renew", "enable")
		cp.Run("rm", "/root/slipway")
		cp.Run("systemctl", "start", "slipway-renew-certs")
		cp.Run("slipway", "certs", "auto-renew", "disable")
		cp.Run("slipway", "apply", "--yes")
		const traces = "systemctl list-timers --no-legend 'slipway*'; " +
			"find /etc/systemd /var/lib/slipway /opt/slipway.d -name 'slipway-*renew*' -o -name timer"
		if left := cp.Shell(traces); left != "" {
			t.Errorf("these are left:\n%s", left)
		}
	})

	stage("services move to where they may run, and are proved", func(t *testing.T, cp, _ *harness.Host) {
		testServicesAreProved(t, f, cp)
	})

	stage("a backup to a silent store gives way to an operator", func(t *testing.T, cp, _ *harness.Host) {
		store := f.lab.Listen(8333)
		go func() {
			for {
				conn, err := store.Accept()
				if err != nil {
					return
				}
				go func() { _, _ = io.Copy(io.Discard, conn) }()
			}
		}()
		awaitUpload := func() {
			harness.Eventually(t, 2*time.Minute, func() error {
				return cp.Try("sh", "-c", "ss -Htn state established dport = 8333 | grep .").Err()
			})
		}
		cp.WriteFile("/root/s3.ini", storeCredentials)
		f.settings = "renewCertificates: true\nbackups: {schedule: daily, unencrypted: true, to: 's3://backups/prod', " +
			"endpoint: '" + storeURL + "', credentialsFile: /root/s3.ini}\n"
		wantStatus(t, f.start(t, "apply", "--yes", "--ignore-preflight-errors=BackupStore").Wait(), 0, "does not take a backup from this host")
		cp.Run("systemctl", "start", "slipway-auto-renew")
		cp.Run("systemctl", "start", "--no-block", "slipway-backup")
		awaitUpload()

		wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), "etcd has its quorum")
		wantContains(t, cp.Run("journalctl", "-u", "slipway-backup"), "giving way to an operator's run")
		awaitUpload()
		if said := cp.Try("slipway", "doctor").String(); strings.Contains(said, "the scheduled backup failed") {
			t.Errorf("giving way counts as a failure: %s", said)
		}
	})
}

func testServicesAreProved(t *testing.T, f fleetFile, cp *harness.Host) {
	// The earlier release's units name copies below /var/lib/slipway, where nothing may run on this host.
	cp.Shell(`tar -xzf /root/earlier.tar.gz -C / --wildcards 'etc/systemd/system/*renew*'
		install -D /usr/bin/true /var/lib/slipway/services/slipway
		install -D /usr/bin/true /var/lib/slipway/timer/slipway
		mount --bind -o noexec /var/lib/slipway /var/lib/slipway
		systemctl enable --now slipway-renew-certs.timer slipway-auto-renew.timer`)
	defer cp.Run("umount", "--lazy", "/var/lib/slipway")
	cp.Try("systemctl", "start", "slipway-auto-renew")
	wantContains(t, cp.Try("slipway", "doctor").String(), "slipway-auto-renew.service has failed", "203/EXEC")

	f.settings = "renewCertificates: true\n"
	f.run(t, "apply", "--yes")
	wantAbsent(t, cp.Try("slipway", "doctor").String(), "[SlipwayService]")
	cp.Run("systemctl", "start", "slipway-auto-renew", "slipway-renew-certs")
	if cp.Exists("/var/lib/slipway/services") || cp.Exists("/var/lib/slipway/timer") {
		t.Error("the former copies are still there")
	}
	cp.Run("slipway", "certs", "auto-renew", "disable")

	// apply mends what is slipway's own, and fails for what is not.
	cp.Run("chmod", "-x", "/opt/slipway.d/bin/services/slipway")
	wantStatus(t, f.start(t, "diff").Wait(), 1, "prove and start slipway-auto-renew.timer")
	f.run(t, "apply", "--yes")
	const dropIns = "/etc/systemd/system/slipway-auto-renew.service.d"
	cp.Shell("mkdir " + dropIns + "; printf '[Service]\\nProtectSystem=full\\n' >" + dropIns + "/own.conf; systemctl daemon-reload")
	wantRefusal(t, f.start(t, "apply", "--yes").Wait(), "[SlipwayService]", "cannot write in /etc/kubernetes")
	cp.Shell("rm -r " + dropIns + "; systemctl daemon-reload")
	f.run(t, "apply", "--yes")
	wantStatus(t, f.start(t, "diff").Wait(), 0, "Nothing differs")
}
