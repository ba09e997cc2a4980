package render

import (
	"fmt"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/release"
)

const (
	probePortName        = "probe-port"
	nodeCritical         = "system-node-critical"
	nodeCriticalPriority = 2000001000
)

// Host is what a static pod depends on besides the Spec. It is known only once earlier steps have run.
type Host struct {
	// ExternalCA says that ca.crt is there without ca.key, so the controller manager cannot sign.
	ExternalCA bool
	// RotatingCA says that ca.crt holds two CAs, so the controller manager signs with SignerFile.
	RotatingCA bool
	// Accounts are used when the RootlessControlPlane gate is on.
	Accounts Accounts
}

// StaticPod renders a component for a host that holds its CA's key and has no rootless accounts yet.
func StaticPod(spec *config.Spec, component string) (*corev1.Pod, error) {
	return Host{}.StaticPod(spec, component)
}

// EtcdPod renders etcd for a host that has no rootless accounts yet.
func EtcdPod(spec *config.Spec, members []EtcdMember) (*corev1.Pod, error) {
	return Host{}.EtcdPod(spec, members)
}

// StaticPod renders a component with its patches applied. Etcd is rendered as a new cluster.
func (h Host) StaticPod(spec *config.Spec, component string) (*corev1.Pod, error) {
	switch component {
	case layout.Etcd:
		return h.EtcdPod(spec, nil)
	case layout.APIServer:
		return h.pod(spec, apiServer(spec))
	case layout.ControllerManager:
		return h.pod(spec, controllerManager(spec, h))
	case layout.Scheduler:
		return h.pod(spec, scheduler(spec))
	}
	return nil, fmt.Errorf("%q is not a control-plane component", component)
}

// component is what differs between the four static pods.
type component struct {
	name        string
	annotations map[string]string
	args        []config.Arg
	env         []corev1.EnvVar
	requests    corev1.ResourceList
	mounts      []corev1.VolumeMount
	volumes     []corev1.Volume
	health      health
}

// health is where the kubelet probes a component. An empty ready path means no readiness probe.
type health struct {
	scheme               corev1.URIScheme
	host                 string
	port                 int32
	live, ready, startup string
}

func (h Host) pod(spec *config.Spec, c component) (*corev1.Pod, error) {
	container := corev1.Container{
		Name:            c.name,
		Image:           spec.Image(c.name),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         command(c.name, c.args),
		Env:             c.env,
		Resources:       corev1.ResourceRequirements{Requests: c.requests},
		VolumeMounts:    c.mounts,
	}
	addProbes(spec, &container, c.health)
	pod := &corev1.Pod{
		TypeMeta: coreKind("Pod"),
		ObjectMeta: metav1.ObjectMeta{
			Name:        c.name,
			Namespace:   metav1.NamespaceSystem,
			Labels:      map[string]string{"component": c.name, "tier": "control-plane"},
			Annotations: c.annotations,
		},
		Spec: corev1.PodSpec{
			Containers:        []corev1.Container{container},
			Volumes:           c.volumes,
			HostNetwork:       true,
			Priority:          new(int32(nodeCriticalPriority)),
			PriorityClassName: nodeCritical,
			SecurityContext: &corev1.PodSecurityContext{
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
	if len(c.annotations) == 0 {
		pod.Annotations = nil
	}
	if spec.Gate(release.RootlessControlPlane) {
		h.Accounts.dropRoot(pod)
	}
	pod, err := patched(spec, c.name, pod)
	if err == nil && len(pod.Spec.Containers) == 0 {
		return nil, patchResultError(spec, c.name, "no container is left")
	}
	return pod, err
}

func addProbes(spec *config.Spec, container *corev1.Container, h health) {
	port := intstr.FromInt32(h.port)
	if spec.Release.NamesProbePorts() {
		port = intstr.FromString(probePortName)
		container.Ports = []corev1.ContainerPort{{Name: probePortName, ContainerPort: h.port, Protocol: corev1.ProtocolTCP}}
	}
	probe := func(path string, delay, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{
				HTTPGet: &corev1.HTTPGetAction{Scheme: h.scheme, Host: h.host, Port: port, Path: path},
			},
			InitialDelaySeconds: delay, PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 15,
		}
	}
	// The kubelet gives a starting component as long as init waits for it.
	const period = 10
	patience := int32(math.Ceil(spec.Timeouts.ControlPlaneComponentHealthCheck.Seconds() / period))
	container.StartupProbe = probe(h.startup, period, period, patience)
	container.LivenessProbe = probe(h.live, period, period, 8)
	if h.ready != "" {
		container.ReadinessProbe = probe(h.ready, 0, 1, 3)
	}
}

func cpu(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

// patched returns an object with the patches for its target applied.
func patched[T any](spec *config.Spec, target string, object *T) (*T, error) {
	if len(patch.For(spec.Facts.Patches, target)) == 0 {
		return object, nil
	}
	doc, err := yaml.Marshal(object)
	if err != nil {
		return nil, err
	}
	if doc, err = patch.Apply(spec.Facts.Patches, target, doc); err != nil {
		return nil, err
	}
	result := new(T)
	if err := yaml.Unmarshal(doc, result); err != nil {
		return nil, patchResultError(spec, target, err.Error())
	}
	return result, nil
}

func patchResultError(spec *config.Spec, target, cause string) error {
	var names []string
	for _, file := range patch.For(spec.Facts.Patches, target) {
		names = append(names, file.Name)
	}
	return finding.Errorf(patch.Invalid, "%s is not valid once patched", target).Quoting(cause).
		At(strings.Join(names, ", ")).Next("correct the patch, or move it out of the patches folder")
}
