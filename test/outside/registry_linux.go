package outside

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway/test/harness"
)

// The one account of the registries that have logins.
const (
	User     = "ada"
	Password = "s3cret-of-the-registry"
)

// startRegistry starts a docker-registry that redirects its blobs. Docker Hub and ghcr.io ask for a token.
// registry.k8s.io asks for none, and redirects its manifests too.
func (w *World) startRegistry(t testing.TB, site string) {
	data := filepath.Join(w.dir, site)
	settings := fmt.Sprintf(`version: "0.1"
log: {level: error, accesslog: {disabled: true}}
http: {net: unix, addr: socket, relativeurls: true}
storage: {filesystem: {rootdirectory: %q}}
middleware: {storage: [{name: redirect, options: {baseurl: %q}}]}
`, data, w.serveStorage(t, site, data, ""))
	if site != Kubernetes {
		realm := w.serveElsewhere(t, "auth."+site, w.tokenServer(site)) + "/token"
		settings += fmt.Sprintf("auth: {token: {realm: %q, service: %[2]q, issuer: %[2]q, rootcertbundle: %q}}\n", realm, site, w.certificateFile())
		w.serve(t, site, runRegistry(t, settings))
		return
	}
	registry := runRegistry(t, settings)
	region := w.serveElsewhere(t, "region."+site, registry)
	w.serve(t, site, http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && r.URL.Path != "/v2/" {
			http.Redirect(answer, r, region+r.URL.Path, http.StatusTemporaryRedirect)
			return
		}
		registry.ServeHTTP(answer, r)
	}))
}

// runRegistry starts docker-registry, and returns a handler that passes requests on to it.
func runRegistry(t testing.TB, settings string) http.Handler {
	// The test's own folder can have too long a name for a socket.
	dir, err := os.MkdirTemp("", "outside-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(settings), 0o644))
	cmd := exec.Command(harness.Server(t, "docker-registry"), "serve", "config.yml")
	cmd.Dir = dir
	process := harness.Start(t, cmd)
	t.Cleanup(func() { process.Kill() })

	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, "socket"))
	}
	harness.Eventually(t, 30*time.Second, func() error {
		conn, err := dial(t.Context(), "", "")
		if err != nil {
			return fmt.Errorf("%w\n%s", err, process.Output())
		}
		return conn.Close()
	})
	return &httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: dial},
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = "registry"
		},
	}
}

// RequireLogin has Docker Hub or ghcr.io serve only User, until the test ends.
func (w *World) RequireLogin(t testing.TB, site string) {
	set := func(private bool) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.private[site] = private
	}
	set(true)
	t.Cleanup(func() { set(false) })
}

func (w *World) isPrivate(site string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.private[site]
}

// tokenServer lets User pull and push, and strangers pull. A stranger's token for a private registry allows nothing.
func (w *World) tokenServer(site string) http.Handler {
	return http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		user, password, loggedIn := r.BasicAuth()
		var actions []string
		switch {
		case loggedIn && (user != User || password != Password):
			http.Error(answer, "incorrect username or password", http.StatusUnauthorized)
			return
		case loggedIn:
			actions = []string{"pull", "push"}
		case !w.isPrivate(site):
			actions = []string{"pull"}
		}
		token, err := w.signToken(site, r.URL.Query()["scope"], actions)
		if err != nil {
			http.Error(answer, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(answer).Encode(map[string]any{"token": token, "expires_in": 300})
	})
}

// signToken allows actions on the repositories of scopes such as "repository:library/haproxy:pull".
func (w *World) signToken(site string, scopes, actions []string) (string, error) {
	var access []map[string]any
	for _, scope := range scopes {
		kind, rest, _ := strings.Cut(scope, ":")
		repository, _, _ := strings.Cut(rest, ":")
		access = append(access, map[string]any{"type": kind, "name": repository, "actions": actions})
	}
	token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
		"iss":    site,
		"aud":    site,
		"exp":    time.Now().Add(5 * time.Minute).Unix(),
		"access": access,
	})
	token.Header["x5c"] = []string{base64.StdEncoding.EncodeToString(w.certificate.Certificate[0])}
	return token.SignedString(w.certificate.PrivateKey)
}

// publish pushes each index of an OCI layout under the names in its annotation.
func (w *World) publish(t testing.TB, dir string) {
	all, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	listed, err := all.IndexManifest()
	must(t, err)
	for _, each := range listed.Manifests {
		index, err := all.ImageIndex(each.Digest)
		must(t, err)
		for image := range strings.FieldsSeq(each.Annotations[namesAnnotation]) {
			must(t, remote.WriteIndex(w.tag(t, image), index, w.asUser(t)...))
		}
	}
}

// Rebuild moves an image's tag to a new build, as Docker Hub does when a base image changes.
func (w *World) Rebuild(t testing.TB, image string) {
	t.Helper()
	tag := w.tag(t, image)
	index, err := remote.Index(tag, w.asUser(t)...)
	must(t, err)
	listed, err := index.IndexManifest()
	must(t, err)
	rebuilt := mutate.RemoveManifests(index, func(v1.Descriptor) bool { return true })
	for _, each := range listed.Manifests {
		old, err := index.Image(each.Digest)
		must(t, err)
		build, err := mutate.CreatedAt(old, v1.Time{Time: time.Now()})
		must(t, err)
		rebuilt = mutate.AppendManifests(rebuilt, mutate.IndexAddendum{Add: build, Descriptor: v1.Descriptor{Platform: each.Platform}})
	}
	must(t, remote.WriteIndex(tag, rebuilt, w.asUser(t)...))
}

// ImageID is the digest of the config that an image has now for Linux on an architecture.
func (w *World) ImageID(t testing.TB, image, arch string) string {
	t.Helper()
	platform := remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})
	found, err := remote.Image(w.tag(t, image), append(w.asUser(t), platform)...)
	must(t, err)
	id, err := found.ConfigName()
	must(t, err)
	return id.String()
}

// tag is where the imitation keeps the image with this official name.
func (w *World) tag(t testing.TB, image string) name.Tag {
	site, rest, _ := strings.Cut(image, "/")
	tag, err := name.NewTag(w.Address(site)+"/"+rest, name.StrictValidation)
	must(t, err)
	return tag
}

func (w *World) asUser(t testing.TB) []remote.Option {
	return []remote.Option{
		remote.WithContext(t.Context()),
		remote.WithTransport(w.client),
		remote.WithAuth(&authn.Basic{Username: User, Password: Password}),
	}
}
