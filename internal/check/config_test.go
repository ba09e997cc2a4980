package check

import (
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/patch"
	"slipway/internal/release"
)

const header = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: "

// initFile has its ClusterConfiguration first, so that the given text starts on line 3.
func initFile(cluster, registration string) string {
	return header + "ClusterConfiguration\n" + cluster + "\n---\n" + header + "InitConfiguration\n" +
		"localAPIEndpoint: {advertiseAddress: 192.0.2.10}\nnodeRegistration: {name: cp1, " + registration + "}\n"
}

func kubeletDocument(fields string) string {
	return "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n" + fields + "\n"
}

func testFacts() config.Facts {
	return config.Facts{Program: "slipway", Hostname: "cp1", CRISocket: "unix:///run/containerd/containerd.sock", KubeletVersion: "v1.34.3"}
}

func load(t *testing.T, text string) *config.File {
	t.Helper()
	file, found := config.Load("c.yaml", []byte(text))
	if found.Err() != nil {
		t.Fatal(found)
	}
	return file
}

func initSpec(t *testing.T, text string, facts config.Facts) *config.Spec {
	t.Helper()
	spec, found := load(t, text).InitSpec(facts)
	if spec == nil {
		t.Fatal(found)
	}
	return spec
}

// expect takes one pattern for each finding, in order. A pattern is pieces of the finding, with " ... " between them.
func expect(t *testing.T, found finding.List, patterns ...string) {
	t.Helper()
	var lines []string
	for _, f := range found {
		lines = append(lines, string(f.Severity)+" "+f.Name+": "+f.Error()+" @ "+f.SetBy+" => "+f.Remedy)
		if f.Remedy == "" {
			t.Errorf("%s has no remedy", f.Name)
		}
	}
	if len(lines) != len(patterns) {
		t.Fatalf("found:\n%s\nwant:\n%s", strings.Join(lines, "\n"), strings.Join(patterns, "\n"))
	}
	for i, pattern := range patterns {
		for piece := range strings.SplitSeq(pattern, " ... ") {
			if !strings.Contains(lines[i], piece) {
				t.Errorf("no %q in: %s", piece, lines[i])
			}
		}
	}
}

func flagOf(component, name, value string) string {
	return component + ": {extraArgs: [{name: " + name + ", value: '" + value + "'}]}"
}

func TestConfig(t *testing.T) {
	const audit = "apiServer:\n  extraArgs: [{name: audit-policy-file, value: /etc/audit/p.yaml}]\n  extraVolumes: "
	for name, c := range map[string]struct {
		cluster, registration, more string
		want                        []string
	}{
		"defaults":         {},
		"misspelt flag":    {cluster: flagOf("apiServer", "event-tll", "1h"), want: []string{"error Config ... --event-tll ... c.yaml:3 ... did you mean event-ttl?"}},
		"removed flag":     {cluster: flagOf("apiServer", "cloud-provider", "external"), want: []string{"error ... removed in 1.33 ... kubelet"}},
		"not yet removed":  {cluster: "kubernetesVersion: v1.32.3\n" + flagOf("apiServer", "cloud-provider", "external")},
		"no table":         {cluster: "kubernetesVersion: v1.38.0\n" + flagOf("apiServer", "nonesuch", "1")},
		"later patch":      {cluster: "kubernetesVersion: v1.34.9\n" + flagOf("apiServer", "nonesuch", "1"), want: []string{"warning ... as of 1.34.3"}},
		"another's flag":   {cluster: flagOf("scheduler", "max-pods", "1"), want: []string{"error ... belongs to kubelet ... kubeletExtraArgs"}},
		"etcd flag":        {cluster: "etcd: {" + flagOf("local", "snapshot-cuont", "1") + "}", want: []string{"error ... etcd 3.6 ... snapshot-count"}},
		"duration":         {cluster: flagOf("apiServer", "event-ttl", "2d"), want: []string{`error ... --event-ttl="2d" ... duration`}},
		"bool":             {cluster: flagOf("scheduler", "profiling", "no"), want: []string{"error ... true or false"}},
		"address":          {cluster: flagOf("scheduler", "bind-address", "localhost"), want: []string{"error ... IP address"}},
		"from environment": {cluster: flagOf("apiServer", "event-ttl", "$(TTL)")},
		"repeated name": {cluster: "apiServer:\n  extraArgs:\n  - {name: event-ttl, value: x}\n  - {name: event-ttl, value: 1h}",
			want: []string{"error ... c.yaml:5"}},
		"gates": {cluster: flagOf("controllerManager", "feature-gates", "kube:SidecarContainers=false, NodeSwap=true,NodeSwop=true,Bare,AppArmor=true,RootlessControlPlane=true"),
			want: []string{"locked to true", "did you mean NodeSwap?", `"Bare"`, "removed in 1.33", "kubeadm's own"}},
		"emulated gate": {cluster: "apiServer: {extraArgs: [{name: feature-gates, value: SidecarContainers=false}, {name: emulated-version, value: '1.32'}]}"},
		"kubelet gate":  {more: kubeletDocument("featureGates: {GracefulNodeShutdwn: true}"), want: []string{"error ... kubelet 1.34 ... c.yaml:12"}},
		"kube-proxy gate": {more: "---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nfeatureGates: {NFTablesProxyMode: false}",
			want: []string{"error ... kube-proxy 1.34 ... locked to true"}},
		"kubelet flag": {registration: "kubeletExtraArgs: [{name: network-plugin, value: cni}, {name: max-pods, value: '\"20\"'}]", want: []string{"error ... --network-plugin ... c.yaml:8"}},
		"labels": {registration: "kubeletExtraArgs: [{name: node-labels, value: 'node-role.kubernetes.io/worker=,k8s.io/a=b,node.kubernetes.io/a=b,notk8s.io/a=b,bare,a=b c'}]",
			want: []string{"label node-role.kubernetes.io/worker ... kubectl label", "label k8s.io/a", `"a=b c"`}},
		"mounted":            {cluster: audit + "[{name: a, hostPath: /srv, mountPath: /etc/audit/}]"},
		"a neighbour folder": {cluster: audit + "[{name: a, hostPath: /srv, mountPath: /etc/aud}]", want: []string{"error ... /etc/audit/p.yaml ... c.yaml:4 ... apiServer.extraVolumes"}},
		"the host's path":    {cluster: audit + "[{name: a, hostPath: /etc/audit, mountPath: /in}]", want: []string{"error ... /in/p.yaml"}},
		"out through dots":   {cluster: flagOf("apiServer", "token-auth-file", "/etc/kubernetes/pki/../t.csv"), want: []string{"error ... /etc/kubernetes/t.csv"}},
		"beside the keys":    {cluster: flagOf("apiServer", "encryption-provider-config", "/etc/kubernetes/pki/e.yaml")},
		"a pair of files":    {cluster: flagOf("apiServer", "tls-sni-cert-key", "/etc/kubernetes/pki/a.crt,/a.key:a.example.com"), want: []string{"error ... /a.key,"}},
		"log to stdout":      {cluster: flagOf("apiServer", "audit-log-path", "-")},
		"log in the pod":     {cluster: flagOf("apiServer", "audit-log-path", "/var/log/a.log"), want: []string{"warning ... lost"}},
		"log read-only":      {cluster: flagOf("apiServer", "audit-log-path", "/etc/kubernetes/pki/a.log"), want: []string{"error ... read-only"}},
		"etcd's data":        {cluster: "etcd: {" + flagOf("local", "data-dir", "/data") + "}", want: []string{"error ... etcd.local.dataDir"}},
	} {
		t.Run(name, func(t *testing.T) {
			spec := initSpec(t, initFile(c.cluster, c.registration)+c.more, testFacts())
			expect(t, OfflineConfig(spec, spec.Node.KubeletExtraArgs), c.want...)
		})
	}
}

func TestConfigSeesPatches(t *testing.T) {
	const addFlag = "- op: add\n  path: /spec/containers/0/command/-\n  value: "
	for name, c := range map[string]struct {
		cluster, file, patch string
		want                 []string
	}{
		"flag":      {"", "kube-scheduler+json.yaml", addFlag + "--nonesuch=1", []string{"error ... --nonesuch ... kube-scheduler+json.yaml:3"}},
		"lone flag": {"", "kube-scheduler+json.yaml", addFlag + "--profiling", nil},
		"file":      {"", "kube-scheduler+json.yaml", addFlag + "--config=/s.yaml", []string{"error ... /s.yaml ... kube-scheduler+json.yaml:3"}},
		"mount": {flagOf("scheduler", "config", "/s/c.yaml"), "kube-scheduler.yaml",
			"spec: {volumes: [{name: s, hostPath: {path: /s}}], containers: [{name: kube-scheduler, volumeMounts: [{name: s, mountPath: /s}]}]}", nil},
		"another program": {flagOf("scheduler", "nonesuch", "1"), "kube-scheduler.yaml", "spec: {containers: [{name: kube-scheduler, image: example.com/mine:1}]}", nil},
		"kubelet gate":    {"", "kubeletconfiguration.yaml", "featureGates:\n  Nonesuch: true", []string{"error ... Nonesuch ... kubeletconfiguration.yaml:2"}},
		"does not apply":  {"", "etcd+json.yaml", "[{op: remove, path: /spec/nonesuch}]", []string{"error PatchInvalid"}},
		"no container":    {"", "etcd+json.yaml", "[{op: remove, path: /spec/containers}]", []string{"error"}},
	} {
		t.Run(name, func(t *testing.T) {
			facts := testFacts()
			facts.Patches = []patch.File{{Name: c.file, Data: []byte(c.patch)}}
			expect(t, OfflineConfig(initSpec(t, initFile(c.cluster, ""), facts), nil), c.want...)
		})
	}
}

func TestDefaultsPassInEveryRelease(t *testing.T) {
	for _, version := range []string{"v1.31.4", "v1.32.3", "v1.33.4", "v1.34.3", "v1.35.0", "v1.36.0", "v1.37.0"} {
		facts := testFacts()
		facts.KubeletVersion = version
		spec := initSpec(t, initFile("", ""), facts)
		expect(t, OfflineConfig(spec, spec.Node.KubeletExtraArgs))
		for _, component := range spec.Components() {
			pod, err := inspect(spec, component)
			if err != nil {
				t.Fatal(err)
			}
			expect(t, options{release: spec.Release, component: component}.flags(pod.flags))
		}
	}
}

func TestUnsupportedLooksAtTheTarget(t *testing.T) {
	facts := testFacts()
	facts.KubeletVersion = "v1.32.3"
	spec := initSpec(t, initFile(flagOf("apiServer", "cloud-provider", "external"), "")+kubeletDocument("featureGates: {AppArmor: true}"), facts)
	expect(t, Unsupported(spec, spec.Release))
	target, err := release.For(release.Keys{ControlPlane: "v1.33.4"})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, Unsupported(spec, target), "--cloud-provider ... removed in 1.33", "AppArmor ... removed in 1.33")
}

const joinFile = header + "JoinConfiguration\ndiscovery: {bootstrapToken: {apiServerEndpoint: '192.0.2.10:6443', token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}}\n"

func TestJoinConfig(t *testing.T) {
	file := load(t, joinFile+"nodeRegistration: {kubeletExtraArgs: [{name: register-schedulable, value: 'true'}]}")
	expect(t, JoinConfig(file, *file.Join, "v1.33.4"))
	expect(t, JoinConfig(file, *file.Join, "v1.34.3"), "error ... removed in 1.34 ... c.yaml:4")
	file = load(t, joinFile+"nodeRegistration: {kubeletExtraArgs: [{name: pod-infra-container-image, value: pause}]}")
	expect(t, JoinConfig(file, *file.Join, ""), "warning ... kubelet 1.37 ... removed in 1.35")
}
