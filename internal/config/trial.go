package config

import (
	"slipway/internal/finding"
)

// Trial is a control plane that runs the programs of the next minor, which emulate the cluster's version.
// That version stays the stored one, so everything but the images of three components follows it.
type Trial struct {
	// KubernetesVersion is that of the programs.
	KubernetesVersion string `json:"kubernetesVersion"`
	// Finalizing is set before the first API server stops emulating. From then on there is no way back.
	Finalizing bool `json:"finalizing,omitempty"`
}

// TrialFinding names what is said of a trial.
const TrialFinding = "Trial"

// Programs is the version of the API server, the controller manager and the scheduler.
func (s *Spec) Programs() string {
	if s.Settings.Trial != nil {
		return s.Settings.Trial.KubernetesVersion
	}
	return s.Release.Kubernetes()
}

// TrialNotice is empty unless the cluster is on trial.
func (s *Spec) TrialNotice() finding.List {
	switch trial := s.Settings.Trial; {
	case trial == nil:
		return nil
	case trial.Finalizing:
		return finding.List{finding.Warnf(TrialFinding, "the trial of %s is being finalized, and can no longer be reverted", trial.KubernetesVersion).
			Next("finish with `slipway upgrade finalize`, or with the fleet's apply")}
	}
	return finding.List{finding.Warnf(TrialFinding, "the control plane runs %s on trial, emulating %s; that tries the new programs, but not their new defaults, features and APIs", s.Programs(), s.Release.Minor()).
		Next("end it with `slipway upgrade finalize` or `slipway upgrade revert`; in a fleet's file, remove rollout.reversible or name %s again", s.Release.Kubernetes())}
}
