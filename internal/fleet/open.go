package fleet

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/provision"
	"slipway/internal/remote"
)

// newRun reads all that is on this machine, so that a mistake in it shows before any host is dialled.
func newRun(file *config.File, options Options) (*run, error) {
	r := &run{Options: options, state: state{file: file}}
	var found finding.List
	if r.fleet, found = file.FleetConfig(); r.judge(found) != nil {
		return nil, found.Err()
	}
	found = r.readManifests()
	provisioners := map[string]*provision.Provisioner{"": provision.New(nil)}
	bundles := map[string]*bundle.Bundle{}
	for i, listed := range r.fleet.Hosts {
		h := &host{FleetHost: listed, place: file.Place(config.FleetKind, fmt.Sprintf("hosts[%d]", i))}
		if provisioners[h.Bundle] == nil {
			loaded, err := bundle.Load(r.localPath(h.Bundle))
			if err != nil {
				return nil, append(found, finding.From(err)[0].At(bundlePlace(file, i)))
			}
			bundles[h.Bundle], provisioners[h.Bundle] = loaded, provision.New(loaded)
		}
		if h.provisioner = provisioners[h.Bundle]; h.Bundle != "" {
			h.bundled = bundled{version: bundles[h.Bundle].KubernetesVersion, balancerImage: bundles[h.Bundle].BalancerImage(), place: bundlePlace(file, i), tags: bundles[h.Bundle].Tags()}
		}
		r.hosts = append(r.hosts, h)
	}
	return r, r.judge(found)
}

func bundlePlace(file *config.File, index int) string {
	return cmp.Or(file.Place(config.FleetKind, fmt.Sprintf("hosts[%d].bundle", index)), file.Place(config.FleetKind, "bundle"))
}

// localPath resolves a path of the Fleet document, so that the file works from any folder.
func (s *state) localPath(path string) string {
	if rest, inHome := strings.CutPrefix(filepath.ToSlash(path), "~/"); inHome {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(s.file.Name), path)
}

// connect logs in everywhere before anything is printed, since a login may ask a question.
// A host that is to be absent may well be dead.
func (r *run) connect(ctx context.Context) finding.List {
	each(r.hosts, len(r.hosts), func(h *host) {
		h.conn, h.unreachable = r.Dialer.Dial(ctx, remote.Target{
			Address: h.Address, User: h.SSH.User, Port: int(h.SSH.Port), ProxyJump: h.SSH.ProxyJump,
			KeyPath: r.localPath(h.SSH.KeyPath), KnownHosts: r.localPath(h.SSH.KnownHostsPath),
		})
	})
	var found finding.List
	for _, h := range r.present() {
		if h.unreachable == nil {
			continue
		}
		for _, f := range finding.From(h.unreachable) {
			if f.Name == remote.Unreachable {
				f.Remedy += "; if it is gone for good, mark it `state: absent`"
			}
			found = append(found, f.At(h.place))
		}
	}
	return found
}

func (r *run) sendSlipway(ctx context.Context) error {
	return r.everywhere(r.reachable(), func(h *host, _ listener) error {
		_, err := h.provisioner.Slipway(ctx, h.conn)
		return err
	})
}

func (r *run) disconnect() {
	for _, h := range r.reachable() {
		_ = h.conn.Close()
	}
}
