package cli

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/platform"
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
	_, ofPlatform := platform.Read(fleet)
	return fleet, slices.Concat(fleet.CheckLogins(), fleet.ReadInputs(), ofPlatform)
}

// fleetFindings is componentFindings for a Fleet. Every path outside that document is a host's,
// so the patches and the components' files are those that the fleet would place.
func fleetFindings(file *config.File, fleet *inventory.Fleet, facts config.Facts) (all finding.List) {
	lines := []*inventory.Line{{FleetHost: config.FleetHost{Role: config.ControlPlaneRole}}}
	if fleet != nil {
		lines = fleet.Lines
	}
	type group struct {
		role              config.Role
		pool, kubeletArgs string
	}
	seen := map[group]bool{}
	kubeletVersion := facts.KubeletVersion
	for _, line := range lines {
		own := group{line.Role, line.Pool, fmt.Sprint(line.KubeletExtraArgs, line.Kubelet)}
		if line.Absent() || seen[own] {
			continue
		}
		seen[own] = true
		named := patchesDirOf(file, line.Role)
		dir := cmp.Or(named, files.DefaultPatchesDir)
		set, err := line.Files.WithPool(file, line.FleetHost, dir)
		if err != nil {
			return finding.From(err)
		}
		facts.Patches = set.OwnPatches(dir)
		all = append(all, patch.Check(facts.Patches)...)
		spec, _ := file.InitSpec(facts) // valueFindings reports its mistakes
		// Without a document, the settings are the cluster's stored ones, which cannot be read here.
		if spec == nil || !forInit(file) && file.Kubelet == nil {
			continue
		}
		spec.ControlPlane = line.Role == config.ControlPlaneRole
		if line.Etcd() {
			spec = spec.OnEtcdHost()
		}
		kubeletVersion = spec.Release.Kubelet()
		found := specFindings(spec, line.KubeletExtraArgs, named != "" && len(line.Files.OwnPatches(dir)) == 0)
		// A file that the fleet does not place may be on the host already.
		found = append(found, check.FlagFiles(spec, set.Over(nil), func(name string) bool { return !set.Has(name) })...)
		for _, f := range found {
			all = append(all, f.At(placeInFleet(f, line, set, dir)))
		}
	}
	all = append(all, check.FleetFlags(file, kubeletVersion)...)
	if file.Join != nil {
		join, _ := file.JoinConfig(facts) // valueFindings reports its mistakes
		all = append(all, check.JoinConfig(file, join, kubeletVersion)...)
	}
	return all
}

// placeInFleet points to the Fleet's own line, where a finding names a file that it places or a host's flag.
func placeInFleet(f finding.Finding, line *inventory.Line, set files.Set, patchesDir string) string {
	poolPatch := path.Join(patchesDir, files.PoolPatch)
	switch {
	case strings.HasPrefix(f.SetBy, poolPatch+":"):
		return set.PlaceOf(poolPatch)
	case f.SetBy == "" && f.Name == check.ClashCheck:
		return line.Place
	}
	return cmp.Or(set.PlaceOf(f.SetBy), f.SetBy)
}

// patchesDirOf is the folder that the file names for hosts of a role, or "".
func patchesDirOf(file *config.File, role config.Role) string {
	switch {
	case role == config.EtcdRole:
		return file.RoleDocument(role).Patches.Dir()
	case file.Init != nil && role == config.ControlPlaneRole:
		return file.Init.Patches.Dir()
	case file.Join != nil:
		return file.Join.Patches.Dir()
	}
	return ""
}
