package sandbox

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
)

// configFile is the first host's config for init. Bare hosts get it too, as a start.
const configFile = "/root/cluster.yaml"

// Shape is what Up makes.
type Shape struct {
	ControlPlanes, Workers int
	// Bare hosts are booted and left without a cluster.
	Bare     bool
	Internet bool
	Bundle   bundle.Options
}

// hostNames lists the control planes first.
func (shape Shape) hostNames() ([]string, error) {
	switch total := shape.ControlPlanes + shape.Workers; {
	case shape.ControlPlanes < 0 || shape.Workers < 0:
		return nil, finding.Errorf("", "--control-planes and --workers cannot be negative")
	case shape.ControlPlanes == 0 && !shape.Bare:
		return nil, finding.Errorf("", "a cluster needs a control plane").Next("raise --control-planes, or add --bare")
	case total < 1 || total > maxHosts:
		return nil, finding.Errorf("", "a sandbox holds 1 to %d hosts", maxHosts).Next("change --control-planes or --workers")
	}
	var names []string
	for i := range shape.ControlPlanes {
		names = append(names, fmt.Sprintf("cp%d", i+1))
	}
	for i := range shape.Workers {
		names = append(names, fmt.Sprintf("w%d", i+1))
	}
	return names, nil
}

// Up creates the sandbox, boots its hosts and has this same binary make a cluster of them.
// When init or join fails, the hosts stay to be looked at. Any other failure leaves nothing.
func (s *Sandbox) Up(ctx context.Context, shape Shape) error {
	names, err := shape.hostNames()
	if err != nil {
		return err
	}
	if err := s.Create(shape.Internet); err != nil {
		return err
	}
	defer s.Unlock()
	hosts, err := s.bootNewHosts(ctx, names, shape)
	if err == nil && !shape.Bare {
		err = s.formCluster(ctx, hosts[:shape.ControlPlanes], hosts[shape.ControlPlanes:], shape.Bundle.PodNetwork)
		if err != nil && ctx.Err() == nil {
			s.report("The hosts are still up; `slipway sandbox down --name %s` removes them", s.Name)
			return err
		}
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = finding.Errorf("", "interrupted, so sandbox %q was removed", s.Name)
	}
	if stuck := s.Down(); stuck != nil {
		return finding.Errorf("", "sandbox %q did not come up, and could not be removed", s.Name).
			Quoting(stuck.Error()).Next("run `slipway sandbox down --name %s`", s.Name)
	}
	return err
}

func (s *Sandbox) bootNewHosts(ctx context.Context, names []string, shape Shape) ([]*Host, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// Debian first, since it fails at once when its tool is missing.
	if _, err := s.rootFileSystem(ctx); err != nil {
		return nil, err
	}
	shape.Bundle.CacheDir, shape.Bundle.Progress = s.cacheDir, s.Progress
	kubernetes, err := bundle.Ensure(ctx, shape.Bundle)
	if err != nil {
		return nil, err
	}
	hosts := make([]*Host, len(names))
	for i, name := range names {
		if hosts[i], err = s.AddHost(ctx, name, NodeSoftware(kubernetes, self)); err != nil {
			return nil, err
		}
	}
	if err := s.Boot(ctx, hosts); err != nil {
		return nil, err
	}
	return hosts, hosts[0].WriteFile(configFile, []byte(clusterConfig(kubernetes.KubernetesVersion, shape.Bundle.PodNetwork)), 0o600)
}

// Boot gives hosts power, side by side.
func (s *Sandbox) Boot(ctx context.Context, hosts []*Host) error {
	var boots errgroup.Group
	for _, host := range hosts {
		if !host.Running() {
			s.report("Booting %s at %s", host.Name, host.IP())
		}
		boots.Go(func() error { return host.Boot(ctx) })
	}
	return boots.Wait()
}

func clusterConfig(version string, network config.PodNetwork) string {
	var settings string
	if network == config.Flannel {
		settings = fmt.Sprintf("---\napiVersion: %s\nkind: %s\npodNetwork: %s\n", config.SettingsAPIVersion, config.SettingsKind, network)
	}
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %s
networking:
  podSubnet: 10.244.0.0/16,fd00:10:244::/56
  serviceSubnet: 10.96.0.0/16,fd00:10:96::/112`, version, Endpoint) + ComponentConfigs + settings
}

func (s *Sandbox) formCluster(ctx context.Context, controlPlanes, workers []*Host, network config.PodNetwork) error {
	first := controlPlanes[0]
	s.report("Running `slipway init` on %s", first.Name)
	if _, err := first.Output(ctx, nil, "slipway", "init", "--config", configFile); err != nil {
		return err
	}
	if err := s.join(ctx, first, controlPlanes[1:], workers); err != nil {
		return err
	}
	if len(workers) == 0 {
		s.report("Letting pods run on the control plane, as there is no worker")
		if _, err := first.Output(ctx, nil, Kubectl("taint", "nodes", "--all", "node-role.kubernetes.io/control-plane-")...); err != nil {
			return err
		}
	}
	if network != config.Flannel {
		s.report("Connecting the pod network, and waiting for the nodes to be Ready")
		if err := s.ConnectPods(ctx, first); err != nil {
			return err
		}
	}
	if err := WaitReady(ctx, 4*time.Minute, first, slices.Concat(controlPlanes, workers)); err != nil {
		return err
	}
	_, err := s.WriteKubeconfig()
	return err
}

func (s *Sandbox) join(ctx context.Context, first *Host, controlPlanes, workers []*Host) error {
	if len(controlPlanes)+len(workers) == 0 {
		return nil
	}
	printed, err := first.Output(ctx, nil, "slipway", "token", "create", "--print-join-command")
	if err != nil {
		return err
	}
	asWorker := strings.Fields(printed)
	join := func(host *Host, command []string) error {
		s.report("Running `slipway join` on %s", host.Name)
		_, err := host.Output(ctx, nil, command...)
		return err
	}
	// etcd takes one new member at a time, and its pauses would only trip the workers up.
	for _, host := range controlPlanes {
		printed, err := first.Output(ctx, nil, "slipway", "init", "phase", "upload-certs", "--upload-certs", "--config", configFile)
		if err != nil {
			return err
		}
		key := lastLines(printed)
		if err := join(host, slices.Concat(asWorker, []string{"--control-plane", "--certificate-key", key[len(key)-1]})); err != nil {
			return err
		}
	}
	var joins errgroup.Group
	for _, host := range workers {
		joins.Go(func() error { return join(host, asWorker) })
	}
	return joins.Wait()
}

// ComponentConfigs are the documents that the configuration of every cluster in a sandbox must end with.
const ComponentConfigs = `
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# The disk, the swap and the cgroup version are the machine's.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
failSwapOn: false
failCgroupV1: false
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# The size of the conntrack table is machine-wide.
conntrack: {maxPerCore: 0}
`
