//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"testing"

	"slipway/test/harness"
)

// The kubelet and kube-proxy keep their defaults, which no host that shares the machine's kernel allows.
func TestKernelOfAControlPlane(t *testing.T) {
	lab := harness.New(t)
	vm := lab.Host("cp1", harness.VM())
	vm.WriteFile(clusterFile, vm.ClusterConfig()+fmt.Sprintf(`---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
timeouts: {controlPlaneComponentHealthCheck: %[1]s, kubeletHealthCheck: %[1]s, tlsBootstrap: %[1]s, kubernetesAPICall: %[1]s}
`, harness.VMPatience))
	init := []string{"slipway", "init", "--config", clusterFile}
	vm.Run("sysctl", "net.ipv4.ip_forward=1")
	vm.WriteFile("/etc/sysctl.d/forward.conf", "net.ipv4.ip_forward = 1\n")

	cutPowerDuring(t, vm, init, "test -e /var/lib/etcd/member/wal -a -e /etc/kubernetes/manifests/kube-apiserver.yaml")
	t.Log(vm.Run("ls", "-lL", "/var/lib/kubelet/pki"))

	// As on a machine whose clock has no battery.
	setClock(vm, "-1 day")
	faultNamed(t, "clock", vm.Try(init...), "clock")
	setClock(vm, "+1 day")

	t.Log(vm.Run(init...))
	powerCycle(vm)
	lab.PodNetwork(vm)
	lab.WaitReady(vm)
	wantLimitsInCgroupV2(t, vm, vm)
	vm.Kubectl("--namespace=kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout="+harness.VMPatience.String())
}
