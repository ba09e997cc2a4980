package render

import (
	"bytes"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestBalancerReadsBack(t *testing.T) {
	backends, err := ParseBackends("[2001:db8::10]:6443, 192.0.2.11:6443,192.0.2.9:443,192.0.2.11:6443")
	if err != nil || backends.String() != "192.0.2.9:443,192.0.2.11:6443,[2001:db8::10]:6443" {
		t.Fatalf("got %s, %v", backends, err)
	}
	wanted := Balancer{Image: "example.com/haproxy:1", Backends: backends}
	manifest, err := Manifest(wanted.Pod())
	if got := BalancerIn(manifest); err != nil || got.PodName() != wanted.PodName() {
		t.Errorf("read back %+v, %v", got, err)
	}
	if older := BalancerIn(bytes.Replace(manifest, []byte(wanted.PodName()), []byte("older"), 1)); older.Running != "older" || older.PodName() != wanted.PodName() {
		t.Errorf("an earlier release's manifest gives %+v", older)
	}
	if fewer := (Balancer{Image: wanted.Image, Backends: backends.Without(backends[0])}); fewer.PodName() == wanted.PodName() {
		t.Error("another list gives the same pod")
	}
	if text := wanted.haproxyConfig(); strings.Count(text, "\n  server ") != 2*len(backends) || !strings.Contains(text, " 2001:db8::10:6443\n") {
		t.Error(text)
	}
	stored, err := ParseStoredBackends(StoredBackends(backends)[0].(*corev1.ConfigMap).Data[BackendsKey])
	if err != nil || stored.String() != backends.String() {
		t.Errorf("stored %s, %v", stored, err)
	}
}

func TestBadBackends(t *testing.T) {
	for _, list := range []string{"", "192.0.2.1", "cp1:6443", "192.0.2.1:0", "0.0.0.0:6443", "127.0.64.43:7443", "192.0.2.1:6443,", "[fe80::1%a\n  b]:1"} {
		if backends, err := ParseBackends(list); err == nil {
			t.Errorf("%q gives %s", list, backends)
		}
	}
	if _, err := ParseStoredBackends(`{"version":2,"servers":"192.0.2.1:6443"}`); err == nil {
		t.Error("a newer format was read")
	}
}
