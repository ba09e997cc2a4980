//go:build e2e && long && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/test/harness"
)

// bigFleet makes three control planes and two workers of the hosts, in one command.
func bigFleet(t *testing.T, f fleetFile, hosts []*harness.Host) fleetFile {
	for i, h := range hosts {
		f.hosts = append(f.hosts, fleetLine(h, []string{"control-plane", "worker"}[i/3]))
	}
	f.apply(t)
	f.lab.PodNetwork(hosts[0])
	f.lab.WaitReady(hosts[0], hosts[1:]...)
	wantNodes(t, hosts[0], controlPlanes, "cp1 cp2 cp3")
	wantEtcdVoters(t, hosts[0], 3)
	wantNoJoinSecrets(t, hosts[0])
	f.wantWorkingKubeconfig(t, "fleet.kubeconfig")
	f.wantSettled(t, hosts...)
	return f
}

func TestFleetFromBareHosts(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1", "w2"}, harness.Bare())
	f := bigFleet(t, fleetFile{lab: lab, version: harness.DefaultVersion()}, hosts)

	f.hosts[0] = fleetLine(hosts[0], "control-plane", "state: absent")
	f.apply(t)
	wantNodes(t, hosts[1], controlPlanes, "cp2 cp3")
	wantEtcdVoters(t, hosts[1], 2)
	f.wantSettled(t, hosts[1:]...)
}

func TestFleetUpgradeAfterALoss(t *testing.T) {
	lab := harness.New(t)
	// These have both versions' images already, which saves minutes.
	stocked := lab.Hosts([]string{"cp1", "cp2", "cp3", "cp4", "w1"}, harness.SSH(), harness.Version(upgradeFrom), harness.AlsoVersions(upgradeTo))
	cp1, cp2, cp3, cp4, w1, w2 := stocked[0], stocked[1], stocked[2], stocked[3], stocked[4], lab.Host("w2", harness.Bare())
	f := fleetFile{lab: lab, version: upgradeFrom, fleet: "manifests: [web.yaml]\n"}
	f.write(t, "web.yaml", fleetWeb)
	f = bigFleet(t, f, []*harness.Host{cp1, cp2, cp3, w1, w2})

	cp1.Stop()
	died := time.Now().UTC().Add(time.Second).Format(time.RFC3339)
	wantRefusal(t, f.start(t, "apply", "--yes").Wait(), cp1.IP, "state: absent")
	harness.Eventually(t, time.Minute, func() error {
		renewed := cp2.TryKubectl("--request-timeout=3s", "-n", "kube-node-lease", "get", "lease", w1.Name, "-o", "jsonpath={.spec.renewTime}")
		if renewed.Stdout < died {
			return fmt.Errorf("the worker has not reached the API since %s: %s", died, renewed)
		}
		return nil
	})
	f.hosts[0] = fleetLine(cp1, "control-plane", "state: absent")
	f.hosts = append(f.hosts, fleetLine(cp4, "control-plane"))
	f.apply(t)
	wantNodes(t, cp2, controlPlanes, "cp2 cp3 cp4")
	wantEtcdVoters(t, cp2, 3)
	f.wantWorkingKubeconfig(t, "fleet.kubeconfig")
	if balancer := w1.Shell("cat /etc/kubernetes/manifests/*"); strings.Contains(balancer, cp1.IP) || !strings.Contains(balancer, cp4.IP) {
		t.Errorf("the worker's balancer has:\n%s", balancer)
	}

	f.hosts = f.hosts[1:]
	lab.PodNetwork(cp2)
	lab.WaitReady(cp2, cp4)
	upgradeFleet(t, f, []*harness.Host{cp2, cp3, cp4}, []*harness.Host{w1, w2})
}

// reservesMemory is a setting for which a node is drained.
const reservesMemory = "kubeletExtraArgs: [{name: system-reserved, value: memory=64Mi}]"

const fleetWeb = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 6
      containers:
      - name: main
        image: "` + harness.BusyboxImage + `"
        command: [sh, -c, "echo web >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"]
        readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 8080, nodePort: 30080}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: web}}
`

// watchWeb asks fleetWeb's Service five times a second, at the host that through picks, until stop is called.
func watchWeb(t *testing.T, lab *harness.Lab, cp *harness.Host, through func() *harness.Host) (stop func()) {
	wantKubectl(t, cp, "2", "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}")
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: lab.Dial, DisableKeepAlives: true}}
	ask := func() error {
		response, err := client.Get("http://" + through().IP + ":30080/")
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	for range 10 {
		harness.Eventually(t, 30*time.Second, ask)
	}
	watching, cancel := context.WithCancel(t.Context())
	asked := make(chan int)
	go func() {
		count := 0
		for ; watching.Err() == nil; count++ {
			if err := ask(); err != nil {
				t.Errorf("at %s the Service did not answer: %v", time.Now().Format(time.TimeOnly), err)
			}
			time.Sleep(200 * time.Millisecond)
		}
		asked <- count
	}()
	return func() { cancel(); t.Logf("the Service was asked %d times", <-asked) }
}

func upgradeFleet(t *testing.T, f fleetFile, servers, workers []*harness.Host) {
	cp := servers[0]
	defer watchWeb(t, f.lab, cp, func() *harness.Host { return workers[0] })()

	// Killed twice: between two API servers' versions, and with a node out of service.
	f.version = upgradeTo
	for _, moment := range []string{"[cp3] write /etc/kubernetes/manifests", "] default/web"} {
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, moment)
		t.Log(outlineOf(run.Kill()))
	}
	f.apply(t)
	wantKubectl(t, cp, strings.TrimSpace(strings.Repeat("v"+upgradeTo+" ", 5)), "get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.kubeletVersion} {.items[*].spec.unschedulable}")
	for _, h := range servers {
		wantContains(t, h.Kubectl("--server=https://"+h.IP+":6443", "get", "--raw=/version"), "v"+upgradeTo)
	}
	wantContains(t, cp.Kubectl("-n", "kube-system", "get", "daemonset", "kube-proxy", "-o", "yaml"), "kube-proxy:v"+upgradeTo)
	if pinned := pinnedImages(workers[1]); strings.Contains(pinned, "kube-proxy:v"+upgradeFrom) || !strings.Contains(pinned, "kube-proxy:v"+upgradeTo) {
		t.Errorf("these are pinned:\n%s", pinned)
	}
	wantEtcdVoters(t, cp, 3)
	f.wantSettled(t, append(servers, workers...)...)
}

func TestFleetAdoptsAKubeadmCluster(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp", "w1", "cp2"}, harness.SSH())
	cp, w1, cp2 := hosts[0], hosts[1], hosts[2]
	cp.WriteFile(clusterFile, strings.Replace(cp.ClusterConfig(), "controlPlaneEndpoint: "+cp.IP+":6443\n", "", 1)+harness.ComponentConfigs)
	cp.Run("kubeadm", "init", "--config", clusterFile, anyCgroupVersion)
	w1.Run(joinArgs(cp, "kubeadm", "kubeadm")...)
	f := fleetFile{lab: lab, hosts: []string{fleetLine(cp, "control-plane"), fleetLine(w1, "worker")}}
	f.wantSettled(t, cp, w1)
	f.wantWorkingKubeconfig(t, "fleet.kubeconfig")

	t.Run("a budget stops a roll, and the node goes back into service", func(t *testing.T) {
		lab.PodNetwork(cp)
		cp.Apply(fleetWeb)
		wantKubectl(t, cp, "2", "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}")
		blocked := fleetFile{lab: lab, fleet: "rollout: {drainTimeout: 8s}\n", hosts: []string{f.hosts[0], fleetLine(w1, "worker", reservesMemory)}}
		before := kubeProcesses(w1)
		wantRefusal(t, blocked.start(t, "apply", "--yes").Wait(), "w1: ", "have not left within 8s", "The disruption budget web needs 1 healthy")
		wantKubectl(t, cp, "", "get", "node", "w1", "-o", "jsonpath={.spec.unschedulable}")
		if kubeProcesses(w1) != before {
			t.Error("the kubelet was restarted")
		}
	})
	t.Run("a node that stays cordoned is named", func(t *testing.T) {
		cp.Apply(noUncordon)
		// `kubectl uncordon` exits 0 even when it is refused.
		uncordon := func() error {
			return cp.TryKubectl("patch", "node", "cp", "-p", `{"spec": {"unschedulable": false}}`).Err()
		}
		harness.Eventually(t, time.Minute, func() error {
			cp.Kubectl("cordon", "cp")
			if uncordon() == nil {
				return errors.New("the policy is not in force yet")
			}
			return nil
		})
		blocked := fleetFile{lab: lab, fleet: "rollout: {drainTimeout: 3s}\n", hosts: []string{f.hosts[0], fleetLine(w1, "worker", reservesMemory)}}
		wantRefusal(t, blocked.start(t, "apply", "--yes").Wait(), "have not left within 3s", "no-uncordon", "left these nodes cordoned, so they get no new pods: w1")
		wantContains(t, cp.Try("slipway", "doctor").Stdout, "no new pods: w1 [Cordoned]")

		cp.Kubectl("delete", "validatingadmissionpolicybinding", "no-uncordon")
		harness.Eventually(t, time.Minute, uncordon)
		wantContains(t, f.apply(t), "put it back in service")
		wantKubectl(t, cp, "", "get", "node", "w1", "-o", "jsonpath={.spec.unschedulable}")
	})

	t.Run("it gets balancers and a second control plane, and keeps kubeadm's tokens", func(t *testing.T) {
		tokens := cp.Kubectl("-n", "kube-system", "get", "secrets", "-o", "name")
		f.hosts = append(f.hosts, "{address: "+cp2.IP+", role: control-plane}")
		f.fleet = "rollout: {skipDrain: true}\nloadBalancer: {image: \"" + harness.HAProxyImage + "\"}\n"
		f.apply(t)
		wantNodes(t, cp.For(t), controlPlanes, "cp cp2")
		wantContains(t, w1.ReadFile("/etc/kubernetes/kubelet.conf"), config.BalancerEndpoint)
		f.wantSettled(t, hosts...)
		if now := cp.Kubectl("-n", "kube-system", "get", "secrets", "-o", "name"); now != tokens {
			t.Errorf("tokens before:\n%safter:\n%s", tokens, now)
		}
	})
}

const noUncordon = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-uncordon}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]}
  validations: [{expression: "object.spec.?unschedulable.orValue(false) || !oldObject.spec.?unschedulable.orValue(false)"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-uncordon}
spec: {policyName: no-uncordon, validationActions: [Deny]}
`
