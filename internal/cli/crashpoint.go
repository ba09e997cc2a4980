//go:build !crashtest

package cli

import "slipway/internal/node"

func withCrashPoint(options node.Options) node.Options { return options }
