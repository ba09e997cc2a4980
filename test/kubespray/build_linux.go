package kubespray

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"slipway/internal/sandbox"
	"slipway/test/harness"
)

// build restarts nothing after it has edited the kubeconfigs, since every copy of the cluster boots anew.
func build(t testing.TB, lab *harness.Lab, shape Shape) {
	t.Helper()
	c := newCluster(t, lab, shape, bootHosts(lab, shape))
	first := c.ControlPlanes[0]
	c.buildEtcd()

	c.run("prepare-node.sh", c.Nodes()...)
	for _, node := range c.Nodes() {
		c.put(node, KubeletEnv, "600")
		c.put(node, KubeletConfig, "600")
		c.put(node, "/etc/systemd/system/kubelet.service", "600")
	}
	for _, cp := range c.ControlPlanes {
		c.put(cp, "/etc/kubernetes/kubeadm-config.yaml", "640")
		c.put(cp, "/etc/kubernetes/kubeadm-images.yaml", "644")
		c.put(cp, "/etc/kubernetes/kubescheduler-config.yaml", "644")
		c.put(cp, "/usr/local/bin/k8s-certs-renew.sh", "755")
	}
	for _, cp := range c.ControlPlanes[1:] {
		c.put(cp, "/etc/kubernetes/kubeadm-controlplane.yaml", "640")
	}
	for _, worker := range c.Workers {
		c.put(worker, "/etc/haproxy/haproxy.cfg", "755")
		c.put(worker, "/etc/kubernetes/manifests/haproxy.yml", "640")
		c.put(worker, "/etc/kubernetes/kubeadm-client.conf", "640")
	}
	c.put(first, "/etc/kubernetes/node-crb.yml", "640")
	c.put(first, "/etc/kubernetes/k8s-cluster-critical-pc.yml", "640")

	c.run("init.sh", first)
	succeed(slices.Concat(c.start("join-control-plane.sh", c.ControlPlanes[1:]...), c.start("join-worker.sh", c.Workers...)))
	c.Connect(c.Nodes()[1:]...)
	first.Apply(c.render(first, "coredns.yaml"))
	harness.Eventually(t, 2*time.Minute, func() error {
		return first.TryKubectl("--namespace=kube-system", "wait", "--for=condition=Ready", "--timeout=20s", "pods", "--all").Err()
	})
	first.Kubectl("--namespace=kube-system", "rollout", "status", "--timeout=2m", "deployment/coredns")
	c.run("finish-node.sh", c.Nodes()...)
}

func bootHosts(lab *harness.Lab, shape Shape) []*harness.Host {
	boot := func(prefix string, count int, programs ...string) []*harness.Host {
		var names []string
		for i := range count {
			names = append(names, fmt.Sprint(prefix, i+1))
		}
		return lab.Hosts(names, harness.Version(Version), harness.SSH(), harness.Customized(func(software *sandbox.Software) {
			software.Programs = map[string]string{}
			for _, name := range programs {
				software.Programs["/usr/local/bin/"+name] = lab.Bundle(Version).Binary(name)
			}
			const units = "etc/systemd/system/"
			software.Without = []string{"etc/kubernetes", units + "kubelet.service", units + "kubelet.service.d", units + "multi-user.target.wants/kubelet.service"}
		}))
	}
	controlPlane := []string{"kubeadm", "kubelet", "kubectl"}
	if shape.EtcdHosts == 0 {
		controlPlane = append(controlPlane, "etcd")
	}
	return slices.Concat(boot("cp", shape.ControlPlanes, controlPlane...), boot("w", shape.Workers, "kubeadm", "kubelet"), boot("e", shape.EtcdHosts, "etcd"))
}
