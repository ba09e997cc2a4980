package rehearsal

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/encryption"
	"slipway/internal/layout"
	"slipway/internal/node/staticpod"
	"slipway/internal/render"
)

// The addresses in the copy's own network.
const (
	loopback   = "127.0.0.1"
	serverURL  = "https://" + loopback + ":6443"
	clientURL  = "http://" + loopback + ":2379"
	peerURL    = "http://" + loopback + ":2380"
	memberName = "rehearsal"
	// ownDir holds, inside each container, what the copy has of its own.
	ownDir = "/slipway-rehearsal"
)

// etcdLogBytes is two segments, which etcd allocates as it starts.
const etcdLogBytes = 128 << 20

// webhookPlugins would refuse every write that they cannot ask their webhooks about.
func webhookPlugins() []string {
	return []string{"MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"}
}

// ownFlags are those that say where a component is, and whom it talks to. An empty value takes a flag away.
func ownFlags(component string, pod *corev1.Pod) map[string]string {
	flags := map[string]string{}
	without := func(names string) {
		for name := range strings.FieldsSeq(names) {
			flags[name] = ""
		}
	}
	switch component {
	case layout.Etcd:
		flags = map[string]string{
			"name": memberName, "data-dir": ownDir, "listen-client-urls": clientURL, "advertise-client-urls": clientURL,
			"listen-peer-urls": peerURL, "initial-advertise-peer-urls": peerURL, "initial-cluster": memberName + "=" + peerURL,
		}
		without("config-file wal-dir initial-cluster-state listen-metrics-urls listen-client-http-urls discovery discovery-srv log-outputs " +
			"cert-file key-file trusted-ca-file client-cert-auth peer-cert-file peer-key-file peer-trusted-ca-file peer-client-cert-auth")
	case layout.APIServer:
		// Without its cache the server needs little memory, and each list is decoded from etcd.
		flags = map[string]string{"bind-address": loopback, "secure-port": "6443", "etcd-servers": clientURL, "watch-cache": "false", "token-auth-file": ownDir + "/tokens"}
		without("etcd-cafile etcd-certfile etcd-keyfile etcd-servers-overrides")
		plugins := func(flag string) []string {
			return slices.DeleteFunc(strings.Split(strings.Join(render.FlagValues(pod, flag), ","), ","), func(name string) bool {
				return name == "" || slices.Contains(webhookPlugins(), name)
			})
		}
		flags["enable-admission-plugins"] = strings.Join(plugins("enable-admission-plugins"), ",")
		flags["disable-admission-plugins"] = strings.Join(append(plugins("disable-admission-plugins"), webhookPlugins()...), ",")
		if render.FlagValue(pod, "audit-webhook-config-file") != "" {
			flags["audit-webhook-mode"] = "batch"
		}
	case layout.ControllerManager:
		// It starts its controllers only as the leader, and one request at a time.
		flags = map[string]string{"bind-address": loopback, "secure-port": fmt.Sprint(render.ControllerManagerPort), "leader-elect": "false", "kube-api-qps": "500", "kube-api-burst": "500"}
	case layout.Scheduler:
		flags = map[string]string{"bind-address": loopback, "secure-port": fmt.Sprint(render.SchedulerPort)}
	}
	return flags
}

// commandOf is a component's command line and environment in the copy.
func commandOf(component string, pod *corev1.Pod) (command, env []string) {
	container, own := render.MainContainer(pod), ownFlags(component, pod)
	var references []string
	for _, variable := range container.Env {
		flag, isEtcds := strings.CutPrefix(variable.Name, "ETCD_")
		if _, replaced := own[strings.ReplaceAll(strings.ToLower(flag), "_", "-")]; variable.ValueFrom == nil && (!isEtcds || !replaced) {
			env = append(env, variable.Name+"="+variable.Value)
			references = append(references, "$("+variable.Name+")", variable.Value)
		}
	}
	expand, words := strings.NewReplacer(references...), slices.Concat(container.Command, container.Args)
	for i := 0; i < len(words); i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(words[i], "-"), "=")
		if _, replaced := own[name]; !replaced || !strings.HasPrefix(words[i], "-") {
			command = append(command, expand.Replace(words[i]))
		} else if !hasValue && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			i++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if own[name] != "" {
			command = append(command, "--"+name+"="+own[name])
		}
	}
	return command, env
}

// noteLimits names the parts of a pod that the copy does without.
func (t *attempt) noteLimits(component string, pod *corev1.Pod) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Name != render.MainContainer(pod).Name {
			t.skip("the container %s beside %s", container.Name, component)
		}
	}
	outside := map[string]string{
		"config-file": "etcd's config file", "etcd-servers-overrides": "the objects in another etcd", "audit-webhook-config-file": "the audit webhook",
		"oidc-issuer-url": "the OIDC issuer", "authentication-config": "the issuers of the authentication config",
		"authentication-token-webhook-config-file": "the authentication webhook", "authorization-webhook-config-file": "the authorization webhook",
		"authorization-config": "the webhooks of the authorization config", "egress-selector-config-file": "the egress proxy", "cloud-provider": "the cloud provider",
	}
	for _, flag := range render.Flags(pod) {
		if part, named := outside[flag.Name]; named {
			t.skip("%s", part)
		}
	}
	if component == layout.Etcd && t.spec.ForeignEtcd() {
		t.skip("the external etcd itself; its data was read with %s", render.MainContainer(pod).Image)
	}
	if component == layout.APIServer && t.usesKMS() {
		t.skip("the KMS plugin")
	}
}

func (t *attempt) usesKMS() bool {
	content, _ := t.read(staticpod.EncryptionFileOf(t.pods[layout.APIServer])) // the API server reports one that is missing
	return encryption.UsesKMS(content)
}
