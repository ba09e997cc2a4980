package config

// KubeletFiles says which of kubeadm's files a node's kubelet does not read. It is zero for one that reads them all.
type KubeletFiles struct {
	// OtherConfig reports a kubelet that reads ConfigFile in place of config.yaml. That is empty if it has only flags.
	OtherConfig bool   `json:"otherConfig,omitempty"`
	ConfigFile  string `json:"configFile,omitempty"`
	// OtherFlags reports a service that does not pass on the flags in kubeadm-flags.env.
	OtherFlags bool `json:"otherFlags,omitempty"`
}

// KubeletConfigFile is the config that the node's kubelet really reads. It is empty for one that has none.
func (s *Spec) KubeletConfigFile() string {
	if s.Facts.Kubelet.OtherConfig {
		return s.Facts.Kubelet.ConfigFile
	}
	return s.Layout.KubeletConfig()
}

// ReadByKubelet is false for those of kubeadm's files that the node's kubelet does not read.
func (s *Spec) ReadByKubelet(file string) bool {
	switch file {
	case s.Layout.KubeletConfig(), s.Layout.KubeletInstanceConfig():
		return !s.Facts.Kubelet.OtherConfig
	case s.Layout.KubeletFlags():
		return !s.Facts.Kubelet.OtherFlags
	}
	return true
}
