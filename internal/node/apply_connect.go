package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

const (
	storedConfigCheck = "StoredConfig"
	// How long one way to the stored config is tried before the next.
	readPatience = 5 * time.Second
)

// readStored finds a way to the stored config, and leaves it in c.reader.
func (c *change) readStored(ctx context.Context, v plan.View) (config.Stored, error) {
	own, err := c.connect()
	if err != nil {
		return config.Stored{}, err
	}
	var failures []string
	for _, server := range c.servers(own.Server()) {
		c.reader = own.At(server)
		stored, err := storedPatiently(ctx, c.reader, readPatience)
		if err == nil || ctx.Err() != nil {
			return stored, err
		}
		failures = append(failures, err.Error())
	}
	unreadable := finding.Errorf(storedConfigCheck, "cannot read the cluster's stored config").Quoting(failures...)
	if c.local.Endpoint == nil {
		return config.Stored{}, unreadable.Next("if the control plane has a new address, pass the file that it was given: `%s apply -f FILE`", c.Program)
	}
	if c.reader, err = etcdReader(ctx, v, c.local.Facts.Layout); err != nil {
		return config.Stored{}, unreadable.Quoting(err.Error()).
			Next("bring the API server back (`%s doctor` says why it is down); if its address is gone, lend it to the host for this run: `ip address add %s dev lo`",
				c.Program, c.local.Endpoint.AdvertiseAddress)
	}
	v.Notef("the API server cannot be reached, so the stored config is read from etcd")
	return Stored(ctx, c.reader)
}

// servers are the addresses at which to look for the cluster. A worker whose control plane has moved learns of that from the file.
func (c *change) servers(own string) []string {
	if endpoint := c.local.Endpoint; endpoint != nil {
		// Whoever has that address now is not asked. One that was never the host's own, as behind NAT, has no local etcd.
		if !host.HasAddress(endpoint.AdvertiseAddress) && exists(c.local.Facts.Layout.Manifest(layout.Etcd)) {
			return nil
		}
		return []string{own}
	}
	var named config.Spec
	if c.file.Init != nil {
		named.Endpoint = c.file.Init.LocalAPIEndpoint
	}
	named.Endpoint.BindPort = cmp.Or(named.Endpoint.BindPort, config.DefaultBindPort)
	if c.file.Cluster != nil {
		named.Cluster = *c.file.Cluster
	}
	servers := []string{own}
	if named.Cluster.ControlPlaneEndpoint != "" || named.Endpoint.AdvertiseAddress != "" {
		servers = append(servers, named.ControlPlaneURL())
	}
	if join := c.file.Join; join != nil && join.Discovery.BootstrapToken != nil {
		servers = append(servers, "https://"+join.Discovery.BootstrapToken.APIServerEndpoint)
	}
	return slices.Compact(servers)
}

// connect follows the node's files, which a change and its rollback both move. A control plane dials its own API server.
func (c *change) connect() (*kube.Client, error) {
	l := c.local.Facts.Layout
	client, err := kube.FromFile(ownKubeconfig(l, c.local.Endpoint != nil))
	if err != nil {
		return nil, err
	}
	endpoint, err := endpointOnDisk(l)
	if endpoint == nil {
		return client, err
	}
	return client.At(apiURL(*endpoint)), nil
}

// etcdReader asks the etcd that the API server's manifest names, or else opens the local member's data.
func etcdReader(ctx context.Context, v plan.View, l layout.Layout) (*kube.Client, error) {
	server := readManifest(v, l, layout.APIServer)
	return etcd.ConfigReader(etcd.PrefixOf(server), func(prefixes []string) (values etcd.Values, err error) {
		client, err := etcd.ForAPIServer(os.ReadFile, server)
		if err == nil {
			values, err = client.Range(ctx, prefixes)
		}
		local, _ := etcd.ReadLocal(os.ReadFile, l)
		if err == nil || local == nil {
			return values, err
		}
		values, stoppedErr := etcd.RangeStopped(local.DataDir, prefixes)
		if stoppedErr != nil {
			return nil, errors.Join(err, stoppedErr)
		}
		return values, nil
	})
}
