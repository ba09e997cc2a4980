package renew

import (
	"slices"

	"slipway/internal/layout"
)

// Advice says what still uses the certificates that Run has replaced.
func (r Renewal) Advice(renewed []string) []string {
	var advice []string
	if slices.Contains(renewed, layout.AdminConf) {
		advice = append(advice, "Copies of admin.conf, such as ~/.kube/config, still hold the old certificate.")
	}
	if !r.Restart && (slices.Contains(renewed, layout.ControllerManagerConf) || slices.Contains(renewed, layout.SchedulerConf)) {
		advice = append(advice, "The controller manager and the scheduler keep their old certificates until they restart: `"+
			r.Options.Program+" certs renew all --restart` sees to that.")
	}
	return advice
}
