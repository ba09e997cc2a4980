package harness

import (
	"slices"
	"strings"

	"slipway/internal/bundle"
)

// Versions are the Kubernetes releases that this tier runs, oldest first, such as "1.37.2".
// CI has time to compile only the newest, so it leaves out the others that need compiling.
func Versions() []string {
	all := bundle.PackagedVersions()
	var versions []string
	for i, version := range all {
		if Long || i <= slices.Index(all, bundle.NewestPrebuilt) || i == len(all)-1 {
			versions = append(versions, strings.TrimPrefix(version, "v"))
		}
	}
	return versions
}
