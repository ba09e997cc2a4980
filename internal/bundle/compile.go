package bundle

import (
	"context"
	_ "embed"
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

var (
	//go:embed programs/pause.go.txt
	pauseSource string
	//go:embed programs/coredns.go.txt
	coreDNSSource string
)

const moduleCacheName = "module-cache"

// goBuild is programs that are compiled here, in a module that is then thrown away with all that it downloaded.
type goBuild struct {
	name string
	// module and version are empty for a program that needs only the standard library.
	module, version string
	// commands are the module's main packages, relative to it. Each program is named after its folder.
	// With none there is one program, called name: main if that is set, or else the module's root.
	commands []string
	main     string
	tags     string
	// variables are set by the linker, each as PACKAGE.NAME=VALUE.
	variables []string
	// siblings is the release of the modules that this one replaces with folders of its repository.
	siblings string
	// library is the Debian package of a C library to link statically, and link is its linker flag.
	library, link string
	// without are packages of the module that are built empty, so that what they import is not needed.
	without []string
}

func (b goBuild) entry() entry {
	return entry{
		key:   cacheKey(b.name+"-"+runtime.GOARCH, fmt.Sprintf("%q", b)),
		doing: strings.TrimSpace("compiling " + b.name + " " + b.version),
		fill: func(ctx context.Context, dir string) error {
			return inScratch(dir, func(scratch string) error { return b.build(ctx, scratch, dir) })
		},
	}
}

func (b goBuild) build(ctx context.Context, scratch, dir string) error {
	module := filepath.Join(scratch, "module")
	env := []string{
		"CGO_ENABLED=0", "GOWORK=off", "GOOS=linux", "GOARCH=" + runtime.GOARCH, "GOMODCACHE=" + filepath.Join(scratch, moduleCacheName),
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
	for _, variable := range b.variables {
		linker += " -X " + variable
	}
	if b.library != "" {
		root := filepath.Join(scratch, "library")
		if err := unpackDebian(ctx, []string{"download", b.library}, scratch, root); err != nil {
			return err
		}
		// These flags say all that pkg-config would.
		env = append(env, "CGO_ENABLED=1", "PKG_CONFIG=true", "CPATH="+filepath.Join(root, "usr/include"),
			"LIBRARY_PATH="+filepath.Join(root, "usr/lib", multiarch()), "CGO_LDFLAGS="+b.link)
		linker += " -linkmode=external -extldflags=-static"
	}
	output, targets := b.targets(dir)
	if _, err := run(ctx, module, env, "go", slices.Concat([]string{"list", "-deps", "-tags=" + b.tags}, targets)...); err != nil {
		return err
	}
	// Downloads overlap, but compilers take turns: side by side, each would compile the packages that they share.
	unlock, err := lock.InCache(ctx, filepath.Join(filepath.Dir(dir), ".compiler.lock"), lock.Forever)
	if err != nil {
		return err
	}
	defer unlock()
	// The linker drops the debugging data, so the compiler need not make it.
	_, err = run(ctx, module, env, "go", slices.Concat([]string{"build", "-gcflags=all=-dwarf=false", "-tags=" + b.tags, linker, "-o", output}, targets)...)
	return err
}

// emptyPackages changes only this build's own copy of the module.
func (b goBuild) emptyPackages(ctx context.Context, dir string, env []string) error {
	if b.without == nil {
		return nil
	}
	if _, err := run(ctx, dir, env, "go", "mod", "download", b.module); err != nil {
		return err
	}
	source, err := run(ctx, dir, env, "go", "list", "-m", "-f", "{{.Dir}}", b.module)
	if err != nil {
		return err
	}
	for _, name := range b.without {
		folder := filepath.Join(strings.TrimSpace(source), name)
		if err := errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o755),
			os.WriteFile(filepath.Join(folder, "empty.go"), []byte("package "+filepath.Base(name)+"\n"), 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func (b goBuild) targets(dir string) (output string, packages []string) {
	switch {
	case b.main != "":
		return filepath.Join(dir, b.name), []string{"."}
	case len(b.commands) == 0:
		return filepath.Join(dir, b.name), []string{b.module}
	}
	for _, command := range b.commands {
		packages = append(packages, b.module+"/"+command)
	}
	return dir, packages
}

func (b goBuild) writeModule(ctx context.Context, dir string, env []string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	goMod := "module " + b.name + "\n\ngo 1.26.0\n"
	if b.module != "" {
		goMod += fmt.Sprintf("\nrequire %s %s\n", b.module, b.version)
	}
	if b.siblings != "" {
		replaced, err := b.replacedModules(ctx, dir, env)
		if err != nil {
			return err
		}
		for _, module := range replaced {
			goMod += fmt.Sprintf("replace %s => %[1]s %s\n", module, b.siblings)
		}
	}
	if b.main != "" {
		if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(b.main), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "go.mod"), []byte(goMod), 0o644)
}

func (b goBuild) replacedModules(ctx context.Context, dir string, env []string) ([]string, error) {
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module "+b.name+"\n"), 0o644); err != nil {
		return nil, err
	}
	goMod, err := run(ctx, dir, env, "go", "list", "-m", "-f", "{{.GoMod}}", b.module+"@"+b.version)
	if err != nil {
		return nil, err
	}
	described, err := run(ctx, dir, env, "go", "mod", "edit", "-json", strings.TrimSpace(goMod))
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
