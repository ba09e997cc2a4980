package engine

import (
	"slices"
	"testing"
)

// GuardNames lists the guards.
func GuardNames() []string {
	var names []string
	for _, g := range guards {
		names = append(names, g.name)
	}
	return names
}

// RemoveGuard takes one out until the test ends. No other test may run meanwhile.
func RemoveGuard(t *testing.T, name string) {
	all := guards
	t.Cleanup(func() { guards = all })
	guards = slices.DeleteFunc(slices.Clone(all), func(g guard) bool { return g.name == name })
}
