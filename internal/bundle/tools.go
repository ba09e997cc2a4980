package bundle

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
)

var (
	//go:embed programs/pause.go.txt
	pauseSource string
	//go:embed programs/coredns.go.txt
	coreDNSSource string
)

// run runs a tool in dir. Its error quotes the end of what the tool printed.
func run(ctx context.Context, dir string, env []string, tool string, args ...string) error {
	if _, err := exec.LookPath(tool); err != nil {
		return finding.Errorf("", "the %s source needs %s, which is not on PATH", Packages, tool).
			Next("install it, or use --source %s", Upstream)
	}
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	// An interrupt lets the tool end its own children and release its locks.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return finding.Errorf("", "`%s %s` failed (%v)", tool, strings.Join(args, " "), err).
		Quoting(lines[max(0, len(lines)-15):]...).
		Next("correct that and run the same command again; finished parts are kept")
}

// inScratch gives work a folder inside the entry that is not kept.
func inScratch(dir string, work func(scratch string) error) error {
	scratch := filepath.Join(dir, "scratch")
	if err := os.Mkdir(scratch, 0o755); err != nil {
		return err
	}
	if err := work(scratch); err != nil {
		return err
	}
	return os.RemoveAll(scratch)
}

// packagedVersions are the Kubernetes releases that conda-forge is known to have, and so those that a sandbox can run.
func packagedVersions() []string { return []string{"v1.31.4", "v1.32.3", "v1.33.4", "v1.34.3"} }

// condaKubernetes holds the named programs from conda-forge's build of Kubernetes.
func condaKubernetes(version string, programs []string) entry {
	number := strings.TrimPrefix(version, "v")
	return entry{
		key:   cacheKey("kubernetes-"+version+"-"+runtime.GOARCH, programs...),
		doing: "downloading Kubernetes " + version + " from conda-forge",
		fill: func(ctx context.Context, dir string) error {
			return inScratch(dir, func(scratch string) error {
				prefix := filepath.Join(scratch, "env")
				err := run(ctx, scratch, nil, "micromamba", "create", "--yes", "--prefix", prefix,
					"--override-channels", "--channel", "conda-forge", "kubernetes-server=="+number, "kubernetes-client=="+number)
				if failed, ok := errors.AsType[finding.Finding](err); ok && !slices.Contains(packagedVersions(), version) {
					return failed.Next("conda-forge is known to have %s; for other versions use --source %s", strings.Join(packagedVersions(), ", "), Upstream)
				}
				if err != nil {
					return err
				}
				for _, program := range programs {
					if err := os.Rename(filepath.Join(prefix, "bin", program), filepath.Join(dir, program)); err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
}

// goProgram is a program that is compiled here.
type goProgram struct {
	name string
	// module and version are empty for a program that needs only the standard library.
	module, version string
	// main is the source of the main package, or empty to build the module's own.
	main string
}

func (p goProgram) entry() entry {
	return entry{
		key:   cacheKey(p.name+"-"+runtime.GOARCH, p.module, p.version, p.main),
		doing: strings.TrimSpace("compiling " + p.name + " " + p.version),
		fill: func(ctx context.Context, dir string) error {
			return inScratch(dir, func(scratch string) error { return p.build(ctx, scratch, filepath.Join(dir, p.name)) })
		},
	}
}

func (p goProgram) build(ctx context.Context, dir, output string) error {
	goMod, target := "module "+p.name+"\n\ngo 1.26.0\n", p.module
	if p.module != "" {
		goMod += fmt.Sprintf("\nrequire %s %s\n", p.module, p.version)
	}
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte(goMod), 0o644); err != nil {
		return err
	}
	if p.main != "" {
		target = "."
		if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(p.main), 0o644); err != nil {
			return err
		}
	}
	env := []string{"CGO_ENABLED=0", "GOWORK=off", "GOOS=linux", "GOARCH=" + runtime.GOARCH}
	// With -mod=mod, go fetches only the modules that the program imports.
	return run(ctx, dir, env, "go", "build", "-mod=mod", "-buildvcs=false", "-ldflags=-s -w", "-o", output, target)
}
