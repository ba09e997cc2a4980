package convert

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/foreign"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

const (
	proxyFinding = string(condition.LocalProxy)
	// clientsLeave allows for a kube-proxy that is being replaced.
	clientsLeave = time.Minute
	// proxyEnds allows for a kubelet that looks late, and for the pod's grace period.
	proxyEnds = 2 * time.Minute
)

// listens matches the line with the proxy's port, in HAProxy's config and in nginx's.
var listens = regexp.MustCompile(`(?m)^\s*(?:bind|listen)\s+127\.0\.0\.1:(\d+)`)

// proxy is Kubespray's on this worker.
type proxy struct {
	manifest string
	port     int
}

func findProxies() ([]proxy, error) {
	var proxies []proxy
	for _, part := range foreign.StaticPods(host.Layout(), false) {
		if part.Kind != condition.LocalProxy {
			continue
		}
		file := foreign.ProxyConfig(part.Path)
		content, _ := os.ReadFile(file) // reported as a config with no port
		match := listens.FindSubmatch(content)
		if match == nil {
			return nil, finding.Errorf(proxyFinding, "%s does not say where the local proxy listens, so its clients cannot be found", file).At(file).
				Next("run Kubespray on this host once more; or, if nothing uses the proxy, remove %s", part.Path)
		}
		port, _ := strconv.Atoi(string(match[1])) // it is all digits
		proxies = append(proxies, proxy{part.Path, port})
	}
	return proxies, nil
}

// CheckProxy warns of the programs that use Kubespray's proxy, and that a conversion does not send to the balancer.
func CheckProxy() (finding.List, error) {
	proxies, err := findProxies()
	var found finding.List
	for _, p := range proxies {
		clients, err := clientsOf("/proc", p.port)
		if err != nil {
			return nil, err
		}
		clients = slices.DeleteFunc(clients, func(name string) bool { return name == "kubelet" || name == "kube-proxy" })
		if len(clients) > 0 {
			found = append(found, finding.Warnf(proxyFinding, "the conversion cannot end while these dial the local proxy: %s", strings.Join(clients, ", ")).
				Next("once the nodes have their balancers, have them dial %s", config.BalancerEndpoint))
		}
	}
	return found, err
}

// RemoveProxy ends Kubespray's proxy, once nothing is connected to it. Its config stays.
func RemoveProxy(ctx context.Context, options node.Options) error {
	proxies, err := findProxies()
	if err != nil {
		return err
	}
	var steps []plan.Step
	for _, p := range proxies {
		name := "proxy/" + path.Base(p.manifest)
		steps = append(steps, plan.Step{Name: name + "/clients", Wait: p.awaitNoClients}, plan.Step{Name: name + "/pod", Plan: p.planRemoval, Wait: p.awaitEnd})
	}
	return carryOut(ctx, options, steps...)
}

func (p proxy) awaitNoClients(ctx context.Context, _ plan.View) error {
	return wait.Every(time.Second).Until(ctx, clientsLeave, func(context.Context) error {
		clients, err := clientsOf("/proc", p.port)
		if err != nil || len(clients) == 0 {
			return err
		}
		return finding.Errorf(proxyFinding, "Kubespray's proxy stays, since these still dial it at port %d: %s", p.port, strings.Join(clients, ", ")).
			Next("have them dial %s, and run the same command again", config.BalancerEndpoint)
	})
}

func (p proxy) planRemoval(_ context.Context, v plan.View) ([]plan.Change, error) {
	kept := planKeep(v, host.Layout(), map[string]string{path.Base(p.manifest): p.manifest})
	return append(kept, plan.File{Path: p.manifest, Remove: true, Secret: true}), nil
}

func (p proxy) awaitEnd(ctx context.Context, _ plan.View) error {
	return wait.Until(ctx, proxyEnds, func(context.Context) error {
		open, err := socketsAt("/proc", localAddress, listening, p.port)
		if err != nil || len(open) == 0 {
			return err
		}
		return finding.Errorf(proxyFinding, "something still listens at port %d, though the proxy's manifest is gone", p.port).
			Next("see `slipway doctor`, and run the same command again")
	})
}

// The columns and states of the kernel's tables of TCP sockets.
const (
	localAddress, remoteAddress, state, inode = 1, 2, 3, 9
	established, listening                    = "01", "0A"
)

// loopback matches 127.0.0.1, also as an IPv6 address, and ::1, as those tables write them on amd64 and arm64.
var loopback = regexp.MustCompile(`^((0{16}FFFF0000)?0100007F|0{24}01000000):`)

// socketsAt lists the sockets in a state that have a port of loopback in a column, as /proc names them.
func socketsAt(proc string, column int, wanted string, port int) ([]string, error) {
	table, err := os.ReadFile(proc + "/net/tcp")
	if err != nil {
		return nil, err
	}
	table6, err := os.ReadFile(proc + "/net/tcp6")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var sockets []string
	for line := range strings.Lines(string(table) + string(table6)) {
		fields := strings.Fields(line)
		if len(fields) > inode && fields[state] == wanted && loopback.MatchString(fields[column]) && strings.HasSuffix(fields[column], fmt.Sprintf(":%04X", port)) {
			sockets = append(sockets, "socket:["+fields[inode]+"]")
		}
	}
	return sockets, nil
}

// clientsOf names the programs that are connected to a port of loopback.
func clientsOf(proc string, port int) ([]string, error) {
	sockets, err := socketsAt(proc, remoteAddress, established, port)
	if err != nil || len(sockets) == 0 {
		return nil, err
	}
	var names []string
	descriptors, _ := filepath.Glob(proc + "/[0-9]*/fd/*") // the pattern is valid
	for _, descriptor := range descriptors {
		// A process may end at any moment, and is then no client.
		if target, _ := os.Readlink(descriptor); slices.Contains(sockets, target) {
			name, _ := os.ReadFile(filepath.Join(descriptor, "../../comm"))
			names = append(names, strings.TrimSpace(string(name)))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
