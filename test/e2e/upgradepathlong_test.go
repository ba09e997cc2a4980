//go:build e2e && long && linux

package e2e

const upgradeFrom, upgradeTo = "1.36.3", "1.37.2"
