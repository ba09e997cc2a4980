package fleet

import (
	"cmp"
	"fmt"

	"slipway/internal/config"
	"slipway/internal/finding"
	machine "slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
)

// thisMachine is a fleet of one control plane, so that work in stages has one engine, however many hosts there are.
func thisMachine() (*config.File, error) {
	l := machine.Layout()
	if err := machine.Privileged().Err(); err != nil {
		return nil, err
	}
	if restoring, _ := node.Unfinished(l, node.Restore); !restoring && !machine.Exists(l.Manifest(layout.APIServer)) {
		return nil, finding.Errorf("", "this machine is not a control plane").Next("run this on one, or name the fleet's file with -f")
	}
	file, found := config.Load("FILE", fmt.Appendf(nil, "apiVersion: %s\nkind: %s\nhosts: [{address: %q, role: %s}]\n",
		config.SettingsAPIVersion, config.FleetKind, cmp.Or(node.KubeletName(l), "localhost"), config.ControlPlaneRole))
	return file, found.Err()
}
