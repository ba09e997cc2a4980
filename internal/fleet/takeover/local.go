package takeover

import (
	"cmp"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/etcdservice"
	"slipway/internal/release"
)

const keepExternal = "or keep etcd.external in the file, which leaves etcd as it is"

func runsService(h *survey.Host) bool { return h.RunsEtcdService() }

func hasMember(h *survey.Host) bool { return runsService(h) || len(h.Facts.PeerURLs) > 0 }

// Local is the etcd.local under which the hosts' services run on as pods. It is nil if no host has one, or if the findings have an error.
// The warnings name what does not come along.
func Local(hosts survey.Hosts, stored config.ClusterConfiguration) (*config.LocalEtcd, finding.List) {
	services := hosts.Where(runsService)
	if len(services) == 0 {
		return nil, nil
	}
	if refused := slices.Concat(check(hosts), checkEndpoints(hosts, stored), checkCount(hosts)); len(refused) > 0 {
		return nil, refused
	}
	version := services[0].Facts.EtcdService.Version
	for _, h := range services {
		if own := h.Facts.EtcdService.Version; release.Older(version, own) {
			version = own
		}
	}
	local := &config.LocalEtcd{DataDir: services[0].Facts.EtcdService.DataDir}
	local.ImageTag = release.EtcdTagOf(version)
	var found finding.List
	local.ExtraArgs, found = sharedTuning(services)
	behind := services.Where(func(h *survey.Host) bool { return release.Differ(h.Facts.EtcdService.Version, version) })
	if len(behind) > 0 {
		moves := finding.Warnf(etcdservice.Finding, "etcd moves to %s, which the newest member runs", version)
		found = append(found, survey.About(moves, behind...))
	}
	pinned := finding.Warnf(etcdservice.Finding, "etcd.local.imageTag keeps etcd at %s, also through upgrades of Kubernetes", version).
		Next("remove it from the file once the cluster is converted; that restarts nothing, and the next upgrade then moves etcd too")
	return local, append(found, pinned)
}

// sharedTuning keeps the settings on which all members agree.
func sharedTuning(services survey.Hosts) (shared []config.Arg, found finding.List) {
	var all []config.Arg
	var dropped []string
	holders := map[config.Arg]int{}
	for _, h := range services {
		kept, left := h.Facts.EtcdService.Tuning(h.Facts.Address)
		all, dropped = append(all, kept...), append(dropped, left...)
		for _, arg := range kept {
			holders[arg]++
		}
	}
	for _, arg := range all {
		if holders[arg] < len(services) {
			dropped = append(dropped, "--"+arg.Name+": it differs between the members")
		} else if !slices.Contains(shared, arg) {
			shared = append(shared, arg)
		}
	}
	if len(dropped) == 0 {
		return shared, nil
	}
	slices.Sort(dropped)
	left := finding.Warnf(etcdservice.Finding, "these settings of etcd's service are not carried over").Quoting(slices.Compact(dropped)...).
		Next("if you need one, add it to etcd.local.extraArgs before you apply")
	return shared, finding.List{left}
}

// check refuses an etcd that could be taken over only in part.
func check(hosts survey.Hosts) (refused finding.List) {
	services := hosts.Where(runsService)
	for _, h := range services {
		for _, obstacle := range h.Facts.EtcdService.Obstacles(h.Facts.Address) {
			refused = append(refused, survey.About(obstacle, h))
		}
	}
	if len(refused) > 0 || len(services) == 0 {
		return refused
	}
	first := services[0].Facts.EtcdService
	for _, h := range services[1:] {
		own := h.Facts.EtcdService
		if own.DataDir != first.DataDir {
			differs := finding.Errorf(etcdservice.Finding, "its etcd has its data in %s, and that of %s in %s", own.DataDir, services[0].Label(), first.DataDir)
			refused = append(refused, survey.About(differs.Next("give them one path, if only by a link; %s", keepExternal), h))
		}
		if release.MinorsBetween(first.Version, own.Version) != 0 {
			differs := finding.Errorf(etcdservice.Finding, "its etcd is at %s, and that of %s at %s", own.Version, services[0].Label(), first.Version)
			refused = append(refused, survey.About(differs.Next("finish etcd's upgrade first"), h))
		}
	}
	bare := hosts.ControlPlanes().Where(func(h *survey.Host) bool { return h.Facts.Joined && h.Present() }).Except(hasMember)
	if len(bare) > 0 && hosts.ControlPlanes().Any(hasMember) {
		without := finding.Errorf(etcdservice.Finding, "it runs no member of etcd, and other control planes do").
			Next("give each control plane a member first; %s", keepExternal)
		refused = append(refused, survey.About(without, bare...))
	}
	return refused
}

// checkEndpoints finds the members that the API servers dial, and that none of the hosts runs.
func checkEndpoints(hosts survey.Hosts, stored config.ClusterConfiguration) finding.List {
	members := hosts.Where(hasMember)
	var elsewhere []string
	for _, endpoint := range cmp.Or(stored.Etcd.External, &config.ExternalEtcd{}).Endpoints {
		at := func(h *survey.Host) bool {
			return h.Facts.Address == config.HostOf(endpoint) || runsService(h) && h.Facts.EtcdService.Serves([]string{endpoint})
		}
		if !members.Any(at) {
			elsewhere = append(elsewhere, endpoint)
		}
	}
	return notListed(elsewhere)
}

// checkCount holds members that are apart from the control planes to what a fleet's file can say.
func checkCount(hosts survey.Hosts) finding.List {
	members := hosts.Where(hasMember)
	apart := len(members.Where((*survey.Host).Etcd))
	if apart == 0 || apart == len(members) && (apart == 3 || apart == 5) {
		return nil
	}
	uneven := finding.Errorf(etcdservice.Finding, "%d of etcd's %d members are on hosts of their own", apart, len(members))
	return finding.List{uneven.Next("first have them all on three or five such hosts; %s", keepExternal)}
}

func notListed(addresses []string) finding.List {
	if len(addresses) == 0 {
		return nil
	}
	summary := "etcd has a member at %s, which no control plane or etcd host of the file runs as a service"
	return finding.List{finding.Errorf(etcdservice.Finding, summary, strings.Join(addresses, ", ")).
		Next("list that host, with role: etcd if it is no node; take a member off a worker first; %s", keepExternal)}
}
