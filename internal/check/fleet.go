package check

import (
	"fmt"
	"maps"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// FleetFlags checks the kubelet flags of a fleet's pools and hosts. Without a version, what depends on it is only a warning.
func FleetFlags(file *config.File, version string) (found finding.List) {
	if file.Fleet == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(file.Fleet.Pools)) {
		found = append(found, kubeletArgs(file, config.FleetKind, "pools["+name+"].kubeletExtraArgs", file.Fleet.Pools[name].KubeletExtraArgs, version)...)
	}
	for i, h := range file.Fleet.Hosts {
		found = append(found, kubeletArgs(file, config.FleetKind, fmt.Sprintf("hosts[%d].kubeletExtraArgs", i), h.KubeletExtraArgs, version)...)
	}
	return found
}
