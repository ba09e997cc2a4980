package sim

import (
	"fmt"
	"slices"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kernel"
)

func (f file) policySettings() string {
	if f.byProfile {
		return "profile: hardened\nkubeletServingCertificates: false"
	}
	return fmt.Sprint("networkPolicy: ", f.enforces)
}

func enforcerImage() bundle.File {
	return bundle.File{Path: "images/" + config.PolicyEnforcer + ".tar", Images: []string{config.DefaultPolicyEnforcerImage}}
}

// checkEnforcement is what the kernel says of NetworkPolicy.
func (m *machine) checkEnforcement() finding.List {
	if !m.lacksQueue {
		return nil
	}
	return finding.List{finding.Errorf(kernel.Finding, "the kernel lacks modules for networkPolicy").Next("install the package that has those modules")}
}

// lets reports whether a connection that a policy denies reaches this host's pods.
func (m *machine) lets(d *dataset) bool { return !d.enforcer || m.lacksQueue || m.enforcerFails }

// unenforcedOn names a listed node that does not enforce what the cluster promises, and that a proof could have found. It is "" if there is none.
func (w *world) unenforcedOn(f file) string {
	data := w.newest().data
	blind := slices.ContainsFunc(f.present(), func(name string) bool { return w.named(name).lacksProbeImage })
	for _, name := range f.nodes() {
		if read(data.stored).enforces && w.named(name).lets(data) && data.statuses[name].ready && !blind {
			return name
		}
	}
	return ""
}

// addUnfitWorker lists a host whose kernel cannot enforce, and whose enforcer fails once it can.
func (o *operator) addUnfitWorker() command {
	if w2 := o.w.named("w2"); !w2.joined() {
		w2.lacksQueue, w2.enforcerFails = true, true
	}
	o.file.addSpare("w2")
	return command{verb: applyVerb}
}

// mend clears a fault, and reports whether it was there.
func mend(fault *bool) bool {
	was := *fault
	*fault = false
	return was
}
