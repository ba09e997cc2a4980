//go:build e2e && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

const clusterFile = "/root/cluster.yaml"

// anyCgroupVersion is what kubeadm needs from 1.35, beside failCgroupV1: false, where the machine has cgroup v1.
const anyCgroupVersion = "--ignore-preflight-errors=SystemVerification"

// needsOf returns the flags without which a tool would refuse a sandbox host.
func needsOf(tool string) []string {
	if tool == "kubeadm" {
		return []string{anyCgroupVersion}
	}
	return nil
}

// initCluster runs a tool's init with the usual config and any more documents, and returns its output.
func initCluster(cp *harness.Host, tool, more string, flags ...string) string {
	cp.WriteFile(clusterFile, cp.ClusterConfig()+more+harness.ComponentConfigs)
	return cp.Run(slices.Concat([]string{tool, "init", "--config", clusterFile}, flags, needsOf(tool))...)
}

// joinArgs is the join command that issuer prints on cp, with tool in place of its first word.
func joinArgs(cp *harness.Host, issuer, tool string, flags ...string) []string {
	printed := strings.Fields(cp.Run(issuer, "token", "create", "--print-join-command"))
	return slices.Concat([]string{tool}, printed[1:], flags, needsOf(tool))
}

// controlPlaneFlags uploads the certificates with a tool, and returns the flags that join with them.
func controlPlaneFlags(cp *harness.Host, tool string) []string {
	printed := strings.Fields(cp.Run(tool, "init", "phase", "upload-certs", "--upload-certs", "--config", clusterFile))
	return []string{"--control-plane", "--certificate-key", printed[len(printed)-1]}
}

// wordAfter returns the word that follows a marker in a command's output.
func wordAfter(t testing.TB, output, marker string) string {
	t.Helper()
	_, rest, _ := strings.Cut(output, marker)
	words := strings.Fields(rest)
	if len(words) == 0 {
		t.Fatalf("nothing follows %q in:\n%s", marker, output)
	}
	return words[0]
}

func wantContains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// wantRefusal checks that a command failed, saying these things.
func wantRefusal(t testing.TB, result harness.Result, parts ...string) {
	t.Helper()
	if result.Status == 0 {
		t.Fatalf("it should have failed: %s", result)
	}
	wantContains(t, result.Stderr, parts...)
}

// wantKubectl waits until kubectl prints exactly these words.
func wantKubectl(t testing.TB, cp *harness.Host, want string, args ...string) {
	t.Helper()
	harness.Eventually(t, 90*time.Second, func() error {
		result := cp.TryKubectl(args...)
		if got := strings.Join(strings.Fields(result.Stdout), " "); got != want || result.Status != 0 {
			return fmt.Errorf("want %q from %s", want, result)
		}
		return nil
	})
}

func wantNodes(t testing.TB, cp *harness.Host, selector, names string) {
	t.Helper()
	wantKubectl(t, cp, names, "get", "nodes", "--selector", selector, "-o", "jsonpath={.items[*].metadata.name}")
}

const controlPlanes = "node-role.kubernetes.io/control-plane"

// wantEtcdVoters asks etcd itself, so that the answer does not rest on the tool under test.
func wantEtcdVoters(t testing.TB, cp *harness.Host, count int) {
	t.Helper()
	members := cp.Shell(`cd /etc/kubernetes/pki/etcd
		curl -sSf --http1.1 --cacert ca.crt --cert peer.crt --key peer.key https://` + cp.IP + `:2380/members`)
	if strings.Count(members, `"peerURLs"`) != count || strings.Contains(members, `"isLearner":true`) {
		t.Errorf("want %d voting members, got %s", count, members)
	}
}

func awaitOutput(t testing.TB, process *harness.Process, text string) {
	t.Helper()
	for !strings.Contains(process.Output(), text) {
		select {
		case <-process.Done():
			t.Fatalf("it ended before %q: %s", text, process.Wait())
		case <-time.After(20 * time.Millisecond):
		}
	}
}
