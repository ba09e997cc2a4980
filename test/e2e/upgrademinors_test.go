//go:build e2e && long && linux

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// minorsFrom lists a version and the later ones.
func minorsFrom(version string) []string {
	all := harness.Versions()
	return all[slices.Index(all, version):]
}

func hostsForMinors(lab *harness.Lab, versions []string, names ...string) []*harness.Host {
	return lab.Hosts(names, harness.Version(versions[0]), harness.AlsoVersions(versions[1:]...))
}

// The tools take turns, so that on each minor each upgrades what the other wrote.
func TestToolsTakeTurnsThroughEachMinor(t *testing.T) {
	for _, tools := range [][2]string{{"kubeadm", "slipway"}, {"slipway", "kubeadm"}} {
		t.Run(tools[0]+" builds", func(t *testing.T) {
			lab, versions := harness.New(t), minorsFrom("1.34.3")
			hosts := hostsForMinors(lab, versions, "cp1", "w1")
			cp, worker := hosts[0], hosts[1]
			initCluster(cp, tools[0], "")
			worker.Run(joinArgs(cp, tools[0], tools[0])...)
			wantWorkingCluster(t, lab, cp, worker)
			writer := startSteadyWriter(t, lab, cp)
			subjectFrom := versions[0] // kubeadm's upgrade renews a certificate with the subject that it has
			for i, version := range versions[1:] {
				if tools[(i+1)%2] == "kubeadm" {
					kubeadm := harness.Program(version, "kubeadm")
					cp.Run(kubeadm, "upgrade", "apply", "v"+version, "--yes", anyCgroupVersion)
					worker.Run(kubeadm, "upgrade", "node", anyCgroupVersion)
					// What kubeadm wrote is no hand edit. It returns before its last component need be healthy.
					harness.Eventually(t, time.Minute, func() error { return cp.Try("slipway", "upgrade", "plan", version).Err() })
				} else {
					mustUpgrade(t, cp, "apply", version, "--yes")
					mustUpgrade(t, worker, "node")
					wantKubeadmAgrees(t, cp, version)
					subjectFrom = version
				}
				finishUpgrade(t, lab, version, cp, worker)
				wantEtcdOf(t, cp, version)
				wantKubeletClientOf(t, cp, subjectFrom)
			}
			cp.WriteFile("/root/proxy/kubeproxydaemonset.yaml", "metadata: {labels: {patched: here}}")
			cp.Run("slipway", "upgrade", "node", "phase", "addon", "kube-proxy", "--patches", "/root/proxy")
			wantKubectl(t, cp, "daemonset.apps/kube-proxy", "-n", "kube-system", "get", "daemonsets", "-l", "patched=here", "-o", "name")
			writer.finish(t)
		})
	}
}

// finishUpgrade moves the kubelets on, and proves that the cluster works. The first host is its control plane.
func finishUpgrade(t *testing.T, lab *harness.Lab, version string, hosts ...*harness.Host) {
	t.Helper()
	cp := hosts[0]
	for _, host := range hosts {
		host.Install(version)
		host.Run("systemctl", "restart", "kubelet")
		wantKubelet(t, cp, host, version)
	}
	// A kubelet of a new minor reports Ready, and may then replace the static pods.
	readySince := time.Now()
	harness.Eventually(t, 2*time.Minute, func() error {
		if cp.TryKubectl("get", "--raw", "/readyz").Status != 0 {
			readySince = time.Now()
		}
		if time.Since(readySince) < 6*time.Second {
			return errors.New("the API server does not stay ready")
		}
		return nil
	})
	lab.CheckPodTraffic(cp, cp, hosts[len(hosts)-1])
	wantControlPlaneAt(t, cp, version)
	wantAddonsAt(t, cp, version)
}

// The cluster starts as people have it on 1.33: on containerd 1.6, and without the setting that cgroup v1 needs from 1.35.
func TestUpgradeMigratesAnOlderCluster(t *testing.T) {
	lab, versions := harness.New(t), minorsFrom("1.33.4")[:3]
	hosts := lab.Hosts([]string{"cp1", "w1"}, harness.Version(versions[0]), harness.AlsoVersions(versions[1:]...), harness.DebianRuntime())
	cp, worker := hosts[0], hosts[1]
	cp.WriteFile(clusterFile, cp.ClusterConfig()+strings.Replace(harness.ComponentConfigs, "failCgroupV1: false\n", "", 1))
	cp.Run("kubeadm", "init", "--config", clusterFile)
	worker.Run(joinArgs(cp, "kubeadm", "kubeadm")...)
	wantWorkingCluster(t, lab, cp, worker)
	const flags = "/var/lib/kubelet/kubeadm-flags.env"
	upgrade := func(version, dropped string) {
		wantContains(t, worker.ReadFile(flags), dropped)
		mustUpgrade(t, cp, "apply", version, "--yes")
		mustUpgrade(t, worker, "node")
		if left := cp.ReadFile(flags) + worker.ReadFile(flags); strings.Contains(left, dropped) {
			t.Errorf("%s keeps %s:\n%s", version, dropped, left)
		}
		finishUpgrade(t, lab, version, cp, worker)
		wantEtcdOf(t, cp, version)
	}
	upgrade(versions[1], "--container-runtime-endpoint")
	wantContains(t, worker.ReadFile("/var/lib/kubelet/instance-config.yaml"), "containerRuntimeEndpoint")

	if !cp.Exists("/sys/fs/cgroup/cgroup.controllers") {
		wantStatus(t, cp.Try("slipway", "upgrade", "apply", versions[2], "--yes"), 1, "[CgroupV1]", "failCgroupV1: false", "slipway apply")
		wantControlPlaneAt(t, cp, versions[1])
		cp.WriteFile("/root/optin.yaml", harness.ComponentConfigs)
		cp.Run("slipway", "apply", "-f", "/root/optin.yaml", "--yes")
	}
	wantStatus(t, cp.Try("slipway", "upgrade", "plan", versions[2]), 0, "Kubernetes 1.34 reached its end of life", "[ContainerRuntimeVersion]")
	upgrade(versions[2], "--pod-infra-container-image")
}

func TestUpgradeWithExternalEtcd(t *testing.T) {
	lab, versions := harness.New(t), minorsFrom("1.34.3")
	hosts := hostsForMinors(lab, versions, "cp1", "store")
	cp, store := hosts[0], hosts[1]
	external := startExternalEtcd(t, lab, store)
	copyFiles(store, "/etc/kubernetes/pki", cp, "/etc/store", externalEtcdFiles)
	initCluster(cp, "slipway", external)
	process := store.Run("pidof", "etcd")
	upgradeThrough(t, lab, cp, versions[1:])
	if cp.Exists("/etc/kubernetes/manifests/etcd.yaml") || store.Run("pidof", "etcd") != process {
		t.Error("the upgrades touched etcd")
	}
}

func TestUpgradeWithExternalCA(t *testing.T) {
	lab, versions := harness.New(t), minorsFrom("1.34.3")
	cp := hostsForMinors(lab, versions, "cp1")[0]
	cp.WriteFile(clusterFile, cp.ClusterConfig()+harness.ComponentConfigs)
	cp.Shell(`for phase in certs kubeconfig; do slipway init phase $phase all --config ` + clusterFile + `; done
		find /etc/kubernetes/pki -name '*ca.key' -delete`)
	cp.Run("slipway", "init", "--config", clusterFile)
	const certificates = "find /etc/kubernetes/pki -type f | sort | xargs sha256sum"
	before := cp.Shell(certificates)
	upgradeThrough(t, lab, cp, versions[1:])
	wantEtcdOf(t, cp, upgradeTo)
	wantStatus(t, cp.Try("slipway", "upgrade", "plan", "1.37.99"), 0, "[ImageTags]")
	wantStatus(t, cp.Try("slipway", "upgrade", "plan", "1.38.0"), 1, "[KubernetesVersion]")
	if after := cp.Shell(certificates); after != before {
		t.Errorf("the upgrades changed certificates that they cannot sign:\n%s\nwas:\n%s", after, before)
	}
}

func upgradeThrough(t *testing.T, lab *harness.Lab, cp *harness.Host, versions []string) {
	t.Helper()
	lab.PodNetwork(cp)
	lab.WaitReady(cp)
	writer := startSteadyWriter(t, lab, cp)
	for _, version := range versions {
		mustUpgrade(t, cp, "apply", version, "--yes")
		finishUpgrade(t, lab, version, cp)
	}
	writer.finish(t)
}

func TestEitherToolTakesOverOnEarlierMinors(t *testing.T) {
	for _, version := range []string{"1.35.4", "1.36.3"} {
		t.Run(version, func(t *testing.T) { testTakingOver(t, harness.Version(version)) })
	}
}

// Whoever is told that etcd needs a later patch before its next minor pins that tag, applies it, and lets go of it.
func TestEtcdTakesALaterPatchBeforeItsNextMinor(t *testing.T) {
	cp := hostsToUpgrade(harness.New(t), "cp1")[0]
	initCluster(cp, "slipway", "")
	const later = "3.6.11-0"
	cp.Run("ctr", "-n", "k8s.io", "images", "tag", "registry.k8s.io/etcd:"+factsOf(upgradeFrom).etcd, "registry.k8s.io/etcd:"+later)
	cp.WriteFile("/root/pinned.yaml", cp.ClusterConfig()+"etcd: {local: {imageTag: "+later+"}}\n")
	cp.Run("slipway", "apply", "-f", "/root/pinned.yaml", "--yes")
	wantContains(t, cp.Try("slipway", "upgrade", "plan", upgradeTo).Stderr, "holds etcd at "+later)
	cp.Run("slipway", "apply", "-f", clusterFile, "--yes")
	wantContains(t, cp.ReadFile(etcdManifest), "etcd:"+later)
	cp.Run("slipway", "upgrade", "apply", upgradeTo, "--yes", "--ignore-preflight-errors=ControlPlaneNodesReady")
	wantUpgraded(t, cp)
}
