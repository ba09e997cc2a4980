//go:build e2e && long && linux

package e2e

import (
	"strings"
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

func mustUpgrade(t *testing.T, host *harness.Host, args ...string) string {
	t.Helper()
	result := host.Try(append([]string{"slipway", "upgrade"}, append(args, "--timings")...)...)
	if t.Log(result); result.Status != 0 {
		t.FailNow()
	}
	return result.Stdout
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
		if count := strings.Count(made, "Name:"+name+","); count != 2 {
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

func TestUpgradeOfThreeControlPlanes(t *testing.T) {
	lab := harness.New(t)
	hosts := hostsToUpgrade(lab, "cp1", "cp2", "cp3")
	first := hosts[0]
	first.WriteFile(clusterFile, strings.Replace(first.ClusterConfig(), first.IP+":6443", harness.Endpoint, 1)+harness.ComponentConfigs)
	first.Run("slipway", "init", "--config", clusterFile)
	join := joinArgs(first, "slipway", "slipway", controlPlaneFlags(first, "slipway")...)
	second, third := hosts[1].Start(join...), hosts[2].Start(join...)
	second.Succeed()
	third.Succeed()
	lab.PodNetwork(first)
	lab.WaitReady(first, hosts[1:]...)

	writer := startSteadyWriter(t, lab, hosts...)
	wantContains(t, mustUpgrade(t, first, "apply", upgradeTo, "--yes"), "upgrade node` on cp2, cp3")
	mustUpgrade(t, hosts[1], "node")
	wantAddonsAt(t, first, upgradeFrom)
	mustUpgrade(t, hosts[2], "node")
	wantAddonsAt(t, first, upgradeTo)
	if writer.finish(t); writer.refused > 0 {
		t.Errorf("%d times, no API server took a write", writer.refused)
	}
	for _, cp := range hosts {
		wantUpgraded(t, cp)
	}
	wantEtcdVoters(t, first, 3)
}
