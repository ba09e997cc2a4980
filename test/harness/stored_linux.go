package harness

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// storedLab is what a stored copy holds besides the hosts' disks and the operator's home.
type storedLab struct {
	// Versions are the hosts' Host.Version, by name.
	Versions map[string]string
	Working  working
}

// Stored returns a lab whose hosts are copies of those that build makes, in the order of their addresses.
// build runs once for each slipway binary, DefaultVersion and name. Its hosts are then stopped, and their disks and
// the operator's home folder are kept in the cache. Copies that another binary built are removed.
//
// Every caller, the first one too, gets hosts that have just booted after a power cut. The nodes and pods that were
// Ready when build ended are Ready again. What was only in memory is gone, such as an address added by hand.
// As build may not run, it must set no variable of the test. When you change what it does, change the name.
func Stored(t testing.TB, name string, build func(*Lab)) (*Lab, []*Host) {
	t.Helper()
	lab := newLab(t)
	binary, err := os.ReadFile(lab.slipway)
	must(t, err)
	sum := sha256.Sum256(binary)
	builder := fmt.Sprintf("%x", sum[:8])
	if os.Getenv("SLIPWAY_ANY_STORED") != "" {
		builder = "any"
	}
	dir, err := lab.sandbox.CachedCopy(t.Context(), builder, DefaultVersion()+" "+name, func(dir string) error {
		lab.buildAndStore(name, build, dir)
		return nil
	})
	must(t, err)
	return lab, lab.bootCopy(name, dir)
}

// StoredWithoutSlipway is Stored for hosts that do not have slipway, and that it took no part in building.
// build runs once for each name, whatever the binary.
func StoredWithoutSlipway(t testing.TB, name string, build func(*Lab)) (*Lab, []*Host) {
	t.Helper()
	lab := newLab(t)
	dir, err := lab.sandbox.LastingCopy(t.Context(), name, func(dir string) error {
		lab.buildAndStore(name, build, dir)
		return nil
	})
	must(t, err)
	return lab, lab.bootCopy(name, dir)
}

// buildAndStore leaves the lab's sandbox empty again.
func (l *Lab) buildAndStore(name string, build func(*Lab), dir string) {
	t := l.t
	t.Helper()
	began := time.Now()
	must(t, l.sandbox.StartSwitch(t.Context()))
	build(l)
	if t.Failed() {
		t.Fatalf("%q is not stored, since the test has failed", name)
	}
	if len(l.vms) > 0 {
		t.Fatalf("%q has a VM, which cannot be stored", name)
	}
	t.Logf("%5.1fs building %q", time.Since(began).Seconds(), name)

	stored := storedLab{Versions: l.versions, Working: whatWorks(t, l.allHosts())}
	record, err := json.Marshal(stored)
	must(t, err)
	must(t, l.sandbox.Stop())
	must(t, l.sandbox.CopyTo(t.Context(), dir))
	Start(t, exec.Command("cp", "--archive", l.SSH().Home, filepath.Join(dir, "home"))).Succeed()
	must(t, os.WriteFile(filepath.Join(dir, "lab.json"), record, 0o600))
	must(t, l.sandbox.Down())
	must(t, l.sandbox.Create(false))
}

func (l *Lab) bootCopy(name, dir string) []*Host {
	t := l.t
	t.Helper()
	began := time.Now()
	record, err := os.ReadFile(filepath.Join(dir, "lab.json"))
	must(t, err)
	var stored storedLab
	must(t, json.Unmarshal(record, &stored))
	l.versions = stored.Versions

	operator := l.SSH()
	Start(t, exec.Command("cp", "--archive", "--no-target-directory", filepath.Join(dir, "home"), operator.Home)).Succeed()
	key, err := os.ReadFile(operator.KeyPath)
	must(t, err)
	signer, err := ssh.ParsePrivateKey(key)
	must(t, err)
	l.ssh.authorized = ssh.MarshalAuthorizedKey(signer.PublicKey())

	must(t, l.sandbox.CopyFrom(t.Context(), dir))
	copies, err := l.sandbox.Hosts()
	must(t, err)
	for _, host := range copies {
		must(t, host.ReplacePrograms(l.slipway, "/usr/bin/slipway", SlipwayAsKubeadm))
	}
	// The API's times are in whole seconds. This is past all that the stored hosts reported.
	booted := time.Now().Truncate(time.Second)
	must(t, l.sandbox.Boot(t.Context(), copies))
	hosts := l.allHosts()
	stored.Working.await(t, hosts, booted)
	t.Logf("%5.1fs booting a copy of %q", time.Since(began).Seconds(), name)
	return hosts
}

// allHosts are the lab's hosts in the order of their addresses.
func (l *Lab) allHosts() []*Host {
	l.t.Helper()
	found, err := l.sandbox.Hosts()
	must(l.t, err)
	var hosts []*Host
	for _, host := range found {
		hosts = append(hosts, l.wrap(host, l.versions[host.Name]))
	}
	return hosts
}
