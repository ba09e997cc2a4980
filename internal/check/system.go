package check

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// size checks a control-plane node against kubeadm's minimums.
func (m *machine) size() finding.List {
	const cpus, memoryMiB = 2, 1700
	var found finding.List
	if m.cpus < cpus {
		found = append(found, finding.Errorf("NumCPU", "this host has %d CPU, and a control plane needs %d", m.cpus, cpus).
			Next("add a CPU; for a trial, pass --ignore-preflight-errors=NumCPU"))
	}
	if total, known := m.memory("MemTotal"); known && total/mebibyte < memoryMiB {
		found = append(found, finding.Errorf("Mem", "this host has %d MiB of memory, and a control plane needs %d", total/mebibyte, memoryMiB).
			Next("add memory; for a trial, pass --ignore-preflight-errors=Mem"))
	}
	return found
}

func (m *machine) swap(kubelet *kubeletSettings) finding.List {
	var devices []string
	for line := range strings.Lines(m.text("/proc/swaps")) {
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] != "Filename" {
			devices = append(devices, fields[0])
		}
	}
	if fails, err := strconv.ParseBool(kubelet.text("fail-swap-on", "failSwapOn")); len(devices) == 0 || err == nil && !fails {
		return nil
	}
	return finding.List{finding.Errorf("Swap", "swap is on (%s), and the kubelet will not start unless failSwapOn is false", strings.Join(devices, ", ")).
		At(kubelet.place("fail-swap-on", "failSwapOn")).
		Next("run 'swapoff -a' and take swap out of /etc/fstab, or set failSwapOn: false in the KubeletConfiguration")}
}

// rangeAddresses has an address of each of the cluster's ranges.
func rangeAddresses(spec *config.Spec) []netip.Addr {
	var addresses []netip.Addr
	for _, prefix := range slices.Concat(spec.ServiceRanges(), spec.PodRangesInUse()) {
		addresses = append(addresses, prefix.Addr())
	}
	return addresses
}

// forwarding checks the kernel's switch for each IP family among the addresses.
func (m *machine) forwarding(n *subject, addresses ...netip.Addr) finding.List {
	if n.layout.Windows() {
		return nil
	}
	var found finding.List
	for _, family := range []struct {
		sysctl string
		has    func(netip.Addr) bool
	}{{"net.ipv4.ip_forward", netip.Addr.Is4}, {"net.ipv6.conf.default.forwarding", netip.Addr.Is6}} {
		path := "/proc/sys/" + strings.ReplaceAll(family.sysctl, ".", "/")
		// The default is only for new interfaces. Setting all sets that too, and alone turns forwarding on.
		whole := strings.Replace(family.sysctl, ".default.", ".all.", 1)
		off := path
		if m.text(path) == "1" {
			off = "/proc/sys/" + strings.ReplaceAll(whole, ".", "/")
		}
		if slices.ContainsFunc(addresses, family.has) && (m.text(path) != "1" || m.text(off) == "0") {
			remedy := "run 'sysctl -w " + whole + "=1', and keep it in a file in /etc/sysctl.d"
			if whole != family.sysctl {
				remedy += "; on an interface that gets its routes from a router's advertisements, set accept_ra to 2 first"
			}
			found = append(found, finding.Errorf(pathCheck("FileContent", path), "%s is not 1, so this host would not pass on its pods' packets", off).
				Next("%s", remedy))
		}
	}
	return found
}

// resolver looks at the file that pods inherit. In a pod, loopback is the pod itself, so CoreDNS would ask itself.
func (m *machine) resolver(kubelet *kubeletSettings) finding.List {
	const name = "ResolvConf"
	path, set := kubelet.lookup("resolv-conf", "resolvConf")
	if !set {
		path = "/etc/resolv.conf"
	}
	place := kubelet.place("resolv-conf", "resolvConf")
	if path == "" {
		return nil
	}
	if !m.exists(path) {
		return finding.List{finding.Warnf(name, "the kubelet's resolver file %s does not exist, and no pod starts without it", path).At(place).
			Next("create it, or set the kubelet's resolvConf to a file that exists")}
	}
	for line := range strings.Lines(m.text(path)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "nameserver" {
			continue
		}
		if server, err := netip.ParseAddr(fields[1]); err == nil && server.IsLoopback() {
			return finding.List{finding.Warnf(name, "%s names the loopback resolver %s, which pods cannot reach; CoreDNS will find a loop and exit", path, server).At(place).
				Next("set the kubelet's resolvConf to a file that lists the real servers, such as /run/systemd/resolve/resolv.conf")}
		}
	}
	return nil
}

func (m *machine) hostname(n *subject, node string) probe {
	const name = "Hostname"
	return func(ctx context.Context) finding.List {
		if problems := validation.IsQualifiedName(node); len(problems) > 0 {
			return finding.List{finding.Warnf(name, "the node name %q cannot be the value of its hostname label", node).Quoting(problems...).
				Next("choose another with --node-name or nodeRegistration.name")}
		}
		// A slow resolver is no verdict, and is not worth a wait.
		ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
		_, err := m.lookupHost(ctx, node)
		if failure, ok := errors.AsType[*net.DNSError](err); err == nil || ctx.Err() != nil || ok && failure.IsTimeout {
			return nil
		}
		return finding.List{finding.Warnf(name, "the node name %s does not resolve", node).Quoting(err.Error()).
			Next("add it to %s or DNS if anything reaches this node by name", n.wording("/etc/hosts", "the hosts file"))}
	}
}

func (m *machine) kubeletService(n *subject) probe {
	return func(ctx context.Context) finding.List { return m.kubeletServiceState(ctx, n) }
}

func (m *machine) kubeletServiceState(ctx context.Context, n *subject) finding.List {
	const name = "Service-Kubelet"
	unknown := func(err error) finding.List {
		return finding.List{finding.Warnf(name, "the state of the kubelet's service is not known").Quoting(err.Error()).
			Next("see that the kubelet is started once its files are written")}
	}
	service, err := m.kubelet()
	if err != nil {
		return unknown(err)
	}
	switch status, err := service.Status(ctx); {
	case err != nil:
		return unknown(err)
	case !status.Installed:
		return finding.List{finding.Warnf(name, "there is no kubelet service").Next("%s", n.wording(
			"install the kubelet's package, which brings one",
			"register a service named kubelet that passes on the flags in "+n.layout.KubeletFlags()+", as PrepareNode.ps1 of sig-windows-tools does"))}
	case m.bareKubeletUnit():
		return finding.List{finding.Warnf(name, "the kubelet's service passes it no flags, so it will not read this node's config").
			Next("install the slipway-kubeadm package, or copy share/slipway/10-kubeadm.conf to /etc/systemd/system/kubelet.service.d")}
	case !status.Enabled:
		return finding.List{finding.Warnf(name, "the kubelet's service does not start at boot").Next("run '%s'", service.Hints().Enable)}
	}
	return nil
}

func (m *machine) memory(field string) (bytes int64, known bool) {
	_, rest, _ := strings.Cut(m.text("/proc/meminfo"), field+":")
	number, _, _ := strings.Cut(rest, "kB")
	kib, err := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
	return kib << 10, err == nil
}

// SpareMemory is what further programs may take and still leave those that run some to grow in. It refuses when that is less than needed.
func SpareMemory(needed int64) (int64, finding.List) { return thisMachine().spareMemory(needed) }

func (m *machine) spareMemory(needed int64) (int64, finding.List) {
	const reserve = 256 * mebibyte
	available, _ := m.memory("MemAvailable") // none is known to be free
	if available-reserve < needed {
		return 0, finding.List{finding.Errorf("Mem", "this host has %d MiB of memory available, and needs %d", available/mebibyte, (needed+reserve)/mebibyte).
			Next("rehearse a backup on a host with more memory")}
	}
	return available - reserve, nil
}
