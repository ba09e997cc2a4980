package cli_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"testing/fstest"

	"github.com/rogpeppe/go-internal/testscript"

	"slipway/internal/cli"
	"slipway/internal/config"
	"slipway/internal/release"
)

// TestMain puts this test binary on the scripts' PATH under both of the product's names,
// and as a kubelet that only tells its version, so that no result depends on the machine's.
func TestMain(m *testing.M) {
	product := func() { os.Exit(cli.Run(context.Background(), os.Args, os.Stdin, os.Stdout, os.Stderr)) }
	testscript.Main(m, map[string]func(){
		"slipway": product,
		"kubeadm": product,
		"kubelet": func() { fmt.Println("Kubernetes", os.Getenv("KUBELET_VERSION")) },
	})
}

// TestScripts runs each transcript in testdata. They run on the machine itself,
// so none may use a command that changes a node, other than on files under $WORK.
func TestScripts(t *testing.T) {
	releases := releaseServer(t)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		UpdateScripts:       os.Getenv("UPDATE_SCRIPTS") != "",
		Setup: func(env *testscript.Env) error {
			env.Setenv("KUBELET_VERSION", release.Reference)
			env.Setenv(config.KubeadmVersionEnv, "")
			env.Setenv(release.MirrorVariable, releases.URL)
			return nil
		},
	})
}

// releaseServer stands in for dl.k8s.io, and knows two labels.
func releaseServer(t *testing.T) *httptest.Server {
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"release/stable-1.34.txt": {Data: []byte("v1.34.9\n")},
		"release/latest.txt":      {Data: []byte("v1.37.0-rc.0")},
	}))
	t.Cleanup(server.Close)
	return server
}
