package outside

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"slipway/internal/bundle"
)

// OldContainerd is a release from before containerd had static builds. It holds the same programs as the pinned one.
const OldContainerd = "1.6.38"

const cniPlugins = `bandwidth bridge dhcp dummy firewall host-device host-local ipvlan loopback
macvlan portmap ptp sbr static tap tuning vlan vrf`

// Placeholder is served for a program that the packages source lacks, and for each one of OtherArch.
func Placeholder(name, arch string) []byte {
	return fmt.Appendf(nil, "#!/bin/sh\necho 'this is a placeholder for %s on %s' >&2\nexit 1\n", name, arch)
}

// programFor reads one of the bundle's files, such as "bin/runc", or else gives its Placeholder.
func programFor(t testing.TB, from *bundle.Bundle, path, arch string) []byte {
	content, err := os.ReadFile(filepath.Join(from.Dir, path))
	if arch != runtime.GOARCH || os.IsNotExist(err) {
		return Placeholder(filepath.Base(path), arch)
	}
	must(t, err)
	return content
}

func writeFile(t testing.TB, path string, content []byte) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, content, 0o644))
}

// writeAsset writes a file, and returns the line that sha256sum prints for it.
func writeAsset(t testing.TB, path string, content []byte) []byte {
	writeFile(t, path, content)
	return fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(content), filepath.Base(path))
}

// writeKubernetes lays out dl.k8s.io, where a checksum is the bare digest.
func writeKubernetes(t testing.TB, dir string, from *bundle.Bundle) {
	for _, arch := range []string{OtherArch(), runtime.GOARCH} {
		for _, name := range []string{"kubeadm", "kubectl", "kubelet"} {
			path := filepath.Join(dir, "release", from.KubernetesVersion, "bin/linux", arch, name)
			content := programFor(t, from, "bin/"+name, arch)
			writeFile(t, path, content)
			writeFile(t, path+".sha256", fmt.Appendf(nil, "%x", sha256.Sum256(content)))
		}
	}
}

// writeRuntime lays out the releases of containerd, runc and the CNI plugins on GitHub.
func writeRuntime(t testing.TB, dir string, from *bundle.Bundle) {
	asset := func(project, version, name string) string {
		return filepath.Join(dir, project, "releases/download", "v"+version, name)
	}
	versions := from.Runtime
	var runcSums []byte
	for _, arch := range []string{OtherArch(), runtime.GOARCH} {
		containerd := containerdArchive(t, from, arch)
		path := asset("containerd/containerd", versions.Containerd, "containerd-static-"+versions.Containerd+"-linux-"+arch+".tar.gz")
		writeFile(t, path+".sha256sum", writeAsset(t, path, containerd))
		path = asset("containerd/containerd", OldContainerd, "containerd-"+OldContainerd+"-linux-"+arch+".tar.gz")
		writeFile(t, path+".sha256sum", writeAsset(t, path, containerd))

		path = asset("containernetworking/plugins", versions.CNI, "cni-plugins-linux-"+arch+"-v"+versions.CNI+".tgz")
		writeFile(t, path+".sha256", writeAsset(t, path, pluginsArchive(t, from, arch)))

		path = asset("opencontainers/runc", versions.Runc, "runc."+arch)
		runcSums = append(runcSums, writeAsset(t, path, programFor(t, from, "bin/runc", arch))...)
	}
	writeFile(t, asset("opencontainers/runc", versions.Runc, "runc.sha256sum"), fmt.Appendf(nil, clearSigned, runcSums))
}

// clearSigned has the form of a PGP clear signature. No key made it.
const clearSigned = `-----BEGIN PGP SIGNED MESSAGE-----
Hash: SHA256

%s-----BEGIN PGP SIGNATURE-----

VGhpcyBpcyBubyBzaWduYXR1cmUuIEl0IG9ubHkgaGFzIHRoZSBzaGFwZS4gICAg
=AAAA
-----END PGP SIGNATURE-----
`

func containerdArchive(t testing.TB, from *bundle.Bundle, arch string) []byte {
	members := []member{folder("bin/", 0o755)}
	for _, name := range []string{"bin/containerd-stress", "bin/ctr", "bin/containerd-shim-runc-v2", "bin/containerd"} {
		members = append(members, program(name, programFor(t, from, name, arch)))
	}
	return pack(t, members...)
}

func pluginsArchive(t testing.TB, from *bundle.Bundle, arch string) []byte {
	members := []member{folder("./", 0o755), textFile("./LICENSE", "A licence.\n"), textFile("./README.md", "The plugins.\n")}
	for name := range strings.FieldsSeq(cniPlugins) {
		members = append(members, program("./"+name, programFor(t, from, "cni/"+name, arch)))
	}
	return pack(t, members...)
}
