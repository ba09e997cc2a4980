package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/internal/finding"
	"slipway/internal/release"
)

func (r report) cluster(s *Spec) {
	c := s.Cluster
	r.absolute("certificatesDir", c.CertificatesDir)
	if c.ControlPlaneEndpoint != "" {
		r.hostPort("controlPlaneEndpoint", c.ControlPlaneEndpoint, false)
	}
	r.image("", ImageMeta{ImageRepository: c.ImageRepository})
	r.image("dns", c.DNS.ImageMeta)
	r.component("apiServer", c.APIServer.ControlPlaneComponent)
	r.component("controllerManager", c.ControllerManager)
	r.component("scheduler", c.Scheduler)
	r.certSANs("apiServer.certSANs", c.APIServer.CertSANs)
	oneOf(r, "encryptionAlgorithm", c.EncryptionAlgorithm, RSA2048, RSA3072, RSA4096, ECDSAP256, ECDSAP384)

	leaf, ca := c.CertificateValidityPeriod.Duration, c.CACertificateValidityPeriod.Duration
	const expired = "so the certificates would be expired from the start"
	if ca <= 0 {
		r.fail("caCertificateValidityPeriod", is(ca.String(), expired), "give it a length such as 87600h")
	}
	if leaf <= 0 {
		r.fail("certificateValidityPeriod", is(leaf.String(), expired), "give it a length such as 8760h")
	} else if ca > 0 && leaf > ca {
		r.warn("certificateValidityPeriod", is(leaf.String(), "but the certificates stop working when their CA does, after %s", ca),
			"make caCertificateValidityPeriod at least as long")
	}

	local, external := c.Etcd.Local, c.Etcd.External
	if local != nil && external != nil {
		r.fail("etcd", "has both local and external", "keep one of the two")
	}
	if local != nil {
		r.absolute("etcd.local.dataDir", local.DataDir)
		r.image("etcd.local", local.ImageMeta)
		r.component("etcd.local", ControlPlaneComponent{ExtraArgs: local.ExtraArgs, ExtraEnvs: local.ExtraEnvs})
		r.certSANs("etcd.local.serverCertSANs", local.ServerCertSANs)
		r.certSANs("etcd.local.peerCertSANs", local.PeerCertSANs)
	}
	if external != nil {
		r.externalEtcd(external)
	}
}

var (
	imageRepository = regexp.MustCompile(`^(([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(:\d+)?|[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)*$`)
	imageTag        = regexp.MustCompile(`^\w[\w.-]{0,127}(@sha(256|512):[0-9a-f]{64,128})?$`)
)

func (r report) image(path string, image ImageMeta) {
	if image.ImageRepository != "" && !imageRepository.MatchString(image.ImageRepository) {
		r.fail(field(path, "imageRepository"), is(image.ImageRepository, "which cannot start an image's name"),
			"write host[:port][/folder] in lower case, with no scheme, tag or final slash")
	}
	if image.ImageTag != "" && !imageTag.MatchString(image.ImageTag) {
		r.fail(field(path, "imageTag"), is(image.ImageTag, "which is not an image tag"), "write only what follows the colon in the image's name")
	}
}

func (r report) certSANs(path string, names []string) {
	for i, name := range names {
		if !isIP(name) && !isDNSName(strings.TrimPrefix(name, "*.")) {
			r.fail(item(path, i), is(name, "which is neither an IP address nor a DNS name"),
				"write one address or lower-case name in each item, with no scheme, port or mask")
		}
	}
}

func (r report) component(path string, c ControlPlaneComponent) {
	r.args(path+".extraArgs", c.ExtraArgs)
	for i, env := range c.ExtraEnvs {
		at := item(path+".extraEnvs", i)
		if len(validation.IsRelaxedEnvVarName(env.Name)) > 0 {
			r.fail(at+".name", "is not the name of an environment variable", "put the name alone in name, and the rest in value")
		}
		if from := env.ValueFrom; from != nil && env.Value != "" {
			r.fail(at, "has both value and valueFrom", "keep one of the two")
		} else if from != nil && (from.SecretKeyRef != nil || from.ConfigMapKeyRef != nil) {
			r.fail(at+".valueFrom", "refers to an API object, which a static pod cannot do", "write the value itself, or mount a file with extraVolumes")
		}
	}
	names, mounts, seen := map[string]bool{}, map[string]bool{}, map[HostPathMount]bool{}
	for i, volume := range c.ExtraVolumes {
		if seen[volume] {
			continue // an exact repeat changes nothing
		}
		at := item(path+".extraVolumes", i)
		if len(validation.IsDNS1123Label(volume.Name)) > 0 {
			r.fail(at+".name", is(volume.Name, "which cannot name a volume, so the kubelet would not start the pod"), "use up to 63 lower-case letters, digits and dashes")
		} else if names[volume.Name] {
			r.fail(at+".name", is(volume.Name, "like an earlier volume's, which it would replace"), "give each volume its own name")
		}
		if volume.HostPath == "" {
			r.fail(at+".hostPath", "is missing", "give the path on the node")
		}
		if volume.MountPath == "" {
			r.fail(at+".mountPath", "is missing", "give the path inside the pod, usually the same as hostPath")
		} else if mounts[volume.MountPath] {
			r.fail(at+".mountPath", is(volume.MountPath, "where an earlier volume is mounted"), "mount each volume at its own path")
		}
		r.absolute(at+".hostPath", volume.HostPath)
		r.absolute(at+".mountPath", volume.MountPath)
		oneOf(r, at+".pathType", volume.PathType, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory, corev1.HostPathFileOrCreate,
			corev1.HostPathFile, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
		names[volume.Name], mounts[volume.MountPath], seen[volume] = true, true, true
	}
}

func (r report) externalEtcd(e *ExternalEtcd) {
	const path = "etcd.external"
	if len(e.Endpoints) == 0 {
		r.fail(path+".endpoints", "is empty, so the API server would have no storage", "list each member's client URL, as in https://192.0.2.21:2379")
	}
	if (e.CertFile == "") != (e.KeyFile == "") {
		r.fail(path, "has only one of certFile and keyFile", "set both, or neither")
	} else if e.CertFile != "" && e.CAFile == "" {
		r.fail(path+".caFile", "is missing, and certFile needs it", "name the certificate of the CA that signed etcd's")
	}
	r.absolute(path+".caFile", e.CAFile)
	r.absolute(path+".certFile", e.CertFile)
	r.absolute(path+".keyFile", e.KeyFile)
	tls := cmp.Or(e.CAFile, e.CertFile, e.KeyFile) != ""
	r.etcdURLs(path+".endpoints", e.Endpoints, tls)
	r.etcdURLs(path+".httpEndpoints", e.HTTPEndpoints, tls)
}

func (r report) etcdURLs(path string, endpoints []string, tls bool) {
	const remedy = "write one URL in each item, as in https://192.0.2.21:2379"
	for i, endpoint := range endpoints {
		switch parsed, err := url.Parse(endpoint); {
		case err != nil || parsed.Scheme == "" || strings.Contains(endpoint, ","):
			r.fail(item(path, i), is(endpoint, "which is not a URL"), remedy)
		case tls && parsed.Scheme != "https":
			r.fail(item(path, i), is(endpoint, "but with certificates set it must start with https://"), remedy)
		case !strings.Contains(endpoint, "://"):
			r.warn(item(path, i), is(endpoint, "which has no scheme"), remedy)
		}
	}
}

// forRelease checks what depends on the versions.
func (r report) forRelease(s *Spec) {
	rel, c := s.Release, s.Cluster
	standsIn := "kubeadm " + rel.KubeadmMinor()
	if rel.ControlPlaneTooOldForKubeadm() {
		r.fail("kubernetesVersion", is(c.KubernetesVersion, "more than one minor behind %s, which is the release to stand in for", standsIn),
			"remove kubeadmVersion from Settings and unset "+KubeadmVersionEnv+", or make them match")
	}
	if c.EncryptionAlgorithm == ECDSAP384 && !rel.ECDSAP384() {
		r.warn("encryptionAlgorithm", is(string(ECDSAP384), "which %s does not have, so it could not manage this cluster", standsIn), "use "+string(ECDSAP256)+" if it must")
	}
	if e := c.Etcd.External; e != nil && len(e.HTTPEndpoints) > 0 && !rel.EtcdHTTPEndpoints() {
		r.fail("etcd.external.httpEndpoints", "is not a key in "+standsIn, "remove it; it came with 1.35")
	}
	if local := c.Etcd.Local; local != nil && !rel.EtcdSupported() {
		r.fail("etcd.local.imageTag", is(local.ImageTag, "but %s needs etcd 3.6 or later", standsIn), "remove the tag, or name a newer one")
	}
	for _, kind := range []string{InitKind, ClusterKind} {
		if doc := r.file.source(kind); doc != nil && doc.apiVersion == V1beta3 && !rel.KubeadmReadsV1beta3() {
			*r.list = append(*r.list, finding.Warnf(DeprecatedAPI, "%s is in v1beta3, which %s itself no longer reads", kind, standsIn).
				At(r.file.Place(kind, "apiVersion")).Next("convert the file with `config migrate`"))
		}
	}
	if s.KubeProxy.String("mode") == "ipvs" && rel.IPVSDeprecated() {
		r.about(KubeProxyKind).warn("mode", is("ipvs", "which is deprecated"), "move to nftables or iptables")
	}
	r.featureGates(s)
}

func (r report) featureGates(s *Spec) {
	gates := s.Release.FeatureGates()
	names := slices.Sorted(maps.Keys(gates))
	standsIn := "kubeadm " + s.Release.KubeadmMinor()
	for _, name := range slices.Sorted(maps.Keys(s.Cluster.FeatureGates)) {
		path, value := item("featureGates", clipped(name)), s.Cluster.FeatureGates[name]
		gate, known := gates[name]
		switch {
		case known && gate.Locked && value != gate.Default:
			r.warn(path, fmt.Sprintf("is %t, which has no effect: %s locks it to %t", value, standsIn, gate.Default), "remove it")
		case known && name == release.PublicKeysECDSA && s.Place(ClusterKind, "encryptionAlgorithm") != "" && s.KeyAlgorithm() != s.Cluster.EncryptionAlgorithm:
			r.warn(path, fmt.Sprintf("overrides encryptionAlgorithm, so keys will be %s", s.KeyAlgorithm()), "remove this deprecated gate")
		case known:
		case release.IsKubeadmGate(name):
			r.fail(path, "is not a gate in "+standsIn, "remove it; that release has "+strings.Join(names, ", "))
		case finding.Closest(name, names) != "":
			r.fail(path, "is not a gate in "+standsIn, fmt.Sprintf("did you mean %q?", finding.Closest(name, names)))
		default:
			r.fail(path, "is not one of kubeadm's own gates, which are the only ones that belong here", gateHome(s.Release, name, value))
		}
	}
}

// gateHome says where a component's gate is set.
func gateHome(rel release.Release, name string, value bool) string {
	flag := "for apiServer, controllerManager or scheduler, add the extraArgs flag feature-gates with the value " + quote(name+"="+strconv.FormatBool(value))
	homes := "set it in featureGates of KubeletConfiguration for the kubelet, or of KubeProxyConfiguration for kube-proxy; " + flag
	if rel.Supports(release.Kubelet, release.FeatureGate, name).Has {
		return "it is a gate of the Kubernetes components: " + homes
	}
	return "check its spelling; if it is a component's gate, " + homes
}
