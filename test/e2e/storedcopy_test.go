//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"testing"

	"slipway/test/harness"
)

func TestEachCopyOfAStoredClusterStartsAlike(t *testing.T) {
	fleetOf := func(lab *harness.Lab, cp *harness.Host) fleetFile {
		return fleetFile{lab: lab, hosts: []string{fleetLine(cp, "control-plane")}}
	}
	for _, round := range []string{"first", "second"} {
		t.Run(round, func(t *testing.T) {
			lab, hosts := harness.Stored(t, "one control plane with a ConfigMap", func(lab *harness.Lab) {
				if round == "second" {
					t.Error("the cluster is built again")
				}
				cp := lab.Host("cp1", harness.SSH())
				fleetOf(lab, cp).apply(t)
				lab.PodNetwork(cp)
				lab.WaitReady(cp)
				cp.Kubectl("create", "configmap", "stored")
			})
			cp := hosts[0]
			f := fleetOf(lab, cp)
			f.wantWorkingKubeconfig(t, "fleet.kubeconfig")
			f.wantSettled(t, cp)
			// The second round fails at these if the first has changed what is stored.
			cp.Kubectl("delete", "configmap", "stored")
			cp.Run("ctr", "--namespace=k8s.io", "namespaces", "create", "used")
			cp.Run("mkdir", "/root/used")
		})
	}
}

func TestAStoredFleetIsSettled(t *testing.T) {
	for _, size := range []struct{ servers, workers int }{{1, 1}, {3, 2}} {
		t.Run(fmt.Sprint(size.servers, "+", size.workers), func(t *testing.T) {
			f := storedFleet(t, size.servers, size.workers)
			startCaller(t, f.lab, f.workers).finish(t)
			f.wantSettled(t, f.all...)
		})
	}
}
