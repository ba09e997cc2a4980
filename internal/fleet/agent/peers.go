package agent

import (
	"os"

	"slipway/internal/config"
	"slipway/internal/kubeletsetup"
	"slipway/internal/node"
	"slipway/internal/node/kubelet/inplace"
)

// FromPeers is what a newcomer takes from the nodes of a cluster that another tool built.
type FromPeers struct {
	Inherited *config.Inherited
	// Backends and BalancerImage are used if kube-proxy dials a proxy on each worker.
	Backends      []string
	BalancerImage string
}

func kubeletForPeers(local node.Local) *config.Inherited {
	flags := kubeletsetup.ReadService(kubeletsetup.Through(os.ReadFile)).Args()
	// A kubelet whose files cannot be read is no model. The preview of its settings reports them.
	settings, _ := inplace.Settings(os.ReadFile, local.Facts.Layout, local.Facts.Kubelet, flags)
	return inplace.ForPeers(settings)
}
