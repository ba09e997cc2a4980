// Package differential runs the released kubeadm and slipway on the same input and compares what they leave behind.
// It does the same for kubectl and a fleet's manifests.
// It holds only tests, which need root and the build tag e2e.
//
// Each run gets a throw-away root folder and private mount, network and UTS namespaces, and talks to a real
// kube-apiserver and etcd. There is no kubelet: a script stands in for systemctl, and the phases that wait are skipped.
package differential
