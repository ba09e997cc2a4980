package cli

import (
	"cmp"
	"slices"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/workloads"
	"slipway/internal/node/files"
	"slipway/internal/patch"
)

// readFleetInputs reads every file that a Fleet names on this machine. The fleet is nil if there is none, or it has mistakes.
func readFleetInputs(file *config.File) (*inventory.Fleet, finding.List) {
	if file.Fleet == nil {
		return nil, nil
	}
	// Read drops the Settings' status, which the other checks must still see.
	copied := *file
	copied.Settings = nil
	fleet, found := inventory.Read(&copied)
	if fleet == nil {
		return nil, found
	}
	_, ofManifests := workloads.Read(fleet)
	return fleet, slices.Concat(fleet.CheckLogins(), fleet.ReadInputs(), ofManifests)
}

// fleetFindings is componentFindings for a Fleet. Every path outside that document is a host's,
// so the patches and the components' files are those that the fleet would place.
func fleetFindings(file *config.File, fleet *inventory.Fleet, facts config.Facts) (all finding.List) {
	lines := []*inventory.Line{{FleetHost: config.FleetHost{Role: config.ControlPlaneRole}}}
	if fleet != nil {
		lines = fleet.Lines
	}
	type group struct {
		role config.Role
		pool string
	}
	seen := map[group]bool{}
	kubeletVersion := facts.KubeletVersion
	for _, line := range lines {
		if line.Absent() || seen[group{line.Role, line.Pool}] {
			continue
		}
		seen[group{line.Role, line.Pool}] = true
		named := patchesDirOf(file, line.Role)
		dir := cmp.Or(named, files.DefaultPatchesDir)
		set, err := line.Files.WithPool(file, line.Pool, dir)
		if err != nil {
			return finding.From(err)
		}
		facts.Patches = set.OwnPatches(dir)
		all = append(all, patch.Check(facts.Patches)...)
		spec, _ := file.InitSpec(facts) // valueFindings reports its mistakes
		if spec == nil || !forInit(file) || line.Role != config.ControlPlaneRole {
			continue
		}
		kubeletVersion = spec.Release.Kubelet()
		found := specFindings(spec, named != "" && len(line.Files.OwnPatches(dir)) == 0)
		// A file that the fleet does not place may be on the host already.
		found = append(found, check.FlagFiles(spec, set.Over(nil), func(path string) bool { return !set.Has(path) })...)
		for _, f := range found {
			all = append(all, f.At(cmp.Or(set.PlaceOf(f.SetBy), f.SetBy)))
		}
	}
	all = append(all, check.FleetFlags(file, kubeletVersion)...)
	if file.Join != nil {
		join, _ := file.JoinConfig(facts) // valueFindings reports its mistakes
		all = append(all, check.JoinConfig(file, join, kubeletVersion)...)
	}
	return all
}

// patchesDirOf is the folder that the file names for hosts of a role, or "".
func patchesDirOf(file *config.File, role config.Role) string {
	switch {
	case file.Init != nil && role == config.ControlPlaneRole:
		return file.Init.Patches.Dir()
	case file.Join != nil:
		return file.Join.Patches.Dir()
	}
	return ""
}
