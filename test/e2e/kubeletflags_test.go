//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"slipway/test/harness"
)

// The kubelet's unit reads the flags file in the same way; printf in its place shows where each word ends.
func TestSystemdPassesKubeletFlagsAsWritten(t *testing.T) {
	host := harness.New(t).Host("cp1")
	values := []string{"two  words", `it's "quoted"`, `back\slash\`, "$HOME ${HOME} `id` %h", "a<5%;b", "two\nlines", "é#"}
	var args []string
	for _, value := range values {
		quoted, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		args = append(args, fmt.Sprintf("{name: provider-id, value: %s}", quoted))
	}
	host.WriteFile("/root/c.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n"+
		"nodeRegistration: {kubeletExtraArgs: ["+strings.Join(args, ", ")+"]}\n")
	host.WriteFile("/etc/systemd/system/words.service", `[Service]
Type=oneshot
EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/bin/printf [%%s] $KUBELET_KUBEADM_ARGS
StandardOutput=file:/root/words
`)
	host.Run("slipway", "init", "phase", "kubelet-start", "--config", "/root/c.yaml")
	host.Run("systemctl", "start", "words")
	got := host.ReadFile("/root/words")
	for _, value := range values {
		if !strings.Contains(got, "[--provider-id="+value+"]") {
			t.Errorf("%q did not arrive whole in:\n%s", value, got)
		}
	}
}
