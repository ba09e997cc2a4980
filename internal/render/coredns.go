package render

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"slipway/internal/config"
	"slipway/internal/patch"
)

// The Service and the pods' label keep the name of CoreDNS's predecessor.
const kubeDNS = "kube-dns"

const corefile = `.:53 {
    errors
    health {
       lameduck 5s
    }
    ready
    kubernetes %s in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
       ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    cache 30%s
    loop
    reload
    loadbalance
}
`

const uncachedDomain = ` {
       disable success %[1]s
       disable denial %[1]s
    }`

// CoreDNS is the DNS addon of a new cluster, with its patches applied.
func CoreDNS(spec *config.Spec) ([]runtime.Object, error) {
	deployment, err := patched(spec, patch.CoreDNSDeployment, coreDNSDeployment(spec))
	if err != nil {
		return nil, err
	}
	domain, cacheOptions := spec.Cluster.Networking.DNSDomain, ""
	if spec.Release.CoreDNSSkipsClusterCache() {
		cacheOptions = fmt.Sprintf(uncachedDomain, domain)
	}
	const role = "system:coredns"
	watch := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"list", "watch"}}
	}
	return []runtime.Object{
		configMap(CoreDNSName, map[string]string{CoreDNSKey: fmt.Sprintf(corefile, domain, cacheOptions)}),
		clusterRole(role, watch("", "endpoints", "services", "pods", "namespaces"), watch("discovery.k8s.io", "endpointslices")),
		clusterRoleBinding(role, role, serviceAccountSubject(CoreDNSName)),
		serviceAccount(CoreDNSName),
		deployment,
		coreDNSService(spec),
	}, nil
}

func appLabel(app string) map[string]string { return map[string]string{"k8s-app": app} }

func linuxOnly() map[string]string { return map[string]string{corev1.LabelOSStable: "linux"} }

func coreDNSPorts() []corev1.ContainerPort {
	return []corev1.ContainerPort{
		{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP},
		{Name: "dns-tcp", ContainerPort: 53, Protocol: corev1.ProtocolTCP},
		{Name: "metrics", ContainerPort: 9153, Protocol: corev1.ProtocolTCP},
	}
}

func coreDNSDeployment(spec *config.Spec) *appsv1.Deployment {
	apart := corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{
		TopologyKey: corev1.LabelHostname,
		LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "k8s-app", Operator: metav1.LabelSelectorOpIn, Values: []string{kubeDNS}},
		}},
	}}
	pod := corev1.PodSpec{
		Containers: []corev1.Container{coreDNSContainer(spec)},
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{apart},
		}},
		DNSPolicy:          corev1.DNSDefault,
		NodeSelector:       linuxOnly(),
		PriorityClassName:  "system-cluster-critical",
		ServiceAccountName: CoreDNSName,
		Tolerations: []corev1.Toleration{
			{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists},
			{Key: LabelControlPlane, Effect: corev1.TaintEffectNoSchedule},
		},
		Volumes: []corev1.Volume{{Name: "config-volume", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{
				LocalObjectReference: corev1.LocalObjectReference{Name: CoreDNSName},
				Items:                []corev1.KeyToPath{{Key: CoreDNSKey, Path: CoreDNSKey}},
			},
		}}},
	}
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: inSystem(CoreDNSName, appLabel(kubeDNS)),
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)),
			Selector: &metav1.LabelSelector{MatchLabels: appLabel(kubeDNS)},
			Strategy: appsv1.DeploymentStrategy{
				Type:          appsv1.RollingUpdateDeploymentStrategyType,
				RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))},
			},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabel(kubeDNS)}, Spec: pod},
		},
	}
}

func coreDNSContainer(spec *config.Spec) corev1.Container {
	ports := coreDNSPorts()
	get := func(path, portName string, port int32) corev1.ProbeHandler {
		action := &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTP, Path: path, Port: intstr.FromInt32(port)}
		if spec.Release.NamesProbePorts() {
			action.Port = intstr.FromString(portName)
			ports = append(ports, corev1.ContainerPort{Name: portName, ContainerPort: port, Protocol: corev1.ProtocolTCP})
		}
		return corev1.ProbeHandler{HTTPGet: action}
	}
	live, ready := get("/health", "liveness-probe", 8080), get("/ready", "readiness-probe", 8181)
	readiness := &corev1.Probe{ProbeHandler: ready}
	if spec.Program != "kubeadm" {
		// By default a pod that misses its first probe serves nobody for ten seconds. It still has 30 s before it counts as down.
		readiness.PeriodSeconds, readiness.FailureThreshold = 1, 30
	}
	requests := cpu("100m")
	requests[corev1.ResourceMemory] = resource.MustParse("70Mi")
	return corev1.Container{
		Name:            CoreDNSName,
		Image:           spec.Image(config.CoreDNSImage),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Args:            []string{"-conf", "/etc/coredns/Corefile"},
		Ports:           ports,
		LivenessProbe: &corev1.Probe{
			ProbeHandler: live, InitialDelaySeconds: 60, TimeoutSeconds: 5, SuccessThreshold: 1, FailureThreshold: 5,
		},
		ReadinessProbe: readiness,
		Resources: corev1.ResourceRequirements{
			Requests: requests,
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("170Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Add: []corev1.Capability{"NET_BIND_SERVICE"}, Drop: []corev1.Capability{"ALL"}},
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "config-volume", MountPath: "/etc/coredns", ReadOnly: true}},
	}
}

func coreDNSService(spec *config.Spec) *corev1.Service {
	service := &corev1.Service{
		TypeMeta: coreKind("Service"),
		ObjectMeta: inSystem(kubeDNS, map[string]string{
			"k8s-app": kubeDNS, "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS",
		}),
		Spec: corev1.ServiceSpec{ClusterIP: spec.DNSIP().String(), Selector: appLabel(kubeDNS)},
	}
	service.Annotations = map[string]string{"prometheus.io/port": "9153", "prometheus.io/scrape": "true"}
	for _, port := range coreDNSPorts() {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Port: port.ContainerPort, Protocol: port.Protocol, TargetPort: intstr.FromInt32(port.ContainerPort),
		})
	}
	return service
}
