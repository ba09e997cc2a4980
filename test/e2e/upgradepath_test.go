//go:build e2e && !long && linux

package e2e

// CI has time to compile one Kubernetes, so it upgrades between the newest two that need no compiling.
const upgradeFrom, upgradeTo = "1.33.4", "1.34.3"
