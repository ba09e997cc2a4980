//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// faultKeepsTrying starts a join that must say what is wrong and yet go on waiting.
func faultKeepsTrying(t *testing.T, fault string, h *harness.Host, command []string, says string) *harness.Process {
	t.Helper()
	began, join := time.Now(), h.Start(command...)
	harness.Eventually(t, faultTimeout/2, func() error {
		if !strings.Contains(join.Output(), says) {
			return errors.New(fault + ": no " + says + " in: " + join.Output())
		}
		return nil
	})
	t.Logf("%s: named after %.1f s\n%s", fault, time.Since(began).Seconds(), join.Output())
	select {
	case <-join.Done():
		t.Fatalf("%s: the join gave up", fault)
	default:
	}
	return join
}

func faultMembers(t *testing.T, h *harness.Host, want ...string) {
	t.Helper()
	got := strings.Fields(h.Run("slipway", "etcd", "members", "-o", `jsonpath={range .members[*]}{.name}:{.learner} {end}`))
	for i := range want {
		want[i] += ":false"
	}
	if !slices.Equal(got, want) {
		t.Fatalf("etcd's members and whether each is a learner: got %v, want %v", got, want)
	}
}

// The released kubeadm builds the cluster, so that doctor also meets a node that slipway never touched.
func TestFaultsOfJoin(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1"})
	cp1, cp2, cp3, worker := hosts[0], hosts[1], hosts[2], hosts[3]
	if result := worker.Try("slipway", "doctor"); result.Status != 3 || !strings.Contains(result.Stderr, "not a node") {
		t.Errorf("doctor on a bare host: %s", result)
	}
	const token, key = "abcdef.0123456789abcdef", "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	cp1.WriteFile("/root/cluster.yaml", cp1.ClusterConfig()+
		"---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ncertificateKey: '"+key+"'\nbootstrapTokens: [{token: "+token+"}]"+harness.ComponentConfigs)
	cp1.Run("kubeadm", "init", "--config", "cluster.yaml", "--upload-certs", "--ignore-preflight-errors=SystemVerification")
	pin := strings.Fields(cp1.Run("kubeadm", "token", "create", "expire.0123456789abcdef", "--ttl=1s", "--print-join-command"))[6]
	lab.PodNetwork(cp1)
	faultDoctor(t, cp1, 0)

	join := func(port int, token string, more ...string) []string {
		return append([]string{"slipway", "join", fmt.Sprint(cp1.IP, ":", port), "--token", token, "--discovery-token-ca-cert-hash", pin}, more...)
	}
	for _, fault := range []struct {
		name, says string
		command    []string
	}{
		{"dead endpoint", "connection refused", join(6444, token)},
		{"expired token", "[BootstrapToken]", join(6443, "expire.0123456789abcdef")},
	} {
		waiting := faultKeepsTrying(t, fault.name, worker, fault.command, fault.says)
		waiting.Signal(os.Interrupt)
		waiting.Wait()
	}
	faultNamed(t, "another machine's name", worker.Try(join(6443, token, "--node-name", "cp1")...), "[NodeName]")
	waiting := faultKeepsTrying(t, "unknown token", worker, join(6443, "notyet.0123456789abcdef"), "[BootstrapToken]")
	cp1.Run("kubeadm", "token", "create", "notyet.0123456789abcdef")
	waiting.Succeed()
	lab.PodNetwork(cp1)
	faultDoctor(t, worker, 0)
	worker.Stop()

	asControlPlane := join(6443, token, "--control-plane", "--certificate-key", key)
	cp2.WriteFile("/root/patches/etcd+json.yaml", "- {op: add, path: /spec/containers/0/command/-, value: --heartbeat-interval=5000}")
	faultNamed(t, "etcd flag in a join", cp2.Try(append(asControlPlane, "--patches", "patches")...), "etcd exits at start", "etcd+json.yaml:1")
	faultMembers(t, cp1, "cp1")

	for _, both := range []*harness.Process{cp2.Start(asControlPlane...), cp3.Start(asControlPlane...)} {
		both.Succeed()
	}
	faultMembers(t, cp1, "cp1", "cp2", "cp3")

	cp3.Stop()
	cp4 := lab.Host("cp4")
	faultNamed(t, "dead etcd member", cp4.Try(asControlPlane...), "[EtcdMemberDown]", "`slipway etcd remove-member cp3`")
	faultDoctor(t, cp2, 2, "EtcdMemberDown")
	faultNamed(t, "a removal that costs the quorum", cp1.Try("slipway", "etcd", "remove-member", "cp2", "--force"), "[EtcdQuorum]")
	cp1.Run("slipway", "etcd", "remove-member", "cp3")
	cp4.Run(asControlPlane...)
	faultMembers(t, cp1, "cp1", "cp2", "cp4")

	cp2.Stop()
	cp4.Stop()
	faultDoctor(t, cp1, 2, "EtcdQuorum", "APIUnreachable")
}
