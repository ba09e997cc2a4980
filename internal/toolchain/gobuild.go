package toolchain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"slipway/internal/lock"
)

// ModuleCacheName is the folder in a build's scratch that holds its downloads.
const ModuleCacheName = "module-cache"

// GoBuild is programs for Linux that are compiled here, in a module that is then thrown away with all that it downloaded.
type GoBuild struct {
	Name string
	// Module and Version are empty for a program that needs only the standard library.
	Module, Version string
	// Commands are the module's main packages, relative to it. Each program is named after its folder.
	// With no commands, tests or tools there is one program, called Name: Main if that is set, or else the module's root.
	Commands []string
	// Tests are packages of the module whose tests become programs, each called FOLDER.test.
	Tests []string
	// Tools are main packages, by their whole paths, of modules that this one requires. They are built at the versions that it picks.
	Tools []string
	// Main is the source of a main package.
	Main string
	Tags string
	// Variables are set by the linker, each as PACKAGE.NAME=VALUE.
	Variables []string
	// Siblings is the release of the modules that this one replaces with folders of its repository.
	Siblings string
	// Library is the Debian package of a C library to link statically, and Link is its linker flag.
	Library, Link string
	// Without are packages of the module that are built empty, so that what they import is not needed.
	Without []string
	// Arch is a Go architecture name. The default is this machine's, which is the only one for a build with a Library.
	Arch string
}

// Target is the architecture of the programs.
func (b GoBuild) Target() string { return cmp.Or(b.Arch, runtime.GOARCH) }

// Inputs is all that decides the programs, but for Target. Caches are keyed by it, so a new field may show only where it is set.
func (b GoBuild) Inputs() string {
	inputs := fmt.Sprintf("{%q %q %q %q %q %q %q %q %q %q %q}",
		b.Name, b.Module, b.Version, b.Commands, b.Main, b.Tags, b.Variables, b.Siblings, b.Library, b.Link, b.Without)
	if len(b.Tests) > 0 {
		inputs += fmt.Sprintf(" tests %q", b.Tests)
	}
	if len(b.Tools) > 0 {
		inputs += fmt.Sprintf(" tools %q", b.Tools)
	}
	return inputs
}

// Compile puts the programs in dir. Builds whose dirs share a parent take turns. The caller removes scratch afterwards.
func (b GoBuild) Compile(ctx context.Context, scratch, dir string) error {
	if b.Library != "" && b.Target() != runtime.GOARCH {
		return fmt.Errorf("%s links %s, so it cannot be compiled for %s on %s", b.Name, b.Library, b.Target(), runtime.GOARCH)
	}
	module := filepath.Join(scratch, "module")
	env := []string{
		"CGO_ENABLED=0", "GOWORK=off", "GOOS=linux", "GOARCH=" + b.Target(),
		"GOMODCACHE=" + filepath.Join(scratch, ModuleCacheName),
		// With -mod=mod, go fetches only the modules that the programs import.
		"GOFLAGS=-mod=mod -modcacherw -buildvcs=false -trimpath",
		// The compiler otherwise spends much of its time collecting garbage.
		"GOGC=400", "GOMEMLIMIT=2GiB",
	}
	if err := b.writeModule(ctx, module, env); err != nil {
		return err
	}
	if err := b.emptyPackages(ctx, module, env); err != nil {
		return err
	}
	linker := "-ldflags=-s -w"
	for _, variable := range b.Variables {
		linker += " -X " + variable
	}
	if b.Library != "" {
		root := filepath.Join(scratch, "library")
		if err := UnpackDebian(ctx, b.Target(), []string{"download", b.Library}, scratch, root); err != nil {
			return err
		}
		// These flags say all that pkg-config would.
		env = append(env, "CGO_ENABLED=1", "PKG_CONFIG=true", "CPATH="+filepath.Join(root, "usr/include"),
			"LIBRARY_PATH="+filepath.Join(root, "usr/lib", Multiarch(b.Target())), "CGO_LDFLAGS="+b.Link)
		linker += " -linkmode=external -extldflags=-static"
	}
	output, programs := b.programs(dir)
	tests := b.inModule(b.Tests)
	flags := []string{"-tags=" + b.Tags}
	if err := download(ctx, module, env, flags, programs); err != nil {
		return err
	}
	if err := download(ctx, module, env, append(flags, "-test"), tests); err != nil {
		return err
	}
	// Downloads overlap, but compilers take turns: side by side, each would compile the packages that they share.
	unlock, err := lock.InCache(ctx, filepath.Join(filepath.Dir(dir), ".compiler.lock"), lock.Forever)
	if err != nil {
		return err
	}
	defer unlock()
	// The linker drops the debugging data, so the compiler need not make it.
	flags = append(flags, "-gcflags=all=-dwarf=false", linker)
	if len(tests) > 0 {
		if _, err := Run(ctx, module, env, "go", slices.Concat([]string{"test", "-c", "-vet=off", "-o", dir + "/"}, flags, tests)...); err != nil {
			return err
		}
	}
	if len(programs) > 0 {
		_, err = Run(ctx, module, env, "go", slices.Concat([]string{"build", "-o", output}, flags, programs)...)
	}
	return err
}

// download fetches the modules that the packages import.
func download(ctx context.Context, dir string, env, flags, packages []string) error {
	if len(packages) == 0 {
		return nil
	}
	_, err := Run(ctx, dir, env, "go", slices.Concat([]string{"list", "-deps"}, flags, packages)...)
	return err
}

// emptyPackages changes only this build's own copy of the module.
func (b GoBuild) emptyPackages(ctx context.Context, dir string, env []string) error {
	if b.Without == nil {
		return nil
	}
	if _, err := Run(ctx, dir, env, "go", "mod", "download", b.Module); err != nil {
		return err
	}
	source, err := Run(ctx, dir, env, "go", "list", "-m", "-f", "{{.Dir}}", b.Module)
	if err != nil {
		return err
	}
	for _, name := range b.Without {
		folder := filepath.Join(strings.TrimSpace(source), name)
		if err := errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o755),
			os.WriteFile(filepath.Join(folder, "empty.go"), []byte("package "+filepath.Base(name)+"\n"), 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func (b GoBuild) programs(dir string) (output string, packages []string) {
	switch {
	case b.Main != "":
		return filepath.Join(dir, b.Name), []string{"."}
	case len(b.Commands)+len(b.Tests)+len(b.Tools) == 0:
		return filepath.Join(dir, b.Name), []string{b.Module}
	}
	return dir, append(b.inModule(b.Commands), b.Tools...)
}

func (b GoBuild) inModule(folders []string) []string {
	var packages []string
	for _, folder := range folders {
		packages = append(packages, b.Module+"/"+folder)
	}
	return packages
}

func (b GoBuild) writeModule(ctx context.Context, dir string, env []string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	goMod := "module " + b.Name + "\n\ngo 1.26.0\n"
	if b.Module != "" {
		goMod += fmt.Sprintf("\nrequire %s %s\n", b.Module, b.Version)
	}
	if b.Siblings != "" {
		replaced, err := b.replacedModules(ctx, dir, env)
		if err != nil {
			return err
		}
		for _, module := range replaced {
			goMod += fmt.Sprintf("replace %s => %[1]s %s\n", module, b.Siblings)
		}
	}
	if b.Main != "" {
		if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(b.Main), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "go.mod"), []byte(goMod), 0o644)
}

func (b GoBuild) replacedModules(ctx context.Context, dir string, env []string) ([]string, error) {
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module "+b.Name+"\n"), 0o644); err != nil {
		return nil, err
	}
	goMod, err := Run(ctx, dir, env, "go", "list", "-m", "-f", "{{.GoMod}}", b.Module+"@"+b.Version)
	if err != nil {
		return nil, err
	}
	described, err := Run(ctx, dir, env, "go", "mod", "edit", "-json", strings.TrimSpace(goMod))
	if err != nil {
		return nil, err
	}
	var parsed struct {
		Replace []struct{ Old struct{ Path string } }
	}
	if err := json.Unmarshal([]byte(described), &parsed); err != nil {
		return nil, err
	}
	var modules []string
	for _, replaced := range parsed.Replace {
		modules = append(modules, replaced.Old.Path)
	}
	return modules, nil
}
