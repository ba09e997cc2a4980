package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// To a script, status 1 would mean a node that differs. Each of these fails before the node is looked at.
func TestDiffsTroubleIsNoDifference(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "cluster.yaml")
		if err := os.WriteFile(path, []byte("apiVersion: kubeadm.k8s.io/v1beta4\n"+content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for says, args := range map[string][]string{
		"--yes":                       {"--yes"},
		"--rootfs":                    {"--rootfs", filepath.Join(t.TempDir(), "missing")},
		"extra":                       {"extra"},
		"xml":                         {"-o", "xml"},
		"cannot read":                 {"-f", filepath.Join(t.TempDir(), "missing.yaml")},
		"certSAN":                     {"-f", file("kind: ClusterConfiguration\napiServer: {certSAN: [a]}\n")},
		"has no ClusterConfiguration": {"-f", file("kind: ResetConfiguration\n")},
	} {
		var stdout, stderr strings.Builder
		status := Run(t.Context(), append([]string{"slipway", "diff"}, args...), strings.NewReader(""), &stdout, &stderr)
		if status != 2 || stdout.Len() > 0 || !strings.Contains(stderr.String(), says) {
			t.Errorf("diff %v: status %d, output %q, errors %q", args, status, &stdout, &stderr)
		}
	}
}
