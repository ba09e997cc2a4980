//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
	"slipway/test/outside"
)

// newUser follows the manual's job pages, with the package installed in a folder of its own.
// Its downloads come from the imitation of the outside world.
type newUser struct {
	fleetFile
	root string
	env  []string
}

// installAsNewUser starts the lab last, so that no other test waits for the sandbox meanwhile.
// Each of publish adds to what the world has.
func installAsNewUser(t *testing.T, publish ...func(*testing.T, *outside.World)) newUser {
	world := outside.Start(t, upgradeTo)
	for _, add := range publish {
		add(t, world)
	}
	root := t.TempDir()
	runIn(t, checkout, "make", "deb", "DEB_DIR="+root)
	runIn(t, root, "sh", "-ec", "mkdir -p var/lib/dpkg; touch var/lib/dpkg/status; dpkg --root=$PWD --log=log --path-include='*' --force-depends --install slipway_*.deb")
	lab := harness.New(t)
	world.OpenTo(lab)
	path := strings.Join([]string{root + "/usr/bin", os.Getenv("PATH"), lab.Bundle(upgradeTo).Dir + "/bin"}, ":")
	return newUser{fleetFile{lab: lab}, root, append(world.Env(), "HOME="+lab.SSH().Home, "PATH="+path)}
}

var hostList = regexp.MustCompile(`(?m)^hosts:\n(?:- .*\n)+`)

func (u newUser) edit(t *testing.T, change func(file string) string) {
	u.write(t, "fleet.yaml", change(readText(t, u.path("fleet.yaml"))))
}

// follow runs the sh blocks of an installed page, under the headings that start with section, and gives its yaml blocks to save.
func (u newUser) follow(t *testing.T, page, section string, save func(yaml string)) (output string) {
	t.Helper()
	for _, part := range strings.Split(readText(t, filepath.Join(u.root, "usr/share/doc/slipway/docs", page)), "\n## ")[1:] {
		if !strings.HasPrefix(part, section) {
			continue
		}
		for _, block := range pageBlock.FindAllStringSubmatch(part, -1) {
			if block[1] == "yaml" {
				save(block[2])
				continue
			}
			for line := range strings.Lines(block[2]) {
				output += u.enter(t, line)
			}
		}
	}
	if output == "" {
		t.Fatalf("%s has no commands under %q", page, section)
	}
	return output
}

// enter runs one line, and answers yes to its questions.
func (u newUser) enter(t *testing.T, line string) string {
	t.Helper()
	cmd := exec.Command("sh", "-c", "yes | "+line)
	cmd.Dir, cmd.Env = u.lab.SSH().Home, u.env
	result := u.lab.Start(cmd).Wait()
	t.Log(result)
	// For these two, 1 means warnings and differences.
	if reports := slices.Contains([]string{"doctor", "diff"}, strings.Fields(line)[1]); result.Status > 1 || result.Status == 1 && !reports {
		t.FailNow()
	}
	return result.Stdout + result.Stderr
}

func TestPagesOnProductionAndABadNight(t *testing.T) {
	user := installAsNewUser(t)
	lab := user.lab
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1", "cp4"}, harness.Bare())
	cp := hosts[0]
	// The sandbox needs its component configs, and a small quota is quick to fill.
	built := user.follow(t, "production.md", "", func(yaml string) { user.write(t, "fleet.yaml", yaml+withQuota(48)+harness.ComponentConfigs) })
	if ready := regexp.MustCompile(`(?m)^\w+ +Ready +\S+ +\S+ +v1\S+$`).FindAllString(built, -1); len(ready) != 4 {
		t.Errorf("kubectl shows %q", ready)
	}
	wantContains(t, built, "from upstream")
	harness.Eventually(t, time.Minute, func() error {
		nodes := strings.Fields(cp.Kubectl("-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-dns", "-o", "jsonpath={.items[*].spec.nodeName}"))
		if len(nodes) != 2 || nodes[0] == nodes[1] {
			return fmt.Errorf("CoreDNS runs on %v", nodes)
		}
		return nil
	})
	cp.Kubectl("create", "secret", "generic", "precious", "--from-literal=word="+secretValue)

	stage := changeStages(t, cp, hosts[3])
	night := func(section string, harm, check func(t *testing.T, cp *harness.Host)) {
		stage(section, func(t *testing.T, cp, _ *harness.Host) {
			harm(t, cp)
			user.follow(t, "bad-night.md", section, func(yaml string) {
				user.edit(t, func(file string) string { return hostList.ReplaceAllLiteralString(file, yaml) })
			})
			check(t, cp)
			wantWrites(t, cp)
			wantPreciousSecret(t, cp)
		})
	}
	wantContains(t, user.follow(t, "bad-night.md", "First", nil), "cp3")
	night("etcd is full", func(t *testing.T, cp *harness.Host) { fillEtcd(t, cp, false) }, wantWrites)
	night("A control plane is dead", func(t *testing.T, _ *harness.Host) { hosts[2].For(t).Stop() }, func(t *testing.T, cp *harness.Host) {
		wantEtcdVoters(t, cp, 3)
		wantNodes(t, cp, controlPlanes, "cp1 cp2 cp4")
	})
	night("Quorum is lost", func(t *testing.T, _ *harness.Host) { hosts[1].For(t).Stop(); hosts[4].For(t).Stop() }, func(t *testing.T, cp *harness.Host) {
		wantEtcdVoters(t, cp, 1)
		user.edit(t, func(file string) string { return regexp.MustCompile(`.*state: absent.*\n`).ReplaceAllString(file, "") })
	})
	night("Certificates have expired", func(t *testing.T, cp *harness.Host) {
		cp.Upload(lab.Bundle(cp.Version).Binary("kubeadm"), "/usr/local/bin/kubeadm") // to judge the result
		cp.WriteFile("/root/short.yaml", cp.ClusterConfig()+"certificateValidityPeriod: 1s\n")
		cp.Run("slipway", "certs", "renew", "all", "--config", "short.yaml")
		harness.Eventually(t, time.Minute, func() error {
			if result := cp.TryKubectl("get", "nodes"); !strings.Contains(result.Stderr, "certificate has expired") {
				return fmt.Errorf("nothing has expired: %s", result)
			}
			return nil
		})
	}, certsRequireFresh)
	night("A credential leaked", func(_ *testing.T, cp *harness.Host) { cp.Run("cp", "/etc/kubernetes/admin.conf", "leaked.conf") }, func(t *testing.T, cp *harness.Host) {
		wantRefusal(t, cp.Try("kubectl", "--kubeconfig=leaked.conf", "--insecure-skip-tls-verify", "get", "nodes"), "logged in")
	})
}

func TestPagesOnTakingOverAndUpgrading(t *testing.T) {
	user := installAsNewUser(t)
	lab := user.lab
	hosts := lab.Hosts([]string{"cp1", "w1"}, harness.SSH(), harness.Version(upgradeFrom))
	cp, worker := hosts[0], hosts[1]
	initCluster(cp, "kubeadm", "")
	worker.Run(joinArgs(cp, "kubeadm", "kubeadm")...)
	lab.PodNetwork(cp)
	lab.WaitReady(cp, worker)
	cp.Kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")

	before := kubeProcesses(hosts...)
	for _, section := range []string{"1.", "2.", "3."} {
		user.follow(t, "taking-over.md", section, nil)
	}
	if kubeProcesses(hosts...) != before {
		t.Error("taking over has restarted something")
	}

	wantContains(t, user.follow(t, "upgrading.md", "1.", nil), "from upstream")
	wantContains(t, user.follow(t, "upgrading.md", "2.", func(yaml string) {
		user.edit(t, strings.NewReplacer("kind: Fleet\n", "kind: Fleet\n"+yaml, "v"+upgradeFrom, "v"+upgradeTo).Replace)
	}), "v"+upgradeTo+" as v"+upgradeFrom)
	user.edit(t, strings.NewReplacer("rollout: {reversible: true}\n", "").Replace)
	user.follow(t, "upgrading.md", "3.", nil)
	wantUpgraded(t, cp)
	wantKubelet(t, cp, worker, upgradeTo)
}
