package host

import (
	"context"
	"strings"
)

// Package is one that dpkg or rpm has installed.
type Package struct {
	Name, Version string
	RPM           bool
	// Held is known only for dpkg's. dnf keeps it in its config.
	Held bool
}

// FindPackage reports false also on a host that has neither program.
func FindPackage(ctx context.Context, name string) (Package, bool) {
	said, err := run(ctx, "dpkg-query", "--show", "--showformat=${db:Status-Want} ${db:Status-Status} ${Version}", name)
	if words := strings.Fields(said); err == nil && len(words) == 3 && words[1] == "installed" {
		return Package{Name: name, Version: words[2], Held: words[0] == "hold"}, true
	}
	said, err = run(ctx, "rpm", "--query", "--queryformat=%{VERSION}", name)
	return Package{Name: name, Version: said, RPM: true}, err == nil
}

// HoldDeb keeps apt from upgrading a package.
func HoldDeb(ctx context.Context, name string) error {
	_, err := run(ctx, "apt-mark", "hold", name)
	return err
}
