package config

import (
	"path"
	"slices"
	"strings"
)

// EtcdClientFiles are the certificate and key with which an API server dials an external etcd.
type EtcdClientFiles struct{ Cert, Key string }

// EtcdClient gives this node's files for the external etcd. Some installers name each control plane's files after it,
// while the cluster's one config names the first's. A node whose API server has such files of its own keeps them.
func (s *Spec) EtcdClient() EtcdClientFiles {
	shared, own := EtcdClientFiles{s.Cluster.Etcd.External.CertFile, s.Cluster.Etcd.External.KeyFile}, s.Facts.EtcdClient
	renamed := func(file, name string) string {
		dir, base := path.Split(file)
		at := strings.LastIndex(base, s.Node.Name)
		if at < 0 {
			return ""
		}
		return dir + base[:at] + name + base[at+len(s.Node.Name):]
	}
	// Those installers list each control plane's name here.
	isOwn := shared.Cert != "" && slices.ContainsFunc(s.Cluster.APIServer.CertSANs, func(name string) bool {
		return shared == EtcdClientFiles{renamed(own.Cert, name), renamed(own.Key, name)}
	})
	if isOwn {
		return own
	}
	return shared
}
