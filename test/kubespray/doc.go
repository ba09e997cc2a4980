// Package kubespray builds, on the harness's hosts, a cluster laid out as Kubespray 2.30 leaves one. It needs root.
//
//	c := kubespray.New(t, kubespray.Shape{ControlPlanes: 3, Workers: 1})
//
// The released kubeadm does the work, and no slipway takes part. What sets such a cluster apart:
//
//   - The kubelet reads /etc/kubernetes/kubelet.env and kubelet-config.yaml. kubeadm's files for it exist, and nothing reads them.
//   - Certificates are in /etc/kubernetes/ssl, and /etc/kubernetes/pki is a link to it.
//   - etcd is a systemd service, and each control plane has client files named after itself.
//   - Kubeconfigs and kube-proxy dial loopback, where a worker has a static HAProxy pod.
//   - CoreDNS is not kubeadm's. Its Service is named coredns, and has the third address of the range.
//
// It differs from the real thing in what a sandbox needs or lacks: the kubelet's settings for the machine's disk, swap and cgroups,
// the sandbox's pod network in place of Calico, and no crictl, etcdctl or etcdutl.
package kubespray
