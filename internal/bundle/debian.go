package bundle

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"slipway/internal/toolchain"
)

// debianPackages holds, in root, the packages that images need and all that they depend on.
// They come from this machine's apt sources and are only unpacked: nothing is installed.
func debianPackages(arch string) entry {
	return unpacked(arch, []string{"busybox-static", "conntrack", "haproxy", "iptables", "nftables"})
}

// Debian returns a folder in the default cache that holds the files of these packages, and of all that they depend on.
func Debian(ctx context.Context, packages []string, progress func(string)) (string, error) {
	c, err := newCache("", progress)
	if err != nil {
		return "", err
	}
	e := unpacked(runtime.GOARCH, packages)
	return c.path(e, "root"), c.ensure(ctx, e)
}

func unpacked(arch string, packages []string) entry {
	return entry{
		key:   cacheKey("debian-"+arch, packages...),
		doing: "downloading " + strings.Join(packages, ", ") + " from Debian",
		fill: func(ctx context.Context, dir string) error {
			return inScratch(dir, func(scratch string) error {
				fetch := append([]string{"install", "--download-only", "--no-install-recommends"}, packages...)
				return toolchain.UnpackDebian(ctx, arch, fetch, scratch, filepath.Join(dir, "root"))
			})
		},
	}
}

// debianRunc holds Debian's runc, which links the host's libseccomp.
func debianRunc(arch string) entry {
	return entry{
		key:   cacheKey("debian-runc-" + arch),
		doing: "downloading runc from Debian",
		fill: func(ctx context.Context, dir string) error {
			return inScratch(dir, func(scratch string) error {
				root := filepath.Join(scratch, "root")
				if err := toolchain.UnpackDebian(ctx, arch, []string{"download", "runc"}, scratch, root); err != nil {
					return err
				}
				return os.Rename(filepath.Join(root, "usr/sbin/runc"), filepath.Join(dir, "runc"))
			})
		},
	}
}

// debianRoot is the folder of unpacked packages.
type debianRoot struct{ dir, arch string }

// find returns the real file behind a program's or a library's name.
func (r debianRoot) find(name string) (string, error) {
	for _, dir := range []string{"usr/lib/" + toolchain.Multiarch(r.arch), "lib/" + toolchain.Multiarch(r.arch), "usr/sbin", "sbin", "usr/bin", "bin"} {
		file := filepath.Join(r.dir, dir, name)
		// An absolute link means a file in this folder, not one of the machine.
		if target, err := os.Readlink(file); err == nil && filepath.IsAbs(target) {
			file = filepath.Join(r.dir, target)
		}
		if _, err := os.Stat(file); err == nil {
			return file, nil
		}
	}
	return "", fmt.Errorf("%s is in none of the Debian packages in %s", name, r.dir)
}

// add puts a program or a library in the tree, with its loader and the libraries that it links.
func (r debianRoot) add(t tree, at, file string) error {
	if _, done := t[at]; done {
		return nil
	}
	t[at] = treeNode{copyOf: file}
	program, err := elf.Open(file)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	defer program.Close()
	// Section 0 is unused by definition. In conda-forge's programs it holds stray bytes that look like the dynamic section.
	if len(program.Sections) > 0 {
		program.Sections[0].Type = elf.SHT_NULL
	}
	libraries, err := program.ImportedLibraries()
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	var needed []string
	for _, library := range libraries {
		needed = append(needed, path.Join("usr/lib", toolchain.Multiarch(r.arch), library))
	}
	// conda-forge's programs name a loader even when they link no library.
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			loader, err := io.ReadAll(segment.Open())
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			needed = append(needed, strings.Trim(string(loader), "/\x00"))
		}
	}
	return r.addNamed(t, needed...)
}

// addNamed fills each path with the packaged file of the same base name.
func (r debianRoot) addNamed(t tree, paths ...string) error {
	for _, at := range paths {
		file, err := r.find(path.Base(at))
		if err != nil {
			return err
		}
		if err := r.add(t, at, file); err != nil {
			return err
		}
	}
	return nil
}

// shell is the layer that all images share: busybox and its commands. Only this machine's own busybox can be run to list them.
func (r debianRoot) shell(ctx context.Context, native debianRoot) (tree, error) {
	busybox, err := r.find("busybox")
	if err != nil {
		return nil, err
	}
	runnable, err := native.find("busybox")
	if err != nil {
		return nil, err
	}
	commands, err := exec.CommandContext(ctx, runnable, "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --list: %w", runnable, err)
	}
	t := tree{"tmp": {}}
	for command := range strings.FieldsSeq(string(commands)) {
		t["bin/"+command] = treeNode{linkTo: "busybox"}
	}
	t["bin/busybox"] = treeNode{copyOf: busybox}
	return t, nil
}

// addPacketFilters adds the programs that kube-proxy runs.
func (r debianRoot) addPacketFilters(t tree) error {
	if err := r.addNamed(t, programDir+"nft", programDir+"conntrack", programDir+"xtables-nft-multi"); err != nil {
		return err
	}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			t[programDir+family+suffix] = treeNode{linkTo: "xtables-nft-multi"}
		}
	}
	// iptables loads its matches at run time, and they link libraries of their own.
	dir := path.Join("usr/lib", toolchain.Multiarch(r.arch), "xtables")
	extensions, err := os.ReadDir(filepath.Join(r.dir, dir))
	if err != nil {
		return err
	}
	for _, extension := range extensions {
		if err := r.add(t, path.Join(dir, extension.Name()), filepath.Join(r.dir, dir, extension.Name())); err != nil {
			return err
		}
	}
	return nil
}
