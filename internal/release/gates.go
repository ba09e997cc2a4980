package release

// Gate is one of kubeadm's feature gates in this release.
type Gate struct {
	Default bool
	// Locked gates accept only their default.
	Locked bool
}

func (r Release) stage(gate gateRow) stage {
	if since(r.kubeadm, newestMinor, 0) {
		return gate.stages[len(gate.stages)-1]
	}
	return gate.stages[r.kubeadm.Minor()-oldestMinor]
}

// FeatureGates returns the gates that a config may name.
func (r Release) FeatureGates() map[string]Gate {
	gates := map[string]Gate{}
	for _, gate := range gateRows() {
		if s := r.stage(gate); s == off || s == on || s == locked {
			gates[gate.name] = Gate{Default: s != off, Locked: s == locked}
		}
	}
	return gates
}

// GateEnabled reports whether a gate's feature is in effect, given the user's settings.
// A gate that graduated and was then removed stays on.
func (r Release) GateEnabled(name string, set map[string]bool) bool {
	for _, gate := range gateRows() {
		if gate.name != name {
			continue
		}
		s := r.stage(gate)
		if value, ok := set[name]; ok && (s == off || s == on) {
			return value
		}
		return s == on || s == locked || s == builtIn
	}
	return false
}

// IsKubeadmGate reports whether any supported kubeadm release has the gate.
func IsKubeadmGate(name string) bool {
	for _, gate := range gateRows() {
		if gate.name == name {
			return true
		}
	}
	return false
}
