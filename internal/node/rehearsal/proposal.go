package rehearsal

import (
	"slipway/internal/config"
	"slipway/internal/patch"
	"slipway/internal/plan"
	"slipway/internal/redact"
)

// Proposal is a node as a file that is not applied yet would leave it. An upgrade can be rehearsed on top of it.
type Proposal struct {
	// Stored is the config that the cluster would store.
	Stored  config.Stored
	Patches []patch.File
	// Files shows the node's files after the change.
	Files plan.View
	// Secrets knows those of the new config and files.
	Secrets *redact.Redactor
}
