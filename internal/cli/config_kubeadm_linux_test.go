//go:build e2e

package cli_test

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/bundle"
	"slipway/internal/cli"
	"slipway/internal/config"
	"slipway/internal/release"
	"slipway/test/harness"
)

// releasedKubeadm runs a harmless command of the real binary, with no network.
func releasedKubeadm(t *testing.T, version string) func(args ...string) (string, error) {
	b, err := bundle.Ensure(t.Context(), bundle.Options{Version: version, Source: bundle.Packages})
	if err != nil {
		t.Fatal(err)
	}
	return func(args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), b.Binary("kubeadm"), args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		output, err := cmd.Output()
		return string(output), err
	}
}

func TestConfigPrintsWhatKubeadmPrints(t *testing.T) {
	const examples = "../config/testdata/configs/"
	for _, number := range harness.Versions() {
		version := "v" + number
		kubeadm := releasedKubeadm(t, version)
		t.Setenv(config.KubeadmVersionEnv, version)
		images := "config images list --kubernetes-version " + version
		commands := []string{
			"version -o short",
			"config print init-defaults --component-configs KubeletConfiguration,KubeProxyConfiguration",
			"config print join-defaults", "config print reset-defaults", "config print upgrade-defaults",
			images, images + " --image-repository example.com/k8s", images + " -o json", images + " -o yaml",
			images + " -o jsonpath={.images[*]}", images + " -o jsonpath-as-json={.images[0]}", images + " -o go-template={{.kind}}{{.none}}",
		}
		if release.MinorsBetween("1.34", version) >= 0 {
			commands = append(commands, fmt.Sprintf("config images list --kubernetes-version v1.%d.1", release.MinorsBetween("1.1", version)),
				"config migrate --old-config "+examples+"ok-join-token.yaml")
		}
		if version == "v1.34.3" {
			commands = append(commands, "config images list --config "+examples+"ok-external-etcd-v1beta3.yaml")
		}
		for _, command := range commands {
			want, err := kubeadm(strings.Fields(command)...)
			if err != nil {
				t.Fatalf("kubeadm %s %s: %v", version, command, err)
			}
			var got, stderr strings.Builder
			cli.Run(t.Context(), strings.Fields("kubeadm "+command), strings.NewReader(""), &got, &stderr)
			if diff := cmp.Diff(want, got.String()); diff != "" {
				t.Errorf("%s %s (-kubeadm +ours):\n%s%s", version, command, diff, &stderr)
			}
		}
	}
}

// The table's second column shows where we differ from kubeadm on purpose; this keeps it true.
func TestKubeadmsVerdictsAreAsRecorded(t *testing.T) {
	kubeadm := releasedKubeadm(t, "v1.34.3")
	for _, row := range readTable(t, "testdata/verdicts.tsv") {
		if _, err := kubeadm("config", "validate", "--config", oneDocument(t, row[2], row[3])); (err == nil) != (row[1] == "accept") {
			t.Errorf("%s %s: the table says %s, and kubeadm ends with %v", row[2], row[3], row[1], err)
		}
	}
}
