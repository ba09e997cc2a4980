package upgrade

import (
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
)

// RenewalStep renews an etcd host's certificates in an upgrade, as each control plane does its own. Many clusters rely on that alone.
func (p *Planner) RenewalStep(*survey.Host) engine.Step {
	settings, _ := p.fleet.Fleet.File.UpgradeConfig() // the file has been checked
	renews := settings.Apply.CertificateRenewal == nil || *settings.Apply.CertificateRenewal
	if !renews || !p.StoresVersion() || p.holdsBack() {
		return engine.Step{}
	}
	return engine.NewStep("renew", "renew its certificates").Doing(engine.Perform(agent.Renew{}))
}
