package bundle

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway/internal/release"
)

const unknownPatch = "v1.34.99"

// listingKubeadm answers only the one question.
const listingKubeadm = `#!/bin/sh
[ "$*" = "config images list --kubernetes-version v1.34.99" ] || exit 2
echo "a warning" >&2
printf 'registry.k8s.io/%s\n' kube-apiserver:v1.34.99 coredns/coredns:v1.12.9 pause:3.10.9 etcd:3.6.99-0
`

// publish adds unknownPatch to a mirror. This machine's kubeadm is a script, or missing when that is empty.
func (m *mirror) publish(t *testing.T, arch, kubeadm string) {
	t.Helper()
	m.options.Version, m.options.Arch = unknownPatch, arch
	for _, image := range []string{
		"kube-apiserver:" + unknownPatch, "kube-controller-manager:" + unknownPatch, "kube-scheduler:" + unknownPatch, "kube-proxy:" + unknownPatch,
		"coredns/coredns:v1.12.9", "pause:3.10.9", "etcd:3.6.99-0", "etcd:3.5.32-0",
	} {
		must(t, remote.Write(m.tag(t, "registry.k8s.io/"+image), smallImage(t, arch, image)))
	}
	serve := func(w http.ResponseWriter, r *http.Request) bool {
		file, isRelease := strings.CutPrefix(r.URL.Path, "/files/release/"+unknownPatch+"/bin/linux/")
		content, isSum := strings.CutSuffix(file, ".sha256")
		if content == runtime.GOARCH+"/kubeadm" {
			content = kubeadm
		}
		if !isRelease || content == "" {
			return false
		}
		if isSum {
			content = fmt.Sprintf("%x\n", sha256.Sum256([]byte(content)))
		}
		_, _ = io.WriteString(w, content)
		return true
	}
	m.fault.Store(&serve)
}

func TestAnUnknownPatchTakesItsTagsFromItsKubeadm(t *testing.T) {
	foreign := "arm64"
	if runtime.GOARCH == foreign {
		foreign = "amd64"
	}
	own, lastKnown := release.Tags{Etcd: "3.6.99-0", CoreDNS: "v1.12.9", Pause: "3.10.9"}, release.Tags{Etcd: "3.6.5-0", CoreDNS: "v1.12.1", Pause: "3.10.1"}
	for name, c := range map[string]struct {
		arch, kubeadm, says string
		want                release.Tags
	}{
		"for this machine":         {runtime.GOARCH, listingKubeadm, "kubeadm v1.34.99 names etcd 3.6.99-0", own},
		"for another architecture": {foreign, listingKubeadm, "kubeadm v1.34.99 names etcd 3.6.99-0", own},
		"none that runs here":      {foreign, "", "gets those of v1.34.3: etcd 3.6.5-0", lastKnown},
		"one that fails":           {runtime.GOARCH, "#!/bin/sh\necho no such command >&2; exit 1", "no such command", lastKnown},
		"a short list":             {runtime.GOARCH, "#!/bin/sh\necho registry.k8s.io/etcd:3.6.99-0", "its list lacks a tag", lastKnown},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMirror(t)
			m.publish(t, c.arch, c.kubeadm)
			var said strings.Builder
			m.options.Progress = func(line string) { said.WriteString(line + "\n") }
			b := m.ensure(t)
			if got := b.Tags()[unknownPatch]; got != c.want || !strings.Contains(said.String(), c.says) {
				t.Errorf("got %s, want %s and %q in:\n%s", got, c.want, c.says, &said)
			}
			if c.arch == foreign {
				wantContent(t, b.Binary("kubeadm"), foreign+"/kubeadm")
			}
		})
	}
}
