//go:build e2e && linux

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/test/harness"
)

// TestCertificateRenewal works on a cluster that kubeadm built. Its certificates expire because they
// are given seconds to live, once the cluster is up: a slow machine must not lose a race against them.
func TestCertificateRenewal(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1"})
	cp, worker := hosts[0], hosts[1]
	cp.WriteFile("/root/cluster.yaml", cp.ClusterConfig()+harness.ComponentConfigs)
	cp.Run("kubeadm", "init", "--config", "/root/cluster.yaml", "--skip-phases", "addon", anyCgroupVersion)
	join := cp.Run("slipway", "token", "create", "--print-join-command")
	worker.Shell(strings.Replace(join, "slipway join", "kubeadm join "+anyCgroupVersion, 1))
	authority := func() pki.Authority {
		ca, err := pki.ReadFile(func(path string) ([]byte, error) { return []byte(cp.ReadFile(path)), nil }).
			Authority(layout.Layout{}.PKIDir(), pki.ClusterCA)
		if err != nil {
			t.Fatal(err)
		}
		return ca
	}
	shorten := func(cp *harness.Host, validity string) {
		cp.WriteFile("/root/short.yaml", cp.ClusterConfig()+"certificateValidityPeriod: "+validity+"\n")
		cp.Run("kubeadm", "certs", "renew", "all", "--config", "/root/short.yaml")
	}
	stage := func(name string, test func(t *testing.T, cp, worker *harness.Host)) {
		if !t.Run(name, func(t *testing.T) { test(t, cp.For(t), worker.For(t)) }) {
			t.FailNow()
		}
	}

	stage("tokens and certificates are listed as kubeadm lists them", func(t *testing.T, cp, _ *harness.Host) {
		cp.Run("slipway", "token", "create", "abcdef.0123456789abcdef", "--ttl", "0", "--description", "for ever")
		if ours, theirs := cp.Run("slipway", "token", "list", "-o", "yaml"), cp.Run("kubeadm", "token", "list", "-o", "yaml"); ours != theirs || !strings.Contains(ours, "for ever") {
			t.Errorf("slipway lists\n%s\nand kubeadm\n%s", ours, theirs)
		}
		ours, theirs := cp.Run("slipway", "certs", "check-expiration"), cp.Run("kubeadm", "certs", "check-expiration")
		// The kubelet's row is slipway's one addition.
		kubelet := regexp.MustCompile(`(?m)^kubelet\.conf .* 364d +ca +no$`).FindString(ours)
		if _, tables, _ := strings.Cut(theirs, "\n\n"); kubelet == "" || !slices.Equal(strings.Fields(strings.Replace(ours, kubelet, "", 1)), strings.Fields(tables)) {
			t.Errorf("slipway lists\n%s\nand kubeadm\n%s", ours, theirs)
		}
		cp.Run("slipway", "token", "delete", "abcdef")
		if list := cp.Run("kubeadm", "token", "list"); strings.Contains(list, "abcdef.") {
			t.Errorf("the token is still there:\n%s", list)
		}
	})

	stage("the timer renews what is due and restarts only what does not reload", func(t *testing.T, cp, _ *harness.Host) {
		const unit = "slipway-renew-certs"
		cp.Run("slipway", "certs", "auto-renew", "enable")
		cp.Run("systemctl", "is-enabled", unit+".timer")
		admin := cp.ReadFile("/etc/kubernetes/admin.conf")
		cp.Run("systemctl", "start", unit+".service")
		if cp.ReadFile("/etc/kubernetes/admin.conf") != admin {
			t.Error("renewed a certificate that was not due")
		}

		shorten(cp, "140s")
		if list := cp.Try("slipway", "token", "list"); list.Status != 0 || !strings.Contains(list.Stderr, "certs renew all --restart") {
			t.Errorf("no warning of the expiry: %s", list)
		}
		before := certsProcesses(cp)
		if result := cp.Try("systemctl", "start", unit+".service"); result.Status != 0 {
			t.Fatal(cp.Run("journalctl", "-u", unit))
		}
		for component, pid := range certsProcesses(cp) {
			if want := component == layout.ControllerManager || component == layout.Scheduler; (pid != before[component]) != want {
				t.Errorf("%s was process %s and is %s", component, before[component], pid)
			}
		}
		certsRequireFresh(t, cp)
		cp.Run("slipway", "certs", "auto-renew", "disable")
		if cp.Exists("/etc/systemd/system/"+unit+".timer") || cp.Try("systemctl", "is-active", unit+".timer").Status == 0 {
			t.Error("the timer is still there")
		}
	})

	stage("a control plane on which all has expired is rescued", func(t *testing.T, cp, worker *harness.Host) {
		shorten(cp, "1s")
		certsExpireKubelet(t, authority(), cp, worker)
		harness.Eventually(t, time.Minute, func() error {
			if result := cp.TryKubectl("get", "nodes"); !strings.Contains(result.Stderr, "certificate has expired") {
				return fmt.Errorf("the API does not serve an expired certificate: %s", result)
			}
			return nil
		})
		t.Log(cp.Run("slipway", "certs", "renew", "all", "--restart"))
		certsRequireFresh(t, cp)
		certsRequireHeartbeat(t, cp, cp)

		// The API server was not restarted, so these work only if it took its new client certificates by itself.
		cp.Kubectl("logs", "-n", "kube-system", "etcd-cp1", "--tail=1")
		cp.Run("kill", "-KILL", certsProcesses(cp)[layout.Etcd])
		harness.Eventually(t, time.Minute, func() error {
			return cp.TryKubectl("create", "namespace", "after-rescue", "--request-timeout=3s").Err()
		})
	})

	stage("a worker is rescued with a token", func(t *testing.T, cp, worker *harness.Host) {
		if result := worker.Try("slipway", "certs", "renew", "all", "--restart"); result.Status == 0 || !strings.Contains(result.Stderr, "--token") {
			t.Errorf("without a token: %s", result)
		}
		worker.Run("slipway", "certs", "renew", "all", "--restart", "--token", strings.TrimSpace(cp.Run("slipway", "token", "create")))
		certsRequireHeartbeat(t, cp, worker)
		if worker.Exists("/etc/kubernetes/bootstrap-kubelet.conf") {
			t.Error("the token is still on the worker")
		}
	})

	stage("an expired CA is extended after a power cut", func(t *testing.T, cp, worker *harness.Host) {
		expiring, err := authority().Extend(time.Now(), time.Second)
		if err != nil {
			t.Fatal(err)
		}
		shorten(cp, "1s")
		cp.WriteFile("/etc/kubernetes/pki/ca.crt", string(pki.EncodeCerts(expiring.Cert())))
		certsExpireKubelet(t, expiring, cp)
		cp.Stop()
		cp.Boot()
		t.Log(cp.Run("slipway", "certs", "renew", "all", "--restart"))
		certsRequireFresh(t, cp)
		certsRequireHeartbeat(t, cp, cp)
		ca := authority()
		if !strings.Contains(join, pki.Pin(ca.Cert())) {
			t.Error("the CA's pin has changed")
		}
		announced := cp.Kubectl("get", "configmap", "-n", "kube-public", "cluster-info", "-o", "jsonpath={.data.kubeconfig}")
		if !strings.Contains(announced, base64.StdEncoding.EncodeToString(pki.EncodeCerts(ca.Cert()))) {
			t.Error("cluster-info does not hold the CA's new certificate")
		}
	})
}

// certsExpireKubelet leaves each kubelet unable to start, with a client certificate that has run out.
func certsExpireKubelet(t *testing.T, ca pki.Authority, hosts ...*harness.Host) {
	for _, h := range hosts {
		cert, key, err := ca.Credentials(pki.NodeClient(h.Name), config.ECDSAP256, time.Now(), time.Second)
		if err != nil {
			t.Fatal(err)
		}
		h.Run("systemctl", "stop", "kubelet")
		h.WriteFile(strings.TrimSpace(h.Run("realpath", layout.Layout{}.KubeletClientCert())), string(cert)+string(key))
	}
	time.Sleep(2 * time.Second)
	for _, h := range hosts {
		h.Run("systemctl", "start", "kubelet")
	}
}

func certsProcesses(h *harness.Host) map[string]string {
	pids := map[string]string{}
	for _, component := range []string{layout.Etcd, layout.APIServer, layout.ControllerManager, layout.Scheduler} {
		pids[component] = strings.TrimSpace(h.Try("pidof", component).Stdout)
	}
	return pids
}

// certsRequireFresh asks kubeadm.
func certsRequireFresh(t *testing.T, cp *harness.Host) {
	t.Helper()
	type expiry struct {
		Name         string
		ResidualTime int64
	}
	var report struct{ Certificates, CertificateAuthorities []expiry }
	if err := json.Unmarshal([]byte(cp.Run("kubeadm", "certs", "check-expiration", "-o", "json")), &report); err != nil || len(report.Certificates) != 11 {
		t.Fatalf("%v: %+v", err, report)
	}
	for _, c := range append(report.Certificates, report.CertificateAuthorities...) {
		if left := time.Duration(c.ResidualTime) * time.Second; left < 364*24*time.Hour {
			t.Errorf("%s has %s left", c.Name, left)
		}
	}
}

// certsRequireHeartbeat waits until a kubelet renews its Lease, which takes valid credentials.
func certsRequireHeartbeat(t *testing.T, cp, node *harness.Host) {
	t.Helper()
	since := time.Now().Add(-2 * time.Second)
	harness.Eventually(t, time.Minute, func() error {
		lease := cp.TryKubectl("get", "lease", "-n", "kube-node-lease", node.Name, "-o", "jsonpath={.spec.renewTime}")
		renewed, err := time.Parse(time.RFC3339, lease.Stdout)
		if err != nil || renewed.Before(since) {
			return errors.New("no new heartbeat: " + lease.String())
		}
		return nil
	})
}
