// Package layout names the files and folders of a node. It does no I/O.
package layout

import "strings"

// Layout is where a node keeps its files. The zero value is a Linux node.
type Layout struct {
	// Drive is the system drive of a Windows node, such as "C:".
	Drive string
}

// The static pods of a control plane. Each name is also its manifest's, its container's and its binary's.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// Balancer is the static pod through which a node reaches the API servers, in a cluster that has asked for that.
const Balancer = "slipway-balancer"

// The kubeconfig files in KubernetesDir.
const (
	AdminConf             = "admin.conf"
	SuperAdminConf        = "super-admin.conf"
	KubeletConf           = "kubelet.conf"
	BootstrapKubeletConf  = "bootstrap-kubelet.conf"
	ControllerManagerConf = "controller-manager.conf"
	SchedulerConf         = "scheduler.conf"
)

// Windows reports whether the node runs Windows.
func (l Layout) Windows() bool { return l.Drive != "" }

// Path puts an absolute Linux-style path on the node's system drive.
func (l Layout) Path(path string) string {
	// Two slashes start the name of a share, which takes no drive.
	if len(path)-len(strings.TrimLeft(path, `/\`)) == 1 {
		return l.Drive + path
	}
	return path
}

// KubernetesDir holds the kubeconfigs.
func (l Layout) KubernetesDir() string { return l.Path("/etc/kubernetes") }

// PKIDir is the default certificatesDir.
func (l Layout) PKIDir() string { return l.KubernetesDir() + "/pki" }

// ManifestsDir is where the kubelet looks for static pods.
func (l Layout) ManifestsDir() string { return l.KubernetesDir() + "/manifests" }

// Manifest is a component's static pod file.
func (l Layout) Manifest(component string) string {
	return l.ManifestsDir() + "/" + component + ".yaml"
}

// Kubeconfig is the path of a file such as AdminConf.
func (l Layout) Kubeconfig(name string) string { return l.KubernetesDir() + "/" + name }

// KubeletDir is the kubelet's own folder.
func (l Layout) KubeletDir() string { return l.Path("/var/lib/kubelet") }

// KubeletConfig is the file that the kubelet's --config names.
func (l Layout) KubeletConfig() string { return l.KubeletDir() + "/config.yaml" }

// KubeletInstanceConfig holds the kubelet settings that belong to this node alone.
func (l Layout) KubeletInstanceConfig() string { return l.KubeletDir() + "/instance-config.yaml" }

// KubeletFlags is the file from which the kubelet's service reads its flags.
func (l Layout) KubeletFlags() string { return l.KubeletDir() + "/kubeadm-flags.env" }

// KubeletClientCert is the certificate and key that the kubelet rotates by itself.
func (l Layout) KubeletClientCert() string { return l.KubeletDir() + "/pki/kubelet-client-current.pem" }

// StateDir holds what slipway remembers about this node. kubeadm never reads it.
func (l Layout) StateDir() string { return l.Path("/var/lib/slipway") }

// ProgramsDir holds the copies of slipway that fleets and systemd run. SELinux lets a service start from a bin below /opt,
// and not from /var/lib. Hosts that mount /var noexec or /usr read-only still allow programs here, as they must for /opt/cni/bin.
// /opt/slipway is left to users, who put the program or its archive there.
func (l Layout) ProgramsDir() string { return l.Path("/opt/slipway.d/bin") }

// BundledTags is where install records the image tags of bundles. A reset leaves it, as it leaves the images.
func (l Layout) BundledTags() string { return l.StateDir() + "/image-tags.json" }

// APIComponents are the static pods besides etcd.
func APIComponents() []string {
	return []string{APIServer, ControllerManager, Scheduler}
}

// APIClients are the static pods that need the API server.
func APIClients() []string { return []string{ControllerManager, Scheduler} }

// StaticPods lists the control plane's programs, each after those that it needs.
func StaticPods() []string {
	return []string{Etcd, APIServer, ControllerManager, Scheduler}
}
