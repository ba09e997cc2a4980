package rootfs

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"slipway/internal/toolchain"
)

// Debian is the folder of unpacked packages.
type Debian struct{ Dir, Arch string }

// find returns the real file behind a program's or a library's name.
func (r Debian) find(name string) (string, error) {
	for _, dir := range []string{"usr/lib/" + toolchain.Multiarch(r.Arch), "lib/" + toolchain.Multiarch(r.Arch), "usr/sbin", "sbin", "usr/bin", "bin"} {
		file := filepath.Join(r.Dir, dir, name)
		// An absolute link means a file in this folder, not one of the machine.
		if target, err := os.Readlink(file); err == nil && filepath.IsAbs(target) {
			file = filepath.Join(r.Dir, target)
		}
		if _, err := os.Stat(file); err == nil {
			return file, nil
		}
	}
	return "", fmt.Errorf("%s is in none of the Debian packages in %s", name, r.Dir)
}

// Add puts a program or a library in the tree, with its loader and the libraries that it links.
func (r Debian) Add(t Tree, at, file string) error {
	if _, done := t[at]; done {
		return nil
	}
	t[at] = Node{CopyOf: file}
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
		needed = append(needed, path.Join("usr/lib", toolchain.Multiarch(r.Arch), library))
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
	return r.AddNamed(t, needed...)
}

// AddNamed fills each path with the packaged file of the same base name.
func (r Debian) AddNamed(t Tree, paths ...string) error {
	for _, at := range paths {
		file, err := r.find(path.Base(at))
		if err != nil {
			return err
		}
		if err := r.Add(t, at, file); err != nil {
			return err
		}
	}
	return nil
}

// Shell is the layer that all images share: busybox and its commands. Only this machine's own busybox can be run to list them.
func (r Debian) Shell(ctx context.Context, native Debian) (Tree, error) {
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
	t := Tree{"tmp": {}}
	for command := range strings.FieldsSeq(string(commands)) {
		t["bin/"+command] = Node{LinkTo: "busybox"}
	}
	t["bin/busybox"] = Node{CopyOf: busybox}
	return t, nil
}

// AddPacketFilters adds the programs that kube-proxy runs.
func (r Debian) AddPacketFilters(t Tree) error {
	if err := r.AddNamed(t, ProgramDir+"nft", ProgramDir+"conntrack", ProgramDir+"xtables-nft-multi"); err != nil {
		return err
	}
	// Without this list nft prints "6" for "tcp". A kube-proxy that restarts then takes each Service for a stale one, and deletes it.
	const protocols = "etc/protocols"
	t[protocols] = Node{CopyOf: filepath.Join(r.Dir, protocols)}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			t[ProgramDir+family+suffix] = Node{LinkTo: "xtables-nft-multi"}
		}
	}
	// iptables loads its matches at run time, and they link libraries of their own.
	dir := path.Join("usr/lib", toolchain.Multiarch(r.Arch), "xtables")
	extensions, err := os.ReadDir(filepath.Join(r.Dir, dir))
	if err != nil {
		return err
	}
	for _, extension := range extensions {
		if err := r.Add(t, path.Join(dir, extension.Name()), filepath.Join(r.Dir, dir, extension.Name())); err != nil {
			return err
		}
	}
	return nil
}
