package adopt

import (
	"context"
	"fmt"
	"path"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/node/files"
)

// readPlaced gives each host's share of an earlier file. One that cannot be asked has none.
func readPlaced(ctx context.Context, v engine.View) ([]agent.Placed, error) {
	hosts := v.Snapshot.All()
	if unread := hosts.Except((*survey.Host).Reachable); len(unread) > 0 {
		v.Warn(finding.Warnf(survey.HostFinding, "it was not read, so any parts of another tool's on it are not named, and the file lacks any files and pool that a fleet has given it").
			Quoting(unread[0].Unreachable.Error()).Next("mend its login in the file, and read what `slipway diff` would remove before you apply"), unread...)
	}
	answers, err := engine.AskEach(ctx, v.Session, hosts.Where((*survey.Host).Reachable), agent.ReadPlaced{})
	placed := make([]agent.Placed, len(hosts))
	for i, h := range hosts {
		placed[i] = answers[h]
	}
	return placed, err
}

// listFiles gives each file to the hosts that have it: all, a role, or else a pool. placed has an entry for each host.
func (d *draft) listFiles(placed []agent.Placed) {
	// What the control plane's flags name goes to every control plane, unless a fleet has placed it.
	for _, file := range d.description.Files {
		if !slices.ContainsFunc(placed, func(own agent.Placed) bool { return own.Files.Has(file.Path) }) {
			d.addFile(file, config.FleetFile{Role: config.ControlPlaneRole})
		}
	}
	holders := map[string][]int{}
	for i, own := range placed {
		for _, file := range own.Files {
			holders[node.Hash(file)] = append(holders[node.Hash(file)], i)
		}
	}
	pools := map[string]string{}
	for i, own := range placed {
		rest := agent.Placed{Kubelet: own.Kubelet}
		if d.kubelet != nil { // the host's line has all that its kubelet runs with
			rest.Kubelet = nil
		}
		for _, file := range own.Files {
			having := holders[node.Hash(file)]
			role, shared := d.roleOf(having)
			switch {
			case !shared:
				rest.Files = append(rest.Files, file)
			case having[0] == i:
				d.addFile(file, config.FleetFile{Role: role})
			}
		}
		if len(rest.Files)+len(rest.Kubelet) == 0 {
			continue
		}
		key := node.Hash(rest)
		if pools[key] == "" {
			pools[key] = d.addPool(rest)
		}
		d.fleet.Hosts[i].Pool = pools[key]
	}
}

// roleOf reports whether the hosts at these indexes are all of one role's, or with no role all of the fleet's.
func (d *draft) roleOf(indexes []int) (role config.Role, shared bool) {
	hosts := d.fleet.Hosts
	if len(indexes) == len(hosts) {
		return "", true
	}
	role = hosts[indexes[0]].Role
	for i, h := range hosts {
		if _, has := slices.BinarySearch(indexes, i); has != (h.Role == role) {
			return "", false
		}
	}
	return role, true
}

// addPool makes up a name, since a host does not know its pool's.
func (d *draft) addPool(own agent.Placed) (name string) {
	name = fmt.Sprint("pool-", len(d.fleet.Pools)+1)
	if d.fleet.Pools == nil {
		d.fleet.Pools = map[string]config.Pool{}
	}
	d.fleet.Pools[name] = config.Pool{Kubelet: own.Kubelet}
	for _, file := range own.Files {
		d.addFile(file, config.FleetFile{Pool: name})
	}
	return name
}

// addFile takes the role or the pool from listed. Hosts may have different files at one path, so each group has a folder of sources.
func (d *draft) addFile(file files.File, listed config.FleetFile) {
	group := listed.Pool
	switch listed.Role {
	case config.WorkerRole:
		group = "workers"
	case config.EtcdRole:
		group = "etcd"
	}
	listed.Source = "./" + path.Join(d.folder, group, file.Path)
	listed.Path = file.Path
	listed.Owner = config.Verbatim(file.Owner)
	if file.Mode != 0 {
		listed.Mode = config.Verbatim(fmt.Sprintf("%04o", file.Mode))
	}
	d.fleet.Files = append(d.fleet.Files, listed)
	d.sources = append(d.sources, file)
}
