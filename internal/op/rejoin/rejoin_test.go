package rejoin

import (
	"bytes"
	"os"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
	"slipway/internal/node/nodetest"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// bench is a founder's files. An unfinished apply has written its manifests, and has noted etcd's data.
type bench struct {
	*nodetest.Files
	t      *testing.T
	layout layout.Layout
	etcd   string
}

func newBench(t *testing.T) *bench {
	n := nodetest.NewFiles(t)
	b := &bench{Files: n, t: t, layout: n.Spec.Layout, etcd: n.Spec.Layout.Manifest(layout.Etcd)}
	n.Spec.Cluster.Etcd.Local.DataDir = b.layout.Path("/var/lib/etcd")
	n.Must(atomicfile.Write(b.layout.Kubeconfig(layout.KubeletConf), nil, 0o600))
	b.open(node.Apply, "")
	for _, component := range layout.StaticPods() {
		pod, err := render.StaticPod(n.Spec, component)
		n.Must(err)
		file, err := staticpod.File(b.layout, pod)
		n.Must(err)
		b.step(plan.Always(file))
	}
	_, err := n.Runner.View("").Remember("etcd-data", func() (string, error) { return "1 2", nil })
	n.Must(err)
	b.open(node.Rejoin, node.RejoinMarker(b.layout))
	return b
}

// open starts a new run of an operation.
func (b *bench) open(operation node.Operation, anchor string) plan.View {
	b.Forget()
	journal, err := plan.OpenJournal(operation.JournalPath(b.layout), anchor, plan.ToAnchor)
	b.Must(err)
	b.Runner.Journal = journal
	return b.Runner.View("")
}

func (b *bench) step(planner plan.Planner) {
	b.t.Helper()
	b.Must(b.Runner.Run(b.t.Context(), []plan.Step{{Name: "step", Plan: planner}}))
}

func (b *bench) read(path string) []byte {
	content, err := os.ReadFile(path)
	b.Must(err)
	return content
}

// join writes the manifest as a learner's, and then records it.
func (b *bench) join(rendered []byte) (state *node.State) {
	content, err := staticpod.Unheld(b.Runner.View(""), b.layout, layout.Etcd)
	b.Must(err)
	pod, err := render.ParseManifest(content)
	b.Must(err)
	file, err := staticpod.File(b.layout, member.Joining(pod, []render.EtcdMember{{Name: "cp2", PeerURL: "https://192.0.2.11:2380"}}))
	b.Must(err)
	b.step(plan.Always(file))
	r := &run{spec: b.Spec, node: &node.Node{}}
	r.node.State.Rendered = map[string]string{b.etcd: node.Hash(rendered)}
	b.step(r.planRecord)
	state, err = node.LoadState(b.layout)
	b.Must(err)
	return state
}

func TestEitherToolsResetEndsTheWait(t *testing.T) {
	for tool, reset := range map[string]func(*bench){
		"kubeadm": func(b *bench) { b.Must(host.EmptyDir(b.layout.KubeletDir())) },
		"slipway": func(b *bench) {
			for _, journal := range node.Journals(b.layout) {
				b.Must(os.Remove(journal))
			}
		},
	} {
		b := newBench(t)
		if Waiting(b.layout) {
			t.Fatal("it waits before it has left")
		}
		b.step(plan.With(b.Spec, planHold))
		if !Waiting(b.layout) || !b.open(node.Rejoin, node.RejoinMarker(b.layout)).Owed(leaving) {
			t.Fatal("a later run cannot tell that it is leaving")
		}
		reset(b)
		if Waiting(b.layout) || b.open(node.Rejoin, node.RejoinMarker(b.layout)).Owed(leaving) {
			t.Errorf("it still waits after %s's reset", tool)
		}
	}
}

func TestADamagedManifestStopsLeaveBeforeAnyChange(t *testing.T) {
	b := newBench(t)
	b.Must(os.WriteFile(b.layout.Manifest(layout.APIServer), []byte("{"), 0o600))
	b.WantRefused(b.Run(func(v plan.View) ([]plan.Change, error) { return planHold(t.Context(), v, b.Spec) }), "cannot be read")
	if Waiting(b.layout) || len(b.Changed) > 0 {
		t.Errorf("it changed %v", b.Changed)
	}
}

// Without its data, the founder's old manifest would start a second cluster.
func TestAnUnfinishedOperationCannotRollAHoldBack(t *testing.T) {
	b := newBench(t)
	b.step(plan.With(b.Spec, planHold))
	b.open(node.Apply, "")
	b.Must(b.Runner.RollbackFiles())
	for _, component := range layout.StaticPods() {
		if !staticpod.Held(node.Manifest(plan.Disk(), b.layout, component)) {
			t.Errorf("%s is not held any more", component)
		}
	}
}

func TestAnUnfinishedOperationCanGoOnAfterwards(t *testing.T) {
	b := newBench(t)
	rendered := b.read(b.etcd)
	b.step(plan.With(b.Spec, planHold))
	b.step(plan.With(b.Spec, planDeleteData))
	state := b.join(rendered)
	if state == nil || state.Rendered[b.etcd] != node.Hash(b.read(b.etcd)) || len(state.Rendered) != 1 {
		t.Errorf("the node's state is %+v", state)
	}
	b.step((&run{spec: b.Spec}).planRelease(layout.APIComponents()...))

	apply := b.open(node.Apply, "")
	for _, component := range layout.StaticPods() {
		if !apply.Wrote(b.layout.Manifest(component)) {
			t.Errorf("the apply would take the manifest of %s for a hand edit", component)
		}
	}
	if _, known := apply.Recall("etcd-data"); known {
		t.Error("the apply would take the recovered data for a loss")
	}
}

func TestAHandEditStaysOne(t *testing.T) {
	for _, when := range []string{"before", "meanwhile"} {
		b := newBench(t)
		rendered := b.read(b.etcd)
		edit := func() {
			b.Must(os.WriteFile(b.etcd, bytes.Replace(b.read(b.etcd), []byte("snapshot-count=10000"), []byte("snapshot-count=5"), 1), 0o600))
		}
		if when == "before" {
			edit()
		}
		b.step(plan.With(b.Spec, planHold))
		if when == "meanwhile" {
			edit()
		}
		state := b.join(rendered)
		if state != nil || b.open(node.Apply, "").Wrote(b.etcd) || !bytes.Contains(b.read(b.etcd), []byte("snapshot-count=5\n")) {
			t.Errorf("an edit made %s is lost, or counts as slipway's own", when)
		}
	}
}
