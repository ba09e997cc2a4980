package install

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"slipway/internal/layout"
)

// The services are written in two syntaxes and shipped in three ways, so they cannot be one file.
func TestEveryKubeletServiceReadsWhatInitAndJoinWrite(t *testing.T) {
	var l layout.Layout
	files := fmt.Sprintf("--bootstrap-kubeconfig=%s --kubeconfig=%s --config=%s ",
		l.Kubeconfig(layout.BootstrapKubeletConf), l.Kubeconfig(layout.KubeletConf), l.KubeletConfig())
	// The operator's flags come last, and so win.
	const variables = "$KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS"
	systemd := []string{" " + files + variables + "\n", "\nEnvironmentFile=-" + l.KubeletFlags() + "\n", "\nEnvironmentFile=-/etc/default/kubelet\n"}
	for path, wanted := range map[string][]string{
		"files/kubelet.service":           systemd,
		"../../packaging/10-kubeadm.conf": systemd,
		"../sandbox/files/systemd/systemd/system/kubelet.service.d/10-kubeadm.conf": systemd,
		"../sandbox/files/openrc/init.d/kubelet":                                    {`"` + files + "--cgroup-driver=cgroupfs " + variables + `"`, " . " + l.KubeletFlags() + "\n"},
	} {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range wanted {
			if !strings.Contains(string(content), text) {
				t.Errorf("%s lacks %q", path, text)
			}
		}
	}
}
