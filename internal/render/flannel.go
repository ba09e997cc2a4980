package render

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
)

// FlannelName is that of flannel's objects, in kube-system.
const FlannelName = "kube-flannel"

// FlannelPort is the kernel's default for VXLAN, over UDP.
const FlannelPort = 8472

// AnnotationFlannelIPv6 is where flannel notes the IPv6 address from which a Node tunnels.
const AnnotationFlannelIPv6 = "flannel.alpha.coreos.com/public-ipv6"

const (
	flannelConfigDir = "/etc/kube-flannel"
	flannelRunDir    = "/run/flannel"
	flannelHostDir   = "/run/slipway-flannel"
	cniConfigDir     = "/etc/cni/net.d"

	// FlannelCNIFile is a link to FlannelCNITarget. Other installers use the same name.
	FlannelCNIFile = cniConfigDir + "/10-flannel.conflist"
	// FlannelCNITarget is what flannel's pod writes on each host. It does not outlast a boot, so no pod starts before flannel has.
	FlannelCNITarget = flannelHostDir + "/flannel.conflist"
	// FlannelLeasesDir is named only in slipway's FlannelCNIFile.
	FlannelLeasesDir = "/run/cni-leases"
)

// flannelCNI turns the ranges and the MTU that flanneld has found into a config for the standard CNI plugins.
// flanneld gives each range by its first address, and host-local wants the one before it.
// flanneld's MTU leaves room for an IPv4 header, and the tunnel's IPv6 header is 20 bytes longer.
// Leases are kept in /run, because no pod outlives a boot.
// A Node that registers again may get another range. Without forceAddress, the bridge's old address would keep every pod from starting.
const flannelCNI = `set -e
until [ -s ` + flannelRunDir + `/subnet.env ]; do sleep 0.2; done
. ` + flannelRunDir + `/subnet.env
if [ -n "$FLANNEL_SUBNET" ]; then
  first=${FLANNEL_SUBNET%/*}
  ranges="[{\"subnet\": \"${first%.*}.$((${first##*.} - 1))/${FLANNEL_SUBNET#*/}\"}]"
  routes="{\"dst\": \"$FLANNEL_NETWORK\"}"
fi
if [ -n "$FLANNEL_IPV6_SUBNET" ]; then
  ranges="${ranges:+$ranges, }[{\"subnet\": \"${FLANNEL_IPV6_SUBNET%1/*}0/${FLANNEL_IPV6_SUBNET#*/}\"}]"
  routes="${routes:+$routes, }{\"dst\": \"$FLANNEL_IPV6_NETWORK\"}"
  FLANNEL_MTU=$((FLANNEL_MTU - 20))
fi
cat >` + FlannelCNITarget + `.new <<END
{
  "cniVersion": "1.0.0",
  "name": "flannel",
  "plugins": [
    {
      "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "forceAddress": true, "hairpinMode": true, "mtu": $FLANNEL_MTU,
      "ipam": {"type": "host-local", "dataDir": "` + FlannelLeasesDir + `", "ranges": [$ranges], "routes": [$routes]}
    },
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
END
mv ` + FlannelCNITarget + `.new ` + FlannelCNITarget + `
ln -sfn ` + FlannelCNITarget + ` ` + cniConfigDir + `/.10-flannel
mv ` + cniConfigDir + `/.10-flannel ` + FlannelCNIFile + `
trap 'exit 0' TERM
sleep 2147483647 &
wait
`

// awaitAPIService waits until kube-proxy has written its rules. A connection that is opened before then never gets them,
// and where the gateway drops it, flanneld waits 30 s for an answer. After two minutes flanneld is left to report the cause.
const awaitAPIService = `trap 'exit 0' TERM
end=$(($(date +%s) + 120))
until timeout 1 nc "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" </dev/null 2>/dev/null || [ "$(date +%s)" -gt "$end" ]; do
  [ -n "$said" ] || echo "waiting for kube-proxy: the API's Service at $KUBERNETES_SERVICE_HOST does not answer yet"
  said=yes
  sleep 0.2
done
`

const flannelStart = awaitAPIService + `exec /opt/bin/flanneld "$@"
`

// flannelStartDual tunnels from the Node's own two addresses. Left to itself, flanneld takes the interface's first IPv6 address,
// which may be a temporary one, and finds no interface by an IPv6 address. It refuses two addresses on different interfaces.
const flannelStartDual = awaitAPIService + `for address in $(echo "$NODE_IPS" | tr , ' '); do
  case $address in *:*) ipv6=$address ;; *) ipv4=$address ;; esac
done
link() { ip -o address show to "$1" | cut -d: -f1; }
if [ -n "$ipv6" ] && { [ -z "$ipv4" ] || [ "$(link "$ipv4")" = "$(link "$ipv6")" ]; }; then
  set -- "$@" "--public-ipv6=$ipv6"
fi
exec /opt/bin/flanneld "$@" "--iface=${ipv4:-$ipv6}"
`

// flannelNetwork is flannel's net-conf.json.
type flannelNetwork struct {
	EnableIPv4  bool
	Network     string `json:",omitempty"`
	EnableIPv6  bool
	IPv6Network string `json:",omitempty"`
	// EnableNFTables follows kube-proxy, whose hosts may have no iptables.
	EnableNFTables bool
	Backend        struct{ Type string }
}

// Flannel is the pod network: VXLAN between the ranges that the controller manager gives the nodes.
func Flannel(spec *config.Spec) ([]runtime.Object, error) {
	network := flannelNetwork{EnableNFTables: spec.KubeProxy.String("mode") == "nftables"}
	network.Backend.Type = "vxlan"
	networks, _ := spec.FlannelNetworks()
	network = network.in(networks)
	dual, start := network.EnableIPv4 && network.EnableIPv6, flannelStart
	if dual {
		start = flannelStartDual
	}
	settings := configMap(FlannelName, flannelFiles(spec, network, start))
	const role = "slipway:flannel"
	core := func(resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: verbs}
	}
	return []runtime.Object{
		settings, serviceAccount(FlannelName),
		clusterRole(role, core("pods", "get"), core("nodes", "get", "list", "watch"), core("nodes/status", "patch")),
		clusterRoleBinding(role, role, serviceAccountSubject(FlannelName)),
		flannelDaemonSet(spec, ConfigHash(settings.Data), dual),
	}, nil
}

func flannelDaemonSet(spec *config.Spec, settingsHash string, dual bool) *appsv1.DaemonSet {
	const lock = "/run/xtables.lock"
	field := func(name, path string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
	}
	onHost := func(name, path string, kind corev1.HostPathType) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind}}}
	}
	container := func(name string, own []corev1.VolumeMount, command ...string) corev1.Container {
		return corev1.Container{
			Name: name, Image: spec.FlannelImage(), ImagePullPolicy: corev1.PullIfNotPresent, Command: command,
			VolumeMounts: append([]corev1.VolumeMount{{Name: "config", MountPath: flannelConfigDir}, {Name: "run", MountPath: flannelRunDir}}, own...),
		}
	}
	// The Node's address need not be on the default route.
	daemon := container(FlannelName, []corev1.VolumeMount{{Name: "xtables-lock", MountPath: lock}},
		"sh", flannelConfigDir+"/start.sh", "--ip-masq", "--kube-subnet-mgr")
	daemon.Env = []corev1.EnvVar{field("POD_NAME", "metadata.name"), field("POD_NAMESPACE", "metadata.namespace"), field("NODE_NAME", "spec.nodeName"), field("NODE_IP", "status.hostIP")}
	if dual {
		daemon.Env = append(daemon.Env, field("NODE_IPS", "status.hostIPs"))
	} else {
		daemon.Command = append(daemon.Command, "--iface=$(NODE_IP)")
	}
	daemon.SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}}}
	daemon.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("50Mi")}
	writer := container("cni-config", []corev1.VolumeMount{{Name: "cni", MountPath: cniConfigDir}, {Name: "cni-target", MountPath: flannelHostDir}},
		"sh", flannelConfigDir+"/cni.sh")
	pod := corev1.PodSpec{
		Containers:  []corev1.Container{daemon, writer},
		HostNetwork: true, NodeSelector: linuxOnly(), PriorityClassName: nodeCritical, ServiceAccountName: FlannelName,
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Volumes: []corev1.Volume{
			{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: FlannelName}}}},
			{Name: "run", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
			onHost("cni", cniConfigDir, corev1.HostPathDirectoryOrCreate), onHost("xtables-lock", lock, corev1.HostPathFileOrCreate),
			onHost("cni-target", flannelHostDir, corev1.HostPathDirectoryOrCreate),
		},
	}
	if spec.Settings.EnforcesPolicies() {
		gateFlannel(&pod, &pod.Containers[1])
	}
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: inSystem(FlannelName, appLabel(FlannelName)),
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: appLabel(FlannelName)},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: appLabel(FlannelName), Annotations: map[string]string{"slipway/settings": settingsHash}}, Spec: pod,
			},
		},
	}
}
