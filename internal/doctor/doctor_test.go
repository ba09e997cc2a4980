package doctor

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, atomicfile.Write(path, []byte(content), 0o600))
}

// controlPlane is a node whose files are in a folder of the test.
func controlPlane(t *testing.T) Node {
	file, _ := config.Load("", []byte(`{apiVersion: kubeadm.k8s.io/v1beta4, kind: InitConfiguration, localAPIEndpoint: {advertiseAddress: 192.0.2.10}}`))
	spec, found := file.InitSpec(config.Facts{Program: "slipway", Offline: true, Hostname: "cp1"})
	must(t, found.Err())
	spec.Layout = layout.Layout{Drive: filepath.ToSlash(t.TempDir())}
	return Node{Spec: spec}
}

// serve gives the node an API that holds the objects, by path, and whose clock says now.
func serve(t *testing.T, n *Node, now time.Time, objects map[kube.Path]any) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		if object, found := objects[kube.Path(r.URL.Path)]; found {
			_ = json.NewEncoder(w).Encode(object)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	var err error
	n.API, err = kube.New(&rest.Config{Host: server.URL})
	must(t, err)
}

func wantFindings(t *testing.T, found finding.List, want ...string) {
	t.Helper()
	matches := slices.EqualFunc(found, want, func(f finding.Finding, want string) bool {
		return strings.Contains(string(f.Severity)+" "+f.Name+": "+f.Error(), want)
	})
	if !matches {
		t.Errorf("got %+v, want %q", found, want)
	}
}

func TestVerdict(t *testing.T) {
	area := func(err error, found ...finding.Finding) examination {
		return examination{"area", func(context.Context) (finding.List, error) { return found, err }}
	}
	warns, fails, skipped := area(nil, finding.Warnf("W", "w")), area(nil, finding.Errorf("E", "e")), area(errors.New("why"))
	n := controlPlane(t)
	for want, areas := range map[Status][]examination{Healthy: {area(nil), skipped}, Warnings: {warns, skipped}, Errors: {warns, skipped, fails}} {
		result := n.examine(t.Context(), areas)
		if result.Status != want || result.Areas[1] != (Area{"area", NotExamined, "why"}) {
			t.Errorf("got %+v, want %s", result, want)
		}
		if want == Errors {
			wantFindings(t, result.Findings, "error E", "warning W")
		}
	}
	n.Ignore = []string{"e"}
	if result := n.examine(t.Context(), []examination{warns, fails}); result.Status != Warnings {
		t.Errorf("with the error ignored, got %+v", result)
	}
}

func TestChangedAddress(t *testing.T) {
	n := controlPlane(t)
	n.Spec.Node.KubeletExtraArgs = []config.Arg{{Name: "node-ip", Value: "192.0.2.10,2001:db8::10"}}
	addresses := func(texts ...string) (all []netip.Addr) {
		for _, text := range texts {
			all = append(all, netip.MustParseAddr(text))
		}
		return all
	}
	wantFindings(t, n.missingAddresses(addresses("192.0.2.10", "2001:db8::10")))
	wantFindings(t, n.missingAddresses(addresses("127.0.0.1", "192.0.2.77", "2001:db8::10")),
		"error AddressChanged: the control plane uses 192.0.2.10, which this machine no longer has (it has: 192.0.2.77, 2001:db8::10)", "the kubelet uses 192.0.2.10")

	n.Spec.Cluster.Etcd = config.Etcd{External: &config.ExternalEtcd{}}
	serve(t, &n, time.Now(), nil)
	wantFindings(t, n.missingAddresses(addresses("2001:db8::10")), "warning AddressChanged: the control plane", "error AddressChanged: the kubelet")
}

func TestCertificateDates(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	dated := func(from, to time.Duration) *x509.Certificate {
		return &x509.Certificate{NotBefore: now.Add(from), NotAfter: now.Add(to)}
	}
	wantFindings(t, certificate{cert: dated(-day, 31*day)}.judge(now))
	wantFindings(t, certificate{cert: dated(-day, 29*day)}.judge(now), "warning CertificateExpiry")
	wantFindings(t, certificate{cert: dated(-9*day, -day)}.judge(now), "error CertificateExpiry")
	wantFindings(t, certificate{cert: dated(-9*day, -day), optional: true}.judge(now), "warning CertificateExpiry")
	wantFindings(t, certificate{cert: dated(day, 365*day)}.judge(now), "not valid until")
	wantFindings(t, certificate{cert: dated(-day, 9*day), rotates: true}.judge(now))
	wantFindings(t, certificate{cert: dated(-99*day, day), rotates: true}.judge(now), "expires on")
}

func TestKubeletsExpiredCertificateIsFound(t *testing.T) {
	n := controlPlane(t)
	l, then := n.Spec.Layout, time.Now().Add(-48*time.Hour)
	key, err := pki.NewKey(config.ECDSAP256)
	must(t, err)
	ca, err := pki.NewAuthority("ca", key, then, 1000*24*time.Hour)
	must(t, err)
	cert, certKey, err := ca.Credentials(pki.NodeClient("cp1"), config.ECDSAP256, then, time.Hour)
	must(t, err)
	write(t, l.KubeletClientCert(), string(cert)+string(certKey))
	write(t, l.Kubeconfig(layout.KubeletConf), `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://192.0.2.10"}}], users: [{name: u, user: {client-certificate: "`+l.KubeletClientCert()+`"}}]}`)
	write(t, l.PKIDir()+"/ca.crt", string(pki.EncodeCerts(ca.Cert())))
	write(t, l.PKIDir()+"/apiserver.crt", "garbage")
	found, err := n.certificates(t.Context())
	must(t, err)
	wantFindings(t, found, "apiserver.crt", "kubelet-client-current.pem expired")
}

func TestLeasesGoByTheServersClock(t *testing.T) {
	n, now := controlPlane(t), time.Now().Add(-time.Hour)
	lease := func(age time.Duration) coordinationv1.Lease {
		return coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: now.Add(-age)}}}
	}
	serve(t, &n, now, map[kube.Path]any{
		kube.Leases.In("kube-node-lease").Named("cp1"):       lease(time.Second),
		kube.Leases.System().Named(layout.ControllerManager): lease(time.Minute),
	})
	found, err := n.leases(t.Context())
	must(t, err)
	wantFindings(t, found, "not been renewed by any kube-controller-manager", "no lease is held by any kube-scheduler")

	write(t, n.Spec.Layout.Manifest(layout.Scheduler), `{apiVersion: v1, kind: Pod, metadata: {name: kube-scheduler}, spec: {containers: [{name: kube-scheduler, command: [s, --leader-elect=false]}]}}`)
	found, err = n.leases(t.Context())
	must(t, err)
	wantFindings(t, found, "kube-controller-manager")
}

func TestNewNodeGetsTimeForItsLeases(t *testing.T) {
	n, now := controlPlane(t), time.Now()
	leasesAt := func(age time.Duration) finding.List {
		own := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cp1", CreationTimestamp: metav1.NewTime(now.Add(-age))}}
		serve(t, &n, now, map[kube.Path]any{kube.Nodes.Named("cp1"): own})
		found, err := n.leases(t.Context())
		must(t, err)
		return found
	}
	wantFindings(t, leasesAt(5*time.Second))
	wantFindings(t, leasesAt(time.Minute), "this node's kubelet", "kube-controller-manager", "kube-scheduler")
}

func TestNodeConditions(t *testing.T) {
	n := controlPlane(t)
	own := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cp1"}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: "PLEG is not healthy"}, {Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue},
	}}}
	objects := map[kube.Path]any{kube.Nodes: corev1.NodeList{Items: []corev1.Node{own, {ObjectMeta: metav1.ObjectMeta{Name: "w1"}}}}}
	serve(t, &n, time.Now(), objects)
	found, err := n.registration(t.Context())
	must(t, err)
	wantFindings(t, found, "error NodeMissing")

	objects[kube.Nodes.Named("cp1")] = own
	found, err = n.registration(t.Context())
	must(t, err)
	wantFindings(t, found, "PLEG", "error NodePressure", "warning NodeNotReady: 1 of the other nodes are not Ready: w1")
}

func TestUnschedulablePodsAreGroupedByReason(t *testing.T) {
	pod := func(name, reason, message string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: name}, Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason, Message: message},
		}}}
	}
	waiting := unschedulable{}
	must(t, waiting.add([]corev1.Pod{
		pod("a", "Unschedulable", "1 Insufficient cpu. preemption: no victims"), pod("b", "Unschedulable", "1 Insufficient cpu."), pod("c", "SchedulingGated", "gated"),
	}))
	wantFindings(t, waiting.findings(), "no node can take app/a, app/b: 1 Insufficient cpu.")
}
