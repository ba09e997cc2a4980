package install

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/plan"
)

const dnfConfig = "/etc/dnf/dnf.conf"

// planHold holds back the package whose program the bundle's replaces, or has replaced.
// The host's repository is still that of the old minor, so its next update would put the old minor back.
func (i *installer) planHold(ctx context.Context, v plan.View, program string, replacing bool) []plan.Change {
	if i.programPath(program) != "/usr/bin/"+program {
		return nil
	}
	installed, found := host.FindPackage(ctx, program)
	version, _, _ := strings.Cut(installed.Version, "-")
	if !found || installed.Held || !replacing && "v"+version == i.bundle.KubernetesVersion {
		return nil
	}
	if !installed.RPM {
		return []plan.Change{plan.Action{Name: "hold the package " + program, Do: func(ctx context.Context) error {
			if err := host.HoldDeb(ctx, program); err != nil {
				return finding.Errorf(installFinding, "cannot hold the package %s", program).Quoting(err.Error()).
					Next("let any other run of apt end, then run the same command again")
			}
			return nil
		}}}
	}
	info, missing := os.Stat(i.root + dnfConfig)
	config, unreadable := v.ReadFile(i.root + dnfConfig)
	if err := cmp.Or(missing, unreadable); err != nil {
		v.Warn(finding.Warnf(installFinding, "an update of the package %s would replace the bundle's program", program).Quoting(err.Error()).
			Next("hold it back, as with `zypper addlock %s`", program))
		return nil
	}
	next := excluding(string(config), program)
	if next == string(config) {
		return nil
	}
	// The file may hold a proxy's password.
	return []plan.Change{plan.File{Path: i.root + dnfConfig, Content: []byte(next), Mode: info.Mode().Perm(), Secret: true}}
}

var (
	// mainSection ends where a repository's begins.
	mainSection = regexp.MustCompile(`(?m)^\[main\].*(\n[^\[\n].*|\n)*`)
	excludeLine = regexp.MustCompile(`(?m)^(exclude|excludepkgs)[ \t]*=(.*)$`)
)

// excluding adds a package to those that dnf's config leaves out of every update.
func excluding(config, name string) string {
	section := mainSection.FindString(config)
	if section == "" {
		return "[main]\nexcludepkgs=" + name + "\n" + config
	}
	line := excludeLine.FindStringSubmatch(section)
	if line == nil {
		header, rest, _ := strings.Cut(section, "\n")
		return strings.Replace(config, section, header+"\nexcludepkgs="+name+"\n"+rest, 1)
	}
	listed := strings.Fields(strings.ReplaceAll(line[2], ",", " "))
	if slices.Contains(listed, name) {
		return config
	}
	longer := line[1] + "=" + strings.Join(append(listed, name), ",")
	return strings.Replace(config, section, excludeLine.ReplaceAllStringFunc(section, func(old string) string {
		if old == line[0] {
			return longer
		}
		return old
	}), 1)
}
