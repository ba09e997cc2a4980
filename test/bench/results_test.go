//go:build e2e && bench && linux

package bench

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// figure is one thing that is measured for both tools.
type figure struct {
	name, unit string
	samples    map[string][]float64
}

func newFigure(name, unit string) *figure {
	return &figure{name: name, unit: unit, samples: map[string][]float64{}}
}

func (f *figure) add(tool string, value float64) { f.samples[tool] = append(f.samples[tool], value) }

func (f *figure) median(tool string) float64 {
	sorted := slices.Sorted(slices.Values(f.samples[tool]))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func (f *figure) describe(tool string) string {
	samples := f.samples[tool]
	if len(samples) == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f %s (%.1f-%.1f, n=%d)", f.median(tool), f.unit, slices.Min(samples), slices.Max(samples), len(samples))
}

func (f *figure) ratio() string {
	if len(f.samples[kubeadm]) == 0 || len(f.samples[slipway]) == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f", f.median(slipway)/f.median(kubeadm))
}

func printFigures(to io.Writer, figures ...*figure) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\nMedian (range, runs)\tkubeadm\tslipway\tRatio")
	for _, f := range figures {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", f.name, f.describe(kubeadm), f.describe(slipway), f.ratio())
	}
	return table.Flush()
}
