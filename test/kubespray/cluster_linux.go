package kubespray

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"testing"

	"slipway/test/harness"
)

const (
	// Version is the cluster's Kubernetes, and NextVersion the one to upgrade it to. Neither needs compiling.
	Version     = "1.33.4"
	NextVersion = "1.34.3"
	// DNSAddress is that of the Service coredns.
	DNSAddress = "10.233.0.3"
	// KubeletConfig and KubeletEnv are the files that each kubelet really reads.
	KubeletConfig = "/etc/kubernetes/kubelet-config.yaml"
	KubeletEnv    = "/etc/kubernetes/kubelet.env"
	// EtcdCertificates is the folder of etcd's CA, and of all that it has signed.
	EtcdCertificates = "/etc/ssl/etcd/ssl"
)

// Shape counts a cluster's hosts. With no EtcdHosts, etcd runs on the control planes.
type Shape struct {
	ControlPlanes, Workers, EtcdHosts int
}

// Cluster is a running cluster. Its hosts have sshd, and no slipway.
type Cluster struct {
	Lab *harness.Lab
	// ControlPlanes are named cp1, cp2 and so on, and Workers w1, w2.
	ControlPlanes, Workers []*harness.Host
	// Etcd are the hosts of the members etcd1, etcd2 and so on: the control planes, or else hosts named e1, e2.
	Etcd []*harness.Host

	t     testing.TB
	hosts []*harness.Host
}

// New returns a copy of a stored cluster, which it builds first if need be. The hosts have just booted, and all pods are Ready.
func New(t testing.TB, shape Shape) *Cluster {
	t.Helper()
	name := fmt.Sprintf("Kubespray %+v %s", shape, recipe(t))
	lab, hosts := harness.StoredWithoutSlipway(t, name, func(lab *harness.Lab) { build(t, lab, shape) })
	return newCluster(t, lab, shape, hosts)
}

// newCluster takes the control planes first, then the workers, and then etcd's own hosts.
func newCluster(t testing.TB, lab *harness.Lab, shape Shape, hosts []*harness.Host) *Cluster {
	nodes := shape.ControlPlanes + shape.Workers
	c := &Cluster{Lab: lab, t: t, hosts: hosts}
	c.ControlPlanes = slices.Clone(hosts[:shape.ControlPlanes])
	c.Workers = slices.Clone(hosts[shape.ControlPlanes:nodes])
	c.Etcd = slices.Clone(hosts[nodes:])
	if shape.EtcdHosts == 0 {
		c.Etcd = slices.Clone(c.ControlPlanes)
	}
	return c
}

// Nodes are the control planes and the workers.
func (c *Cluster) Nodes() []*harness.Host { return slices.Concat(c.ControlPlanes, c.Workers) }

// Hosts are the nodes, and etcd's own hosts if it has any.
func (c *Cluster) Hosts() []*harness.Host { return slices.Clone(c.hosts) }

// Connect gives the pod network to nodes that have joined since, and waits until they are Ready.
func (c *Cluster) Connect(nodes ...*harness.Host) {
	c.t.Helper()
	c.Lab.PodNetwork(c.ControlPlanes[0])
	c.Lab.WaitReady(c.ControlPlanes[0], nodes...)
}

//go:embed files build_linux.go etcd_linux.go render_linux.go
var sources embed.FS

// recipe changes with the code and the files that build a cluster, so that no stored one is out of date.
func recipe(t testing.TB) string {
	sum := sha256.New()
	err := fs.WalkDir(sources, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := sources.ReadFile(path)
		sum.Write(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
}
