package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"slipway/internal/atomicfile"
	"slipway/internal/cli"
)

// TestMain puts this test binary on the PATH as the tool and as the product.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"release": main,
		"slipway": func() { os.Exit(cli.Run(context.Background(), os.Args, os.Stdin, os.Stdout, os.Stderr)) },
	})
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// folder is a working folder in which shell commands run.
type folder struct {
	t    *testing.T
	path string
}

func newFolder(t *testing.T, files map[string]string) folder {
	t.Helper()
	if _, err := exec.LookPath("cosign"); err != nil {
		t.Skip("cosign is not on the PATH; `make unit` puts it there")
	}
	f := folder{t, t.TempDir()}
	for name, content := range files {
		if err := atomicfile.Write(filepath.Join(f.path, name), []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

// try runs a script in a network namespace of its own, where cosign can reach no server.
func (f folder) try(script string) (string, error) {
	args := []string{"--net", "bash", "-euo", "pipefail", "-c", script}
	if os.Geteuid() != 0 {
		args = slices.Insert(args, 0, "--map-root-user")
	}
	cmd := exec.Command("unshare", args...)
	cmd.Dir = f.path
	cmd.Env = append(cmd.Environ(), "COSIGN_PASSWORD=a password", "CGO_ENABLED=0", "SLIPWAY_CACHE="+filepath.Join(f.path, "cache"),
		"TUF_ROOT="+filepath.Join(f.path, "tuf"))
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (f folder) want(script string, texts ...string) string {
	f.t.Helper()
	output, err := f.try(script)
	if err != nil {
		f.t.Fatalf("%s\n%v\n%s", script, err, output)
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			f.t.Errorf("%s\ndid not print %q:\n%s", script, text, output)
		}
	}
	return output
}

func (f folder) wantFailure(script, text string) {
	f.t.Helper()
	output, err := f.try(script)
	if err == nil || !strings.Contains(output, text) {
		f.t.Errorf("%s\ngave %v, want a failure with %q:\n%s", script, err, text, output)
	}
}

// fromManual is the shell block of the manual that holds a text.
func fromManual(t *testing.T, text string) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/supply-chain.md"), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("the manual has no block with %q", text)
	return ""
}

const packBundle = "tar -cf k8s.tar manifest.json bin/kubelet\n"

func bundleFiles(arch string) map[string]string {
	const manifest = `{"formatVersion": 1, "kubernetesVersion": "v1.34.3", "arch": %q, "source": "upstream",
		"files": [{"path": "bin/kubelet", "size": 3, "sha256": "%x"}]}`
	return map[string]string{"bin/kubelet": "abc", "manifest.json": fmt.Sprintf(manifest, arch, sha256.Sum256([]byte("abc")))}
}

func TestCosignVerifiesABundle(t *testing.T) {
	for _, maker := range []string{"cosign generate-key-pair", "openssl genpkey"} {
		t.Run(maker, func(t *testing.T) {
			f := newFolder(t, bundleFiles("amd64"))
			makeKeys := fromManual(t, maker)
			verify := fromManual(t, "tar -xOf")
			f.want(packBundle+makeKeys+fromManual(t, "bundle sign"), "It is signed with the key in cosign.pub")
			f.want(verify, "Verified OK", "its signature was not checked")
			f.want("cat k8s.tar | slipway bundle verify /dev/stdin", "match their checksums")

			f.wantFailure("printf abd >bin/kubelet\n"+packBundle+verify, "bin/kubelet does not match")
			f.wantFailure("printf abc >bin/kubelet; echo >>manifest.json\n"+packBundle+verify, "failed to verify")
			f.want("slipway bundle sign k8s.tar --key cosign.key\n"+verify, "Verified OK")

			f.wantFailure("rm cosign.key cosign.pub\n"+makeKeys+verify, "failed to verify")
			f.wantFailure("slipway bundle verify k8s.tar --key cosign.pub", "another key")
		})
	}
}

// standInCheckout has the real scripts/dist and a program of one line, which takes seconds to compile for each platform.
func standInCheckout(t *testing.T) folder {
	return newFolder(t, map[string]string{
		"go.mod":              "module slipway\ngo 1.26\n",
		"LICENSE":             "text",
		"cmd/slipway/main.go": "package main\nfunc main() {}\n",
		"scripts/dist":        read(t, "../../scripts/dist"),
		"scripts/package":     "#!/bin/sh\ntouch $3/slipway_$2.deb\n",
	})
}

const dist = "GO_LDFLAGS= VERSION=v1.2.0 SOURCE_DATE_EPOCH=1 RELEASE_TOOL=release scripts/dist "

func TestDist(t *testing.T) {
	const signed = "SIGNING_KEY=cosign.key " + dist + "linux/amd64 linux/arm64 windows/amd64 darwin/arm64\n"
	f := standInCheckout(t)
	f.want(fromManual(t, "cosign generate-key-pair") + signed)

	t.Run("each archive has the Linux programs", func(t *testing.T) {
		for platform, want := range map[string]string{
			"linux-amd64":   "LICENSE slipway slipway-linux-arm64",
			"linux-arm64":   "LICENSE slipway slipway-linux-amd64",
			"darwin-arm64":  "LICENSE slipway slipway-linux-amd64 slipway-linux-arm64",
			"windows-amd64": "LICENSE slipway-linux-amd64 slipway-linux-arm64 slipway.exe",
		} {
			listed := folder{t, f.path}.want(fmt.Sprintf("tar -xzf dist/slipway-v1.2.0-%[1]s.tar.gz; LC_ALL=C ls slipway-v1.2.0-%[1]s", platform))
			if got := strings.Join(strings.Fields(listed), " "); got != want {
				t.Errorf("%s has %s, want %s", platform, got, want)
			}
		}
	})
	t.Run("slipway finds the other architecture's program there", func(t *testing.T) {
		other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
		site := newFolder(t, bundleFiles(other))
		site.want(packBundle + fmt.Sprintf(`mkdir unpacked
			tar -xzf %[1]s/dist/slipway-v1.2.0-linux-%[2]s.tar.gz -C unpacked --strip-components 1
			cp "$(command -v slipway)" unpacked/slipway
			ln -s unpacked/slipway slipway
			./slipway bundle create --source k8s.tar -o with.tar
			tar -xOf with.tar bin/slipway | cmp - %[1]s/dist/slipway-linux-%[3]s`, f.path, runtime.GOARCH, other))
	})
	t.Run("another folder gives the same bytes", func(t *testing.T) {
		standInCheckout(t).want(fmt.Sprintf("umask 077; cp %[1]s/cosign.key .\n%[2]sdiff -r dist %[1]s/dist", f.path, signed))
	})
	t.Run("cosign verifies it", func(t *testing.T) {
		f := folder{t, f.path}
		verify := "cp cosign.pub dist; cd dist\n" + fromManual(t, "SHA256SUMS")
		f.want(verify, "Verified OK", "slipway-v1.2.0-darwin-arm64.tar.gz: OK", "slipway-windows-amd64.exe.cdx.json: OK", "slipway_arm64.deb: OK")
		f.wantFailure("echo >>dist/slipway-linux-amd64\n"+verify, "slipway-linux-amd64: FAILED")
		f.wantFailure("(cd dist; sha256sum slipway* >SHA256SUMS)\n"+verify, "failed to verify")
	})
	t.Run("a key that cannot sign is an error", func(t *testing.T) {
		f := folder{t, f.path}
		f.wantFailure("SIGNING_KEY= "+dist+"linux/amd64", "names no file")
		f.wantFailure("cp cosign.key dist; SIGNING_KEY=dist/cosign.key "+dist+"linux/amd64", "is in dist/")
		f.wantFailure("COSIGN_PASSWORD=wrong SIGNING_KEY=cosign.key "+dist+"linux/amd64", "the password does not open")
		f.want(dist+"windows/amd64; test ! -e dist/SHA256SUMS.sigstore.json", "not signed", "no archives")
	})
}

func TestTheSBOMListsWhatGoSaysIsLinked(t *testing.T) {
	f := newFolder(t, nil)
	listed := f.want(`cp "$(command -v slipway)" program; release sbom program v1.2.0; go version -m program`)
	var document sbom
	if err := json.Unmarshal([]byte(read(t, filepath.Join(f.path, "program.cdx.json"))), &document); err != nil {
		t.Fatal(err)
	}
	want := []string{"stdlib " + strings.TrimPrefix(runtime.Version(), "go")}
	for _, module := range regexp.MustCompile(`(?m)^\tdep\t(\S+)\t(\S+)`).FindAllStringSubmatch(listed, -1) {
		want = append(want, module[1]+" "+module[2])
	}
	var got []string
	for _, library := range document.Components {
		got = append(got, library.Name+" "+library.Version)
	}
	if !slices.Equal(got, want) || len(got) < 50 {
		t.Errorf("got %q, want %q", got, want)
	}
	if sum := f.want("sha256sum program"); document.Metadata.Component.Hashes[0].Content != sum[:64] {
		t.Errorf("the program is %+v, want the checksum %s", document.Metadata.Component, sum)
	}
}
