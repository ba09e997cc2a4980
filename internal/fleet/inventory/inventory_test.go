package inventory

import (
	"testing"

	"slipway/internal/config"
)

func TestOnlyANamedLineKeepsItsKeyAtAnotherAddress(t *testing.T) {
	fleet := &Fleet{File: &config.File{Name: "fleet.yaml"}}
	identity := func(name, address string) string {
		return fleet.identityOf(&Line{FleetHost: config.FleetHost{Name: name, Address: address, Role: config.WorkerRole}})
	}
	own := identity("w1", "192.0.2.1")
	if own == "" || own != identity("w1", "192.0.2.2") || own == identity("w2", "192.0.2.1") {
		t.Errorf("the identity %q does not go by the name", own)
	}
	if unnamed := identity("", "192.0.2.1"); unnamed != "" {
		t.Errorf("a line without a name has the identity %q", unnamed)
	}
}
