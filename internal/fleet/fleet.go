// Package fleet brings a whole cluster up to one file. It looks at every host over SSH, makes one plan from
// what it finds, and carries that out by running slipway on the hosts. It keeps no state of its own,
// so the run after an interrupted one plans what is left.
package fleet

import (
	"slipway/internal/finding"
	"slipway/internal/op/apply"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

// Options are the choices that are not part of the file.
type Options struct {
	// DryRun stops at the plan.
	DryRun bool
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	Edits   apply.EditPolicy
	// Rehearse tries the control plane's changes on a copy first.
	Rehearse bool
	// Hosts and Pools, if either is set, limit a run to these hosts, by address or name, and to the hosts of these pools.
	Hosts, Pools []string
	Dialer       *remote.Dialer
	// Operator says who is at work, to anyone else who tries.
	Operator string
	// Report is told of each host's progress and warnings, from many goroutines. A "step" event ends a piece of work.
	Report func(ui.Event)
	// Review is shown each plan that has steps. An error stops the run.
	Review func(Plan) error
}

// Result is what a run did, or in a dry run would do.
type Result struct {
	KubernetesVersion string `json:"kubernetesVersion"`
	// Trial is the version of the programs that emulate KubernetesVersion.
	Trial string `json:"trial,omitempty"`
	// Path lists the versions of an upgrade across several minors.
	Path    []string `json:"path,omitempty"`
	Steps   []Step   `json:"steps"`
	Applied bool     `json:"applied"`
	// HandEdits reports edits that the plan would lose, and at which apply therefore stops.
	HandEdits bool `json:"handEdits,omitempty"`
	// Left counts the steps that --hosts and --pool have kept for a later run.
	Left int `json:"left,omitempty"`
	// Kubeconfig is the administrator's, on this machine.
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

// run is one command at work on a fleet.
type run struct {
	Options
	state
	// said holds the warnings so far: preflight finds each once before the plan, and again on the way.
	said          warnings
	inputsRead    bool
	textForHosts  []byte
	unreadBundles finding.List
	locks         *locks
	// pathShown is set once the operator has seen an upgrade's whole path.
	pathShown bool
}
