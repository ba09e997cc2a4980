package host

import (
	"context"
	"strings"
)

// Modprobe runs modprobe and returns its standard output.
func Modprobe(ctx context.Context, args ...string) (string, error) {
	return run(ctx, "modprobe", args...)
}

// Families lists the distribution that an os-release file describes, and those that it is like.
func Families(osRelease string) []string {
	var names []string
	for line := range strings.Lines(osRelease) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if key == "ID" || key == "ID_LIKE" {
			names = append(names, strings.Fields(strings.Trim(value, `"'`))...)
		}
	}
	return names
}
