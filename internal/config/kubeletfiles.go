package config

// KubeletFiles says which of kubeadm's files a node's kubelet does not read. It is zero for one that reads them all.
type KubeletFiles struct {
	// OtherConfig reports a kubelet that reads ConfigFile in place of config.yaml. That is empty if it has only flags.
	OtherConfig bool
	ConfigFile  string
	// OtherFlags reports a service that does not pass on the flags in kubeadm-flags.env.
	OtherFlags bool
}

// KubeletConfigFile is the config that the node's kubelet really reads. It is empty for one that has none.
func (s *Spec) KubeletConfigFile() string {
	if s.Facts.Kubelet.OtherConfig {
		return s.Facts.Kubelet.ConfigFile
	}
	return s.Layout.KubeletConfig()
}
