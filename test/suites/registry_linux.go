package suites

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway/test/harness"
)

const (
	// Registry is where the suite's images come from.
	Registry = "registry.k8s.io"
	// Mirror stands in for Registry while the conformance tests run.
	Mirror     = "http://" + harness.MachineIP + ":5000"
	mirrorPort = 5000
)

// serveImages starts Mirror, with each stand-in under all the tags that the suite asks for.
// The registries of test/outside will not do, because hosts cannot reach the machine's loopback.
func serveImages(t *testing.T, lab *harness.Lab, programs string) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &httptest.Server{Listener: lab.Listen(mirrorPort), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	client := &http.Transport{DialContext: lab.Dial}
	defer client.CloseIdleConnections()

	images := standIns(t, programs, lab.Bundle(harness.DefaultVersion()))
	wanted := harness.Start(t, exec.Command(filepath.Join(programs, "e2e.test"), "--list-images")).Succeed()
	for official := range strings.FieldsSeq(wanted) {
		inRegistry, ok := strings.CutPrefix(official, Registry)
		repository, _, _ := strings.Cut(path.Base(inRegistry), ":")
		if !ok || images[repository] == nil {
			continue
		}
		tag, err := name.NewTag(strings.TrimPrefix(Mirror, "http://")+inRegistry, name.Insecure)
		must(t, err)
		must(t, remote.Write(tag, images[repository], remote.WithContext(t.Context()), remote.WithTransport(client)))
	}
}
