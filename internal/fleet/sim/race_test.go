//go:build race

package sim

// The race detector makes a run eight times as slow, and finds in a few runs all that it can. `make unit` also runs the whole without it.
func init() { oneIn = 12 }
