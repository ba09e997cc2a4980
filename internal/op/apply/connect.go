package apply

import (
	"cmp"
	"fmt"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/node"
)

// search says where to look for the stored config. A worker whose control plane has moved learns of that from the file.
func (c *change) search() node.Search {
	search := node.Search{Patience: node.ReadPatience}
	if c.Move != nil {
		search.Servers, search.EtcdServers = slices.Clone(c.Move.APIServers), c.Move.EtcdServers
	}
	if own := c.local.Endpoint; own != nil {
		search.Fallbacks = []node.Source{node.FromEtcd}
		search.Remedy = fmt.Sprintf("bring the API server back (`%s doctor` says why it is down); if its address is gone, lend it to the host for this run: `ip address add %s dev lo`",
			c.Program, own.AdvertiseAddress)
		if !host.HasAddress(own.AdvertiseAddress) {
			search.Remedy = fmt.Sprintf("this host does not have %s: with several control planes or etcd hosts, %s; otherwise %s", own.AdvertiseAddress, condition.MoveAdvice, search.Remedy)
		}
		return search
	}
	search.Remedy = "if the control plane has a new address, pass the file that it was given: `" + c.Program + " apply -f FILE`"
	var named config.Spec
	if c.file.Init != nil {
		named.Endpoint = c.file.Init.LocalAPIEndpoint
	}
	named.Endpoint.BindPort = cmp.Or(named.Endpoint.BindPort, config.DefaultBindPort)
	if c.file.Cluster != nil {
		named.Cluster = *c.file.Cluster
	}
	if named.Cluster.ControlPlaneEndpoint != "" || named.Endpoint.AdvertiseAddress != "" {
		search.Servers = append(search.Servers, named.ControlPlaneURL())
	}
	if join := c.file.Join; join != nil && join.Discovery.BootstrapToken != nil {
		search.Servers = append(search.Servers, "https://"+join.Discovery.BootstrapToken.APIServerEndpoint)
	}
	return search
}

// connect follows the node's files, which a change and its rollback both move.
func (c *change) connect() (*kube.Client, error) {
	l := c.local.Facts.Layout
	own, err := node.Endpoint(l)
	if err != nil {
		return nil, err
	}
	return node.Connect(node.Kubeconfig(l, c.local.Endpoint != nil), own)
}
