//go:build e2e && linux

package e2e

import (
	"strings"
	"testing"

	"slipway/test/harness"
)

// Each tool joins the other's cluster with the other's token and uploaded certificates, and resets the other's nodes.
func TestEitherToolTakesOverFromTheOther(t *testing.T) { testTakingOver(t) }

func testTakingOver(t *testing.T, options ...harness.Option) {
	hosts := harness.New(t).Hosts([]string{"cp1", "cp2", "w1"}, options...)
	for _, tools := range [][2]string{{"slipway", "kubeadm"}, {"kubeadm", "slipway"}} {
		builder, joiner := tools[0], tools[1]
		if !t.Run(joiner+" joins "+builder, func(t *testing.T) {
			cp1, cp2, worker := hosts[0].For(t), hosts[1].For(t), hosts[2].For(t)
			output := initCluster(cp1, builder, "", "--upload-certs")
			join := []string{
				joiner, "join", cp1.IP + ":6443", "--token", wordAfter(t, output, "--token "),
				"--discovery-token-ca-cert-hash", wordAfter(t, output, "--discovery-token-ca-cert-hash "),
			}
			join = append(join, needsOf(joiner)...)
			if builder == "kubeadm" {
				wantRefusal(t, cp1.Try("slipway", "init", "--config", clusterFile),
					"[Port-6443]", "[FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml]", "[DirAvailable--var-lib-etcd]")
			}

			joining := worker.Start(join...)
			cp2.Run(append(join, "--control-plane", "--certificate-key", wordAfter(t, output, "Using certificate key:"))...)
			joining.Succeed()
			wantNodes(t, cp2, "", "cp1 cp2 w1")
			wantNodes(t, cp2, controlPlanes, "cp1 cp2")
			wantEtcdVoters(t, cp1, 2)
			wantContains(t, cp1.Run(joiner, "token", "list"), join[4])
			wantContains(t, cp2.Run(builder, "certs", "check-expiration"), "apiserver-etcd-client", "scheduler.conf")
			wantKubectl(t, cp1, "Running Running Running", "-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-proxy", "-o", "jsonpath={.items[*].status.phase}")

			worker.Run(builder, "reset", "--force")
			cp2.Run(builder, "reset", "--force")
			wantEtcdVoters(t, cp1, 1)
			cp1.Run(joiner, "reset", "--force")
			for _, host := range []*harness.Host{cp1, cp2, worker} {
				left := host.Shell("find /etc/kubernetes /var/lib/kubelet /var/lib/etcd -type f 2>/dev/null || true; ctr -n k8s.io tasks list -q")
				if strings.TrimSpace(left) != "" {
					t.Errorf("reset left on %s:\n%s", host.Name, left)
				}
			}
		}) {
			return
		}
	}
}
