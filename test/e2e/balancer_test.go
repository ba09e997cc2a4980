//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/provision"
	"slipway/internal/install"
	"slipway/internal/remote"
	"slipway/test/harness"
)

const balancerManifest = "/etc/kubernetes/manifests/slipway-balancer.yaml"

// installOverSSH sets bare hosts up as a fleet does. The test binary is no slipway, so the hosts get the one under test.
func installOverSSH(t *testing.T, lab *harness.Lab, from *bundle.Bundle, controlPlanes []*harness.Host, workers ...*harness.Host) {
	build := strings.TrimSpace(lab.Slipway("version", "-o", "short").Succeed())
	var all errgroup.Group
	for i, host := range append(controlPlanes[:len(controlPlanes):len(controlPlanes)], workers...) {
		all.Go(func() error {
			dialer := &remote.Dialer{Home: lab.SSH().Home, DialContext: lab.Dial}
			conn, err := dialer.Dial(t.Context(), remote.Target{Address: host.IP, User: []string{harness.SudoUser, "root"}[i%2]})
			if err != nil {
				return err
			}
			defer conn.Close()
			p := provision.With(harness.Binary(t))
			client := agent.Client{Conn: conn, Build: build}
			if client.Program, err = p.Slipway(t.Context(), conn, from); err != nil {
				return err
			}
			want := install.Want{ControlPlane: i < len(controlPlanes)}
			if err := p.Install(t.Context(), conn, client, from, agent.Install{Want: want}, nil); err != nil {
				return err
			}
			preview, err := provision.Preview(from, want)
			if err != nil {
				return err
			}
			if left, err := agent.Ask(t.Context(), client, preview, nil); err != nil || len(left.Changes) > 0 {
				return fmt.Errorf("%s: a second run would %q (%w)", host.Name, left.Changes, err)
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

// balancedConfig is the usual config, with a balancer on each node.
func balancedConfig(cp *harness.Host) string {
	return strings.Replace(cp.ClusterConfig(), cp.IP+":6443", config.BalancerEndpoint, 1) +
		"---\napiVersion: slipway/v1alpha1\nkind: Settings\nloadBalancerImage: " + harness.HAProxyImage + "\n" + harness.ComponentConfigs
}

func TestBalancersOnBareHosts(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1"}, harness.Bare())
	cp1, cp2, cp3, w1 := hosts[0], hosts[1], hosts[2], hosts[3]
	all := cp1.IP + ":6443," + cp2.IP + ":6443," + cp3.IP + ":6443"

	if found := w1.Shell("for p in containerd ctr runc kubelet slipway; do command -v $p || true; done; ls -A /var/lib/containerd; systemctl list-unit-files --no-legend 'containerd*' 'kubelet*' || true"); found != "" {
		t.Errorf("a bare host has %s", found)
	}
	installOverSSH(t, lab, lab.Bundle(harness.DefaultVersion()), hosts[:3], w1)
	if images := w1.Run("ctr", "-n", "k8s.io", "images", "ls", "-q"); strings.Contains(images, "etcd") || !strings.Contains(images, "kube-proxy") {
		t.Errorf("a worker has the images %s", images)
	}
	wantContains(t, w1.ReadFile("/etc/containerd/config.toml"), "restrict_oom_score_adj")

	cp1.WriteFile(clusterFile, balancedConfig(cp1))
	wantContains(t, cp1.Run("slipway", "init", "--config", clusterFile), "join "+cp1.IP+":6443")
	asControlPlane := controlPlaneFlags(cp1, "slipway")
	for _, joining := range []*harness.Process{
		cp2.Start(joinArgs(cp1, "slipway", "slipway", asControlPlane...)...), cp3.Start(joinArgs(cp1, "slipway", "slipway", asControlPlane...)...),
		w1.Start(joinArgs(cp1, "slipway", "slipway")...),
	} {
		joining.Succeed()
	}
	lab.PodNetwork(cp1)

	t.Run("set", func(t *testing.T) {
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

	t.Run("the first control plane dies", func(t *testing.T) {
		cp1.For(t).Stop()
		wantAPIThroughBalancer(t, w1.For(t))
	})

	t.Run("cold start", func(t *testing.T) {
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

	t.Run("reset", func(t *testing.T) {
		cp3.For(t).Run("slipway", "reset", "--force")
		wantKubectl(t, cp2.For(t), `{"version":1,"servers":"`+cp1.IP+":6443,"+cp2.IP+`:6443"}`, "-n", "kube-system", "get", "configmap", "slipway-balancer", "-o", "jsonpath={.data.backends}")
	})
}

func TestBalancerAddedLater(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp", "w1", "w2", "w3"})
	cp, w1, w2, w3 := hosts[0], hosts[1], hosts[2], hosts[3]
	initCluster(cp, "slipway", "")
	w1.Run(joinArgs(cp, "slipway", "slipway")...)
	cp.WriteFile(clusterFile, balancedConfig(cp))
	wantRefusal(t, cp.Try("slipway", "apply", "--yes", "-f", clusterFile), "[LoadBalancer]", "run no balancer: w1")
	w1.Run("slipway", "balancer", "set", "--backends", cp.IP+":6443", "--image", harness.HAProxyImage)
	wantKubectl(t, cp, "w1", "-n", "kube-system", "get", "pods", "-l", "component=slipway-balancer", "-o", "jsonpath={.items[*].spec.nodeName}")
	cp.Run("slipway", "apply", "--yes", "-f", clusterFile)
	wantAPIThroughBalancer(t, cp)
	wantContains(t, cp.ReadFile("/etc/kubernetes/admin.conf"), cp.IP+":6443")

	t.Run("kubeadm", func(t *testing.T) {
		cp, w2, w3 := cp.For(t), w2.For(t), w3.For(t)
		asControlPlane := w3.Start(append([]string{"timeout", "10"}, joinArgs(cp, "kubeadm", "kubeadm", controlPlaneFlags(cp, "slipway")...)...)...)
		w2.Run(joinArgs(cp, "kubeadm", "kubeadm")...)
		wantContains(t, w2.ReadFile("/etc/kubernetes/kubelet.conf"), cp.IP)
		wantContains(t, w2.Try("slipway", "doctor").String(), "has no load balancer")
		w2.WriteFile(clusterFile, balancedConfig(cp))
		w2.Run("slipway", "apply", "--yes", "-f", clusterFile)
		wantContains(t, w2.ReadFile("/etc/kubernetes/kubelet.conf"), config.BalancerEndpoint)
		cp.Run("kubeadm", "certs", "check-expiration")
		if stuck := asControlPlane.Wait(); stuck.Status == 0 || !strings.Contains(stuck.Stdout, "[check-etcd]") || strings.Contains(stuck.Stdout, "[kubelet-start]") {
			t.Error(stuck)
		}
		lab.PodNetwork(cp)
		lab.WaitReady(cp, w2)
		if err := cp.Try("kubeadm", "upgrade", "plan", "v"+cp.Version, anyCgroupVersion).Err(); err != nil {
			t.Error(err, cp.Kubectl("-n", "kube-system", "get", "events"))
		}
		w2.Run("kubeadm", "reset", "--force")
		if w2.Exists(balancerManifest) {
			t.Error("kubeadm's reset left the balancer")
		}
	})

}

func TestBalancerList(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp", "w1"})
	cp, w1 := hosts[0], hosts[1]
	cp.WriteFile(clusterFile, balancedConfig(cp))
	cp.Run("slipway", "init", "--config", clusterFile)
	clusterInfo := func() string {
		return cp.Kubectl("-n", "kube-public", "get", "configmap", "cluster-info", "-o", "yaml")
	}

	// Nothing listens there, as at a control plane that has died.
	dead := w1.IP + ":6443"
	cp.Shell(`export KUBECONFIG=/etc/kubernetes/admin.conf
		kubectl -n kube-public get configmap cluster-info -o yaml | sed '/jws-kubeconfig/d; /resourceVersion/d; s/` + cp.IP + `/` + w1.IP + `/' | kubectl replace --validate=false -f -`)
	w1.Run(joinArgs(cp, "slipway", "slipway")...)
	wantContains(t, clusterInfo(), "https://"+dead)

	list := cp.IP + ":6443," + w1.IP + ":6444"
	onWorker := w1.Start("slipway", "balancer", "set", "--backends", list)
	cp.Run("slipway", "balancer", "set", "--store", "--backends", list)
	wantContains(t, clusterInfo(), "https://"+cp.IP)
	wantContains(t, onWorker.Succeed(), "write "+balancerManifest)
	t.Log(onWorker.Wait())
	wantAPIThroughBalancer(t, w1)

	before := w1.ReadFile(balancerManifest)
	wantRefusal(t, w1.Try("slipway", "balancer", "set", "--image", harness.BusyboxImage), "haproxy", "put back")
	if w1.ReadFile(balancerManifest) != before {
		t.Error("an image that exits was not put back")
	}
	wantAPIThroughBalancer(t, w1)
}
