//go:build e2e && long && linux

package e2e

import (
	"regexp"
	"testing"

	"slipway/test/harness"
)

// loneClusterToUpgrade is a Ready control plane that a tool built, with a client writing to it.
func loneClusterToUpgrade(t *testing.T, tool string) (*harness.Lab, *harness.Host, *steadyWriter) {
	lab := harness.New(t)
	cp := hostsToUpgrade(lab, "cp1")[0]
	initCluster(cp, tool, "")
	lab.PodNetwork(cp)
	lab.WaitReady(cp)
	return lab, cp, startSteadyWriter(t, lab, cp)
}

func TestUpgradeStartsEachComponentOnce(t *testing.T) {
	_, cp, writer := loneClusterToUpgrade(t, "kubeadm")
	wantContains(t, mustUpgrade(t, cp, "apply", upgradeTo, "--yes"), "kube-controller-manager v"+upgradeTo+" is healthy", "kube-scheduler v"+upgradeTo+" is healthy")
	writer.finish(t)
	wantUpgraded(t, cp)
	wantAddonsAt(t, cp, upgradeTo)
	// containerd logs each container that it makes. The first is init's.
	made := cp.Shell("journalctl -u containerd -o short-precise | grep 'CreateContainer.*returns'")
	for _, name := range []string{"etcd", "kube-apiserver"} {
		if count := len(regexp.MustCompile(`[Nn]ame:\W*`+name+`[^-]`).FindAllString(made, -1)); count != 2 {
			t.Errorf("%s was started %d times after init", name, count-1)
		}
	}
}

func TestUpgradeThroughAPowerCut(t *testing.T) {
	lab, cp, writer := loneClusterToUpgrade(t, "slipway")
	upgrade := cp.Start("slipway", "upgrade", "apply", upgradeTo, "--yes")
	awaitUpgradeOf(t, upgrade, "etcd")
	upgrade.Kill()
	cp.Stop()
	cp.Boot()
	wantContains(t, mustUpgrade(t, cp, "apply", upgradeTo, "--yes"), "carrying on")
	wantUpgraded(t, cp)
	wantAddonsAt(t, cp, upgradeTo)
	lab.CheckPodTraffic(cp, cp, cp)
	writer.finish(t)
}
