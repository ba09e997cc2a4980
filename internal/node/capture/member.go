package capture

import (
	"context"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// openMember is Open for the data alone. An etcd host has no control plane to save, and must not keep another's keys beside the data.
func openMember(ctx context.Context, v plan.View, local node.Local, choice Choice) (*Capture, error) {
	spec, err := local.SpecOnDisk()
	if err != nil {
		return nil, err
	}
	c := &Capture{choice: choice, Spec: spec}
	if err := c.needSurvivor(ctx, v, local); err != nil {
		return nil, err
	}
	c.Manifest = &backup.Manifest{
		Node: backup.Node{Place: backup.Place{Name: spec.Node.Name, Address: spec.Endpoint.AdvertiseAddress}, Hostname: local.Facts.Hostname},
		Etcd: backup.Etcd{DataOnly: true},
	}
	c.useSurvivor()
	return c, nil
}

func (c *Capture) needSurvivor(ctx context.Context, v plan.View, local node.Local) error {
	if err := c.openSurvivor(ctx, v, local); err != nil || c.survivor != nil {
		return err
	}
	return finding.Errorf(etcd.QuorumFinding, "its etcd member has stopped, or has its quorum again").Next("run the same command again")
}

// ControlPlane is a backup without the cluster's part. An etcd host completes it when no member serves the control planes.
type ControlPlane struct {
	Manifest *backup.Manifest
	// Contents are those of the manifest's files.
	Contents map[string][]byte
	// Prefix is the API server's --etcd-prefix.
	Prefix string
}

// ReadControlPlane asks neither an API server nor etcd.
func ReadControlPlane(ctx context.Context, v plan.View, local node.Local) (ControlPlane, error) {
	spec, err := local.SpecOnDisk()
	if err != nil {
		return ControlPlane{}, err
	}
	manifest, err := describeNode(ctx, v, local, spec)
	if err != nil {
		return ControlPlane{}, err
	}
	part := ControlPlane{Manifest: manifest, Contents: map[string][]byte{}, Prefix: node.EtcdPrefix(v, spec.Layout)}
	for path, file := range manifest.Files {
		part.Contents[path] = file.Content
	}
	return part, nil
}

// facts are the control plane's, as far as they decide which files a backup must have. The rest are another host's.
func (part ControlPlane) facts(others config.Facts) config.Facts {
	facts := others
	facts.Kubelet = config.KubeletFiles{}
	if held := part.Manifest.Node.Kubelet; held != nil {
		facts.Kubelet = held.KubeletFiles
	}
	server, _ := render.ParseManifest(part.Contents[facts.Layout.Manifest(layout.APIServer)]) // backup.Missing reports it
	facts.EtcdClient = node.EtcdClientOf(server)
	return facts
}

// OpenFor is Open on an etcd host whose member has no quorum. The control plane's files stay in memory.
func OpenFor(ctx context.Context, v plan.View, local node.Local, part ControlPlane) (*Capture, error) {
	c := &Capture{Manifest: part.Manifest}
	for path, content := range part.Contents {
		c.Manifest.Files.Replace(path, content)
	}
	if err := c.needSurvivor(ctx, v, local); err != nil {
		return nil, err
	}
	stored, err := c.readConfig(ctx, part.Prefix)
	if err == nil {
		own := c.Manifest.Node
		controlPlane := node.Local{Facts: part.facts(local.Facts), Endpoint: &config.APIEndpoint{AdvertiseAddress: own.Address, BindPort: own.Port}}
		c.Spec, err = controlPlane.Spec(stored)
	}
	if err == nil {
		err = c.complete(ctx, v, stored, part.Prefix)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}
