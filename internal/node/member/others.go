package member

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// OthersFinding names the old cluster's programs that a restore finds running. It cannot be ignored.
const OthersFinding = "RestoreMembers"

// Others are a backup's members, and those that this host has come to know since. Its own is left out, and so are those at the leaving URLs.
func Others(ctx context.Context, v plan.View, spec *config.Spec, held []backup.Member, leaving []string) []backup.Member {
	members, known := slices.Clone(held), slices.Clone(leaving)
	if local, _ := etcd.ReadLocal(v.ReadFile, spec.Layout); local != nil { // a broken manifest is a reason to restore
		known = slices.Concat(known, local.PeerURLs, local.ClientURLs)
		for _, member := range local.Joined {
			members = append(members, backup.Member{Name: member.Name, URLs: []string{member.PeerURL}})
		}
		health, _ := etcd.HealthOf(ctx, v.ReadFile, spec, nil)
		for _, member := range health {
			members = append(members, backup.Member{Name: member.Label(), URLs: member.PeerURLs})
		}
	}
	if server := node.Manifest(v, spec.Layout, layout.APIServer); server != nil {
		for _, url := range etcd.ServersOf(server) {
			members = append(members, backup.Member{URLs: []string{url}})
		}
	}
	isKnown := func(url string) bool { return slices.Contains(known, url) }
	return slices.DeleteFunc(members, func(member backup.Member) bool { return IsHere(member) || slices.ContainsFunc(member.URLs, isKnown) })
}

// IsHere reports a server at one of this host's addresses.
func IsHere(server backup.Member) bool {
	return slices.ContainsFunc(server.URLs, func(url string) bool {
		address := config.HostOf(url)
		return address == "localhost" || net.ParseIP(address).IsLoopback() || host.HasAddress(address)
	})
}

// Answering describes the hosts among these that show a certificate of the CA.
// Whatever has taken over a dead host's address has a certificate from elsewhere.
func Answering(ctx context.Context, ca pki.Authority, servers []backup.Member) (hosts []string) {
	var (
		probes sync.WaitGroup
		mu     sync.Mutex
		names  = map[string]string{}
	)
	for _, server := range servers {
		for _, url := range server.URLs {
			probes.Go(func() {
				if !ca.Signed(etcd.Presents(ctx, url)) {
					return
				}
				mu.Lock()
				defer mu.Unlock()
				if address := config.HostOf(url); names[address] == "" {
					names[address] = server.Name
				}
			})
		}
	}
	probes.Wait()
	for address, name := range names {
		if name != "" {
			address = fmt.Sprintf("%s (%s)", name, address)
		}
		hosts = append(hosts, address)
	}
	slices.Sort(hosts)
	return hosts
}

// RefuseBeside keeps a restore from making two clusters that both claim to be the one. others come from Others, and ca is etcd's.
func RefuseBeside(ctx context.Context, program string, ca pki.Authority, others []backup.Member) finding.List {
	hosts := Answering(ctx, ca, others)
	if hosts == nil {
		return nil
	}
	return finding.List{finding.Errorf(OthersFinding, "the old etcd still runs on %s, and a restore beside it would split the cluster in two", strings.Join(hosts, ", ")).
		Next("run `%s reset` on each of those hosts, which deletes its etcd data, or shut them down; they can join again after the restore", program)}
}
