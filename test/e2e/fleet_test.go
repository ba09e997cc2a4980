//go:build e2e && linux

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/kube"
	"slipway/internal/ui"
	"slipway/test/harness"
)

// fleetFile is an operator's fleet.yaml.
type fleetFile struct {
	lab *harness.Lab
	// version picks the bundle; none means no bundle. fleet and cluster are more fields of those documents.
	version, fleet, cluster string
	hosts                   []string
	// networking is the fields of the ClusterConfiguration's networking, on one line. By default it has flannel's usual pod range.
	networking string
	// settings are the fields of a Settings document, if there is to be one.
	settings string
	// kubeProxy is more fields of the KubeProxyConfiguration.
	kubeProxy string
	// archive is the bundle as a tar file beside fleet.yaml. Without it the bundle's folder is used.
	archive string
}

const settingsHead = "---\napiVersion: slipway/v1alpha1\nkind: Settings\n"

func fleetLine(h *harness.Host, role string, more ...string) string {
	return fmt.Sprintf("{%s}", strings.Join(append([]string{"address: " + h.IP, "name: " + h.Name, "role: " + role}, more...), ", "))
}

func (f fleetFile) path(name string) string { return filepath.Join(f.lab.SSH().Home, name) }

func (f fleetFile) write(t testing.TB, name, content string) {
	t.Helper()
	if err := os.WriteFile(f.path(name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// start writes the file, and runs a command on it.
func (f fleetFile) start(t testing.TB, args ...string) *harness.Process {
	t.Helper()
	text := "apiVersion: slipway/v1alpha1\nkind: Fleet\nhosts:\n- " + strings.Join(f.hosts, "\n- ") + "\n" + f.fleet
	if f.version != "" {
		text += "bundle: " + cmp.Or(f.archive, f.lab.Bundle(f.version).Dir) + "\n"
	}
	if f.settings != "" {
		text += settingsHead + f.settings
	}
	text += "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
	text += "networking: {" + cmp.Or(f.networking, "podSubnet: 10.244.0.0/16") + "}\n"
	f.write(t, "fleet.yaml", text+f.cluster+harness.ComponentConfigs+f.kubeProxy)
	return f.lab.Slipway(append(args, "-f", "fleet.yaml")...)
}

func (f fleetFile) apply(t testing.TB, flags ...string) string {
	t.Helper()
	result := f.start(t, append([]string{"apply", "--yes"}, flags...)...).Wait()
	if result.Status != 0 {
		t.Fatal(result)
	}
	t.Log(outlineOf(result))
	return result.Stdout
}

// outlineOf keeps a run's plan, what each step took, and its warnings.
func outlineOf(result harness.Result) string {
	return "\n" + strings.Join(regexp.MustCompile(`(?m)^(  \S|\S+ \S+ done in).*\n`).FindAllString(result.Stdout, -1), "") + result.Stderr
}

// kubeProcesses changes whenever a part of Kubernetes restarts. It leaves out HAProxy, whose old process ends in its own time.
func kubeProcesses(hosts ...*harness.Host) (all string) {
	for _, h := range hosts {
		all += h.Shell(`grep -lxE 'kubelet|etcd|kube-(apiserver|controller|scheduler)|containerd' /proc/[0-9]*/comm 2>/dev/null || true`)
	}
	return all
}

func (f fleetFile) wantSettled(t testing.TB, hosts ...*harness.Host) {
	t.Helper()
	before := kubeProcesses(hosts...)
	wantContains(t, f.apply(t), "Nothing differs in the fleet.")
	if after := kubeProcesses(hosts...); after != before || before == "" {
		t.Errorf("processes before:\n%safter:\n%s", before, after)
	}
}

func wantNoJoinSecrets(t testing.TB, cp *harness.Host) {
	t.Helper()
	if secrets := cp.Kubectl("-n", "kube-system", "get", "secrets", "-o", "name"); secrets != "" {
		t.Errorf("these were left behind:\n%s", secrets)
	}
}

// wantWorkingKubeconfig uses the operator's kubeconfig from outside the hosts.
func (f fleetFile) wantWorkingKubeconfig(t testing.TB, name string) {
	t.Helper()
	admin, err := clientcmd.BuildConfigFromFlags("", f.path(name))
	if err != nil {
		t.Fatal(err)
	}
	admin.Dial = f.lab.Dial
	client, err := kube.New(admin)
	if err == nil {
		_, err = client.Raw(t.Context(), kube.Nodes)
	}
	if err != nil {
		t.Errorf("%s: %v", name, err)
	}
}

const fleetManifests = `apiVersion: example.com/v1
kind: Thing
metadata: {name: one, namespace: things}
---
apiVersion: v1
kind: Namespace
metadata: {name: things}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: misplaced}
spec:
  selector: {matchLabels: {app: misplaced}}
  template:
    metadata: {labels: {app: misplaced}}
    spec:
      nodeSelector: {rack: b}
      containers: [{name: main, image: "` + harness.BusyboxImage + `"}]
`

func TestFleet(t *testing.T) {
	// No host can reach this registry, so the images must come from the bundle.
	const repository = "registry.example.com/k8s"
	archive := upstreamBundle(t, harness.DefaultVersion(), "--image-repository", repository)
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp", "worker"}, harness.Bare())
	cp, worker := hosts[0], hosts[1]
	workerLine := func(more ...string) string {
		return fleetLine(worker, "worker", append(more, "ssh: {user: "+harness.SudoUser+"}")...)
	}
	f := fleetFile{lab: lab, version: cp.Version, fleet: "manifests: [things.yaml]\n", hosts: []string{fleetLine(cp, "control-plane"), ""}}
	f.archive = "k8s.tar"
	f.cluster = "imageRepository: " + repository + "\n"
	if err := os.Rename(archive, f.path(f.archive)); err != nil {
		t.Fatal(err)
	}
	f.write(t, "things.yaml", fleetManifests)
	f.write(t, "fleet.kubeconfig", "the operator's own")
	f = f.withSignedBundle(t)

	t.Run("a mistake on one host stops all", func(t *testing.T) {
		f.hosts[1] = fleetLine(worker, "worker", "ssh: {port: 2222}")
		wantRefusal(t, f.start(t, "apply", "--yes").Wait(), worker.IP, "SSHUnreachable", "fleet.yaml:5")
		f.hosts[1] = workerLine("kubeletExtraArgs: [{name: max-podz, value: '9'}]")
		wantRefusal(t, f.start(t, "apply", "--yes").Wait(), "fleet.yaml:5", "did you mean max-pods")
		f.hosts[1] = workerLine("labels: {rack: a, zone: z}", "taints: [{key: own, effect: NoSchedule}]")
		wantRefusal(t, f.start(t, "apply").Wait(), "Deployment misplaced fits no node", "the plan was not carried out")
		if cp.Exists("/etc/kubernetes/pki") || cp.Exists("/etc/systemd/system/containerd.service") {
			t.Error("the control plane was changed")
		}
	})
	if !t.Run("a killed run is finished by the next", func(t *testing.T) {
		first := f.start(t, "apply", "--yes")
		awaitOutput(t, first, "[cp] found the cluster")
		wantRefusal(t, f.start(t, "apply", "--yes").Wait(), "another apply is changing this fleet")
		awaitOutput(t, first, "[worker] write /var/lib/kubelet")
		t.Log(outlineOf(first.Kill()))
		wantContains(t, f.apply(t), "create the Thing things/one", "fleet.kubeconfig.2")
		wantNodes(t, cp.For(t), "rack=a,zone=z", "worker")
		wantKubectl(t, cp.For(t), "thing.example.com/one", "-n", "things", "get", "things", "-o", "name")
		wantNoJoinSecrets(t, cp.For(t))
		wantContains(t, pinnedImages(worker.For(t)), repository+"/kube-proxy:v"+f.version, "coredns", "pause")
		f.wantWorkingKubeconfig(t, "fleet.kubeconfig.2")
		if own, _ := os.ReadFile(f.path("fleet.kubeconfig")); string(own) != "the operator's own" {
			t.Error("a kubeconfig was overwritten")
		}
	}) {
		return
	}
	t.Run("a second run changes nothing", func(t *testing.T) { f.wantSettled(t, cp, worker) })
	t.Run("settings roll", func(t *testing.T) {
		f.hosts[1] = workerLine("labels: {rack: b}", "kubeletExtraArgs: [{name: max-pods, value: '50'}]")
		diff := f.start(t, "diff").Wait()
		if wantContains(t, diff.Stdout, "change settings, which restarts kubelet", "--max-pods=50", "remove the taint own"); diff.Status != 1 {
			t.Error(diff)
		}
		if strings.Contains(diff.Stdout, "drain") {
			t.Errorf("the node's pods fit the new limit, and yet: %s", diff)
		}
		var last ui.Event
		for line := range strings.Lines(f.apply(t, "-o", "json")) {
			if err := json.Unmarshal([]byte(line), &last); err != nil {
				t.Errorf("%q is no event: %v", line, err)
			}
		}
		wantContains(t, string(last.Result), `"applied":true`, `{"host":"worker","action":"configure"`)
		wantKubectl(t, cp.For(t), "50 b", "get", "node", "worker", "-o",
			`jsonpath={.status.capacity.pods} {.metadata.labels.rack} {.metadata.labels.zone} {.spec.unschedulable} {.spec.taints[?(@.key=="own")]}`)
	})
	t.Run("a file and a pool", func(t *testing.T) {
		f.write(t, "motd", "$(reboot) `text`\n")
		f.fleet += "files: [{source: motd, path: \"/etc/it's here/$x\", pool: big, mode: 644}]\npools: {big: {kubelet: {podPidsLimit: 2000}}}\n"
		f.hosts[1] = workerLine("labels: {rack: b}", "pool: big")
		wantContains(t, f.apply(t, "--pool", "big"), "+podPidsLimit: 2000")
		if worker.ReadFile("/etc/it's here/$x") != "$(reboot) `text`\n" || cp.Exists("/etc/it's here") {
			t.Error("the file is not on the pool's host alone")
		}
		wantContains(t, cp.Kubectl("get", "--raw", "/api/v1/nodes/worker/proxy/configz"), `"podPidsLimit":2000`)
	})
	t.Run("the other commands take the file", func(t *testing.T) { testFleetCommands(t, f, cp.For(t), worker.For(t)) })
	t.Run("doctor", func(t *testing.T) {
		result := f.start(t, "doctor").Wait()
		if wantContains(t, result.Stdout, "cp, worker: ", "[PodNetwork]"); result.Status != 2 {
			t.Error(result)
		}
	})
	t.Run("verify, and apply's proof of the pod network", func(t *testing.T) {
		f.settings = "podNetwork: flannel\nrenewCertificates: true\n"
		wantContains(t, f.apply(t), "pods on 2 nodes reach each other")
		testVerify(t, f, cp.For(t), worker.For(t), "registries none", "units passed slipway-", "policy none not enforced")
		testBrokenTraffic(t, f, cp.For(t), worker.For(t))
	})
	t.Run("only a host marked absent is removed", func(t *testing.T) {
		f.hosts = f.hosts[:1]
		if diff := f.start(t, "diff").Wait(); diff.Status != 0 || !strings.Contains(diff.Stderr, "the node worker is not in the file") {
			t.Error(diff)
		}
		f.hosts = append(f.hosts, workerLine("state: absent"))
		f.apply(t)
		wantNodes(t, cp.For(t), "", "cp")
		if worker.Exists("/etc/kubernetes/kubelet.conf") {
			t.Error("the worker was not reset")
		}
		f.wantSettled(t, cp)
	})
}
