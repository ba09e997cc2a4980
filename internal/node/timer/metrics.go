package timer

import (
	"context"
	"path"

	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// The unit that keeps a node's gauges, and its hidden command.
const (
	MetricsUnit    = "slipway-metrics"
	MetricsCommand = "write-metrics"
)

// MetricsRecord has the folder of the gauges, so that they can be removed from it when the Settings change. Its name has the format's version.
func MetricsRecord(l layout.Layout) string { return l.StateDir() + "/metrics-directory.v1" }

// MetricsFile is where the gauges are in that folder.
func MetricsFile(dir string) string { return path.Join(dir, "slipway.prom") }

func metricsService(program string) service {
	return service{
		name:        MetricsUnit,
		description: "Write slipway's gauges for the node exporter",
		command:     []string{program, MetricsCommand},
		timing:      "OnActiveSec=5s\nOnUnitActiveSec=1min\nAccuracySec=1s",
		onWorkers:   true,
		onEtcdHosts: true,
	}
}

// planMetricsFolder notes the folder, which is "" for none. It removes the gauges from an earlier one, where they would go stale.
func planMetricsFolder(v plan.View, l layout.Layout, dir string) (changes []plan.Change) {
	old, _ := v.ReadFile(MetricsRecord(l)) // most nodes have none
	if string(old) == dir {
		return nil
	}
	if len(old) > 0 {
		stop := plan.Action{Do: func(ctx context.Context) error {
			_, _ = host.Systemctl(ctx, "stop", MetricsUnit+".timer", MetricsUnit+".service") // they may be gone already
			return nil
		}}
		changes = append(changes, stop, plan.File{Path: MetricsFile(string(old)), Remove: true})
	}
	if dir == "" {
		return append(changes, plan.File{Path: MetricsRecord(l), Remove: true})
	}
	return append(changes, plan.File{Path: MetricsRecord(l), Content: []byte(dir), Mode: 0o644, Owes: []string{MetricsUnit}})
}

// Installed names the services that this host has.
func Installed() (names []string) {
	for _, s := range installed() {
		names = append(names, s.name)
	}
	return names
}

// State is that of one of this host's services.
type State struct {
	Name string
	// Failed is also set for a service that systemd does not keep going, such as one that exits again and again.
	Failed bool
}

// States runs nothing.
func States(ctx context.Context) (states []State, err error) {
	for _, s := range installed() {
		unit, err := host.ServiceNamed(s.name + ".service")
		if err != nil {
			return states, err
		}
		status, err := unit.Status(ctx)
		if err != nil {
			return states, err
		}
		states = append(states, State{s.name, status.Failed || !s.keptGoing(ctx)})
	}
	return states, nil
}
