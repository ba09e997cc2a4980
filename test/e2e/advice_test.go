//go:build e2e && long && linux

package e2e

import (
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// TestCausesAndAdvice meets on one host the faults whose cause lies outside what fails.
func TestCausesAndAdvice(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1"}, harness.SSH())
	stage := changeStages(t, hosts[0], hosts[1])
	const ownLink = `$(ip -o -4 route show default | awk '{print $5}')`

	stage("what preflight says of the host", func(t *testing.T, cp, _ *harness.Host) {
		cp.Shell("ip address add 198.51.100.7/24 dev " + ownLink)
		cp.WriteFile("/etc/cni/net.d/00-old.conflist", `{"cniVersion": "1.0.0", "name": "old", "plugins": [{"type": "bridge", "ipam": {"subnet": "10.88.0.0/16"}}]}`)
		command := faultConfig{cluster: "apiServer: {extraArgs: [{name: advertise-address, value: 198.51.100.7}]}"}.write(cp)
		result := cp.Try(append([]string{"env", "HTTPS_PROXY=http://127.0.0.1:3128"}, append(command, "--dry-run")...)...)
		wantStatus(t, result, 0, "advertises "+cp.IP+", the address of the default route, and not 198.51.100.7", "advertises 198.51.100.7, but its certificate",
			"00-old.conflist has the range 10.88.0.0/16", "saved in the manifests", "export NO_PROXY="+cp.IP+",10.96.0.0/12,10.244.0.0/16,.svc")
		if count := strings.Count(result.Stderr, "NO_PROXY"); count != 1 {
			t.Errorf("the proxy has %d warnings", count)
		}
		cp.Shell("ip address del 198.51.100.7/24 dev " + ownLink)
	})
	stage("runc cannot start", func(t *testing.T, cp, _ *harness.Host) {
		runc := strings.TrimSpace(cp.Shell("command -v runc"))
		cp.WriteFile("/root/runc", "#!/bin/sh\necho 'runc: symbol lookup error: runc: undefined symbol: seccomp_notify_respond' >&2\nexit 127\n")
		cp.Shell("chmod +x runc; mount --bind runc " + runc + "; systemctl restart containerd")
		faultNamedInTime(t, "runc", cp, faultConfig{}.write(cp), "exit status 127", "`runc --version`")
		cp.Shell("umount " + runc + "; systemctl restart containerd; slipway reset --force")
	})
	const controllers = "controllerManager: {extraArgs: [{name: controllers, value: '*'}]}\n"
	stage("an endpoint that nothing serves", func(t *testing.T, cp, _ *harness.Host) {
		initWithDeadEndpoint := func(h *harness.Host) harness.Result {
			command := faultConfig{}.write(h)
			h.Run("sed", "-i", "/^controlPlaneEndpoint/s/:6443/:6444/", clusterFile)
			return h.Try(command...)
		}
		// From 1.35.5 and 1.36.1, kubeadm's init no longer needs the endpoint.
		wantStatus(t, initWithDeadEndpoint(cp), 0, "cannot be reached at https://"+cp.IP+":6444")
		cp.Run("slipway", "reset", "--force")
		older := lab.Host("older", harness.Version("1.34.3")).For(t)
		faultNamed(t, "dead endpoint", initWithDeadEndpoint(older), "error: this node's API server is up, but cannot be reached at https://"+older.IP+":6444")
		older.Destroy()
	})
	stage("no bootstrap signer", func(t *testing.T, cp, worker *harness.Host) {
		wantStatus(t, cp.Try(faultConfig{cluster: controllers}.write(cp)...), 0, "[BootstrapSigner]")
		wantStatus(t, cp.Try("slipway", "token", "create"), 0, "[BootstrapSigner]")
		wantContains(t, cp.Try("slipway", "doctor").String(), "[BootstrapSigner]", "[LeftPodNetwork]")
		unsigned := worker.Start(joinArgs(cp, "kubeadm", "slipway")...)
		awaitOutput(t, unsigned, "bootstrapsigner")
		unsigned.Kill()
		worker.Run(joinArgs(cp, "slipway", "slipway")...)
	})
	stage("cgroup v1 that the user chose is no error", func(t *testing.T, cp, _ *harness.Host) {
		if said := cp.Try("slipway", "doctor").String(); strings.Contains(said, "error: this host has cgroup v1") {
			t.Error(said)
		}
	})
	stage("slow is told from dead", func(t *testing.T, cp, _ *harness.Host) {
		const paused = "$(pidof kube-scheduler etcd)"
		cp.Shell("kill -STOP " + paused)
		doctor := cp.Start("slipway", "doctor")
		time.Sleep(8 * time.Second)
		cp.Shell("kill -CONT " + paused)
		said := doctor.Wait().String()
		if t.Log(said); !strings.Contains(said, "[Slow]") || strings.Contains(said, "[ComponentHealth]") || strings.Contains(said, "[EtcdQuorum]") || strings.Contains(said, "[APIUnreachable]") {
			t.Error("a slow program was taken for dead")
		}
	})
	stage("wording", func(t *testing.T, cp, _ *harness.Host) {
		wantStatus(t, cp.Try("slipway", "kubeconfig", "user", "--client-name=ann", "--org=system:masters"), 0, "cannot be revoked")
		wantContains(t, cp.Run("slipway", "certs", "check-expiration"), "kubelet.conf")
		wantContains(t, cp.Shell("slipway config validate -f - -o json <"+clusterFile), `"BootstrapSigner"`)
	})
	stage("pairs of flags that the API server refuses", func(t *testing.T, cp, _ *harness.Host) { testRefusedFlags(t, cp) })
	stage("a copy of a manifest", func(t *testing.T, cp, _ *harness.Host) {
		cp.Shell("cp /etc/kubernetes/manifests/kube-scheduler.yaml{,.bak}")
		cp.WriteFile("/root/change.yaml", cp.ClusterConfig()+controllers+"scheduler: {extraArgs: [{name: v, value: '1'}]}\n")
		for _, command := range []string{"apply -f change.yaml --yes", "upgrade apply v" + cp.Version + " --force", "certs renew all --restart"} {
			wantRefusal(t, cp.Try(strings.Fields("slipway "+command)...), "kube-scheduler.yaml.bak")
		}
		cp.Shell("rm /etc/kubernetes/manifests/*.bak")
	})
	stage("pairs of settings that the kubelet refuses", func(t *testing.T, _, worker *harness.Host) { testRefusedKubeletSettings(t, worker) })
}

// testRefusedFlags has the real API server confirm each clash, on a copy of the cluster.
func testRefusedFlags(t *testing.T, cp *harness.Host) {
	const authn, authz, oidc = "authentication-config=/etc/kubernetes/pki/authn.yaml ", "authorization-config=/etc/kubernetes/pki/authz.yaml ", "oidc-issuer-url=https://192.0.2.10"
	const webhook = "authorization-webhook-config-file=/etc/kubernetes/pki/webhook.conf"
	cp.WriteFile("/etc/kubernetes/pki/authn.yaml", "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n")
	cp.WriteFile("/etc/kubernetes/pki/authz.yaml", "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthorizationConfiguration\nauthorizers: [{type: RBAC, name: rbac}]\n")
	cp.Shell("cd /etc/kubernetes/pki; cp ../scheduler.conf webhook.conf; touch policy")
	for flags, says := range map[string]string{
		authn + oidc + " oidc-client-id=x":     "mutually exclusive",
		oidc:                                   "specified together",
		authz + "authorization-mode=RBAC":      "can not be specified when",
		authz + webhook:                        "can not be specified when",
		"authorization-mode=Node,RBAC,Webhook": "config file not passed",
		"authorization-mode=Node,RBAC,ABAC":    "policy file not passed",
		webhook:                                "without mode Webhook",
		"authorization-policy-file=/etc/kubernetes/pki/policy": "without mode ABAC",
		"disable-admission-plugins=NodeRestriction":            "overlapped",
	} {
		text := cp.ClusterConfig() + "apiServer:\n  extraArgs:\n"
		for flag := range strings.FieldsSeq(flags) {
			name, value, _ := strings.Cut(flag, "=")
			text += "  - {name: " + name + ", value: '" + value + "'}\n"
		}
		cp.WriteFile("/root/pair.yaml", text)
		wantStatus(t, cp.Try("slipway", "config", "validate", "-f", "pair.yaml"), 1, "[ConfigClash]")
		wantStatus(t, cp.Try("slipway", "rehearse", "-f", "pair.yaml"), 1, "kube-apiserver exits at start", says)
	}
}

func testRefusedKubeletSettings(t *testing.T, h *harness.Host) {
	h.Run("systemctl", "stop", "kubelet")
	for settings, says := range map[string]string{
		"cpuManagerPolicy: static":                                     "reserved CPU resources",
		"memoryManagerPolicy: Static":                                  "Failed to initialize memory manager",
		"enforceNodeAllocatable: [pods, system-reserved]":              "systemReservedCgroup",
		"enforceNodeAllocatable: [pods, kube-reserved]":                "kubeReservedCgroup",
		"reservedSystemCPUs: '0'\nsystemReservedCgroup: /system.slice": "reservedSystemCPUs",
		"reservedSystemCPUs: '0'\nkubeReservedCgroup: /system.slice":   "reservedSystemCPUs",
		"maxParallelImagePulls: 2\nserializeImagePulls: true":          "maxParallelImagePulls",
	} {
		kubelet := "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nfailSwapOn: false\nfailCgroupV1: false\ncgroupDriver: systemd\n" + settings + "\n"
		h.WriteFile("/root/pair.yaml", h.ClusterConfig()+"---\n"+kubelet)
		wantStatus(t, h.Try("slipway", "config", "validate", "-f", "pair.yaml"), 1, "[ConfigClash]")
		h.WriteFile("/root/kubelet.yaml", kubelet+"authentication: {webhook: {enabled: false}}\nauthorization: {mode: AlwaysAllow}\n")
		wantStatus(t, h.Try("bash", "-c", "set -o pipefail; timeout 30 kubelet --config=kubelet.yaml --root-dir=$(mktemp -d) 2>&1 | tail -n 3"), 1, says)
	}
}
