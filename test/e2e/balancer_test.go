//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/provision"
	"slipway/internal/remote"
	"slipway/test/harness"
)

const balancerManifest = "/etc/kubernetes/manifests/slipway-balancer.yaml"

// installOverSSH sets bare hosts up as a fleet does. The test binary is no slipway, so the hosts get the one under test.
func installOverSSH(t *testing.T, lab *harness.Lab, from *bundle.Bundle, controlPlanes []*harness.Host, workers ...*harness.Host) {
	var all errgroup.Group
	for i, host := range append(controlPlanes[:len(controlPlanes):len(controlPlanes)], workers...) {
		all.Go(func() error {
			dialer := &remote.Dialer{Home: lab.SSH().Home, DialContext: lab.Dial}
			conn, err := dialer.Dial(t.Context(), remote.Target{Address: host.IP, User: []string{harness.SudoUser, "root"}[i%2]})
			if err != nil {
				return err
			}
			defer conn.Close()
			p, want := provision.With(from, harness.Binary(t)), provision.Want{ControlPlane: i < len(controlPlanes)}
			var events strings.Builder
			if err := p.Install(t.Context(), conn, want, &events); err != nil {
				return fmt.Errorf("%w\n%s", err, &events)
			}
			if left, err := p.Plan(t.Context(), conn, want); err != nil || len(left) > 0 {
				return fmt.Errorf("%s: a second run would %q (%w)", host.Name, left, err)
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
}

func wantAPIThroughBalancer(t testing.TB, host *harness.Host) {
	t.Helper()
	harness.Eventually(t, time.Minute, func() error {
		return host.Try("curl", "-sSf", "--max-time", "3", "--cacert", "/etc/kubernetes/pki/ca.crt", "--cert", "/var/lib/kubelet/pki/kubelet-client-current.pem",
			"https://"+config.BalancerEndpoint+"/api/v1/nodes/"+host.Name).Err()
	})
}

func TestBalancersOnBareHosts(t *testing.T) {
	lab, began := harness.New(t), time.Now()
	step := func(name string, run func(t *testing.T)) bool {
		defer func() { fmt.Fprintf(os.Stderr, "%s ended at %s\n", name, time.Since(began).Round(time.Second)) }()
		return t.Run(name, run)
	}
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1"}, harness.Bare())
	cp1, cp2, cp3, w1 := hosts[0], hosts[1], hosts[2], hosts[3]
	others := lab.Hosts([]string{"w2", "w3"})
	w2, w3 := others[0], others[1]
	all := cp1.IP + ":6443," + cp2.IP + ":6443," + cp3.IP + ":6443"

	if !step("install", func(t *testing.T) {
		w1 := w1.For(t)
		if found := w1.Shell("for p in containerd ctr runc kubelet slipway; do command -v $p || true; done; ls -A /var/lib/containerd; systemctl list-unit-files --no-legend 'containerd*' 'kubelet*' || true"); found != "" {
			t.Errorf("a bare host has %s", found)
		}
		installOverSSH(t, lab, lab.Bundle(harness.DefaultVersion()), hosts[:3], w1)
		if images := w1.Run("ctr", "-n", "k8s.io", "images", "ls", "-q"); strings.Contains(images, "etcd") || !strings.Contains(images, "kube-proxy") {
			t.Errorf("a worker has the images %s", images)
		}
		wantContains(t, w1.ReadFile("/etc/containerd/config.toml"), "restrict_oom_score_adj")
	}) {
		return
	}

	cp1.WriteFile(clusterFile, strings.Replace(cp1.ClusterConfig(), cp1.IP+":6443", config.BalancerEndpoint, 1)+
		"---\napiVersion: slipway/v1alpha1\nkind: Settings\nloadBalancerImage: "+harness.HAProxyImage+"\n"+harness.ComponentConfigs)
	wantContains(t, cp1.Run("slipway", "init", "--config", clusterFile), "join "+cp1.IP+":6443")
	asControlPlane := controlPlaneFlags(cp1, "slipway")
	for _, joining := range []*harness.Process{
		cp2.Start(joinArgs(cp1, "slipway", "slipway", asControlPlane...)...), cp3.Start(joinArgs(cp1, "slipway", "slipway", asControlPlane...)...),
		w1.Start(joinArgs(cp1, "slipway", "slipway")...),
	} {
		joining.Succeed()
	}
	lab.PodNetwork(cp1)

	step("set", func(t *testing.T) {
		w1 := w1.For(t)
		wantContains(t, w1.ReadFile("/etc/kubernetes/kubelet.conf"), config.BalancerEndpoint)
		wantContains(t, w1.Try("slipway", "doctor").String(), "the cluster lists "+all)
		wrong := cp3.For(t).Start("slipway", "balancer", "set", "--backends", w1.IP+":6443")
		first := cp1.For(t).Start("slipway", "balancer", "set")
		w1.Run("slipway", "balancer", "set")
		first.Succeed()
		wantContains(t, w1.ReadFile(balancerManifest), all)
		wantContains(t, w1.Run("slipway", "balancer", "set", "--backends", all), "nothing to change")
		for _, host := range []*harness.Host{w1, cp2.For(t)} {
			host.WriteFile("/root/same.yaml", cp1.ReadFile(clusterFile))
			if diff := host.Try("slipway", "diff", "-f", "/root/same.yaml"); diff.Status != 0 {
				t.Error(diff)
			}
		}
		wantRefusal(t, wrong.Wait(), "nothing was changed")
	})

	step("kubeadm", func(t *testing.T) {
		cp1, w2, w3 := cp1.For(t), w2.For(t), w3.For(t)
		cp1.Upload(lab.Bundle(harness.DefaultVersion()).Binary("kubeadm"), "/usr/bin/kubeadm")
		// A control plane gets no further than the check of etcd, for which it dials the balancer that it does not have.
		asThird := w3.Start(append([]string{"timeout", "12"}, joinArgs(cp1, "kubeadm", "kubeadm", asControlPlane...)...)...)
		w2.Run(joinArgs(cp1, "kubeadm", "kubeadm")...)
		wantContains(t, w2.ReadFile("/etc/kubernetes/kubelet.conf"), cp1.IP)
		wantContains(t, w2.Try("slipway", "doctor").String(), "has no load balancer")
		w2.WriteFile("/root/same.yaml", cp1.ReadFile(clusterFile))
		w2.Run("slipway", "apply", "--yes", "-f", "/root/same.yaml")
		wantContains(t, w2.ReadFile("/etc/kubernetes/kubelet.conf"), config.BalancerEndpoint)
		cp1.Run("kubeadm", "certs", "check-expiration")
		cp1.Run("kubeadm", "upgrade", "plan", "v"+cp1.Version)
		stuck := asThird.Wait()
		if stuck.Status == 0 || !strings.HasSuffix(strings.TrimSpace(stuck.Stdout), "Checking that the etcd cluster is healthy") {
			t.Error(stuck)
		}
		w2.Run("kubeadm", "reset", "--force")
		if w2.Exists(balancerManifest) {
			t.Error("kubeadm's reset left the balancer")
		}
		w2.Stop()
		w3.Run("slipway", "reset", "--force")
	})

	step("the first control plane dies", func(t *testing.T) {
		cp2, w3 := cp2.For(t), w3.For(t)
		cp1.For(t).Stop()
		wantAPIThroughBalancer(t, w1.For(t))
		harness.Eventually(t, time.Minute, func() error { return cp2.TryKubectl("get", "--raw", "/readyz").Err() })
		w3.Run(joinArgs(cp2, "slipway", "slipway")...)
		wantContains(t, w3.ReadFile(balancerManifest), all)
		cp2.Run("slipway", "balancer", "set", "--store", "--backends", cp2.IP+":6443,"+cp3.IP+":6443")
		wantContains(t, cp2.Kubectl("-n", "kube-public", "get", "configmap", "cluster-info", "-o", "yaml"), "https://"+cp2.IP)
		w3.Stop()
	})

	step("cold start", func(t *testing.T) {
		for _, host := range hosts {
			host.For(t).Stop()
		}
		w1.For(t).Boot()
		harness.Eventually(t, time.Minute, func() error { return w1.For(t).Try("pgrep", "-x", "haproxy").Err() })
		for _, host := range hosts[:3] {
			host.For(t).Boot()
		}
		wantAPIThroughBalancer(t, w1.For(t))
		lab.WaitReady(cp2.For(t), w1)
	})

	step("reset", func(t *testing.T) {
		cp3.For(t).Run("slipway", "reset", "--force")
		wantKubectl(t, cp2.For(t), `{"version":1,"servers":"`+cp2.IP+`:6443"}`, "-n", "kube-system", "get", "configmap", "slipway-balancer", "-o", "jsonpath={.data.backends}")
	})
}
