//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"slipway/test/harness"
)

// A build of slipway that kills itself after its first change is run until it gets through,
// so that each command is interrupted after every single change.
func TestInterruptedAfterEveryChange(t *testing.T) {
	crashing := filepath.Join(t.TempDir(), "crashing")
	if output, err := exec.Command("go", "build", "-tags", "crashtest", "-o", crashing, "slipway/cmd/slipway").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	hosts := harness.New(t).Hosts([]string{"cp1", "cp2", "w1"})
	cp1, cp2, worker := hosts[0], hosts[1], hosts[2]
	cp1.WriteFile(clusterFile, cp1.ClusterConfig()+harness.ComponentConfigs)

	build := func(run func(host *harness.Host, args ...string) string) string {
		output := run(cp1, "init", "--config", clusterFile, "--upload-certs")
		join := strings.Fields(output[strings.LastIndex(output, "join "):])
		run(worker, join...)
		run(cp2, append(join, "--control-plane", "--certificate-key", wordAfter(t, output, "Using certificate key:"))...)
		wantEtcdVoters(t, cp1, 2)
		return endState(cp1, hosts)
	}
	undisturbed := build(func(host *harness.Host, args ...string) string {
		return host.Run(append([]string{"slipway"}, args...)...)
	})
	for _, host := range []*harness.Host{worker, cp2, cp1} {
		host.Run("slipway", "reset", "--force")
		host.Upload(crashing, "/usr/bin/crashing")
	}
	interrupted := build(func(host *harness.Host, args ...string) string {
		for kills := range 200 {
			result := host.Try(append([]string{"crashing"}, args...)...)
			if result.Status == 0 && kills > 5 {
				t.Logf("%s on %s was killed %d times", args[0], host.Name, kills)
				return result.Stdout
			}
			if result.Status != -1 && result.Status != 137 {
				t.Fatalf("after %d kills: %s", kills, result)
			}
		}
		t.Fatalf("%s on %s makes no progress", args[0], host.Name)
		return ""
	})
	if diff := cmp.Diff(undisturbed, interrupted); diff != "" {
		t.Errorf("the interrupted runs ended elsewhere (-undisturbed +interrupted):\n%s", diff)
	}
}

// endState describes the hosts' files and the cluster's objects, without what is random.
func endState(cp *harness.Host, hosts []*harness.Host) string {
	var state strings.Builder
	for _, host := range hosts {
		state.WriteString(host.Shell(`hostname
			find /etc/kubernetes /var/lib/slipway -type f -printf '%m %p\n' | sort -k2
			cat /var/lib/kubelet/{config.yaml,kubeadm-flags.env}
			find /etc/kubernetes/manifests -type f | sort | xargs -r cat
			grep -h -e server: -e client-certificate: /etc/kubernetes/*.conf
			for cert in $(find /etc/kubernetes/pki -name '*.crt' | sort); do openssl x509 -noout -subject -issuer -ext subjectAltName -in $cert 2>&1; done`))
	}
	state.WriteString(cp.Shell(`export KUBECONFIG=/etc/kubernetes/admin.conf
		kubectl get -A -o name clusterroles,clusterrolebindings,roles,rolebindings,daemonsets,deployments,services,secrets | sed 's/bootstrap-token-.*/bootstrap-token/' | sort
		kubectl -n kube-system get configmaps kubeadm-config kubelet-config kube-proxy coredns slipway-config -o 'jsonpath={.items[*].data}'
		kubectl get nodes -o 'jsonpath={range .items[*]}{.metadata.labels} {.spec.taints[?(@.key=="` + controlPlanes + `")]}{"\n"}{end}'`))
	return state.String()
}

func TestRunningInitAndJoinAgain(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "w1", "w2", "w3"})
	cp, worker := hosts[0], hosts[1]
	config := func(nodeName, more string) {
		cp.WriteFile(clusterFile, cp.ClusterConfig()+more+`---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: `+nodeName+`, kubeletExtraArgs: [{name: cloud-provider, value: external}, {name: provider-id, value: "test://1"}]}
---
apiVersion: slipway/v1alpha1
kind: Settings
clusterKubeletArgs: [{name: max-pods, value: "50"}]
`+harness.ComponentConfigs)
	}
	const cloud = "controllerManager: {extraArgs: [{name: cloud-provider, value: external}]}\n"
	initArgs := []string{"slipway", "init", "--config", clusterFile}
	files := func(host *harness.Host) string {
		return host.Shell(`find /etc/kubernetes /var/lib/slipway /var/lib/kubelet/*.{yaml,env} -type f -printf '%p %T@\n' 2>/dev/null | sort || true`)
	}

	config("typo", cloud)
	wantContains(t, cp.Run(append(initArgs, "--dry-run")...), "would write /etc/kubernetes/manifests/etcd.yaml", "+kind: Pod", "would create deployments/coredns")
	wantRefusal(t, cp.Try(append(initArgs, "--dry-run", "--skip-phases", "kubeconfig")...), "admin.conf, which does not exist")
	if written := files(cp); written != "" {
		t.Fatalf("the dry run wrote:\n%s", written)
	}

	first := cp.Start(initArgs...)
	harness.Eventually(t, time.Minute, func() error { return cp.Try("test", "-d", "/var/lib/etcd/member/wal").Err() })
	wantRefusal(t, cp.Try(initArgs...), "[AlreadyRunning]")
	first.Signal(os.Interrupt)
	wantRefusal(t, first.Wait(), "interrupted", "run the same command again")

	// The corrected name contradicts certificates, the kubelet's identity and etcd's data.
	config("cp1", cloud)
	var result struct {
		Result struct{ Token, JoinCommand string }
	}
	for line := range strings.Lines(cp.Run(append(initArgs, "-o", "json")...)) {
		if err := json.Unmarshal([]byte(line), &result); err != nil {
			t.Fatalf("%v in the line %q", err, line)
		}
	}
	wantNodes(t, cp, "", "cp1")
	wantContains(t, cp.ReadFile("/etc/kubernetes/kubelet.conf"), "kubelet-client-current.pem")

	join := strings.Fields(result.Result.JoinCommand)
	wantContains(t, worker.Run(append(join, "--dry-run")...), "would write /var/lib/kubelet/config.yaml")
	wantContains(t, worker.Run(join...), "inherits --cloud-provider=external", "inherits --max-pods=50")
	wantKubectl(t, cp, "50 true", "get", "node", "w1", "-o",
		`jsonpath={.status.capacity.pods} {.spec.providerID} {.spec.taints[?(@.key=="node.cloudprovider.kubernetes.io/uninitialized")].value}`)

	optedOut := hosts[2].Try(append(join, "--no-cluster-kubelet-args")...)
	wantContains(t, optedOut.Stderr, "[CloudProvider]")
	hosts[3].WriteFile("/root/join.yaml", joinConfig(join)+`nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: "60"}]}`)
	wantContains(t, hosts[3].Try("slipway", "join", "--config", "/root/join.yaml").Stderr, "[CloudProvider]")
	wantKubectl(t, cp, "110 60", "get", "nodes", "w2", "w3", "-o", "jsonpath={.items[*].status.capacity.pods}")

	// Finished nodes: the same config changes nothing, even once its token is gone.
	wantContains(t, cp.Run(initArgs...), result.Result.JoinCommand)
	cp.Run("slipway", "token", "delete", result.Result.Token)
	before := files(cp) + files(worker)
	wantContains(t, cp.Run(initArgs...), "Nothing was changed", "token create --print-join-command")
	wantContains(t, worker.Run(join...), "Nothing was changed")
	if tokens := cp.Run("slipway", "token", "list"); strings.Contains(tokens, "bootstrappers") {
		t.Errorf("a token came back:\n%s", tokens)
	}
	config("cp1", cloud+"apiServer: {certSANs: [more.example.com]}\n")
	wantRefusal(t, cp.Try(initArgs...), "ClusterConfiguration", "slipway apply")
	wantRefusal(t, worker.Try(append(join, "--node-name", "other")...), "nodeRegistration", "slipway apply")
	if diff := cmp.Diff(before, files(cp)+files(worker)); diff != "" {
		t.Errorf("finished nodes changed:\n%s", diff)
	}

	// Reset asks first, and never deletes through a mount.
	worker.Shell("mkdir -p /root/volume /var/lib/kubelet/pods/x/volume; echo precious >/root/volume/data; mount --bind /root/volume /var/lib/kubelet/pods/x/volume")
	wantRefusal(t, worker.StartWithInput("n\n", "slipway", "reset").Wait(), "nothing was changed")
	worker.Shell("cd /var/lib/kubelet/pods/x/volume; ! slipway reset --force; test -e /var/lib/kubelet/config.yaml")
	worker.StartWithInput("y\n", "slipway", "reset").Succeed()
	if worker.ReadFile("/root/volume/data") != "precious\n" || worker.Exists("/var/lib/kubelet/pods") {
		t.Error("reset must empty the kubelet's folder and keep the volume's data")
	}
}
