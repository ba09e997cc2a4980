package readers

import "slipway/internal/config"

// Backups visits what a control plane's scheduled backups read. settings may be nil.
func (open Open) Backups(settings *config.Backups) {
	if settings != nil {
		open.File(settings.CredentialsFile)
		open.File(settings.CAFile)
	}
}

// Registries visits what a node reads in order to pull images.
func (open Open) Registries(registries map[string]config.Registry) {
	for _, registry := range registries {
		open.File(registry.CredentialsFile)
		open.File(registry.CAFile)
	}
}
