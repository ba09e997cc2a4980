package fleet

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/provision"
	"slipway/internal/remote"
)

// newRun checks the Fleet. What is wrong with its bundles is kept for readInputs: a look at a fleet needs none.
// With no file, the fleet is this machine.
func newRun(file *config.File, options Options) (_ *run, err error) {
	r := &run{Options: options, state: state{file: file, local: file == nil, skipsEtcdPatch: namesEtcdVersion(options.Ignored)}}
	if r.local {
		if r.file, err = thisMachine(); err != nil {
			return nil, err
		}
		file = r.file
	}
	var found finding.List
	if r.fleet, found = file.FleetConfig(); r.judge(found) != nil {
		return nil, found.Err()
	}
	r.textForHosts = file.Text()
	if len(r.fleet.Hosts) > largeFleet {
		r.textForHosts = file.TextWithoutHosts()
	}
	supplies := map[string]supply{"": {provisioner: provision.New(nil)}}
	for i, listed := range r.fleet.Hosts {
		h := &host{FleetHost: listed, place: file.Place(config.FleetKind, fmt.Sprintf("hosts[%d]", i))}
		if _, loaded := supplies[h.Bundle]; !loaded {
			supplies[h.Bundle] = r.loadSupply(h.Bundle, bundlePlace(file, i))
		}
		h.supply, h.own = supplies[h.Bundle], supplies[h.Bundle]
		r.hosts = append(r.hosts, h)
	}
	if path := r.fleet.UpgradePath; path != nil {
		for i, name := range path.Bundles {
			r.onTheWay = append(r.onTheWay, r.loadSupply(name, file.Place(config.FleetKind, fmt.Sprintf("upgradePath.bundles[%d]", i))))
		}
	}
	return r, r.judge(r.checkPools())
}

func (r *run) loadSupply(name, place string) supply {
	loaded, err := bundle.Load(r.localPath(name))
	if err != nil {
		r.unreadBundles = append(r.unreadBundles, finding.From(err)[0].At(place))
		return supply{name: name, provisioner: provision.New(nil)}
	}
	return supplyOf(loaded, name, place)
}

func supplyOf(b *bundle.Bundle, name, place string) supply {
	return supply{name, b, bundled{version: b.KubernetesVersion, balancerImage: b.BalancerImage(), place: place, tags: b.Tags()}, provision.New(b)}
}

// readInputs reads all that is on this machine, so that a mistake in it shows before any host is dialled.
func (r *run) readInputs() error {
	if r.inputsRead {
		return nil
	}
	r.inputsRead = true
	return r.judge(slices.Concat(r.unreadBundles, r.readManifests(), r.readFiles()))
}

func bundlePlace(file *config.File, index int) string {
	h, field := file.Fleet.Hosts[index], "bundle"
	if h.Bundle != "" {
		field = fmt.Sprintf("hosts[%d].bundle", index)
	} else if file.Fleet.Pools[h.Pool].Bundle != "" {
		field = "pools[" + h.Pool + "].bundle"
	}
	return file.Place(config.FleetKind, field)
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
	const loginsAtOnce = 128
	each(r.hosts, loginsAtOnce, func(h *host) { h.conn, h.unreachable = r.dial(ctx, h) })
	return unreachableAmong(r.present())
}

func (r *run) dial(ctx context.Context, h *host) (connection, error) {
	if r.local {
		return remote.Local{}, nil
	}
	return r.Dialer.Dial(ctx, remote.Target{
		Address: h.Address, User: h.SSH.User, Port: int(h.SSH.Port), ProxyJump: h.SSH.ProxyJump,
		KeyPath: r.localPath(h.SSH.KeyPath), KnownHosts: r.localPath(h.SSH.KnownHostsPath),
	})
}

// largeFleet is the most hosts that are each sent the list of all.
const largeFleet = 100

// manyHosts is the most that get a finding each for the same kind of failure.
const manyHosts = 3

func unreachableAmong(hosts []*host) (found finding.List) {
	byName := map[string][]*host{}
	for _, h := range filter(hosts, func(h *host) bool { return h.unreachable != nil }) {
		name := finding.From(h.unreachable)[0].Name
		byName[name] = append(byName[name], h)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		failed := byName[name]
		var own finding.List
		for _, h := range failed {
			for _, f := range finding.From(h.unreachable) {
				if f.Name == remote.Unreachable {
					f.Remedy += ifGone
				}
				own = append(own, f.At(h.place))
			}
		}
		if first := own[0]; len(failed) > manyHosts {
			own = finding.List{finding.Errorf(name, "%d hosts cannot be logged in to: %s", len(failed), labels(failed)).
				Quoting(append([]string{"the first of them: " + first.Summary}, first.Evidence...)...).At(first.SetBy).Next("%s", first.Remedy)}
		}
		found = append(found, own...)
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
		h.provisioner.Close()
	}
}
