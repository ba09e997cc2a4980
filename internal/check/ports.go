package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/render"
)

// listener is a port that a component will open.
type listener struct {
	program string
	// address is empty for all of the host's.
	address string
	port    int
	// ours says that our own unfinished run started the program.
	ours bool
}

// holder is the process that has a port open. The zero value is an unknown one.
type holder struct {
	pid  int
	name string
}

// couldBe allows for the kernel, which keeps 15 characters of a name, and for Windows, which adds .exe.
func (h holder) couldBe(program string) bool {
	return h.name == "" || strings.TrimSuffix(h.name, ".exe") == program || len(h.name) == 15 && strings.HasPrefix(program, h.name)
}

func listeners(n *subject, spec *config.Spec) []listener {
	var all []listener
	add := func(component, address string, port int) {
		if port > 0 && !slices.ContainsFunc(all, func(l listener) bool { return l.port == port }) {
			all = append(all, listener{component, address, port, n.wrote(n.layout.Manifest(component))})
		}
	}
	for _, server := range []struct {
		component string
		port      int
	}{{layout.APIServer, int(spec.Endpoint.BindPort)}, {layout.ControllerManager, render.ControllerManagerPort}, {layout.Scheduler, render.SchedulerPort}} {
		args, address := plannedArgs(spec, server.component), ""
		if text, set := config.ArgValue(args, "secure-port"); set {
			server.port, _ = strconv.Atoi(text)
		}
		if server.component == layout.APIServer { // a load balancer may hold the same port on another address
			address, _ = config.ArgValue(args, "bind-address")
		}
		add(server.component, address, server.port)
	}
	for _, u := range etcdListenURLs(spec) {
		port, _ := strconv.Atoi(u.Port())
		add(layout.Etcd, "", port)
	}
	return all
}

func (m *machine) balancerPort(n *subject, spec *config.Spec) probe {
	if !spec.Balanced() || n.layout.Windows() {
		return settled()
	}
	at := netip.MustParseAddrPort(config.BalancerEndpoint)
	return m.port(n, listener{"haproxy", at.Addr().String(), int(at.Port()), n.wrote(n.layout.Manifest(layout.Balancer))})
}

func etcdListenURLs(spec *config.Spec) []*url.URL {
	if spec.ExternalEtcd() {
		return nil
	}
	var urls []*url.URL
	args := plannedArgs(spec, layout.Etcd)
	for _, flag := range []string{"listen-client-urls", "listen-peer-urls"} {
		list, _ := config.ArgValue(args, flag)
		for text := range strings.SplitSeq(list, ",") {
			if u, err := url.Parse(text); err == nil {
				urls = append(urls, u)
			}
		}
	}
	return urls
}

func (m *machine) port(n *subject, l listener) probe {
	return func(context.Context) finding.List {
		err := m.bind(net.JoinHostPort(l.address, strconv.Itoa(l.port)))
		if err == nil || errors.Is(err, syscall.EADDRNOTAVAIL) { // a virtual address may arrive later
			return nil
		}
		h := portHolder(m, l.port)
		if l.ours && h.couldBe(l.program) {
			return nil
		}
		f := finding.Errorf(fmt.Sprintf("Port-%d", l.port), "port %d, which %s needs, is in use", l.port, l.program)
		if h == (holder{}) {
			return finding.List{f.Quoting(err.Error()).Next("stop the program that listens there")}
		}
		f.Summary += fmt.Sprintf(" by %s (process %d)", h.name, h.pid)
		if h.couldBe(l.program) {
			return finding.List{f.Next("%s", n.alreadyANode())}
		}
		return finding.List{f.Next("stop that program, or move it to another port")}
	}
}

func advertised(spec *config.Spec) netip.Addr {
	address, _ := netip.ParseAddr(spec.Endpoint.AdvertiseAddress)
	return address
}

// advertiseAddress refuses a foreign address only when etcd must bind it. The API server alone can sit behind NAT.
func (m *machine) advertiseAddress(spec *config.Spec) finding.List {
	address := advertised(spec)
	if !address.IsValid() || m.bind(netip.AddrPortFrom(address, 0).String()) == nil {
		return nil
	}
	place := spec.Place(config.InitKind, "localAPIEndpoint.advertiseAddress")
	if spec.Source != nil && spec.Source.Init == nil {
		place = spec.Place(config.JoinKind, "controlPlane.localAPIEndpoint.advertiseAddress")
	}
	f := finding.Warnf("AdvertiseAddress", "the advertise address %s is not an address of this host", address).At(place).
		Next("name one of this host's addresses, or leave it out to use the default route's; a load balancer's address belongs in controlPlaneEndpoint")
	binds := slices.ContainsFunc(etcdListenURLs(spec), func(u *url.URL) bool { return u.Hostname() == address.String() })
	if binds && !slices.Contains(spec.SkipPhases, "etcd") && !slices.Contains(spec.SkipPhases, "etcd/local") {
		f.Severity, f.Summary = finding.Error, f.Summary+", so etcd cannot listen on it"
	}
	return finding.List{f}
}
