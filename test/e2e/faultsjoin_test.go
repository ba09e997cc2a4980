//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// faultKeepsTrying checks that a join says what is wrong and yet goes on waiting.
func faultKeepsTrying(t *testing.T, fault string, join *harness.Process, began time.Time, says string) {
	t.Helper()
	for !strings.Contains(join.Output(), says) && time.Since(began) < faultTimeout/4 {
		time.Sleep(50 * time.Millisecond)
	}
	t.Logf("%s: named after %.1f s\n%s", fault, time.Since(began).Seconds(), join.Output())
	wantContains(t, join.Output(), says, "still trying")
	select {
	case <-join.Done():
		t.Fatalf("%s: the join gave up", fault)
	default:
	}
}

// joinWithLateCertificate approves the kubelet's request only once it pauses for seconds between tries to register.
func joinWithLateCertificate(t *testing.T, cp, worker *harness.Host, join []string) {
	const approval = "clusterrolebinding/kubeadm:node-autoapprove-bootstrap"
	binding := cp.Kubectl("get", approval, "-o", "yaml")
	cp.Kubectl("delete", approval)
	joining := worker.Start(join...)
	harness.Eventually(t, time.Minute, func() error {
		return worker.Try("sh", "-c", `[ $(journalctl -u kubelet | grep -c 'Unable to register node') -ge 6 ]`).Err()
	})
	cp.Kubectl(append([]string{"certificate", "approve"}, strings.Fields(cp.Kubectl("get", "csr", "-o", "name"))...)...)
	wantContains(t, joining.Succeed(), "so that it registers at once")
	cp.Apply(binding)
}

// The released kubeadm builds the cluster, so that doctor also meets a node that slipway never touched.
func TestFaultsOfJoin(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1", "w2", "w3"})
	cp, w1, w2, w3 := hosts[0], hosts[1], hosts[2], hosts[3]
	if result := w1.Try("slipway", "doctor"); result.Status != 3 || !strings.Contains(result.Stderr, "not a node") {
		t.Errorf("doctor on a bare host: %s", result)
	}
	const good, expired, late = "abcdef.0123456789abcdef", "expire.0123456789abcdef", "notyet.0123456789abcdef"
	initCluster(cp, "kubeadm", "")
	cp.Run("kubeadm", "token", "create", expired, "--ttl=1ms")
	pin := wordAfter(t, cp.Run("kubeadm", "token", "create", good, "--print-join-command"), "--discovery-token-ca-cert-hash")
	join := func(port int, token string, more ...string) []string {
		return append([]string{"slipway", "join", fmt.Sprint(cp.IP, ":", port), "--token", token, "--discovery-token-ca-cert-hash", pin}, more...)
	}

	began := time.Now()
	unanswered, tooLate, tooEarly := w1.Start(join(6444, good)...), w2.Start(join(6443, expired)...), w3.Start(join(6443, late)...)
	faultKeepsTrying(t, "dead endpoint", unanswered, began, "connection refused")
	faultKeepsTrying(t, "expired token", tooLate, began, "[BootstrapToken]")
	faultKeepsTrying(t, "unknown token", tooEarly, began, "[BootstrapToken]")
	for _, hopeless := range []*harness.Process{unanswered, tooLate} {
		hopeless.Signal(os.Interrupt)
		wantRefusal(t, hopeless.Wait(), "run the same command again")
	}
	faultNamed(t, "the name of a node without a pod network", w1.Try(join(6443, good, "--node-name", "cp1")...), "[NodeName]", "not Ready but still reports")
	cp.Run("kubeadm", "token", "create", late)
	lab.PodNetwork(cp)
	w2.Run(join(6443, good)...)
	tooEarly.Succeed()

	lab.WaitReady(cp)
	faultNamed(t, "another machine's name", w1.Try(join(6443, good, "--node-name", "cp1")...), "[NodeName]", cp.IP)
	joinWithLateCertificate(t, cp, w1, join(6443, good))
	wantNodes(t, cp, "", "cp1 w1 w2 w3")

	lab.PodNetwork(cp)
	faultDoctor(t, cp, 0)
	faultDoctor(t, w1, 0)

	// Killed, the old API server does not wait for the workers to end their watches.
	cp.Shell(`old=$(ctr -n k8s.io containers ls -q 'labels."io.kubernetes.container.name"==kube-apiserver')
		sed 's/- kube-apiserver$/&\n    - --nope=1/' /etc/kubernetes/manifests/kube-apiserver.yaml >edited.yaml
		mv edited.yaml /etc/kubernetes/manifests/kube-apiserver.yaml
		for id in $old; do ctr -n k8s.io tasks kill -s KILL $id || true; done`)
	faultDoctor(t, w1, 2, "APIUnreachable")
	harness.Eventually(t, faultTimeout, func() error {
		result := cp.Try("slipway", "doctor", "--report", "report.tgz")
		if result.Status != 2 || !strings.Contains(result.Stdout, "unknown flag: --nope") {
			return fmt.Errorf("want the API server's own error from %s", result)
		}
		return cp.Try("sh", "-c", "tar xzOf report.tgz slipway-report/result.json | grep 'unknown flag: --nope'").Err()
	})
	cp.Shell("echo 'spec: [' >/etc/kubernetes/manifests/kube-apiserver.yaml")
	faultDoctor(t, cp, 2, "ManifestRejected", "APIUnreachable")
}
