package suites

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	certutil "k8s.io/client-go/util/cert"

	"slipway/internal/bundle"
	"slipway/internal/toolchain"
	"slipway/test/harness"
)

const nginxConfig = `user nobody nogroup;
pid /tmp/nginx.pid;
error_log stderr;
events {}
http {
  access_log /dev/stdout;
  server { listen 80; listen [::]:80; root /usr/share/nginx/html; }
}
`

const printUserSource = `package main

import (
	"fmt"
	"os"
)

func main() { fmt.Println("Effective uid:", os.Geteuid()) }
`

// standIns are the images that the conformance tests run, by the last part of their repositories' names.
func standIns(t *testing.T, programs string, kubernetes *bundle.Bundle) map[string]v1.Image {
	shell := shellLayer(t)
	tools := toolsLayers(t, shell)
	agnhost := agnhostLayer(t, programs)
	nginx := layer(t,
		text("etc/nginx/nginx.conf", nginxConfig),
		text("usr/share/nginx/html/index.html", "<html><body><h1>Welcome to nginx!</h1></body></html>\n"),
	)
	picture := func(name string) v1.Image {
		data := layer(t,
			text("data.json", "{\n  \"image\": \""+name+"\"\n}\n"),
			text("etc/os-release", "NAME=\"Alpine Linux\"\n"), // a test mounts the image, and reads what the official one has here
		)
		return image(t, v1.Config{Entrypoint: []string{"/agnhost", "test-webserver"}}, shell, agnhost, data)
	}
	setuid := program(t, "nnp", filepath.Join(compile(t, toolchain.GoBuild{Name: "nnp", Main: printUserSource}), "nnp"))
	setuid.Mode = 0o4755
	sampleDir := compile(t, SampleServerBuild(harness.DefaultVersion()))
	sampleServer := layer(t, program(t, "sample-apiserver", filepath.Join(sampleDir, "sample-apiserver")))
	// The test grants what an older server needs, which does not include reading these policies.
	startSampleServer := []string{"/sample-apiserver", "--disable-admission-plugins=ValidatingAdmissionPolicy,MutatingAdmissionPolicy"}

	return map[string]v1.Image{
		"busybox":           image(t, v1.Config{Cmd: []string{"sh"}}, shell),
		"agnhost":           image(t, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}, append(tools, agnhost)...),
		"glibc-dns-testing": image(t, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}, append(tools, agnhost)...),
		"nginx":             image(t, v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}}, append(tools, nginx)...),
		"nautilus":          picture("nautilus.jpg"),
		"kitten":            picture("kitten.jpg"),
		"nonewprivs":        image(t, v1.Config{Cmd: []string{"/nnp"}}, shell, layer(t, setuid)),
		"sample-apiserver":  image(t, v1.Config{Entrypoint: startSampleServer}, shell, sampleServer),
		"etcd":              image(t, v1.Config{}, shell, layer(t, program(t, "usr/local/bin/etcd", kubernetes.Binary("etcd")))),
	}
}

// shellLayer is BusyBox with its commands, and the few files that programs expect.
func shellLayer(t *testing.T) v1.Layer {
	root := debian(t, "bash-static", "busybox-static")
	busybox := filepath.Join(root, "bin/busybox")
	files := []file{
		folder("tmp", 0o1777),
		folder("root", 0o700),
		text("etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
		text("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
		text("etc/nsswitch.conf", "hosts: files dns\n"),
		program(t, "bin/busybox", busybox),
		// The shell of Debian's BusyBox drops variables such as data-1, and runs its own nc whatever is on the PATH.
		program(t, "bin/sh", filepath.Join(root, "bin/bash-static")),
	}
	for command := range strings.FieldsSeq(harness.Start(t, exec.Command(busybox, "--list")).Succeed()) {
		if command != "busybox" && command != "sh" {
			files = append(files, link("bin/"+command, "busybox"))
		}
	}
	return layer(t, files...)
}

// toolsLayers add the network tools that tests run in their pods.
func toolsLayers(t *testing.T, shell v1.Layer) []v1.Layer {
	root := debian(t, "bash", "bind9-dnsutils", "curl", "iproute2", "libc-bin", "netcat-openbsd", "nginx-light", "socat")
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	must(t, archive.AddFS(os.DirFS(root)))
	must(t, archive.Close())
	links := layer(t, link("bin/nc", "nc.openbsd"))
	return []v1.Layer{shell, static.NewLayer(content.Bytes(), types.OCIUncompressedLayer), links}
}

func agnhostLayer(t *testing.T, programs string) v1.Layer {
	certificate, key, err := certutil.GenerateSelfSignedCertKey("localhost", nil, nil)
	must(t, err)
	return layer(t,
		program(t, "agnhost", filepath.Join(programs, "agnhost")),
		link("agnhost-2", "agnhost"),
		link("usr/local/bin/agnhost", "/agnhost"),
		folder("uploads", 0o755),
		text("localhost.crt", string(certificate)),
		text("localhost.key", string(key)),
	)
}

func debian(t *testing.T, packages ...string) string {
	root, err := bundle.Debian(t.Context(), packages, func(line string) { t.Log(line) })
	must(t, err)
	return root
}

// file is a member of a layer.
type file struct {
	tar.Header
	content []byte
}

func text(name, content string) file {
	return file{tar.Header{Name: name, Mode: 0o644}, []byte(content)}
}

func program(t *testing.T, name, source string) file {
	content, err := os.ReadFile(source)
	must(t, err)
	return file{tar.Header{Name: name, Mode: 0o755}, content}
}

func link(name, target string) file {
	return file{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

func folder(name string, mode int64) file {
	return file{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

// layer is not compressed, because the hosts' time is dearer than their network.
func layer(t *testing.T, files ...file) v1.Layer {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, each := range files {
		each.Size = int64(len(each.content))
		must(t, archive.WriteHeader(&each.Header))
		_, err := archive.Write(each.content)
		must(t, err)
	}
	must(t, archive.Close())
	return static.NewLayer(content.Bytes(), types.OCIUncompressedLayer)
}

func image(t *testing.T, config v1.Config, layers ...v1.Layer) v1.Image {
	config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		Config:       config,
		RootFS:       v1.RootFS{Type: "layers"},
	})
	must(t, err)
	built, err := mutate.AppendLayers(base, layers...)
	must(t, err)
	return built
}
