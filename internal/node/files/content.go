package files

import (
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/userfile"
)

// CheckContent judges the files that a new control plane's flags name, as far as the host has them.
// One that is missing passes: another static pod may make it while the API server retries.
func CheckContent(spec *config.Spec) finding.List {
	if !spec.ControlPlane {
		return nil
	}
	return check.FlagFiles(spec, userfile.ReadList, func(file string) bool { return Managed(spec, file) || !host.Exists(file) })
}
