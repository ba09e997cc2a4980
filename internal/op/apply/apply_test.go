package apply

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/redact"
	"slipway/internal/release"
	"slipway/internal/render"
)

const (
	clusterDocument = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
	initDocument    = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n"
	kubeletDocument = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
)

// changeCase is a node, by default the control plane cp1 at 192.0.2.10, and a file to apply to it.
type changeCase struct {
	// stored is more fields of the stored ClusterConfiguration.
	stored, file string
	kubeletArgs  []config.Arg
	worker       bool
	others       []corev1.Node
}

// resolved does what resolve does, without the host and the cluster.
func (given changeCase) resolved(t *testing.T) (*change, plan.View) {
	t.Helper()
	c := &change{Options: Options{Options: node.Options{Program: "slipway"}}, file: &config.File{}, nodes: given.others}
	c.local = node.Local{
		Facts: config.Facts{Program: "slipway", Hostname: "cp1", CRISocket: "unix:///var/run/containerd/containerd.sock", KubeletVersion: "v1.34.3"},
		State: node.State{Node: config.NodeRegistrationOptions{KubeletExtraArgs: given.kubeletArgs}},
	}
	if !given.worker {
		c.local.Endpoint = &config.APIEndpoint{AdvertiseAddress: "192.0.2.10", BindPort: 6443}
	}
	var findings finding.List
	if given.file != "" {
		c.file, findings = config.Load("new.yaml", []byte(given.file))
	}
	var err error
	if c.stored, err = c.local.Spec(config.Stored{Cluster: clusterDocument + "kubernetesVersion: v1.34.3\n" + given.stored}); cmp.Or(err, findings.Err()) != nil {
		t.Fatal(err, findings)
	}
	v := (&plan.Runner{DryRun: true}).View(node.Preflight)
	if c.document, err = c.ownDocument(v); err != nil {
		t.Fatal(err)
	}
	if c.shared, findings = c.file.ChangeSpec(c.stored, c.stored.Facts, c.document); findings.Err() != nil {
		t.Fatal(findings)
	}
	c.stored.Layout = layout.Layout{Drive: t.TempDir()}
	c.shared.Layout = c.stored.Layout
	c.keepUnsaid()
	c.running, c.wanted = c.forNode(v, c.stored, false), c.forNode(v, c.shared, c.optedOut)
	return c, v
}

func otherNode(name string, controlPlane bool) corev1.Node {
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour))}}
	if controlPlane {
		node.Labels = map[string]string{render.LabelControlPlane: ""}
	}
	return node
}

func apiServerArgs(pairs ...string) string {
	text := "apiServer:\n  extraArgs:\n"
	for pair := range slices.Chunk(pairs, 2) {
		text += "  - {name: " + pair[0] + ", value: '" + pair[1] + "'}\n"
	}
	return text
}

func TestApplyRefusesWhatCannotSafelyChange(t *testing.T) {
	const defaultIssuer = "https://kubernetes.default.svc.cluster.local"
	external := func(endpoints string) string { return "etcd: {external: {endpoints: [" + endpoints + "]}}\n" }
	second := []corev1.Node{otherNode("cp2", true)}
	for name, test := range map[string]struct {
		changeCase
		// says is empty for a change that is allowed.
		says string
	}{
		"no file":             {changeCase{}, ""},
		"no version":          {changeCase{file: clusterDocument}, ""},
		"a label":             {changeCase{file: clusterDocument + "kubernetesVersion: stable-1.34\n"}, ""},
		"another version":     {changeCase{file: clusterDocument + "kubernetesVersion: v1.34.4\n"}, "runs Kubernetes v1.34.3, and the file asks for v1.34.4"},
		"service range":       {changeCase{file: clusterDocument + "networking: {serviceSubnet: 10.100.0.0/16}\n"}, "networking.serviceSubnet cannot change from 10.96.0.0/12"},
		"pod range, left out": {changeCase{stored: "networking: {podSubnet: 10.244.0.0/16}\n", file: clusterDocument}, "from 10.244.0.0/16 to none"},
		"pod range by flag": {changeCase{file: clusterDocument + "controllerManager: {extraArgs: [{name: cluster-cidr, value: 10.1.0.0/16}]}\n"},
			"--cluster-cidr cannot change"},
		"domain":               {changeCase{file: clusterDocument + "networking: {dnsDomain: example.test}\n"}, "networking.dnsDomain"},
		"the kubelet's domain": {changeCase{file: kubeletDocument + "clusterDomain: example.test\n"}, "clusterDomain cannot change"},
		"etcd's folder":        {changeCase{file: clusterDocument + "etcd: {local: {dataDir: /srv/etcd}}\n"}, "etcd.local.dataDir"},
		"etcd's prefix":        {changeCase{file: clusterDocument + apiServerArgs("etcd-prefix", "/other")}, "--etcd-prefix cannot change from /registry"},
		"an older etcd":        {changeCase{file: clusterDocument + "etcd: {local: {imageTag: 3.5.21-0}}\n"}, "etcd's version"},
		"to external etcd":     {changeCase{file: clusterDocument + external("'http://a:2379'")}, "from local to external"},
		"to local etcd":        {changeCase{stored: external("'http://a:2379'"), file: clusterDocument}, "from external to local"},
		"another etcd":         {changeCase{stored: external("'http://a:2379'"), file: clusterDocument + external("'http://b:2379'")}, "add the new ones first"},
		"one more endpoint":    {changeCase{stored: external("'http://a:2379'"), file: clusterDocument + external("'http://a:2379', 'http://b:2379'")}, ""},
		"encryption added":     {changeCase{file: clusterDocument + apiServerArgs(staticpod.EncryptionFlag, "/a")}, ""},
		"encryption removed":   {changeCase{stored: apiServerArgs(staticpod.EncryptionFlag, "/a"), file: clusterDocument}, "cannot be removed"},
		"issuer replaced":      {changeCase{file: clusterDocument + apiServerArgs(staticpod.IssuerFlag, "https://new")}, "the token issuer " + defaultIssuer},
		"issuer added":         {changeCase{file: clusterDocument + apiServerArgs(staticpod.IssuerFlag, "https://new", staticpod.IssuerFlag, defaultIssuer)}, ""},
		"node name":            {changeCase{file: initDocument + "nodeRegistration: {name: other}\n"}, "nodeRegistration.name"},
		"socket, respelt":      {changeCase{file: initDocument + "nodeRegistration: {criSocket: 'unix:///run/containerd/containerd.sock'}\n"}, ""},
		"another runtime":      {changeCase{file: initDocument + "nodeRegistration: {criSocket: 'unix:///run/crio/crio.sock'}\n"}, "criSocket"},
		"address, not alone":   {changeCase{others: second, file: initDocument + "localAPIEndpoint: {advertiseAddress: 192.0.2.77}\n"}, "other control planes: cp2"},
		"endpoint, not alone":  {changeCase{others: second, stored: "controlPlaneEndpoint: lb:6443\n", file: clusterDocument}, "controlPlaneEndpoint cannot change"},
		"from a worker":        {changeCase{worker: true, file: kubeletDocument + "maxPods: 9\n"}, "a worker cannot change the cluster's KubeletConfiguration"},
	} {
		t.Run(name, func(t *testing.T) {
			c, v := test.resolved(t)
			for _, component := range c.running.Components() {
				pod, err := render.StaticPod(c.running, component)
				if err != nil {
					t.Fatal(err)
				}
				file, _ := staticpod.File(c.running.Layout, pod)
				putTestFile(t, file.Path, file.Content)
			}
			refused := slices.Concat(c.refuseEtcd(v), c.refuseSettings(), c.refuseVersions(v), c.refuseMove(t.Context(), v), c.refuseFlags(v), c.checkPodRanges(v))
			if (len(refused) == 0) != (test.says == "") || !strings.Contains(refused.Error(), test.says) {
				t.Errorf("want %q, got %q", test.says, refused.Error())
			}
			for _, f := range refused {
				if f.Name != staticpod.CannotChange || f.Remedy == "" {
					t.Errorf("no name or no remedy: %+v", f)
				}
			}
		})
	}
}

func putTestFile(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestApplyKeepsWhatTheFileLeavesOut(t *testing.T) {
	own := []config.Arg{{Name: "node-ip", Value: "192.0.2.10,2001:db8::10"}, {Name: "v", Value: "2"}}
	stored := "controlPlaneEndpoint: lb:7443\napiServer: {certSANs: [old]}\n"
	resolve := func(file string) *change {
		c, _ := changeCase{stored: stored, kubeletArgs: own, file: file, others: []corev1.Node{otherNode("cp2", true)}}.resolved(t)
		return c
	}
	if c := resolve(initDocument + kubeletDocument + "maxPods: 9\n"); !slices.Equal(c.sharedChanges(), []string{config.KubeletKind}) ||
		!slices.Equal(c.wanted.Node.KubeletExtraArgs, own) || c.moves() {
		t.Errorf("a kubelet setting changed %v, the flags to %v and the address to %v", c.sharedChanges(), c.wanted.Node.KubeletExtraArgs, c.wanted.Endpoint)
	}
	if cluster := resolve(clusterDocument + "controlPlaneEndpoint: lb\n").wanted.Cluster; cluster.APIServer.CertSANs != nil ||
		cluster.ControlPlaneEndpoint != "lb:7443" || cluster.KubernetesVersion != "v1.34.3" {
		t.Errorf("a document replaces the stored one, but for the version and the endpoint's port: %+v", cluster)
	}
	if args := resolve(initDocument + "nodeRegistration: {kubeletExtraArgs: []}\n").wanted.Node.KubeletExtraArgs; len(args) > 0 {
		t.Errorf("an empty list left %v", args)
	}
	if args := resolve(initDocument + "localAPIEndpoint: {advertiseAddress: 192.0.2.77}\n").wanted.Node.KubeletExtraArgs; args[0].Value != "192.0.2.77,2001:db8::10" {
		t.Errorf("node-ip did not follow the address: %v", args)
	}
	if c := resolve(initDocument + "nodeRegistration: {name: cp2}\nlocalAPIEndpoint: {advertiseAddress: 192.0.2.11}\n"); c.moves() || c.wanted.Node.Name != "cp1" {
		t.Errorf("another node's document made this one %s at %v", c.wanted.Node.Name, c.wanted.Endpoint)
	}
}

func TestApplyNamesTheNodesThatAreBehind(t *testing.T) {
	others := []corev1.Node{otherNode("w1", false), otherNode("cp2", true)}
	behind := func(c *change) string {
		var lines []string
		for _, node := range c.behind() {
			lines = append(lines, node.Name+": "+strings.Join(node.Reasons, ", "))
		}
		return strings.Join(lines, "; ")
	}
	const endpoint, sans = "controlPlaneEndpoint: lb:6443\n", "apiServer: {certSANs: [more]}\n"
	for file, want := range map[string]string{
		clusterDocument + endpoint:                      "",
		clusterDocument + endpoint + sans:               "cp2: the control plane's settings",
		kubeletDocument + "maxPods: 9\n":                "cp2: the kubelet's settings; w1: the kubelet's settings",
		clusterDocument + "controlPlaneEndpoint: new\n": "cp2: the address https://new:6443; w1: the address https://new:6443",
	} {
		if c, _ := (changeCase{stored: endpoint, file: file, others: others}).resolved(t); behind(c) != want {
			t.Errorf("%s\nwant %q, got %q", file, want, behind(c))
		}
	}

	first, _ := changeCase{stored: endpoint, file: clusterDocument + endpoint + sans}.resolved(t)
	late := otherNode("cp3", true)
	late.CreationTimestamp.Time = time.Now().Add(time.Hour)
	later, _ := changeCase{stored: endpoint + sans, others: append(others, late)}.resolved(t)
	later.history = first.nextHistory()
	if got, want := behind(later), "cp2: the control plane's settings"; got != want {
		t.Errorf("after the change: want %q, got %q", want, got)
	}
}

func TestOnlyAnAddressThatTheClusterLeftIsOutdated(t *testing.T) {
	c, _ := changeCase{file: clusterDocument + "controlPlaneEndpoint: lb\napiServer: {certSANs: [chosen, former]}\n"}.resolved(t)
	c.history.Earlier = []earlierConfig{{Needs: nodeNeeds{Server: "https://former:6443"}}}
	for server, want := range map[string]bool{
		"https://192.0.2.10:6443": true, "https://former:6443": true, "https://unknown:6443": true,
		"https://lb:6443": false, "https://chosen:6443": false, "https://127.0.0.1:7443": false,
	} {
		if got := c.outdated(server, "https://lb:6443"); got != want {
			t.Errorf("%s: got %v", server, got)
		}
	}
}

func TestAddonsKeepWhatOperatorsTuned(t *testing.T) {
	c, _ := changeCase{file: clusterDocument + "dns: {imageTag: v9.9.9}\n"}.resolved(t)
	objects, err := render.CoreDNS(c.stored)
	if err != nil {
		t.Fatal(err)
	}
	var live *appsv1.Deployment
	for _, object := range objects {
		if deployment, is := object.(*appsv1.Deployment); is {
			live = deployment
		}
	}
	live.Spec.Replicas = new(int32(7))
	next, err := addonPatch(c, render.CoreDNS, live)
	if err != nil || *next.Spec.Replicas != 7 || !strings.HasSuffix(next.Spec.Template.Spec.Containers[0].Image, ":v9.9.9") {
		t.Errorf("got %v, %v", next, err)
	}
}

func TestKubeletFlagsAddedByHandAreEdits(t *testing.T) {
	c, v := changeCase{kubeletArgs: []config.Arg{{Name: "v", Value: "2"}}}.resolved(t)
	path := c.wanted.Layout.KubeletFlags()
	const flags = `KUBELET_KUBEADM_ARGS="--v=2 --max-pods=9 --pod-infra-container-image=old --register-with-taints=a=b:NoSchedule"`
	putTestFile(t, path, []byte(flags))
	if edits := c.addedKubeletFlags(v); len(edits) != 1 || !slices.Equal(edits[0].Evidence, []string{"--max-pods"}) {
		t.Errorf("got %v", edits)
	}
	c.local.State.Rendered = map[string]string{path: node.Hash([]byte(flags))}
	if edits := c.addedKubeletFlags(v); edits != nil {
		t.Errorf("a file that slipway wrote under an earlier config has the edits %v", edits)
	}
}

func TestFilesAsOldAsTheKubeletAreLeftAlone(t *testing.T) {
	c, v := changeCase{worker: true}.resolved(t)
	written, err := kubelet.PlanFiles(c.wanted)
	for _, change := range written {
		if file, isFile := change.(plan.File); isFile {
			putTestFile(t, file.Path, file.Content)
		}
	}
	for _, cluster := range []string{"v1.34.3", "v1.35.4", "v1.36.3", "v1.37.2"} {
		var unknown error
		c.wanted.Release, unknown = release.For(release.Keys{ControlPlane: cluster, Kubelet: "v1.34.3"})
		if changes, failed := (&pass{change: c}).planKubeletFiles(t.Context(), v); len(changes) > 0 || cmp.Or(err, unknown, failed) != nil {
			t.Errorf("under %s, %d files would change: %v", cluster, len(changes), cmp.Or(err, unknown, failed))
		}
	}
}

func TestSecretsOfEveryConfigStayOutOfReports(t *testing.T) {
	variable := func(value string) string { return "scheduler: {extraEnvs: [{name: CLOUD, value: " + value + "}]}\n" }
	c, v := changeCase{stored: variable("current-value"), file: clusterDocument + variable("coming-value")}.resolved(t)
	c.history.Earlier = []earlierConfig{{Cluster: clusterDocument + variable("former-value")}}
	const text, want = "former-value current-value coming-value", "[hidden] [hidden] [hidden]"
	var shown plan.Event
	runner := &plan.Runner{Secrets: redact.New(), Report: func(event plan.Event) { shown = event }}
	c.meetSecrets(v, runner.Secrets)

	runner.View("a").Notef(text)
	failed := finding.From(runner.Scrub(finding.Errorf("ComponentStart", "it exits").Quoting(text)))[0]
	if shown.Text != want || failed.Evidence[0] != want || failed.Name != "ComponentStart" {
		t.Errorf("shown %+v, and failed with %+v", shown, failed)
	}
}

func TestRunningFlagsAreComparedWithTheManifest(t *testing.T) {
	written := []string{"etcd", "--a=1", "--name=$(NAME)"}
	if err := sameFlags([]string{"/bin/etcd", "--name=cp1", "--a=1"}, written); err != nil {
		t.Error(err)
	}
	if err := sameFlags([]string{"etcd", "--a=2", "--name=cp1"}, written); err == nil || err.Error() != "it runs with --a=2 and without --a=1" {
		t.Errorf("got %v", err)
	}
}
