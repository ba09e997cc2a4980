package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/node/proxymode"
)

const (
	oldVersion, newVersion = "v1.36.3", "v1.37.2"
	// etcdFlag and serverFlag stand for every flag of their components.
	etcdFlag, serverFlag = "snapshot-count", "max-requests-inflight"
	// fatalValue is one of serverFlag on which the modelled API server exits.
	fatalValue = 13
)

// file is the operator's fleet.yaml. It is copied by assignment, as a machine is.
type file struct {
	// hosts are all that it lists, and absent those of them that are marked so.
	hosts, absent        []string
	version              string
	reversible, encrypts bool
	gated                bool
	// converts is the field convertFrom.
	converts bool
	// enforces is what the cluster is to do. With byProfile the file does not say so, and has the hardened profile.
	enforces, byProfile    bool
	etcdValue, serverValue int
	maxPods                int
	chart                  chart
	virtualIP, podSubnet   string
	// extraServices is empty, or the one item of extraServiceSubnets.
	serviceSubnet, extraServices string
	// proxyMode is empty in a file without a KubeProxyConfiguration.
	proxyMode proxymode.Mode
	// bundledFor is the chart whose image the bundle has. It is empty for a plain bundle.
	bundledFor chart
}

func fileOf(hosts ...string) file {
	return file{hosts: hosts, version: oldVersion, etcdValue: 10000, serverValue: 400, maxPods: 110, podSubnet: firstPods, serviceSubnet: firstServices}
}

func isControlPlane(name string) bool { return strings.HasPrefix(name, "c") }

func (f file) present() []string {
	return without(f.hosts, func(name string) bool { return slices.Contains(f.absent, name) })
}

func (f file) controlPlanes() []string {
	return without(f.present(), func(name string) bool { return !isControlPlane(name) })
}

// text names its bundle in the folder that writeBundles has filled.
func (f file) text(w *world, bundles string) []byte {
	text := fmt.Appendf(nil, "apiVersion: slipway/v1alpha1\nkind: Fleet\nbundle: %q\nrollout: {reversible: %t%s}\n%shosts:\n",
		filepath.Join(bundles, bundleName(f.version, f.bundledFor)), f.reversible, f.gatesText(), f.conversionText()+f.chart.text(bundles))
	for _, name := range f.hosts {
		role, state := "worker", ""
		if isControlPlane(name) {
			role = "control-plane"
		} else if isEtcdHost(name) {
			role = "etcd"
		}
		if slices.Contains(f.absent, name) {
			state = ", state: absent"
		}
		text = fmt.Appendf(text, "- {address: %s, name: %s, role: %s%s}\n", w.named(name).listedAddress(), name, role, state)
	}
	text = append(text, f.proxyText()...)
	return fmt.Appendf(text, `---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controlPlaneEndpoint: %s
networking: {podSubnet: %q, serviceSubnet: %q}
etcd: {local: {extraArgs: [{name: %s, value: "%d"}]}}
apiServer: {extraArgs: [{name: %s, value: "%d"}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: %d
---
apiVersion: slipway/v1alpha1
kind: Settings
podNetwork: flannel
%s
secretsEncryption: %t
virtualIP: %q
extraServiceSubnets: [%s]
`, config.BalancerEndpoint, f.podSubnet, f.serviceSubnet, etcdFlag, f.etcdValue, serverFlag, f.serverValue, f.maxPods,
		f.policySettings(), f.encrypts, f.virtualIP, f.extraServices)
}

// writeBundles makes a plain one for each version, and one for each chart that has an image. The hosts only read the manifests.
func writeBundles(dir string) error {
	for _, version := range []string{oldVersion, newVersion} {
		for _, madeFor := range append([]chart{""}, imageCharts...) {
			manifest := bundle.Manifest{FormatVersion: 1, KubernetesVersion: version, Arch: runtime.GOARCH}
			manifest.Files = []bundle.File{{Path: "bin/kubelet"}, enforcerImage()}
			if madeFor != "" {
				manifest.FormatVersion = 2
				manifest.Files = append(manifest.Files, bundle.File{Path: "images/extra.tar", Extra: []string{madeFor.image()}})
			}
			folder := filepath.Join(dir, bundleName(version, madeFor))
			if err := os.Mkdir(folder, 0o700); err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(folder, bundle.ManifestName), []byte(encode(manifest)), 0o600); err != nil {
				return err
			}
		}
	}
	return writeCharts(dir)
}

func (f file) String() string {
	text := fmt.Sprintf("%s at %s", strings.Join(f.present(), " "), bundleName(f.version, f.bundledFor))
	if f.absent != nil {
		text += ", absent: " + strings.Join(f.absent, " ")
	}
	if f.gated {
		text += ", gated"
	}
	if f.reversible {
		text += ", reversible"
	}
	if f.enforces {
		text += ", policies"
	}
	if f.virtualIP != "" {
		text += ", at " + f.virtualIP
	}
	if f.serviceSubnet != firstServices {
		text += fmt.Sprintf(", Services in %s [%s]", f.serviceSubnet, f.extraServices)
	}
	if f.podSubnet != firstPods {
		text += ", pods in " + f.podSubnet
	}
	if f.chart != "" {
		text += ", the chart " + string(f.chart)
	}
	if f.proxyMode != "" {
		text += ", " + string(f.proxyMode)
	}
	if f.encrypts {
		text += ", encryption"
	}
	return fmt.Sprintf("%s, flags %d/%d/%d", text, f.etcdValue, f.serverValue, f.maxPods)
}
