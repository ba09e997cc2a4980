package render

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// Manifest is a static pod's file.
func Manifest(pod *corev1.Pod) ([]byte, error) { return yaml.Marshal(pod) }

// ParseManifest reads a static pod's file. The pod has at least one container.
func ParseManifest(data []byte) (*corev1.Pod, error) {
	var pod corev1.Pod
	if err := yaml.Unmarshal(data, &pod); err != nil {
		return nil, fmt.Errorf("not a Pod manifest: %w", err)
	}
	if pod.Kind != "Pod" || len(pod.Spec.Containers) == 0 {
		return nil, errors.New("not a Pod manifest: it needs kind Pod and a container")
	}
	return &pod, nil
}

// SamePod reports whether two manifests mean the same, whatever the order of flags, mounts and volumes.
func SamePod(a, b *corev1.Pod) bool {
	return equality.Semantic.DeepEqual(Canonical(a), Canonical(b))
}

// Canonical returns a copy of a pod with every list sorted whose order has no meaning.
func Canonical(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	slices.SortStableFunc(pod.Spec.Volumes, func(a, b corev1.Volume) int { return strings.Compare(a.Name, b.Name) })
	for _, container := range pod.Spec.Containers {
		slices.SortStableFunc(container.VolumeMounts, func(a, b corev1.VolumeMount) int {
			return strings.Compare(a.MountPath, b.MountPath)
		})
		// A value can refer to the variables before it.
		if !slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return strings.Contains(v.Value, "$(") }) {
			slices.SortStableFunc(container.Env, func(a, b corev1.EnvVar) int { return strings.Compare(a.Name, b.Name) })
		}
		if len(container.Command) > 0 {
			sortFlags(container.Command[1:])
		}
	}
	return pod
}

// sortFlags keeps the order of a repeated flag's values, and leaves anything but --name=value words alone.
func sortFlags(words []string) {
	if slices.ContainsFunc(words, func(word string) bool { return !strings.HasPrefix(word, "--") }) {
		return
	}
	name := func(word string) string {
		name, _, _ := strings.Cut(word, "=")
		return name
	}
	slices.SortStableFunc(words, func(a, b string) int { return strings.Compare(name(a), name(b)) })
}

// MainContainer is the component's own: a patch may have put a sidecar before it.
func MainContainer(pod *corev1.Pod) corev1.Container {
	for _, container := range pod.Spec.Containers {
		if container.Name == pod.Name || container.Name == pod.Labels["component"] {
			return container
		}
	}
	if len(pod.Spec.Containers) == 0 {
		return corev1.Container{}
	}
	return pod.Spec.Containers[0]
}

// Flags lists the flags of a static pod's component, in order.
func Flags(pod *corev1.Pod) []config.Arg {
	container := MainContainer(pod)
	return ParseArgs(slices.Concat(container.Command, container.Args))
}

// Flag returns the last value of one flag, named without its dashes.
func Flag(pod *corev1.Pod, name string) (string, bool) { return config.ArgValue(Flags(pod), name) }

// HealthURL is where the component answers, from this node, once it has started.
func HealthURL(pod *corev1.Pod) (string, error) {
	container := MainContainer(pod)
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		if probe == nil || probe.HTTPGet == nil {
			continue
		}
		get := probe.HTTPGet
		port, err := probePort(container, get.Port)
		if err != nil {
			return "", err
		}
		address := url.URL{
			Scheme: strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP))),
			Host:   net.JoinHostPort(cmp.Or(probeHost(get.Host), "127.0.0.1"), strconv.Itoa(port)),
		}
		return address.String() + "/" + strings.TrimPrefix(get.Path, "/"), nil
	}
	return healthURLFromFlags(pod)
}

func probePort(container corev1.Container, port intstr.IntOrString) (int, error) {
	if number := port.IntValue(); number > 0 {
		return number, nil
	}
	for _, named := range container.Ports {
		if named.Name == port.StrVal {
			return int(named.ContainerPort), nil
		}
	}
	return 0, fmt.Errorf("%s is probed at port %q, which its container does not list", container.Name, port.String())
}

// healthURLFromFlags serves a pod whose HTTP probes a patch has removed.
func healthURLFromFlags(pod *corev1.Pod) (string, error) {
	flags := Flags(pod)
	if metrics, ok := config.ArgValue(flags, "listen-metrics-urls"); ok {
		first, _, _ := strings.Cut(metrics, ",")
		return first + "/readyz", nil
	}
	defaultPorts := map[string]int32{layout.APIServer: config.DefaultBindPort, layout.ControllerManager: ControllerManagerPort, layout.Scheduler: SchedulerPort}
	port, known := defaultPorts[MainContainer(pod).Name]
	if !known {
		return "", fmt.Errorf("%s has no HTTP probe", pod.Name)
	}
	h := localHealth(flags, port)
	return "https://" + net.JoinHostPort(cmp.Or(h.host, "127.0.0.1"), strconv.Itoa(int(h.port))) + h.live, nil
}

// FlagValue is Flag, with "" for one that is not set.
func FlagValue(pod *corev1.Pod, name string) string {
	value, _ := Flag(pod, name)
	return value
}

// FlagValues lists every value of a flag that may be repeated.
func FlagValues(pod *corev1.Pod, name string) []string {
	var values []string
	for _, flag := range Flags(pod) {
		if flag.Name == name && flag.Value != "" {
			values = append(values, flag.Value)
		}
	}
	return values
}

// ImageTag is that of the component's own container.
func ImageTag(pod *corev1.Pod) string { return release.TagOf(MainContainer(pod).Image) }

// Images lists a pod's images, with those that a patch has added.
func Images(pod *corev1.Pod) (images []string) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		images = append(images, container.Image)
	}
	return images
}

// ProxyEnv is the proxy settings of a pod, which may be nil.
func ProxyEnv(pod *corev1.Pod) []corev1.EnvVar {
	if pod == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(MainContainer(pod).Env), func(variable corev1.EnvVar) bool {
		return variable.ValueFrom != nil || !strings.HasSuffix(strings.ToLower(variable.Name), "_proxy")
	})
}

// Lease is where a component's leader says that it is alive.
type Lease struct{ Namespace, Name string }

// LeaseOf goes by a component's flags, or by the defaults if pod is nil. A scheduler's config file can name any lease, or none.
func LeaseOf(component string, pod *corev1.Pod) (lease Lease, elected bool) {
	lease = Lease{Namespace: "kube-system", Name: component}
	if pod == nil {
		return lease, true
	}
	_, configured := Flag(pod, "config")
	elect := FlagValue(pod, "leader-elect")
	lease.Namespace = cmp.Or(FlagValue(pod, "leader-elect-resource-namespace"), lease.Namespace)
	lease.Name = cmp.Or(FlagValue(pod, "leader-elect-resource-name"), lease.Name)
	return lease, elect != "false" && (!configured || elect == "true")
}
