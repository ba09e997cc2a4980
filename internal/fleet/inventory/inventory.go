// Package inventory is a fleet as the operator's machine has it: the file's hosts, with their bundles and their files.
package inventory

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	machine "slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/release"
	"slipway/internal/remote"
	"slipway/internal/signing"
	"slipway/internal/userfile"
)

// largeFleet is the most hosts that are each sent the list of all.
const largeFleet = 100

// Fleet is a file's Fleet document, with defaults.
type Fleet struct {
	config.Fleet
	File *config.File
	// Local is set when the fleet is only this machine, and the file was made up for it.
	Local bool
	// Lines has the hosts in the file's order.
	Lines []*Line
	// OnTheWay are the bundles that upgradePath lists.
	OnTheWay []Supply
	// TextForHosts is the file as the hosts are sent it.
	TextForHosts    []byte
	OriginsForHosts map[int]config.Origin

	// unread says what is wrong with the bundles. A look at a fleet needs none, so only ReadInputs reports it.
	unread     finding.List
	inputsRead bool
	// keys are those of BundleKey. keysErr says why it cannot be read, and then no bundle is opened.
	keys    *signing.PublicKeys
	keysErr error
}

// Line is one host of the file.
type Line struct {
	config.FleetHost
	// Place is where it stands in the file.
	Place  string
	Supply Supply
	// Files is empty until ReadInputs.
	Files files.Set
}

// Supply is a bundle. It is zero for a host that has none.
type Supply struct {
	// Name is as the file has it, and Place is where.
	Name, Place string
	Bundle      *bundle.Bundle
	// Refused says why there is a Name and no Bundle.
	Refused error
	// These come from the bundle.
	Version, BalancerImage string
	Tags                   release.BundledTags
}

// SupplyOf describes a bundle.
func SupplyOf(b *bundle.Bundle, name, place string) Supply {
	return Supply{Name: name, Place: place, Bundle: b, Version: b.KubernetesVersion, BalancerImage: b.BalancerImage(), Tags: b.Tags()}
}

// Label names the host in output.
func (l *Line) Label() string { return cmp.Or(l.Name, l.Address) }

// Absent reports a host that is to leave the cluster.
func (l *Line) Absent() bool { return l.State == config.Absent }

// Read checks a file's Fleet, and opens its bundles. With no file, the fleet is this machine. It is nil if the findings have an error.
func Read(file *config.File) (*Fleet, finding.List) {
	f := &Fleet{File: file, Local: file == nil}
	if f.Local {
		var err error
		if f.File, err = thisMachine(); err != nil {
			return nil, finding.From(err)
		}
	}
	var found finding.List
	f.Fleet, found = f.File.FleetConfig()
	if found.Err() != nil {
		return nil, found
	}
	if err := userfile.Check(f.LocalPath(f.Kubeconfig)); err != nil {
		return nil, append(found, finding.Errorf(config.Invalid, "the kubeconfig cannot be kept there").Quoting(err.Error()).
			At(f.Place("kubeconfig")).Next("name a plain file, which need not exist yet"))
	}
	if settings := f.File.Settings; settings != nil { // status comes from the cluster, and no file can set it
		settings.Reached, settings.Trial, settings.EtcdHosts = nil, nil, nil
	}
	f.TextForHosts, f.OriginsForHosts = f.File.Text(), f.File.OriginsForHosts()
	if len(f.Hosts) > largeFleet {
		f.TextForHosts = f.File.TextWithoutHosts()
	}
	f.readBundleKey()
	supplies := map[string]Supply{"": {}}
	for i, listed := range f.Hosts {
		if _, loaded := supplies[listed.Bundle]; !loaded {
			place := f.inheritedPlace(i, "bundle", func(p config.Pool) string { return p.Bundle })
			supplies[listed.Bundle] = f.loadSupply(listed.Bundle, place)
		}
		f.Lines = append(f.Lines, &Line{FleetHost: listed, Place: f.Place("hosts[%d]", i), Supply: supplies[listed.Bundle]})
	}
	if f.UpgradePath != nil {
		for i, name := range f.UpgradePath.Bundles {
			f.OnTheWay = append(f.OnTheWay, f.loadSupply(name, f.Place("upgradePath.bundles[%d]", i)))
		}
	}
	return f, found
}

// ReadInputs reports the bundles that cannot be read, and gives each host its files. A second call does nothing.
func (f *Fleet) ReadInputs() finding.List {
	if f.inputsRead {
		return nil
	}
	f.inputsRead = true
	return slices.Concat(f.unread, f.checkLock(), f.readFiles())
}

// Place is that of a field of the Fleet document.
func (f *Fleet) Place(format string, args ...any) string {
	return f.File.Place(config.FleetKind, fmt.Sprintf(format, args...))
}

// inheritedPlace is where a host gets a setting from: its own line, its pool or the Fleet.
func (f *Fleet) inheritedPlace(index int, field string, of func(config.Pool) string) string {
	written := f.File.Fleet
	switch h := written.Hosts[index]; {
	case of(config.Pool{SSH: h.SSH, Bundle: h.Bundle}) != "":
		return f.Place("hosts[%d].%s", index, field)
	case of(written.Pools[h.Pool]) != "":
		return f.Place("pools[%s].%s", h.Pool, field)
	}
	return f.Place("%s", field)
}

// LocalPath resolves a path of the Fleet document, so that the file works from any folder.
func (f *Fleet) LocalPath(path string) string {
	if rest, inHome := strings.CutPrefix(filepath.ToSlash(path), "~/"); inHome {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(f.File.Name), path)
}

// Target says how to log in to a host.
func (f *Fleet) Target(l *Line) remote.Target {
	return remote.Target{
		Address: l.Address, User: l.SSH.User, Port: int(l.SSH.Port), ProxyJump: l.SSH.ProxyJump,
		KeyPath: f.LocalPath(l.SSH.KeyPath), KnownHosts: f.LocalPath(l.SSH.KnownHostsPath),
		Identity: f.identityOf(l),
	}
}

// identityOf stays the same when a line gets another address. A line without a name has none, since another host could then pose as it.
func (f *Fleet) identityOf(l *Line) string {
	file, err := filepath.Abs(f.File.Name)
	if err != nil || l.Name == "" {
		return ""
	}
	return node.Hash([]string{file, l.Name})
}

// thisMachine is a fleet of one control plane, so that work in stages has one engine, however many hosts there are.
func thisMachine() (*config.File, error) {
	l := machine.Layout()
	if err := machine.Privileged().Err(); err != nil {
		return nil, err
	}
	if !node.Recovering(l) && !machine.Exists(l.Manifest(layout.APIServer)) {
		return nil, finding.Errorf("", "this machine is not a control plane").Next("run this on one, or name the fleet's file with -f")
	}
	text := fmt.Appendf(nil, "apiVersion: %s\nkind: %s\nhosts: [{address: %q, role: %s}]\n",
		config.SettingsAPIVersion, config.FleetKind, cmp.Or(node.KubeletName(l), "localhost"), config.ControlPlaneRole)
	file, found := config.Load("FILE", text)
	return file, found.Err()
}
