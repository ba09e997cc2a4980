package render

import (
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/layout"
)

// The ports that these components serve on unless secure-port moves them.
const (
	ControllerManagerPort = 10257
	SchedulerPort         = 10259
)

// FlexVolumeDir is the controller manager's default.
const FlexVolumeDir = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"

func pki(spec *config.Spec, file string) string {
	return path.Join(spec.Cluster.CertificatesDir, file)
}

func apiServer(spec *config.Spec) component {
	cluster, endpoint := spec.Cluster, spec.Endpoint
	extra := cluster.APIServer.ExtraArgs
	port := strconv.Itoa(int(endpoint.BindPort))
	defaults := map[string]string{
		"advertise-address":                  endpoint.AdvertiseAddress,
		"allow-privileged":                   "true",
		"client-ca-file":                     pki(spec, "ca.crt"),
		"enable-admission-plugins":           "NodeRestriction",
		"enable-bootstrap-token-auth":        "true",
		"kubelet-client-certificate":         pki(spec, "apiserver-kubelet-client.crt"),
		"kubelet-client-key":                 pki(spec, "apiserver-kubelet-client.key"),
		"kubelet-preferred-address-types":    "InternalIP,ExternalIP,Hostname",
		"proxy-client-cert-file":             pki(spec, "front-proxy-client.crt"),
		"proxy-client-key-file":              pki(spec, "front-proxy-client.key"),
		"requestheader-allowed-names":        "front-proxy-client",
		"requestheader-client-ca-file":       pki(spec, "front-proxy-ca.crt"),
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-username-headers":     "X-Remote-User",
		"secure-port":                        port,
		"service-account-issuer":             "https://kubernetes.default.svc." + cluster.Networking.DNSDomain,
		"service-account-key-file":           pki(spec, "sa.pub"),
		"service-account-signing-key-file":   pki(spec, "sa.key"),
		"service-cluster-ip-range":           cluster.Networking.ServiceSubnet,
		"tls-cert-file":                      pki(spec, "apiserver.crt"),
		"tls-private-key-file":               pki(spec, "apiserver.key"),
	}
	addEtcdClientArgs(spec, defaults)
	if _, ok := config.ArgValue(extra, "authorization-config"); !ok {
		defaults["authorization-mode"] = "Node,RBAC"
	}
	if spec.Program != "kubeadm" {
		// Without it, open watches hold up every restart for the kubelet's whole 30-second grace period.
		defaults["shutdown-watch-termination-grace-period"] = "2s"
	}

	mounts := trustMounts(spec)
	mounts.addExternalEtcd(spec)
	c := controlPlane(spec, layout.APIServer, cluster.APIServer.ControlPlaneComponent, defaults, mounts)
	c.annotations[AnnotationAPIEndpoint] = net.JoinHostPort(endpoint.AdvertiseAddress, port)
	c.requests = cpu("250m")
	c.health = health{
		scheme: corev1.URISchemeHTTPS, host: probeHost(endpoint.AdvertiseAddress), port: endpoint.BindPort,
		live: "/livez", ready: "/readyz", startup: "/livez",
	}
	return c
}

func addEtcdClientArgs(spec *config.Spec, args map[string]string) {
	external := spec.Cluster.Etcd.External
	if external == nil {
		args["etcd-servers"] = argOr(localEtcd(spec).ExtraArgs, "advertise-client-urls", etcdURL(loopback(spec), etcdClientPort))
		args["etcd-cafile"] = pki(spec, "etcd/ca.crt")
		args["etcd-certfile"] = pki(spec, "apiserver-etcd-client.crt")
		args["etcd-keyfile"] = pki(spec, "apiserver-etcd-client.key")
		return
	}
	args["etcd-servers"] = strings.Join(external.Endpoints, ",")
	if external.CAFile != "" {
		args["etcd-cafile"] = external.CAFile
	}
	if client := spec.EtcdClient(); client.Cert != "" && client.Key != "" {
		args["etcd-certfile"] = client.Cert
		args["etcd-keyfile"] = client.Key
	}
}

// SignerFile is the one CA that signs while ca.crt holds two: the controller manager refuses a bundle.
func SignerFile(spec *config.Spec) string { return pki(spec, "ca-signer.crt") }

func controllerManager(spec *config.Spec, host Host) component {
	cluster := spec.Cluster
	extra := cluster.ControllerManager.ExtraArgs
	kubeconfig := spec.Layout.Kubeconfig(layout.ControllerManagerConf)
	defaults := clientArgs(kubeconfig)
	defaults["client-ca-file"] = pki(spec, "ca.crt")
	defaults["controllers"] = "*,bootstrapsigner,tokencleaner"
	defaults["requestheader-client-ca-file"] = pki(spec, "front-proxy-ca.crt")
	defaults["root-ca-file"] = pki(spec, "ca.crt")
	defaults["service-account-private-key-file"] = pki(spec, "sa.key")
	defaults["use-service-account-credentials"] = "true"
	defaults["cluster-name"] = cluster.ClusterName
	defaults["cluster-signing-cert-file"], defaults["cluster-signing-key-file"] = pki(spec, "ca.crt"), pki(spec, "ca.key")
	if host.RotatingCA {
		defaults["cluster-signing-cert-file"] = SignerFile(spec)
	}
	if host.ExternalCA {
		defaults["cluster-signing-cert-file"], defaults["cluster-signing-key-file"] = "", ""
	}
	if cluster.Networking.PodSubnet != "" {
		defaults["allocate-node-cidrs"] = "true"
		defaults["cluster-cidr"] = cluster.Networking.PodSubnet
		defaults["service-cluster-ip-range"] = cluster.Networking.ServiceSubnet
	}

	mounts := trustMounts(spec)
	mounts.add("kubeconfig", kubeconfig, corev1.HostPathFileOrCreate, readOnly)
	flexVolumes := argOr(extra, "flex-volume-plugin-dir", FlexVolumeDir)
	cannotBeMade := flexVolumes == FlexVolumeDir && spec.Facts.NoFlexVolumeDir
	if spec.Release.FlexVolumeMount() && !cannotBeMade {
		mounts.add("flexvolume-dir", flexVolumes, corev1.HostPathDirectoryOrCreate, writable)
	}
	c := controlPlane(spec, layout.ControllerManager, cluster.ControllerManager, defaults, mounts)
	c.requests = cpu("200m")
	c.health = localHealth(extra, ControllerManagerPort)
	if spec.Settings.PodRangeChange != nil {
		return c.withoutAllocation()
	}
	return c
}

func scheduler(spec *config.Spec) component {
	kubeconfig := spec.Layout.Kubeconfig(layout.SchedulerConf)
	mounts := hostMounts{}
	mounts.add("kubeconfig", kubeconfig, corev1.HostPathFileOrCreate, readOnly)
	c := controlPlane(spec, layout.Scheduler, spec.Cluster.Scheduler, clientArgs(kubeconfig), mounts)
	c.requests = cpu("100m")
	c.health = localHealth(spec.Cluster.Scheduler.ExtraArgs, SchedulerPort)
	if spec.Release.ProbesSchedulerReadiness() {
		c.health.live, c.health.ready, c.health.startup = "/livez", "/readyz", "/livez"
	}
	return c
}

// clientArgs are the defaults that the controller manager and the scheduler share.
func clientArgs(kubeconfig string) map[string]string {
	return map[string]string{
		"authentication-kubeconfig": kubeconfig,
		"authorization-kubeconfig":  kubeconfig,
		"kubeconfig":                kubeconfig,
		"bind-address":              "127.0.0.1",
		"leader-elect":              "true",
	}
}

func controlPlane(spec *config.Spec, name string, user config.ControlPlaneComponent, defaults map[string]string, mounts hostMounts) component {
	for _, volume := range user.ExtraVolumes {
		mounts[volume.Name] = volume
	}
	c := component{name: name, annotations: map[string]string{}, env: mergeEnv(spec.Facts.ProxyEnv, user.ExtraEnvs)}
	if spec.Settings.Trial != nil {
		defaults[EmulationFlag], c.annotations[annotationEmulates] = spec.Release.Minor(), spec.Release.Kubernetes()
	}
	c.args = mergeArgs(spec, defaults, user.ExtraArgs)
	c.mounts, c.volumes = mounts.sorted()
	return c
}

// localHealth follows the user's secure-port. kubeadm does not, and the kubelet then kills a healthy component.
func localHealth(extra []config.Arg, port int32) health {
	if chosen, err := strconv.ParseUint(argOr(extra, "secure-port", ""), 10, 16); err == nil && chosen > 0 {
		port = int32(chosen)
	}
	return health{
		scheme: corev1.URISchemeHTTPS, host: probeHost(argOr(extra, "bind-address", "127.0.0.1")), port: port,
		live: "/healthz", startup: "/healthz",
	}
}

// probeHost leaves a wildcard address to the kubelet, which then probes the node's own.
func probeHost(address string) string {
	if ip, err := netip.ParseAddr(address); err == nil && ip.IsUnspecified() {
		return ""
	}
	return address
}
