package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/patch"
	"slipway/internal/plan"
)

func TestOnlyWhatSlipwayMadeIsRemoved(t *testing.T) {
	n, dir := nodetest.NewFiles(t), t.TempDir()
	made, found, changed := filepath.Join(dir, "made"), filepath.Join(dir, "found"), filepath.Join(dir, "changed")
	place := func(set Set) {
		n.Forget()
		n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return set.Plan(v, n.Spec) },
			func(v plan.View) ([]plan.Change, error) { return set.PlanRecord(v, n.Spec.Layout) }))
	}
	n.Must(os.WriteFile(found, []byte("theirs"), 0o600))
	place(Set{{Path: made, Content: []byte("a")}, {Path: found, Content: []byte("b")}, {Path: changed, Content: []byte("c")}})
	n.Must(os.WriteFile(changed, []byte("theirs now"), 0o600))
	place(Set{})
	if host.Exists(made) || !host.Exists(found) || !host.Exists(changed) {
		t.Errorf("made: %t, found: %t, changed: %t", host.Exists(made), host.Exists(found), host.Exists(changed))
	}
}

func TestSlipwaysOwnFilesAreRefused(t *testing.T) {
	n := nodetest.NewFiles(t)
	for _, own := range []string{n.Spec.Layout.Manifest(layout.Etcd), n.Path("ca.key"), n.Spec.Cluster.Etcd.Local.DataDir + "/member/snap/db"} {
		if _, err := (Set{{Path: own}}).Plan(plan.Disk(), n.Spec); err == nil || !strings.Contains(err.Error(), "keeps that file itself") {
			t.Errorf("%s: %v", own, err)
		}
	}
}

func TestADiffShowsNoPrivateText(t *testing.T) {
	for _, c := range []struct {
		content string
		mode    fs.FileMode
		shown   bool
	}{
		{"user:password", 0o600, false},
		{"welcome", 0o644, true},
		{"kind: Policy", 0o600, true},
		{"kind: Policy\n---\nkind: SecretStore\n", 0o600, true},
		{"kind: Policy\n---\nuser: password\n", 0o600, false},
		{"kind: Secret", 0o644, false},
		{"kind: Namespace\n---\nkind: Secret\n", 0o644, false},
		{`{"kind": "List", "items": [{"kind": "Secret"}]}`, 0o644, false},
		{`{"kind": "ConfigMap", "data": {"a": "{\"kind\":\"Secret\"}"}}`, 0o644, false},
		{"kind: Secret\nmetadata: {{ .name }\n", 0o644, false},
		{"\xff", 0o644, false},
	} {
		if showable("/etc/file", []byte(c.content), c.mode) != c.shown {
			t.Errorf("%q with the mode %o", c.content, c.mode)
		}
	}
}

func TestAFileStaysWhileAnythingReadsIt(t *testing.T) {
	staticPod := func(file string) []byte {
		return []byte("{kind: Pod, metadata: {name: vip}, spec: {volumes: [{name: a, hostPath: {path: " + file + "}}], " +
			"containers: [{name: vip, volumeMounts: [{name: a, mountPath: /config}]}]}}")
	}
	// Each makes a copy of the Spec, or the host, read the file.
	for reader, use := range map[string]func(n *nodetest.Files, spec *config.Spec, file string){
		layout.APIServer: func(_ *nodetest.Files, spec *config.Spec, file string) {
			spec.Cluster.APIServer.ExtraVolumes = []config.HostPathMount{{Name: "own", HostPath: file, MountPath: "/own"}}
		},
		"kubelet": func(_ *nodetest.Files, spec *config.Spec, file string) {
			spec.Node.KubeletExtraArgs = []config.Arg{{Name: "image-credential-provider-config", Value: file}}
		},
		"the scheduled backup, for its key": func(_ *nodetest.Files, spec *config.Spec, file string) {
			spec.Settings.Backups = &config.Backups{S3: config.S3{CredentialsFile: file}}
		},
		"the scheduled backup, for its CA": func(_ *nodetest.Files, spec *config.Spec, file string) {
			spec.Settings.Backups = &config.Backups{S3: config.S3{CAFile: file}}
		},
		"a registry, for its password": func(_ *nodetest.Files, spec *config.Spec, file string) {
			spec.Settings.Registries = map[string]config.Registry{"docker.io": {CredentialsFile: file}}
		},
		"a registry, for its CA": func(_ *nodetest.Files, spec *config.Spec, file string) {
			spec.Settings.Registries = map[string]config.Registry{"docker.io": {CAFile: file}}
		},
		"list of patches": func(_ *nodetest.Files, spec *config.Spec, file string) {
			spec.Facts.Patches = []patch.File{{Name: file, Data: []byte("maxPods: 9")}}
		},
		"vip": func(n *nodetest.Files, spec *config.Spec, file string) {
			n.Must(os.MkdirAll(spec.Layout.ManifestsDir(), 0o700))
			n.Must(os.WriteFile(spec.Layout.Manifest("vip"), staticPod(file), 0o600))
		},
	} {
		t.Run(reader, func(t *testing.T) {
			n, file := nodetest.NewFiles(t), filepath.Join(t.TempDir(), PoolPatch)
			place := func(set Set, spec *config.Spec) {
				n.Forget()
				n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return set.Plan(v, spec) },
					func(v plan.View) ([]plan.Change, error) { return set.PlanRecord(v, spec.Layout) }))
			}
			reading := *n.Spec
			use(n, &reading, file)
			place(Set{{Path: file, Content: []byte("maxPods: 9")}}, &reading)
			place(Set{}, &reading)
			name, _, _ := strings.Cut(reader, ",")
			if !host.Exists(file) || len(n.Warned) != 1 || !strings.Contains(n.Warned[0].Summary, name) {
				t.Fatalf("the file exists: %t; warnings: %v", host.Exists(file), n.Warned)
			}
			n.Must(os.RemoveAll(n.Spec.Layout.ManifestsDir()))
			place(Set{}, n.Spec)
			if host.Exists(file) || host.Exists(recordPath(n.Spec.Layout)) {
				t.Error("the file, or its record, outlasts its last reader")
			}
		})
	}
	t.Run("a static pod takes its files along", func(t *testing.T) {
		n, file := nodetest.NewFiles(t), filepath.Join(t.TempDir(), "vip.conf")
		for _, set := range []Set{{{Path: file, Content: []byte("a")}, {Path: n.Spec.Layout.Manifest("vip"), Content: staticPod(file)}}, {}} {
			n.Forget()
			n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return set.Plan(v, n.Spec) },
				func(v plan.View) ([]plan.Change, error) { return set.PlanRecord(v, n.Spec.Layout) }))
		}
		if host.Exists(file) || host.Exists(n.Spec.Layout.Manifest("vip")) {
			t.Errorf("they stay: %v", n.Warned)
		}
	})
}

func TestALeavingHostLosesOnlyTheFleetsFiles(t *testing.T) {
	n, dir := nodetest.NewFiles(t), t.TempDir()
	l := n.Spec.Layout
	made, found, changed := filepath.Join(dir, "made"), filepath.Join(dir, "found"), filepath.Join(dir, "changed")
	adopted := l.KubernetesDir() + "/encryption.yaml"
	n.Must(os.MkdirAll(l.KubernetesDir(), 0o700))
	n.Must(os.WriteFile(found, []byte("theirs"), 0o600))
	n.Must(os.WriteFile(adopted, []byte("a key"), 0o600))
	set := Set{{Path: made, Content: []byte("a")}, {Path: found, Content: []byte("b")}, {Path: changed}, {Path: adopted, Content: []byte("a key")}}
	n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return set.Plan(v, n.Spec) },
		func(v plan.View) ([]plan.Change, error) { return set.PlanRecord(v, l) }))
	n.Must(os.WriteFile(changed, []byte("theirs now"), 0o600))

	got, err := Removable(plan.Disk(), l)
	n.Must(err)
	want := append(slices.Sorted(slices.Values([]string{made, adopted})), recordPath(l))
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestANewControlPlaneIsRefusedOnlyAFileOnWhichItsServerExits(t *testing.T) {
	const policy = "apiVersion: audit.k8s.io/v1\nkind: Policy\n"
	for _, c := range []struct {
		content string
		refused bool
	}{
		{policy, true},
		{policy + "rules: [{level: None}]", false},
		{policy + "rules: [{level: None, unknown: 1}]", false},
		{"", false}, // there is no file
	} {
		n, dir := nodetest.NewFiles(t), t.TempDir()
		server := &n.Spec.Cluster.APIServer
		server.ExtraArgs = []config.Arg{{Name: "audit-policy-file", Value: "/audit/policy.yaml"}}
		server.ExtraVolumes = []config.HostPathMount{{Name: "audit", HostPath: dir, MountPath: "/audit"}}
		if c.content != "" {
			n.Must(os.WriteFile(dir+"/policy.yaml", []byte(c.content), 0o600))
		}
		if err := CheckContent(n.Spec).Err(); (err != nil) != c.refused {
			t.Errorf("%q: got %v", c.content, err)
		}
	}
}
