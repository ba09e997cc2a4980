package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	system "k8s.io/system-validators/validators"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
)

const etcdManifest = `{kind: Pod, metadata: {name: etcd, namespace: kube-system}, spec: {containers: [{name: etcd, command: [etcd, --data-dir=/var/lib/etcd]}]}}`

func refusing(err error, prefixes ...string) func(*fakeHost) {
	return func(h *fakeHost) {
		h.bind = func(address string) error {
			for _, prefix := range prefixes {
				if strings.HasPrefix(address, prefix) {
					return err
				}
			}
			return nil
		}
	}
}

func writing(path, content string) func(*fakeHost) {
	return func(h *fakeHost) { h.write(path, content) }
}

func proxyEnv(noProxy string) func(*config.Facts) {
	return func(f *config.Facts) {
		f.ProxyEnv = []corev1.EnvVar{{Name: "https_proxy", Value: "http://me:secret@proxy.example.com:3128"}, {Name: "NO_PROXY", Value: noProxy}}
	}
}

func kubeletAt(version string) func(*config.Facts) {
	return func(f *config.Facts) { f.KubeletVersion = version }
}

func usedBefore(h *fakeHost) {
	h.write("/etc/kubernetes/manifests/etcd.yaml", etcdManifest)
	h.write("/var/lib/etcd/member/x", "")
	refusing(syscall.EADDRINUSE, ":2379", ":10250")(h)
}

func TestInit(t *testing.T) {
	for name, c := range map[string]struct {
		cluster, registration, kubelet string
		spoil                          func(*fakeHost)
		facts                          func(*config.Facts)
		own                            Own
		want                           []string
	}{
		"sound": {},
		"not root": {spoil: func(h *fakeHost) {
			h.privileged = func() finding.List { return finding.List{finding.Errorf("IsPrivilegedUser", "no").Next("sudo")} }
		}, want: []string{"error IsPrivilegedUser"}},
		"small": {spoil: func(h *fakeHost) { h.cpus = 1; h.write("/proc/meminfo", "MemTotal: 1024000 kB") }, want: []string{"error NumCPU", "error Mem: ... 1000 MiB"}},
		"no commands": {spoil: func(h *fakeHost) { h.lookPath = func(string) (string, error) { return "", exec.ErrNotFound } },
			want: []string{"error FileExisting-losetup", "error FileExisting-mount", "error FileExisting-cp"}},
		"no forwarding": {cluster: "networking: {podSubnet: 'fd00::/56'}", spoil: writing("/proc/sys/net/ipv4/ip_forward", "0"),
			want: []string{"error FileContent--proc-sys-net-ipv4-ip_forward:", "error FileContent--proc-sys-net-ipv6-conf-default-forwarding:"}},
		"unknown name": {spoil: func(h *fakeHost) {
			h.lookupHost = func(context.Context, string) ([]string, error) { return nil, &net.DNSError{IsNotFound: true} }
		}, want: []string{"warning Hostname"}},
		"firewalld":   {spoil: (*fakeHost).startFirewalld, want: []string{"warning Firewalld ... 6443"}},
		"service off": {spoil: func(h *fakeHost) { h.service.status.Enabled = false }, want: []string{"warning Service-Kubelet ... enable it"}},
		"no service":  {spoil: func(h *fakeHost) { h.service.status.Installed = false }, want: []string{"warning Service-Kubelet ... install"}},

		"bare unit": {spoil: writing("/usr/lib/systemd/system/kubelet.service", "ExecStart=/usr/bin/kubelet\n"), want: []string{"warning Service-Kubelet ... 10-kubeadm.conf"}},
		"unit with its drop-in": {spoil: func(h *fakeHost) {
			h.write("/usr/lib/systemd/system/kubelet.service", "ExecStart=/usr/bin/kubelet\n")
			h.write("/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", "ExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_KUBEADM_ARGS\n")
		}},

		"no kubelet":    {facts: kubeletAt(""), spoil: func(h *fakeHost) { h.status.HasRuntimeConfig = true }, want: []string{"error KubeletVersion"}},
		"newer kubelet": {cluster: "kubernetesVersion: v1.33.4", want: []string{"error KubeletVersion ... c.yaml:3"}},
		"old kubelet":   {cluster: "kubernetesVersion: v1.34.3", facts: kubeletAt("v1.30.0"), want: []string{"error KubeletVersion ... three minors"}},
		"newer minor":   {facts: kubeletAt("v1.38.0"), want: []string{"error KubernetesVersion", "error ContainerRuntimeVersion"}},
		"old runtime":   {facts: kubeletAt("v1.35.0"), want: []string{"warning ContainerRuntimeVersion"}},

		"no runtime":   {spoil: func(h *fakeHost) { h.statusErr = cri.ErrUnreachable }, want: []string{"error CRI: no container runtime"}},
		"not ready":    {spoil: func(h *fakeHost) { h.status.Runtime = cri.Condition{Message: "why"} }, want: []string{"error CRI ... why"}},
		"no CRI":       {spoil: func(h *fakeHost) { h.statusErr = cri.ErrNoCRI }, want: []string{"error CRI ... does not serve"}},
		"CRI disabled": {spoil: func(h *fakeHost) { h.statusErr = cri.ErrNoCRI; h.write(containerdConfig, `disabled_plugins = ["cri"]`) }, want: []string{"error CRI ... plugin is disabled ... config.toml"}},

		"cgroupfs kubelet":    {kubelet: "cgroupDriver: cgroupfs", want: []string{"error CgroupDriver ... c.yaml:12 ... cgroupDriver: systemd"}},
		"kubelet that adopts": {kubelet: "cgroupDriver: cgroupfs", spoil: func(h *fakeHost) { h.status.HasRuntimeConfig = true }},
		"cgroupfs runtime on v1": {spoil: func(h *fakeHost) { h.cgroupV1(); h.status.CgroupDriver = "cgroupfs" },
			want: []string{"warning CgroupDriver ... SystemdCgroup", "warning SystemVerification ... cgroup v1"}},
		"cgroupfs runtime on v2": {spoil: func(h *fakeHost) { h.status.CgroupDriver = "cgroupfs" }, want: []string{"error CgroupDriver"}},

		"cgroup v1 before 1.35": {spoil: (*fakeHost).cgroupV1, want: []string{"warning SystemVerification ... cgroup v1"}},
		"cgroup v1 refused":     {spoil: (*fakeHost).cgroupV1, kubelet: "failCgroupV1: true", want: []string{"error CgroupV1 ... c.yaml:12"}},
		"cgroup v1 from 1.35": {spoil: (*fakeHost).cgroupV1, facts: kubeletAt("v1.37.2"),
			want: []string{"warning ContainerRuntimeVersion", "error CgroupV1 ... failCgroupV1: false"}},
		"cgroup v1 chosen": {spoil: (*fakeHost).cgroupV1, facts: kubeletAt("v1.37.2"), kubelet: "failCgroupV1: false",
			want: []string{"warning ContainerRuntimeVersion", "warning SystemVerification ... cgroup v1"}},

		"swap":             {spoil: (*fakeHost).swapOn, want: []string{"error Swap ... /swap.img"}},
		"swap allowed":     {spoil: (*fakeHost).swapOn, kubelet: "failSwapOn: false"},
		"swap's flag wins": {spoil: (*fakeHost).swapOn, kubelet: "failSwapOn: false", registration: "kubeletExtraArgs: [{name: fail-swap-on, value: 'true'}]", want: []string{"error Swap ... c.yaml:8"}},
		"swap in a default": {spoil: func(h *fakeHost) {
			h.swapOn()
			h.write("/etc/default/kubelet", `KUBELET_EXTRA_ARGS="--fail_swap_on=false"`)
		}},
		"swap in a comment": {spoil: func(h *fakeHost) { h.swapOn(); h.write("/etc/default/kubelet", `# --fail-swap-on=false`) }, want: []string{"error Swap"}},
		"swap in a drop-in": {spoil: func(h *fakeHost) {
			h.swapOn()
			h.write("/etc/systemd/system/kubelet.service.d/20.conf", "ExecStart=kubelet --config-dir /k.d")
			h.write("/k.d/1.conf", "failSwapOn: false")
		}},

		"removed flag in a default": {spoil: writing("/etc/default/kubelet", `KUBELET_EXTRA_ARGS="--node-ip=192.0.2.60 --container-runtime=remote"`),
			want: []string{"error Config ... no flag --container-runtime @ /etc/default/kubelet"}},
		"flags of the service": {spoil: func(h *fakeHost) {
			h.write("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", "Environment=\"OWN=--hidden\"\nEnvironmentFile=-/etc/kubelet.env\n"+
				"ExecStartPre=mkdir --parents /a\nExecStart=/usr/bin/kubelet --v 2 \\\n# --commented\n  --max-pods=many $OWN $MORE --port=${PORT}\n")
			h.write("/usr/lib/systemd/system/kubelet.service.d/20-own.conf", "Environment=OWN=--shadowed\n")
			h.write("/etc/systemd/system/kubelet.service.d/20-own.conf", "Environment=\"OWN=-v=1 --network-plugin=cni\" MORE=--overridden\n")
			h.write("/etc/kubelet.env", "UNUSED=--unused\nMORE=--node-labels=node-role.kubernetes.io/worker=\n")
			h.write("/etc/default/kubelet", "MORE=--unread\n")
		}, want: []string{"error Config ... --max-pods ... 10-kubeadm.conf", "error Config ... --network-plugin @ /etc/systemd/system/kubelet.service.d/20-own.conf",
			"error Config ... label ... /etc/kubelet.env"}},

		"loopback resolver": {spoil: writing("/etc/resolv.conf", "nameserver 127.0.0.53"), want: []string{"warning ResolvConf ... 127.0.0.53"}},
		"systemd-resolved": {facts: func(f *config.Facts) { f.SystemdResolved = true }, spoil: func(h *fakeHost) {
			h.write("/etc/resolv.conf", "nameserver 127.0.0.53")
			h.write("/run/systemd/resolve/resolv.conf", "nameserver 192.0.2.53")
		}},
		"no resolver file": {kubelet: "resolvConf: /nonesuch", want: []string{"warning ResolvConf ... /nonesuch"}},

		"proxy": {cluster: "controlPlaneEndpoint: api.example.com", facts: proxyEnv("10.96.0.0/16"),
			want: []string{"warning HTTPProxy: ... proxy proxy.example.com:3128 ... NO_PROXY=10.96.0.0/16,192.0.2.10,10.96.0.0/12,api.example.com,.svc"}},
		"proxy for a range": {facts: proxyEnv("192.0.2.10"), want: []string{"warning HTTPProxyCIDR ... NO_PROXY=192.0.2.10,10.96.0.0/12,.svc"}},
		"proxy bypassed":    {facts: proxyEnv("192.0.2.0/24,10.0.0.0/8,.svc")},

		"disk full":        {spoil: func(h *fakeHost) { h.free = 0 }, want: []string{"error DiskSpace ... /var/lib/kubelet", "error DiskSpace ... /var/lib/etcd"}},
		"disk nearly full": {spoil: func(h *fakeHost) { h.free = 5 << 30 }, want: []string{"warning DiskSpace ... 10%"}},
		"eviction off":     {spoil: func(h *fakeHost) { h.free = 5 << 30 }, kubelet: "evictionHard: {nodefs.available: 0%}"},
		"eviction by flag": {registration: "kubeletExtraArgs: [{name: eviction-hard, value: 'nodefs.available<60Gi,memory.available<1Gi'}]", want: []string{"warning DiskSpace ... 60Gi"}},

		"a node already": {spoil: usedBefore, want: []string{"error Port-10250", "error FileAvailable--etc-kubernetes-manifests-etcd.yaml: ... slipway reset",
			"error DirAvailable--var-lib-etcd:", "error Port-2379"}},
		"our own run":     {spoil: usedBefore, own: wrote{"/etc/kubernetes/manifests/etcd.yaml", "/var/lib/kubelet/config.yaml"}},
		"partly our own":  {spoil: usedBefore, own: wrote{"/etc/kubernetes/manifests/etcd.yaml"}, want: []string{"error Port-10250"}},
		"second manifest": {spoil: writing("/etc/kubernetes/manifests/etcd.yaml.bak", etcdManifest), want: []string{"error DuplicateManifest ... etcd.yaml.bak"}},
		"hidden manifest": {spoil: writing("/etc/kubernetes/manifests/.etcd.yaml.swp", etcdManifest)},

		"every port":            {spoil: refusing(syscall.EADDRINUSE, ":"), want: []string{"Port-10250", "Port-6443", "Port-10257", "Port-10259", "Port-2379", "Port-2380"}},
		"a moved port":          {cluster: flagOf("scheduler", "secure-port", "20259"), spoil: refusing(syscall.EADDRINUSE, ":10259", ":20259"), want: []string{"error Port-20259"}},
		"beside a balancer":     {cluster: flagOf("apiServer", "bind-address", "192.0.2.10"), spoil: refusing(syscall.EADDRINUSE, ":6443")},
		"foreign address":       {spoil: refusing(syscall.EADDRNOTAVAIL, "192.0.2.10:"), want: []string{"error AdvertiseAddress ... etcd ... c.yaml:7"}},
		"address of NAT's side": {cluster: "etcd: {local: {extraArgs: [{name: listen-client-urls, value: 'https://0.0.0.0:2379'}, {name: listen-peer-urls, value: 'https://0.0.0.0:2380'}]}}", spoil: refusing(syscall.EADDRNOTAVAIL, "192.0.2.10:"), want: []string{"warning AdvertiseAddress"}},
	} {
		t.Run(name, func(t *testing.T) {
			h, facts := soundHost(t), testFacts()
			if c.spoil != nil {
				c.spoil(h)
			}
			if c.facts != nil {
				c.facts(&facts)
			}
			spec := initSpec(t, initFile(c.cluster, c.registration)+kubeletDocument(c.kubelet), facts)
			expect(t, h.init(t.Context(), spec, c.own), c.want...)
		})
	}
}

func TestAPortNamesItsHolderEvenOnOurOwnRun(t *testing.T) {
	open, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = open.Close() }()
	port := open.Addr().(*net.TCPAddr).Port
	check := func(program string) finding.List {
		return thisMachine().port(&subject{}, listener{program: program, address: "127.0.0.1", port: port, ours: true})(t.Context())
	}
	expect(t, check("kube-apiserver"), fmt.Sprintf("error Port-%d ... by check.test (process %d)", port, os.Getpid()))
	expect(t, check("check.test"))
}

type verdict struct{ warnings, errs []error }

func (verdict) Name() string                                 { return "kernel" }
func (v verdict) Validate(system.SysSpec) ([]error, []error) { return v.warnings, v.errs }

func TestSystemVerification(t *testing.T) {
	expect(t, verifySystem(system.SysSpec{}, []system.Validator{verdict{}, verdict{[]error{errors.New("old")}, []error{errors.New("no MEMCG")}}}),
		"error SystemVerification ... no MEMCG", "warning SystemVerification ... old")
}

func TestKernelReleases(t *testing.T) {
	for release, want := range map[string]bool{
		"5.14.0-427.13.1.el9_4.x86_64": true, "5.14.0-570.el9.aarch64": true, "6.1.0-9-amd64": true, "5.14.21-generic": false, "4.18.0-553.el8.x86_64": false,
	} {
		accepts := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(release) }
		if got := slices.ContainsFunc(systemSpec().KernelSpec.Versions, accepts); got != want {
			t.Errorf("%s is accepted: %t", release, got)
		}
	}
}

func TestJoin(t *testing.T) {
	h, facts := soundHost(t), testFacts()
	join, _ := load(t, joinFile).JoinConfig(facts)
	h.swapOn() // the cluster's failSwapOn is not known yet
	expect(t, h.join(t.Context(), facts, join, nil))

	for _, file := range []string{"bootstrap-kubelet.conf", "kubelet.conf", "pki/ca.crt"} {
		h.write("/etc/kubernetes/"+file, "")
	}
	expect(t, h.join(t.Context(), facts, join, nil), "error FileAvailable--etc-kubernetes-bootstrap-kubelet.conf:",
		"error FileAvailable--etc-kubernetes-kubelet.conf:", "error FileAvailable--etc-kubernetes-pki-ca.crt:")

	// A control plane's CA may have been copied by hand.
	join.ControlPlane = &config.JoinControlPlane{}
	proxyEnv("")(&facts)
	expect(t, h.join(t.Context(), facts, join, wrote{"/etc/kubernetes/bootstrap-kubelet.conf", "/var/lib/kubelet/config.yaml"}), "warning HTTPProxy: ... 192.0.2.10")
}

func TestRunning(t *testing.T) {
	h := soundHost(t)
	usedBefore(h)
	h.swapOn()
	h.write("/var/lib/kubelet/config.yaml", "cgroupDriver: systemd\nfailSwapOn: false")
	h.write("/etc/kubernetes/kubelet.conf", "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'https://192.0.2.10:6443'}}]}")
	expect(t, h.running(t.Context(), testFacts()))

	h.write("/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="--fail-swap-on=true"`)
	h.write("/etc/kubernetes/manifests/etcd.old", etcdManifest)
	h.write("/proc/sys/net/ipv4/ip_forward", "0")
	h.free = 100 << 20
	expect(t, h.running(t.Context(), testFacts()), "error DuplicateManifest", "error FileContent", "error DiskSpace ... /var/lib/etcd", "error Swap", "warning DiskSpace")
}

func TestTheKubeletsServiceSettlesOrCausesAClash(t *testing.T) {
	h := soundHost(t)
	static := initSpec(t, initFile("", "")+kubeletDocument("cpuManagerPolicy: static"), testFacts())
	expect(t, h.config(static), "error ConfigClash ... no CPU is reserved")
	h.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--reserved-cpus=0")
	expect(t, h.config(static))
	h.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--cpu-manager-policy=static")
	expect(t, h.config(initSpec(t, initFile("", ""), testFacts())), "error ConfigClash ... no CPU is reserved")
}
