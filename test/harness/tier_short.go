//go:build !long

package harness

// Long reports that the long tier is running.
const Long = false
