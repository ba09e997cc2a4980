package config

import (
	"fmt"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/internal/finding"
	"slipway/internal/release"
)

// FleetConfig applies the defaults of a fleet and reports every mistake that shows without its hosts.
func (f *File) FleetConfig() (Fleet, finding.List) {
	r, given := newReport(f, FleetKind), copyOf(f.Fleet)
	r.ssh("ssh", given.SSH)
	r.rollout(given.Rollout)
	r.balancerImage("loadBalancer.image", given.LoadBalancer.Image)
	r.arch("arch", given.Arch)
	oneOf(r, "convertFrom", given.ConvertFrom, FromKubespray)
	r.fleetImages(given.Images)
	r.notEmpty("bundleKey", given.BundleKey)
	r.upgradePath(copyOf(given.UpgradePath), given.BundleKey)
	r.manifests(given.Manifests)
	r.charts(given.Charts)
	for _, name := range slices.Sorted(maps.Keys(given.Pools)) {
		r.pool(item("pools", clipped(name)), given.Pools[name])
	}
	for i, file := range given.Files {
		r.fleetFile(item("files", i), file)
		r.poolName(item("files", i), file.Pool, given.Pools)
	}
	for i, host := range given.Hosts {
		r.fleetHost(item("hosts", i), host)
		r.poolName(item("hosts", i), host.Pool, given.Pools)
		if host.Etcd() {
			r.etcdHost(item("hosts", i), host, given.Pools[host.Pool])
		}
	}
	fleet := f.defaultedFleet()
	r.hostList(fleet.Hosts)
	r.etcdHostList(fleet.Hosts)
	r.sharedByHosts()
	return fleet, r.findings()
}

func (r report) rollout(rollout Rollout) {
	if workers := rollout.Workers; workers < 0 {
		r.fail("rollout.workers", fmt.Sprintf("is %d, which is negative", workers), "say how many workers may be out of service at once")
	}
	if timeout := rollout.DrainTimeout; timeout != nil && timeout.Duration <= 0 {
		r.fail("rollout.drainTimeout", is(timeout.Duration.String(), "which leaves pods no time"), "give it a length such as 5m, or set rollout.skipDrain")
	}
	if timeout := rollout.GateTimeout; timeout != nil && timeout.Duration <= 0 {
		r.fail("rollout.gateTimeout", is(timeout.Duration.String(), "which leaves a gate no time"), "give it a length such as 10m")
	}
	gates := func(path string, commands []string) {
		for i, command := range commands {
			if strings.TrimSpace(command) == "" {
				r.fail(item(path, i), "is empty, and would always pass", "write a shell command, or remove the item")
			}
		}
	}
	gates("rollout.before", rollout.Before)
	gates("rollout.after", rollout.After)
	if rollout.By != "" && len(validation.IsQualifiedName(rollout.By)) > 0 {
		r.fail("rollout.by", is(rollout.By, "which is not the key of a label"), "write one such as topology.kubernetes.io/zone")
	}
}

func (r report) upgradePath(p UpgradePath, bundleKey string) {
	for i, version := range p.Versions {
		if _, err := release.For(release.Keys{ControlPlane: version}); err != nil || version == "" {
			r.fail(item("upgradePath.versions", i), is(version, "which is not a supported version"), "write three numbers, as in "+release.Reference)
		}
	}
	if p.ReleaseMirror == "" && p.RuntimeMirror+p.ImageMirror != "" {
		r.fail("upgradePath.releaseMirror", "is missing, and the other mirrors are used only with it", "name one, or "+release.Server)
	}
	r.notEmpty("upgradePath.lock", p.Lock)
	if p.ReleaseMirror == "" && p.Lock != "" {
		r.fail("upgradePath.lock", "pins only the bundles that are made from a releaseMirror, and there is none",
			"remove it; to require that listed bundles are signed, set bundleKey")
	}
	if p.ReleaseMirror != "" && p.Lock == "" && bundleKey != "" {
		r.fail("upgradePath.releaseMirror", "would give the hosts bundles that the bundleKey has not signed",
			"pin them with upgradePath.lock, or list signed ones under upgradePath.bundles in its place")
	}
}

// notEmpty refuses a field that is written with no value. Otherwise a template's unset variable would turn a check off.
func (r report) notEmpty(path, value string) {
	if value == "" && r.file.Place(r.kind, path) != "" {
		r.fail(path, "is empty", "name a file, or remove the field to go without the check")
	}
}

func (r report) ssh(path string, ssh SSH) {
	if port := strconv.Itoa(int(ssh.Port)); ssh.Port != 0 && !isPort(port) {
		r.fail(path+".port", "is "+port+", which is not a port", "use a number from 1 to 65535")
	}
}

func (r report) fleetHost(path string, host FleetHost) {
	switch address := host.Address; {
	case address == "":
		r.fail(path+".address", "is missing", "give the address or name that SSH dials")
	case !isIP(address) && (strings.ContainsAny(address, "@:/[] \t\n") || dottedNumbers.MatchString(address)):
		r.fail(path+".address", is(address, "which is neither an IP address nor a name"), "write the host alone; the user and the port go in ssh.user and ssh.port")
	}
	if host.Role == "" {
		r.fail(path+".role", "is missing", "add control-plane, worker or etcd")
	}
	oneOf(r, path+".role", host.Role, ControlPlaneRole, WorkerRole, EtcdRole)
	oneOf(r, path+".state", host.State, Present, Absent)
	if host.Name != "" && !isDNSName(host.Name) {
		r.fail(path+".name", is(host.Name, "which cannot name a Node"), dnsNameRule)
	}
	r.hostNodeIP(path+".nodeIP", host)
	r.marks(path, host.Labels, host.Taints)
	r.args(path+".kubeletExtraArgs", host.KubeletExtraArgs)
	r.nodeIP(item(path+".kubeletExtraArgs", "node-ip"), host.KubeletExtraArgs)
	r.ssh(path+".ssh", host.SSH)
	r.arch(path+".arch", host.Arch)
	r.kubeletFields(path, host.Kubelet)
}

func (r report) marks(path string, labels map[string]string, taints []corev1.Taint) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(labels[key])); len(problems) > 0 {
			r.fail(item(path+".labels", clipped(key)), "is not a label that a Node can have", "write a key such as example.com/rack, and a value of up to 63 letters, digits, dashes, underscores and dots")
		}
	}
	for i, taint := range taints {
		r.taint(item(path+".taints", i), taint)
	}
}

func (r report) pool(path string, pool Pool) {
	r.marks(path, pool.Labels, pool.Taints)
	r.ssh(path+".ssh", pool.SSH)
	r.arch(path+".arch", pool.Arch)
	r.args(path+".kubeletExtraArgs", pool.KubeletExtraArgs)
	for _, arg := range pool.KubeletExtraArgs {
		if NodeSpecificFlag(arg.Name) {
			r.fail(item(path+".kubeletExtraArgs", arg.Name), "differs from node to node", "move it to that host's kubeletExtraArgs")
		}
	}
	r.kubeletFields(path, pool.Kubelet)
}

func (r report) kubeletFields(path string, fields KubeletFields) {
	text, _ := Marshal(fields) // it was decoded from YAML
	r.below = path + ".kubelet."
	r.kubeletValues(ParseDocument(text))
}

func (r report) poolName(path, name string, pools map[string]Pool) {
	if _, defined := pools[name]; name == "" || defined {
		return
	}
	remedy := "add it under pools"
	if near := finding.Closest(name, slices.Sorted(maps.Keys(pools))); near != "" {
		remedy = fmt.Sprintf("did you mean %q?", near)
	}
	r.fail(path+".pool", is(name, "and the fleet has no such pool"), remedy)
}

var ownerName = regexp.MustCompile(`^\w[\w.-]*(:\w[\w.-]*)?$`)

func (r report) fleetFile(at string, file FleetFile) {
	if file.Source == "" || strings.Contains(file.Source, "://") {
		r.fail(at+".source", is(file.Source, "which is not a file or folder"), "give its path on this machine, relative to this file")
	}
	if !path.IsAbs(file.Path) || path.Clean(file.Path) == "/" || strings.ContainsFunc(file.Path, unicode.IsControl) {
		r.fail(at+".path", is(file.Path, "which is not a place on a host"), "write the whole path from /; ~ and variables are not expanded")
	}
	oneOf(r, at+".role", file.Role, ControlPlaneRole, WorkerRole, EtcdRole)
	if mode, err := file.Permissions(); err != nil || file.Mode != "" && mode&0o400 == 0 {
		r.fail(at+".mode", is(string(file.Mode), "which is not a mode that lets the owner read"), "write three octal digits, such as 644")
	}
	if file.Owner != "" && !ownerName.MatchString(string(file.Owner)) {
		r.fail(at+".owner", is(string(file.Owner), "which is not an owner"), "write USER or USER:GROUP, by name or by number")
	}
}

func (r report) hostList(hosts []FleetHost) {
	if !slices.ContainsFunc(hosts, func(h FleetHost) bool { return h.Role != WorkerRole && !h.Etcd() && h.State != Absent }) {
		r.fail("hosts", "has no control plane that is to be present", "list at least one host with role: control-plane")
	}
	first := map[string]int{}
	for i, host := range hosts {
		unique := func(key, value, identity string) {
			if other, repeated := first[key+identity]; repeated && value != "" {
				r.fail(field(item("hosts", i), key), is(value, "as it is in hosts[%d]", other), "list each host once")
			}
			first[key+identity] = i
		}
		unique("address", host.Address, fmt.Sprint(host.Address, " ", host.SSH.Port, " ", host.SSH.ProxyJump))
		if host.State != Absent { // a replacement may take over what a dead host had
			unique("name", host.Name, host.Name)
			for _, address := range slices.Compact(host.NodeIPs()) {
				unique("nodeIP", address, address)
			}
		}
	}
}

// sharedByHosts refuses what the other documents cannot say of many hosts at once.
func (r report) sharedByHosts() {
	refuse := func(kind, path string, set bool, remedy string) {
		if set {
			r.about(kind).fail(path, "cannot be set beside a Fleet", remedy)
		}
	}
	const ownTokens = "remove it; apply makes short-lived ones of its own"
	const ownDryRun = "remove it, and run `apply --dry-run`"
	for _, document := range r.file.NodeDocuments() {
		refuse(document.Kind, "nodeRegistration.name", document.Registration.Name != "", "move it to that host's name")
		for _, arg := range document.Registration.KubeletExtraArgs {
			refuse(document.Kind, item("nodeRegistration.kubeletExtraArgs", arg.Name), NodeSpecificFlag(arg.Name), "move it to that host's kubeletExtraArgs")
		}
	}
	if init := r.file.Init; init != nil {
		refuse(InitKind, "localAPIEndpoint.advertiseAddress", init.LocalAPIEndpoint.AdvertiseAddress != "", "move it to that host's nodeIP")
		refuse(InitKind, "bootstrapTokens", len(init.BootstrapTokens) > 0, ownTokens)
		refuse(InitKind, "certificateKey", init.CertificateKey != "", ownTokens)
		refuse(InitKind, "dryRun", init.DryRun, ownDryRun)
	}
	if join := r.file.Join; join != nil {
		refuse(JoinKind, "discovery", join.Discovery != Discovery{}, "remove it; apply finds the cluster itself")
		refuse(JoinKind, "controlPlane", join.ControlPlane != nil, "remove it; here this document describes the workers, and the InitConfiguration the control planes")
		refuse(JoinKind, "dryRun", join.DryRun, ownDryRun)
	}
	if upgrade := r.file.Upgrade; upgrade != nil {
		refuse(UpgradeKind, "apply.kubernetesVersion", upgrade.Apply.KubernetesVersion != "", "move it to the ClusterConfiguration")
		refuse(UpgradeKind, "apply.skipPhases", upgrade.Apply.SkipPhases != nil, "remove it; a fleet is upgraded whole")
		refuse(UpgradeKind, "apply.patches", upgrade.Apply.Patches != nil, "move it to the InitConfiguration or the JoinConfiguration")
		refuse(UpgradeKind, "node", !reflect.ValueOf(upgrade.Node).IsZero(), "move its settings to apply, which counts for every host")
		refuse(UpgradeKind, "apply.dryRun", upgrade.Apply.DryRun != nil && *upgrade.Apply.DryRun, ownDryRun)
	}
	refuse(ResetKind, "dryRun", r.file.Reset != nil && r.file.Reset.DryRun, ownDryRun)
	if cluster := r.file.Cluster; cluster != nil && release.IsLabel(cluster.KubernetesVersion) {
		r.about(ClusterKind).fail("kubernetesVersion", is(cluster.KubernetesVersion, "a label, which could upgrade the fleet unasked"), "name a version such as "+release.Reference)
	}
}
