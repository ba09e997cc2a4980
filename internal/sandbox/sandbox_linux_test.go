package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// tree makes a folder that holds the files.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for path, content := range files {
		if err := writeFile(filepath.Join(root, path), content, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestPlaceCgroups(t *testing.T) {
	const all = "cpuset cpu io memory pids"
	for name, test := range map[string]struct {
		files      map[string]string
		membership string
		systemd    bool
		want       []string
		wantError  string
	}{
		"v1 goes below the caller, in mounted hierarchies only": {
			files:      map[string]string{"cpu,cpuacct/tasks": "", "systemd/a:b/tasks": "", "unified/cgroup.procs": ""},
			membership: "3:rdma:/\n2:cpu,cpuacct:/\n1:name=systemd:/a:b\n0::/\n",
			systemd:    true,
			want:       []string{"cpu,cpuacct/new", "systemd/a:b/new", "unified/new"},
		},
		"v2 with systemd is a scope": {
			files: map[string]string{"cgroup.controllers": all}, membership: "0::/user.slice\n", systemd: true,
			want: []string{"machine.slice/new.scope"},
		},
		"v2 without goes below the nearest cgroup that delegates enough": {
			files: map[string]string{
				"cgroup.controllers": all, "cgroup.subtree_control": all, "a/cgroup.subtree_control": all,
				"a/b/cgroup.subtree_control": "cpuset memory pids", "a/b/c/cgroup.subtree_control": "",
			},
			membership: "0::/a/b/c\n",
			want:       []string{"a/new"},
		},
		"v2 that delegates nothing": {
			files: map[string]string{"cgroup.controllers": all}, membership: "0::/\n", wantError: "controllers that a kubelet needs",
		},
		"none mounted": {membership: "1:cpu:/\n", wantError: "no cgroup hierarchy"},
	} {
		t.Run(name, func(t *testing.T) {
			root := tree(t, test.files)
			groups, err := placeCgroups(root, parseHierarchies(test.membership), test.systemd, "new")
			if test.wantError != "" {
				wantError(t, err, test.wantError)
				return
			}
			var got []string
			for _, dir := range groups.dirs {
				got = append(got, strings.TrimPrefix(dir, root+"/"))
			}
			if err != nil || !slices.Equal(got, test.want) {
				t.Errorf("got %q, %v; want %q", got, err, test.want)
			}
		})
	}
}

func TestReusedProcessNumberIsNotOurs(t *testing.T) {
	p := process{dir: t.TempDir()}
	if err := writeJSON(p.recordFile(), processRecord{PID: os.Getpid(), Cgroups: []string{filepath.Join(p.dir, p.cgroupName())}}); err != nil {
		t.Fatal(err)
	}
	if _, running := p.pid(); running {
		t.Fatal("a process outside the recorded cgroup counts as the sandbox's")
	}
	if err := p.end(); err != nil || exists(p.recordFile()) {
		t.Errorf("end must drop the stale record: %v", err)
	}
}

func TestDebianMirror(t *testing.T) {
	const bookworm, trixie = "ID=debian\nVERSION_CODENAME=bookworm\n", "VERSION_CODENAME=trixie\nID=debian\n"
	for _, test := range []struct{ release, file, sources, want string }{
		{bookworm, "apt/sources.list.d/debian.sources", "URIs: http://mirror.example/d\n", "apt/sources.list.d/debian.sources"},
		{bookworm, "apt/sources.list", "# deb http://mirror.example/d bookworm main\n", ""},
		{trixie, "apt/sources.list", "deb [arch=amd64 trusted=no] http://mirror.example/d trixie main\n", "http://mirror.example/d"},
		{"ID=ubuntu\nID_LIKE=debian\n", "apt/sources.list", "deb http://mirror.example/u noble main\n", ""},
	} {
		etc := tree(t, map[string]string{"os-release": test.release, test.file: test.sources})
		if got := strings.TrimPrefix(strings.Join(debianMirror(etc, debianSuite), " "), etc+"/"); got != test.want {
			t.Errorf("%q with %q: got %q, want %q", test.release, test.sources, got, test.want)
		}
	}
}

func TestCacheKeepsOnlyWholeBuilds(t *testing.T) {
	cache := tree(t, map[string]string{"host-parts/kind.partial/left-by-a-crash": ""})
	builds := 0
	ensure := func(outcome error) (string, error) {
		return cached(t.Context(), cache, "kind", "recipe", func(dir string) error {
			if builds++; exists(dir) {
				t.Error("a build began on the remains of another")
			}
			return errors.Join(writeFile(filepath.Join(dir, "file"), "", 0o644), outcome)
		})
	}
	if _, err := ensure(context.Canceled); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	for range 2 {
		if dir, err := ensure(nil); err != nil || !exists(filepath.Join(dir, "file")) || builds != 2 {
			t.Fatalf("got %q, %v after %d builds", dir, err, builds)
		}
	}
}

func TestCloneSharesLayersButNotDatabases(t *testing.T) {
	shared := map[string]bool{"metadata/meta.db": false, "snapshotter/metadata.db": false, "snapshotter/snapshots/1/fs/data.db": true}
	files := map[string]string{}
	for path := range shared {
		files[path] = "content"
	}
	store, clone := tree(t, files), filepath.Join(t.TempDir(), "clone")
	if err := cloneImageStore(t.Context(), store, clone); err != nil {
		t.Fatal(err)
	}
	for path, want := range shared {
		original, _ := os.Stat(filepath.Join(store, path))
		cloned, err := os.Stat(filepath.Join(clone, path))
		if err != nil || os.SameFile(original, cloned) != want {
			t.Errorf("%s: %v; want shared to be %t", path, err, want)
		}
	}
}

func TestBadInput(t *testing.T) {
	for _, name := range []string{"", ".", "..", "a/b", "A", "-a", "a\n", strings.Repeat("a", 41)} {
		wantError(t, checkName("sandbox", name), "cannot name a sandbox")
	}
	for want, shape := range map[string]Shape{
		"negative": {ControlPlanes: 2, Workers: -1}, "needs a control plane": {Workers: 1},
		"1 to 90": {Bare: true}, "holds 1 to 90": {ControlPlanes: 1, Workers: 90},
	} {
		_, err := shape.hostNames()
		wantError(t, err, want)
	}
}

func TestStateOfAnotherVersionIsLeftAlone(t *testing.T) {
	box := &Sandbox{Name: "a", cacheDir: tree(t, map[string]string{"sandboxes/a/sandbox.json": `{"version": 2}`})}
	wantError(t, box.Down(), "format version 2")
	if !box.Exists() {
		t.Error("it was removed")
	}
}

func TestDownRemovesHalfMadeSandboxUnlessLocked(t *testing.T) {
	box := &Sandbox{Name: "a", cacheDir: tree(t, map[string]string{"sandboxes/a/hosts/cp1/layer/file": ""})}
	other := &Sandbox{Name: box.Name, cacheDir: box.cacheDir}
	if err := other.Lock(); err != nil {
		t.Fatal(err)
	}
	wantError(t, box.Down(), "another command is changing")
	other.Unlock()
	if err := box.Down(); err != nil || box.Exists() {
		t.Errorf("got %v, exists: %t", err, box.Exists())
	}
	_, err := box.Hosts()
	wantError(t, err, `there is no sandbox "a"`)
}

func TestAssignedRanges(t *testing.T) {
	hosts := []*Host{{Name: "cp1", Number: 10}, {Name: "w1", Number: 11}, {Name: "w2", Number: 12}}
	nodes := []corev1.Node{
		{ObjectMeta: metav1.ObjectMeta{Name: "cp1"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.244.0.0/24"}}},
		{
			ObjectMeta: metav1.ObjectMeta{Name: "renamed"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"fd00:1::/64"}},
			Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "2001:db8::11"}}},
		},
	}
	got, err := assignedRanges(hosts, hosts[:2], nodes)
	want := podRanges{10: {netip.MustParsePrefix("10.244.0.0/24")}, 11: {netip.MustParsePrefix("fd00:1::/64")}}
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b netip.Prefix) bool { return a == b })); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	if config := BridgeConfig(slices.Concat(got[10], got[11])); !json.Valid(config) {
		t.Errorf("not JSON:\n%s", config)
	}

	_, err = assignedRanges(hosts, hosts, nodes)
	wantError(t, err, "w2 has joined, but its kubelet has registered no node")
	nodes[0].Spec.PodCIDRs = nil
	_, err = assignedRanges(hosts, nil, nodes)
	wantError(t, err, "cp1 has no pod CIDR")
}

func TestForwardEndsTheClientWithItsServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	near, server := net.Pipe()
	go func() { _ = forward(listener, func() (net.Conn, error) { return near, nil }) }()
	go func() {
		_, _ = io.CopyN(server, server, 4)
		_ = server.Close()
	}()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	if _, err := io.WriteString(client, "echo"); err != nil {
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(client); err != nil || string(answer) != "echo" {
		t.Errorf("got %q, %v", answer, err)
	}
}
