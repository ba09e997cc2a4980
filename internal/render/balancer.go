package render

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
	"slipway/internal/layout"
)

const (
	// BackendsKey is in the ConfigMap that is named layout.Balancer.
	BackendsKey     = "backends"
	backendsVersion = 1

	annotationBackends = "slipway/backends"
	annotationAlso     = "slipway/also-listens"
	annotationHAProxy  = "slipway/haproxy.cfg"
)

// Backends are the API servers behind the nodes' balancers, sorted, each once.
type Backends []netip.AddrPort

// With adds servers.
func (b Backends) With(servers ...netip.AddrPort) Backends {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(b, servers)), netip.AddrPort.Compare))
}

// Without takes a server out.
func (b Backends) Without(server netip.AddrPort) Backends {
	return slices.DeleteFunc(slices.Clone(b), func(other netip.AddrPort) bool { return other == server })
}

func (b Backends) String() string {
	words := make([]string, len(b))
	for i, server := range b {
		words[i] = server.String()
	}
	return strings.Join(words, ",")
}

// ParseBackends reads what String gives.
func ParseBackends(list string) (Backends, error) {
	var backends Backends
	for word := range strings.SplitSeq(list, ",") {
		server, err := netip.ParseAddrPort(strings.TrimSpace(word))
		if address := server.Addr(); err != nil || server.Port() == 0 || address.Zone() != "" || address.IsUnspecified() || server.String() == config.BalancerEndpoint {
			return nil, fmt.Errorf("%q is not the IP:PORT of an API server", word)
		}
		backends = backends.With(server)
	}
	return backends, nil
}

type storedBackends struct {
	Version int    `json:"version"`
	Servers string `json:"servers"`
}

// StoredBackends is the cluster's list, and the right of nodes to read it.
func StoredBackends(backends Backends) []runtime.Object {
	text, _ := json.Marshal(storedBackends{backendsVersion, backends.String()}) // plain values always encode
	return readable(configMap(layout.Balancer, map[string]string{BackendsKey: string(text)}),
		"slipway:nodes-"+layout.Balancer, group(groupBootstrappers), group(groupNodes))
}

// ParseStoredBackends reads the value of BackendsKey.
func ParseStoredBackends(text string) (Backends, error) {
	var stored storedBackends
	if err := json.Unmarshal([]byte(text), &stored); err != nil || stored.Version != backendsVersion {
		return nil, fmt.Errorf("the ConfigMap kube-system/%s is damaged, or from a newer slipway", layout.Balancer)
	}
	return ParseBackends(stored.Servers)
}

// Balancer is a node's own way to the API servers.
type Balancer struct {
	Image    string
	Backends Backends
	// Also is a second address to listen at, in a cluster whose kube-proxy dials the proxies of another tool. It is mostly zero.
	Also netip.AddrPort
	// Running is the name in the manifest that this was read from. An earlier slipway's is not PodName.
	Running string
}

// BalancerIn reads a manifest back. It is zero for one that Pod did not give.
func BalancerIn(manifest []byte) Balancer {
	pod, err := ParseManifest(manifest)
	if err != nil {
		return Balancer{}
	}
	backends, _ := ParseBackends(pod.Annotations[annotationBackends])
	also, _ := netip.ParseAddrPort(pod.Annotations[annotationAlso])
	return Balancer{Image: pod.Spec.Containers[0].Image, Backends: backends, Also: also, Running: pod.Name}
}

// A server that is marked down loses its connections, since a host
// that lost power never closes them. With its own certificate, the API server's client checks whom it talks to.
const haproxyConfig = `global
  maxconn 4000
  nbthread 1
  no strict-limits
  log stdout format raw daemon notice

defaults
  mode tcp
  log global
  retries 3
  option redispatch 1
  timeout connect 2s
  timeout check 5s
  timeout client 4h
  timeout server 4h

frontend kube-apiserver
  bind %s
  use_backend ready if { nbsrv(ready) gt 0 }
  default_backend answering
`

// BalancerNotices is the longest that a balancer takes to mark a closed port down: haproxyBackend's inter, and two of its fastinter.
const BalancerNotices = 4 * time.Second

// A server that is starting refuses strangers for a moment, and everyone else too. So one that refuses them
// gets traffic only while none says that it is ready, as in a cluster with anonymous-auth=false.
const haproxyBackend = `
backend %s
  balance leastconn
  option httpchk GET /readyz
  http-check expect status %s
  default-server check check-ssl verify none inter 2s fastinter 1s downinter 500ms fall 3 rise 1 on-marked-down shutdown-sessions
`

func (b Balancer) haproxyConfig() string {
	listens := config.BalancerEndpoint
	if b.Also.IsValid() {
		listens += fmt.Sprintf(",%s:%d", b.Also.Addr(), b.Also.Port())
	}
	text := fmt.Appendf(nil, haproxyConfig, listens)
	for _, pool := range []struct{ name, statuses string }{{"ready", "200"}, {"answering", "200,401,403"}} {
		text = fmt.Appendf(text, haproxyBackend, pool.name, pool.statuses)
		for _, server := range b.Backends {
			// HAProxy takes the port from after the last colon, and allows no brackets in a name.
			text = fmt.Appendf(text, "  server %[1]s:%[2]d %[1]s:%[2]d\n", server.Addr(), server.Port())
		}
	}
	return string(text)
}

// PodName follows the settings. The kubelet holds a pod back for 10 to 15 seconds when it has the name of the one that it
// replaces. Under a new name it starts at once, and HAProxy shares the port with the old one for their seconds together.
func (b Balancer) PodName() string {
	sum := sha256.Sum256([]byte(b.Image + "\n" + b.haproxyConfig()))
	return fmt.Sprintf("%s-%x", layout.Balancer, sum[:4])
}

// Pod carries its own config in an annotation, so that one file is all there is to write, roll back and remove.
// It needs no API server to start.
func (b Balancer) Pod() *corev1.Pod {
	const dir, file, nobody = "/etc/slipway", "haproxy.cfg", 65534
	annotations := map[string]string{annotationBackends: b.Backends.String(), annotationHAProxy: b.haproxyConfig()}
	if b.Also.IsValid() {
		annotations[annotationAlso] = b.Also.String()
	}
	return &corev1.Pod{
		TypeMeta: coreKind("Pod"),
		ObjectMeta: metav1.ObjectMeta{
			Name: b.PodName(), Namespace: metav1.NamespaceSystem, Labels: map[string]string{"component": layout.Balancer},
			Annotations: annotations,
		},
		Spec: corev1.PodSpec{
			HostNetwork: true, Priority: new(int32(nodeCriticalPriority)), PriorityClassName: nodeCritical,
			// Watches never end, so waiting for them would only keep the old list in use.
			TerminationGracePeriodSeconds: new(int64(1)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "haproxy", Image: b.Image, ImagePullPolicy: corev1.PullIfNotPresent,
				Command: []string{"haproxy", "-db", "-f", dir + "/" + file},
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("25m"), corev1.ResourceMemory: resource.MustParse("32Mi"),
				}},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
				VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: dir, ReadOnly: true}},
			}},
			Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
				Items: []corev1.DownwardAPIVolumeFile{{Path: file, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + annotationHAProxy + "']"}}},
			}}}},
		},
	}
}
