//go:build e2e && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// TestThreeControlPlanes shares one cluster between the promises about several control planes.
func TestThreeControlPlanes(t *testing.T) {
	lab := harness.New(t)
	hosts := hostsToUpgrade(lab, "cp1", "cp2", "cp3")
	first := hosts[0]
	cluster := strings.Replace(first.ClusterConfig(), first.IP+":6443", harness.Endpoint, 1)
	first.WriteFile(clusterFile, cluster+harness.ComponentConfigs)
	first.Run("slipway", "init", "--config", clusterFile)
	join := joinArgs(first, "slipway", "slipway", controlPlaneFlags(first, "slipway")...)
	second, third := hosts[1].Start(join...), hosts[2].Start(join...)
	second.Succeed()
	third.Succeed()
	lab.PodNetwork(first)
	lab.WaitReady(first, hosts[1:]...)
	stage := changeStages(t, first, hosts[2])

	stage("an upgrade refuses no write", func(t *testing.T, cp1, cp3 *harness.Host) {
		writer := startSteadyWriter(t, lab, hosts...)
		wantContains(t, mustUpgrade(t, cp1, "apply", upgradeTo, "--yes"), "upgrade node` on cp2, cp3")
		mustUpgrade(t, hosts[1].For(t), "node")
		wantAddonsAt(t, cp1, upgradeFrom)
		mustUpgrade(t, cp3, "node")
		wantAddonsAt(t, cp1, upgradeTo)
		if writer.finish(t); writer.refused > 0 {
			t.Errorf("%d times, no API server took a write", writer.refused)
		}
		for _, cp := range hosts {
			wantUpgraded(t, cp.For(t))
		}
		wantEtcdVoters(t, cp1, 3)
		cluster = strings.Replace(cluster, upgradeFrom, upgradeTo, 1)
		cp1.WriteFile(clusterFile, cluster+harness.ComponentConfigs)
	})

	etcdProcess := first.Run("pidof", "etcd")
	stage("with a member down, etcd is not restarted", func(t *testing.T, cp1, cp3 *harness.Host) {
		cp3.Stop()
		harness.Eventually(t, time.Minute, func() error {
			return cp1.TryKubectl("create", "configmap", fmt.Sprint("at-", time.Now().UnixNano())).Err()
		})
		cp1.WriteFile("/root/flag.yaml", cluster+"etcd: {local: {extraArgs: [{name: snapshot-count, value: '5000'}]}}\n")
		wantRefusal(t, cp1.Try("slipway", "init", "phase", "etcd", "local", "--config", "/root/flag.yaml"), "[EtcdQuorum]", "cp3")
		ca := cp1.ReadFile("/etc/kubernetes/pki/ca.crt")
		wantRefusal(t, cp1.Try("slipway", "certs", "renew", "all", "--restart", "--extend-cas"), "[EtcdQuorum]", "cp3")
		if cp1.ReadFile("/etc/kubernetes/pki/ca.crt") != ca {
			t.Error("the renewal wrote before it refused")
		}

		cp1.WriteFile("/root/short.yaml", cluster+"certificateValidityPeriod: 1ms\n")
		cp1.Run("slipway", "certs", "renew", "etcd-healthcheck-client", "--config", "/root/short.yaml")
		wantRefusal(t, cp1.Try("slipway", "apply", "-f", "/root/flag.yaml", "--yes"), "[EtcdUnreachable]", "can spare it")
		wantRefusal(t, cp1.Try("slipway", "certs", "renew", "all", "--restart", "--extend-cas"), "[EtcdQuorum]", "cp3")
		if cp1.Run("pidof", "etcd") != etcdProcess {
			t.Error("etcd was restarted")
		}
	})

	stage("the dead one is replaced, and the restart that was owed follows", func(t *testing.T, cp1, _ *harness.Host) {
		wantContains(t, cp1.Run("slipway", "etcd", "remove-member", "cp3"), "Removed")
		cp1.Kubectl("delete", "node", "cp3")
		cp4 := lab.Host("cp4", harness.Version(upgradeTo)).For(t)
		cp4.Run(joinArgs(cp1, "slipway", "slipway", controlPlaneFlags(cp1, "slipway")...)...)
		wantNodes(t, cp1, controlPlanes, "cp1 cp2 cp4")
		wantEtcdVoters(t, cp1, 3)

		cp1.Run("slipway", "certs", "renew", "all", "--restart")
		if cp1.Run("pidof", "etcd") == etcdProcess {
			t.Error("etcd still runs with the old CA")
		}
	})
}
