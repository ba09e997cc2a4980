package inplace

import (
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"slipway/internal/config"
	"slipway/internal/kubeletsetup"
	"slipway/internal/layout"
)

const (
	head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	// theirs has Kubespray's spellings.
	theirs = head + `# A comment
protectKernelDefaults: True
containerRuntimeEndpoint : unix:///var/run/containerd/containerd.sock
address: "192.0.2.20"
resolvConf: "/etc/resolv.conf"
maxPods: 110
readOnlyPort: 10255
clusterDNS:
- 169.254.25.10
kubeReserved:
  cpu: "100m"
  memory: "256Mi"
`
	written = head + "clusterDNS: [10.233.0.3]\nsyncFrequency: 0s\n"
)

func parse(text string) config.Document { return config.ParseDocument([]byte(text)) }

// node is a kubelet's config, through one apply after another.
type node struct {
	t       *testing.T
	text    string
	changed []changedField
}

func (n *node) apply(cluster, patch string) (edited []string) {
	n.t.Helper()
	c := comparison{actual: parse(n.text), wanted: parse(written), unasked: parse(written), patched: parse(patch).Fields()}
	for _, field := range slices.Concat(parse(cluster).Fields(), c.patched) {
		c.wanted = c.wanted.WithField(field)
	}
	var edits []config.Field
	edits, n.changed = c.edits(n.changed)
	text, err := withFields([]byte(n.text), edits)
	if err != nil {
		n.t.Fatal(err)
	}
	n.text = string(text)
	for _, field := range edits {
		edited = append(edited, field.Key()+"="+field.Value)
	}
	return edited
}

func TestOnlyWhatIsAskedForChanges(t *testing.T) {
	n := &node{t: t, text: theirs}
	for _, step := range []struct{ name, cluster, patch, want string }{
		{name: "adopted"},
		{"a cluster's field", "maxPods: 90", "", "maxPods=90"},
		{"again", "maxPods: 90", "", ""},
		{"a pool over it", "maxPods: 90", "{maxPods: 50, kubeReserved: {cpu: 1m}}", `kubeReserved.cpu="1m" maxPods=50`},
		{"a zero, and a key with a dot", "", "{readOnlyPort: 0, evictionHard: {memory.available: 1Gi}}",
			`evictionHard.memory.available="1Gi" kubeReserved.cpu="100m" maxPods=110 readOnlyPort=0`},
		{"what the cluster has stored all along", "", "clusterDNS: [10.233.0.3]",
			`clusterDNS=["10.233.0.3"] evictionHard.memory.available= readOnlyPort=10255`},
		{name: "nothing", want: `clusterDNS=["169.254.25.10"]`},
	} {
		if got := strings.Join(n.apply(step.cluster, step.patch), " "); got != step.want {
			t.Errorf("%s: got %s", step.name, got)
		}
	}
	if !slices.EqualFunc(parse(n.text).Fields(), parse(theirs).Fields(), func(a, b config.Field) bool { return a.Key() == b.Key() && a.Value == b.Value }) ||
		strings.Contains(n.text, "evictionHard") || !strings.Contains(n.text, "# A comment\nprotectKernelDefaults: True\n") || n.changed != nil {
		t.Errorf("the file is left as\n%swith the record %v", n.text, n.changed)
	}
}

func TestTheOtherToolWritesAgain(t *testing.T) {
	n := &node{t: t, text: theirs}
	n.apply("maxPods: 90", "")
	n.text = strings.Replace(theirs, "110", "120", 1)
	if got := n.apply("maxPods: 90", ""); !slices.Equal(got, []string{"maxPods=90"}) {
		t.Errorf("while it is asked for: %v", got)
	}
	if got := n.apply("", ""); !slices.Equal(got, []string{"maxPods=120"}) {
		t.Errorf("the value to come back to: %v", got)
	}
	n.apply("maxPods: 90", "")
	n.text = strings.Replace(theirs, "110", "130", 1)
	if got := n.apply("", ""); got != nil {
		t.Errorf("an old value was put over the other tool's: %v", got)
	}
}

func TestAnAnchorIsNotChangedWithItsField(t *testing.T) {
	text, err := withFields([]byte(head+"kubeReserved: &same {cpu: 1m}\nsystemReserved: *same\n"), parse("kubeReserved: {cpu: 2m}").Fields())
	if want := map[string]string{"kubeReserved.cpu": `"2m"`, "systemReserved.cpu": `"1m"`}; err != nil || !maps.Equal(parse(string(text)).Meaning(), want) {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestFlagsAreEditedWhereTheyStand(t *testing.T) {
	const (
		file = "/etc/kubernetes/kubelet.env"
		rest = "KUBELET_CLOUDPROVIDER=\"\"\n\nPATH=/usr/local/bin\n"
		args = "KUBELET_ARGS=\"--config=/k.yaml \\\n--runtime_cgroups /c \\\n \"\n"
	)
	tree := fstest.MapFS{
		"etc/systemd/system/kubelet.service": {Data: []byte("EnvironmentFile=-" + file +
			"\nExecStart=/usr/local/bin/kubelet --port=1 \\\n\t$UNSET \\\n\t$KUBE_LOG_LEVEL \\\n\t$KUBELET_ARGS \\\n\t$KUBELET_CLOUDPROVIDER\n")},
		file[1:]: {Data: []byte("KUBE_LOG_LEVEL=\"--v=2\"\n" + args + rest)},
	}
	disk := kubeletsetup.Disk{
		Read: func(file string) ([]byte, error) { return tree.ReadFile(file[1:]) },
		List: func(string) ([]fs.DirEntry, error) { return nil, nil },
	}
	for _, c := range []struct {
		name   string
		values []string
		want   string
	}{
		{"v", []string{"4"}, "KUBE_LOG_LEVEL=\"--v=4\"\n" + args + rest},
		{"runtime-cgroups", nil, "KUBE_LOG_LEVEL=\"--v=2\"\nKUBELET_ARGS=\"--config=/k.yaml\"\n" + rest},
		{"provider-id", []string{"a $b"},
			"KUBE_LOG_LEVEL=\"--v=2\"\nKUBELET_ARGS=\"--config=/k.yaml --runtime_cgroups=/c --provider-id='a \\$b'\"\n" + rest},
	} {
		edited := contents{}
		if err := setFlag(disk, kubeletsetup.ReadService(disk), c.name, c.values, edited); err != nil || string(edited[file]) != c.want {
			t.Errorf("--%s: got %s, %v", c.name, edited[file], err)
		}
	}
	if err := setFlag(disk, kubeletsetup.ReadService(disk), "port", []string{"2"}, contents{}); err == nil || !strings.Contains(err.Error(), "stands in its unit") {
		t.Errorf("a flag in the unit: %v", err)
	}
}

func TestAPeerInheritsWhatTheOtherToolSet(t *testing.T) {
	var l layout.Layout
	n := &node{t: t, text: theirs}
	n.apply("", "maxPods: 50")
	changed := record{Version: recordVersion, Fields: n.changed, Flags: []changedFlag{{Name: "v", Was: []string{"2"}, Set: []string{"5"}}}}
	files := map[string]string{"/k.yaml": n.text, l.KubeletConfig(): written, RecordPath(l): string(changed.file(l).Content)}
	read := func(file string) ([]byte, error) { return []byte(files[file]), nil }
	flags := kubeletsetup.ParseFlags(strings.Fields("--v=5 --node-ip=192.0.2.20 --hostname-override=w1 --config=/k.yaml"))
	settings, err := Settings(read, l, config.KubeletFiles{OtherConfig: true, ConfigFile: "/k.yaml", OtherFlags: true}, flags)
	if err != nil {
		t.Fatal(err)
	}
	peer := ForPeers(settings).At("192.0.2.21")
	want := parse(theirs).With("192.0.2.21", "address").Meaning()
	delete(want, "resolvConf")
	delete(want, socketField)
	if got := peer.Under(parse(written)).Meaning(); !maps.Equal(got, want) || !slices.Equal(peer.Flags, []config.Arg{{Name: "v", Value: "2"}}) {
		t.Errorf("got %v and %v", got, peer.Flags)
	}
	if pods, _ := peer.Under(parse(written + "maxPods: 90")).Int("maxPods"); pods != 90 {
		t.Errorf("a later change of the cluster's config gives %d", pods)
	}
}
