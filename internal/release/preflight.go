package release

import "k8s.io/apimachinery/pkg/util/version"

// HostCommands are the programs that kubeadm's preflight looks for on a Linux node.
func (r Release) HostCommands() (required, advised []string) {
	switch {
	case since(r.kubeadm, 33, 0):
		return []string{"losetup", "mount", "cp"}, nil
	case since(r.kubeadm, 32, 0):
		return []string{"ip", "iptables", "mount", "nsenter"}, []string{"ethtool", "tc", "touch"}
	}
	return []string{"conntrack", "ip", "iptables", "mount", "nsenter"}, []string{"ethtool", "tc", "touch"}
}

// OldestExternalEtcd is the lowest version of an external etcd that preflight accepts.
func (r Release) OldestExternalEtcd() string {
	if since(r.kubeadm, 34, 2) {
		return "3.5.24"
	}
	return "3.5.11"
}

// ExternalEtcdTooOld reports a version below OldestExternalEtcd, and fails on text that is no version.
func (r Release) ExternalEtcdTooOld(etcd string) (bool, error) {
	v, err := version.ParseGeneric(etcd)
	return err == nil && v.LessThan(version.MustParseGeneric(r.OldestExternalEtcd())), err
}
