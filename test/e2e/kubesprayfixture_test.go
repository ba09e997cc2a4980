//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"testing"

	"slipway/test/kubespray"
)

// The other tests on such a cluster prove nothing unless it has these oddities.
func TestTheKubesprayFixture(t *testing.T) {
	for _, shape := range []kubespray.Shape{{ControlPlanes: 1, Workers: 1}, {ControlPlanes: 3, Workers: 1}, {ControlPlanes: 1, Workers: 1, EtcdHosts: 1}} {
		t.Run(fmt.Sprintf("%d-%d-%d", shape.ControlPlanes, shape.Workers, shape.EtcdHosts), func(t *testing.T) {
			c := kubespray.New(t, shape)
			first, worker := c.ControlPlanes[0], c.Workers[0]
			for _, node := range c.Nodes() {
				wantContains(t, node.Shell(`tr '\0' ' ' </proc/$(pgrep -x kubelet)/cmdline`), "--config="+kubespray.KubeletConfig, "--node-ip="+node.IP)
				wantContains(t, node.Run("readlink", "/etc/kubernetes/pki"), "/etc/kubernetes/ssl")
			}
			for _, cp := range c.ControlPlanes {
				wantContains(t, cp.ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"), "node-"+cp.Name+".pem")
				wantContains(t, cp.ReadFile("/etc/kubernetes/scheduler.conf"), "server: https://127.0.0.1:6443")
			}
			for _, member := range c.Etcd {
				member.Run("systemctl", "is-active", "etcd")
			}
			wantContains(t, worker.ReadFile("/etc/kubernetes/kubelet.conf"), "server: https://localhost:6443")
			wantContains(t, first.Kubectl("-n", "kube-system", "get", "configmap", "kube-proxy", "-o", "yaml"), "server: https://127.0.0.1:6443")
			wantKubectl(t, first, "coredns "+kubespray.DNSAddress, "-n", "kube-system", "get", "services", "-o", "jsonpath={.items[*].metadata.name} {.items[*].spec.clusterIP}")
			c.Lab.CheckPodTraffic(first, worker, first)
		})
	}
}
