package sandbox

import (
	"fmt"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/layout"
)

func adminKubeconfig() string { return layout.Layout{}.Kubeconfig(layout.AdminConf) }

// Kubectl is the command line of kubectl as the administrator, on a control plane.
func Kubectl(args ...string) []string {
	return append([]string{"kubectl", "--kubeconfig=" + adminKubeconfig()}, args...)
}

// ControlPlane returns the first running host that holds an administrator's kubeconfig.
func (s *Sandbox) ControlPlane() (*Host, error) {
	hosts, err := s.Hosts()
	if err != nil {
		return nil, err
	}
	for _, host := range hosts {
		if _, err := host.ReadFile(adminKubeconfig()); err == nil {
			return host, nil
		}
	}
	return nil, finding.Errorf("", "no running host of sandbox %q has %s", s.Name, adminKubeconfig()).
		Next("start its control plane, or run `slipway init` on one of its hosts")
}

// KubeconfigFile is where WriteKubeconfig writes.
func (s *Sandbox) KubeconfigFile() string { return filepath.Join(s.Dir(), "kubeconfig") }

// WriteKubeconfig saves and returns an administrator's kubeconfig that works from the machine itself.
func (s *Sandbox) WriteKubeconfig() ([]byte, error) {
	controlPlane, err := s.ControlPlane()
	if err != nil {
		return nil, err
	}
	current, err := s.load()
	if err != nil {
		return nil, err
	}
	admin, err := controlPlane.ReadFile(adminKubeconfig())
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.Load(admin)
	if err != nil {
		return nil, fmt.Errorf("%s on %s: %w", adminKubeconfig(), controlPlane.Name, err)
	}
	for _, cluster := range config.Clusters {
		// No API server's certificate names the loopback address, and every one names "kubernetes".
		cluster.Server, cluster.TLSServerName = fmt.Sprintf("https://127.0.0.1:%d", current.APIPort), "kubernetes"
	}
	content, err := clientcmd.Write(*config)
	if err != nil {
		return nil, err
	}
	return content, atomicfile.Write(s.KubeconfigFile(), content, 0o600)
}

// MachineKubectl is the path, on the machine, of the host's kubectl.
func (h *Host) MachineKubectl() string { return h.path(layerDir + "/usr/bin/kubectl") }
