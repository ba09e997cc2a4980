//go:build e2e && linux

package differential

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/workloads"
	"slipway/internal/kube"
	"slipway/internal/wait"
	"slipway/test/harness"
)

// TestManifests holds a fleet's manifests to the released kubectl, on an API server with the controllers that write to objects.
func TestManifests(t *testing.T) {
	c := startCluster(t)
	for _, edits := range manifestEdits() {
		t.Run(edits.name, func(t *testing.T) { edits.compare(t, c) })
	}
	for name, test := range map[string]func(*testing.T, *cluster){
		"an export settles":                       testExports,
		"taking over changes no spec":             testTakingOver,
		"order does not matter":                   testOrder,
		"what a controller sets is left to it":    testControllersFields,
		"a Secret of an earlier slipway":          testEarlierSecret,
		"refusals":                                testRefusals,
		"pruning deletes what is slipway's alone": testPruning,
		"pruning deletes no volume claim":         testPruningKeepsClaims,
		"a kustomization":                         testKustomization,
		"charts":                                  testCharts,
		"pruning looks again":                     testPruningLooksAgain,
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

// cluster is an API server with a controller manager, and no node.
type cluster struct {
	server     *apiServer
	api        *kube.Client
	kubectl    string
	namespaces int
}

func startCluster(t *testing.T) *cluster {
	b, err := bundle.Ensure(t.Context(), bundle.Options{Version: "v" + harness.DefaultVersion(), Source: bundle.Packages})
	must(t, err)
	return startClusterOf(t, b, "garbagecollector,serviceaccount,clusterrole-aggregation,deployment,replicaset,statefulset,ephemeral-volume")
}

func startClusterOf(t *testing.T, b *bundle.Bundle, controllers string) *cluster {
	var err error
	c := &cluster{server: &apiServer{dir: t.TempDir()}, kubectl: b.Binary("kubectl")}
	t.Cleanup(c.server.stop)
	must(t, c.server.start(b))
	c.api, err = kube.New(&rest.Config{Host: "https://" + apiAddress, BearerToken: c.server.token, Transport: c.server.transport, Timeout: time.Minute})
	must(t, err)
	const kubeconfig = `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
clusters: [{name: c, cluster: {server: "https://%s", insecure-skip-tls-verify: true}}], users: [{name: c, user: {token: %q}}]}`
	must(t, os.WriteFile(filepath.Join(c.server.dir, "kubeconfig"), fmt.Appendf([]byte("---\n"), kubeconfig, apiAddress, c.server.token), 0o600))
	must(t, c.server.launch(b.Binary("kube-controller-manager"), "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", "--controllers="+controllers))
	return c
}

// space is a namespace for one test. NS in a manifest stands for its name.
type space struct {
	*cluster
	t          *testing.T
	name, file string
}

// newSpace also forgets what earlier tests applied.
func (c *cluster) newSpace(t *testing.T) space {
	t.Helper()
	c.namespaces++
	s := space{c, t, fmt.Sprintf("space-%03d", c.namespaces), filepath.Join(t.TempDir(), "objects.yaml")}
	_, err := c.server.request(http.MethodPost, string(kube.Namespaces), fmt.Sprintf(`{"metadata": {"name": %q}}`, s.name))
	must(t, err)
	must(t, c.api.Discard(t.Context(), workloads.Record.Path()))
	s.await(kube.ServiceAccounts, "default", "")
	return s
}

func (s space) write(text string) {
	must(s.t, os.WriteFile(s.file, []byte(strings.ReplaceAll(text, "NS", s.name)), 0o600))
}

// tryKubectl takes its arguments as one line, in which FILE is the space's.
func (s space) tryKubectl(line string) (string, error) {
	args := strings.Fields(strings.NewReplacer("FILE", s.file, "NS", s.name).Replace(line))
	cmd := exec.CommandContext(s.t.Context(), s.kubectl, args...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Env = []string{"HOME=" + s.server.dir, "KUBECONFIG=" + filepath.Join(s.server.dir, "kubeconfig")}
	err := s.server.ns.do(cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("kubectl %s: %w\n%s", line, err, &stderr)
	}
	return stdout.String(), nil
}

func (s space) run(line string) string {
	s.t.Helper()
	output, err := s.tryKubectl(line)
	must(s.t, err)
	return output
}

func (s space) read() workloads.Manifests {
	s.t.Helper()
	listed := config.Fleet{Manifests: []config.ManifestSource{{Source: s.file}}}
	manifests, found := workloads.Read(&inventory.Fleet{File: &config.File{Name: "fleet.yaml"}, Fleet: listed})
	must(s.t, found.Err())
	return manifests
}

// plan gives the plan's lines, with NS for the namespace.
func (s space) plan() (string, finding.List) {
	s.t.Helper()
	differences, found := s.read().Preview(s.t.Context(), s.api, nil, false)
	var lines []string
	for _, change := range differences.Changes() {
		lines = append(lines, strings.ReplaceAll(change.Text, s.name, "NS"))
	}
	return strings.Join(lines, "; "), found
}

// apply does what a fleet's apply does with a new text, and then wants nothing to differ.
func (s space) apply(text string) (planned, warnings string) {
	s.t.Helper()
	s.write(text)
	planned, found := s.plan()
	must(s.t, found.Err())
	if planned != "" {
		must(s.t, s.read().Apply(s.t.Context(), s.api, func(string) {}))
	}
	must(s.t, s.read().Record(s.t.Context(), s.api))
	s.wantSettled()
	return planned, found.Error()
}

func (s space) wantSettled() {
	s.t.Helper()
	if again, found := s.plan(); again != "" || found.Err() != nil {
		s.t.Errorf("the next plan is %q, with %v", again, found)
	}
}

// await waits until an object of the namespace is there, and holds a text.
func (s space) await(collection kube.Path, name, text string) {
	s.t.Helper()
	s.awaitAt(collection.In(s.name).Named(name), text)
}

func (s space) awaitAt(path kube.Path, text string) {
	s.t.Helper()
	must(s.t, wait.Until(s.t.Context(), 3*time.Minute, func(ctx context.Context) error {
		content, err := s.api.Raw(ctx, path)
		if err == nil && !strings.Contains(string(content), text) {
			return fmt.Errorf("%s lacks %q: %s", path, text, content)
		}
		return err
	}))
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in: %s", part, text)
		}
	}
}
