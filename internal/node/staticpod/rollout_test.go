package staticpod

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func TestATwinMeansTheSameAndLooksDifferent(t *testing.T) {
	for _, component := range layout.StaticPods() {
		pod, err := render.StaticPod(nodetest.ControlPlaneAt(t, "v1.34.3"), component)
		if err != nil {
			t.Fatal(err)
		}
		if twin := twinOf(pod); !render.SamePod(pod, twin) || reflect.DeepEqual(pod, twin) {
			t.Errorf("%s has the twin %v", component, twin.Spec.Containers[0].Command)
		}
	}
}

func TestEtcdNeverGoesBack(t *testing.T) {
	older, newer := nodetest.ControlPlaneAt(t, "v1.33.4"), nodetest.ControlPlaneAt(t, "v1.34.3")
	running, err := render.StaticPod(newer, layout.Etcd)
	if err != nil {
		t.Fatal(err)
	}
	if kept, err := render.StaticPod(NotBelow(older, running), layout.Etcd); err != nil || render.ImageTag(kept) != "3.6.5-0" || !slices.Equal(render.Flags(kept), render.Flags(running)) {
		t.Errorf("etcd would be %v (%v)", kept, err)
	}
}

func TestAnAPIServerIsCutOffOnlyOnceItHasDrained(t *testing.T) {
	const (
		closed  = `I0101 secure_serving.go:259] Stopped listening on [::]:6443`
		drained = `I0101 controller.go:157] Shutting down quota evaluator`
		verbose = `I0101 genericapiserver.go:1] "[graceful-termination] shutdown event" name="InFlightRequestsDrained"`
	)
	for name, c := range map[string]struct {
		audits bool
		lines  []string
		after  time.Duration
		want   bool
	}{
		"in its shutdown delay":   {after: time.Hour},
		"still listening":         {lines: []string{drained}, after: time.Hour},
		"still serving a request": {lines: []string{closed}, after: time.Hour},
		"drained":                 {lines: []string{closed, drained}, after: time.Second, want: true},
		"drained, and verbose":    {lines: []string{closed, verbose}, after: time.Second, want: true},
		"flushing its audit log":  {audits: true, lines: []string{closed, drained}, after: time.Second},
		"audit log flushed":       {audits: true, lines: []string{closed, drained}, after: auditFlush, want: true},
	} {
		progress, start := shutdown{audits: c.audits}, time.Now()
		if progress.drained(c.lines, start) || progress.drained(c.lines, start.Add(c.after)) != c.want {
			t.Errorf("%s: want %t after %s, and never at once", name, c.want, c.after)
		}
	}
}

func TestOnlyTheStoppedProcessLosesItsLease(t *testing.T) {
	replaced := time.Now()
	lease := func(holder string, renewed time.Duration) coordinationv1.LeaseSpec {
		return coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &metav1.MicroTime{Time: replaced.Add(renewed)}}
	}
	if !abandoned(lease("CP1_a", -time.Second), "cp1", replaced) {
		t.Error("the old process keeps its lease")
	}
	for _, live := range []coordinationv1.LeaseSpec{lease("cp1_b", time.Second), lease("cp10_a", -time.Second), {}} {
		if abandoned(live, "cp1", replaced) {
			t.Errorf("%v would be freed", live)
		}
	}
}

func TestOnlyABufferOfAuditEventsIsWaitedFor(t *testing.T) {
	const policy = "--audit-policy-file=/policy.yaml "
	for flags, want := range map[string]bool{
		"--audit-log-mode=batch":                          false,
		policy + "--audit-log-path=/audit.log":            false,
		policy + "--audit-log-mode=batch":                 true,
		policy + "--audit-webhook-config-file=/hook.yaml": true,
	} {
		server := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Command: strings.Fields("kube-apiserver " + flags)}}}}
		if buffersAudit(server) != want {
			t.Errorf("with %s, want %t", flags, want)
		}
	}
}

func TestBehindBalancersTheAPIServerRestartsWithItsEtcd(t *testing.T) {
	for backends, want := range map[string][]string{
		"192.0.2.10:6443":                 {layout.Etcd},
		"192.0.2.10:6443,192.0.2.11:6443": {layout.Etcd, layout.APIServer},
	} {
		n := nodetest.NewFiles(t)
		list, err := render.ParseBackends(backends)
		n.Must(err)
		manifest, err := render.Manifest(render.Balancer{Image: "haproxy", Backends: list}.Pod())
		n.Must(err)
		changes := []plan.Change{
			plan.File{Path: n.Spec.Layout.Manifest(layout.Balancer), Content: manifest, Mode: 0o600},
			plan.Action{Owes: []string{layout.Etcd}},
		}
		for _, component := range layout.StaticPods() {
			pod, err := render.StaticPod(n.Spec, component)
			n.Must(err)
			file, err := File(n.Spec.Layout, pod)
			n.Must(err)
			changes = append(changes, file)
		}
		n.Must(n.Run(func(plan.View) ([]plan.Change, error) { return changes, nil }))
		restarts, err := (&Rollout{Spec: n.Spec, Settled: layout.StaticPods()}).Restarts(n.Runner.View(""))
		if err != nil || !slices.Equal(restarts, want) {
			t.Errorf("with the servers %s, %v restart (%v)", backends, restarts, err)
		}
	}
}
