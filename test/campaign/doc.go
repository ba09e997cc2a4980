// Package campaign runs random operations on a fleet of real hosts, under random faults, through slipway's command line alone.
// It needs root, and has a build tag of its own:
//
//	make campaign SEED=1 MINUTES=30
//	make campaign SEED=1 OPERATIONS=backup,rotate,restore FAULTS=power
//
// The packages below it judge what happens, and need no hosts.
package campaign
