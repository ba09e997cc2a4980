package bundle

import (
	"context"
	_ "embed"
	"strings"

	"slipway/internal/toolchain"
)

var (
	//go:embed programs/pause.go.txt
	pauseSource string
	//go:embed programs/coredns.go.txt
	coreDNSSource string
)

// Compile returns the folder that holds a build's programs, in the default cache. Progress may be nil.
func Compile(ctx context.Context, build toolchain.GoBuild, progress func(string)) (string, error) {
	c, err := newCache("", progress)
	if err != nil {
		return "", err
	}
	e := compiled(build)
	return c.path(e), c.ensure(ctx, e)
}

func compiled(build toolchain.GoBuild) entry {
	return entry{
		key:   cacheKey(build.Name+"-"+build.Target(), build.Inputs()),
		doing: strings.TrimSpace("compiling " + build.Name + " " + build.Version),
		fill: func(ctx context.Context, dir string) error {
			return inScratch(dir, func(scratch string) error { return build.Compile(ctx, scratch, dir) })
		},
	}
}
