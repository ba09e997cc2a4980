package main

import "strings"

// request is what the arguments for `go test` ask for.
type request struct {
	flags, packages []string
	tags, run       string
	// partial reports flags that may leave some of a test's subtests out.
	partial bool
	// conditions are the flags that may change what a test does. A pass counts only under the same ones.
	conditions []string
}

func parseRequest(args []string) request {
	end := len(args)
	for end > 0 && strings.HasPrefix(args[end-1], "./") {
		end--
	}
	r := request{flags: args[:end], packages: args[end:]}
	for i := 0; i < end; i++ {
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if !hasValue && i+1 < end && !strings.HasPrefix(args[i+1], "-") {
			i++
			value = args[i]
		}
		name = strings.TrimPrefix(name, "test.")
		switch name {
		case "run":
			r.run = value
			r.partial = r.partial || strings.Contains(value, "/")
		case "skip":
			r.partial = true
		case "v", "p", "timeout", "failfast":
		case "tags":
			r.tags = value
			fallthrough
		default:
			r.conditions = append(r.conditions, name+"="+value)
		}
	}
	return r
}
