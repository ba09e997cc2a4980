package install

import (
	"context"

	"slipway/internal/bundle"
	"slipway/internal/finding"
)

// CheckStandIns refuses a bundle of stand-ins for a host that is no sandbox's. Its images bear the official names, so nothing would show the mistake later.
func CheckStandIns(m bundle.Manifest, inSandbox bool) finding.List {
	const name = "SandboxBundle"
	if !m.SandboxOnly || inSandbox {
		return nil
	}
	refusal := finding.Errorf(name, "the bundle's images are stand-ins for the released ones, and this host is not in a sandbox").
		Next("create a bundle with `slipway bundle create --source %s`; on a machine that is only for tests, add --ignore-preflight-errors=%s", bundle.Upstream, name)
	return finding.List{refusal}
}

// OtherImages names the bundle's images under whose names the host's runtime has other content.
func OtherImages(ctx context.Context, from *bundle.Bundle, want Want) []string {
	i := &installer{Options: Options{Want: want}, bundle: from}
	if err := i.findRuntime(); err != nil {
		return nil // several runtimes have other checks to report them
	}
	return i.otherImages(ctx)
}

func (i *installer) otherImages(ctx context.Context) []string {
	var names []string
	for _, file := range i.imageFiles() {
		for _, name := range file.Images {
			id, _ := i.runtime.ImageID(ctx, name) // a runtime that is down has other checks to report it
			if id != "" && !file.IsImage(id) {
				names = append(names, name)
			}
		}
	}
	return names
}

// CanAddImage reports an image that the runtime lacks, on a host that has ctr to import it with.
func CanAddImage(ctx context.Context, name string) bool {
	i := new(installer)
	id, err := hostRuntime{find: i.find}.ImageID(ctx, name)
	return err == nil && id == "" && i.find("ctr") != ""
}
