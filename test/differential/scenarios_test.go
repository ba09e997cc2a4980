//go:build e2e && linux

package differential

import (
	"slices"

	"slipway/internal/release"
)

const (
	kubeletDoc   = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	kubeProxyDoc = "---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
	withPatches  = "patches: {directory: /patches}"
)

func scenarios() []scenario {
	return slices.Concat(keyScenarios(), networkScenarios(), componentScenarios(), patchScenarios(), commandScenarios(), joinScenarios())
}

func keyScenarios() []scenario {
	return []scenario{
		{name: "defaults", everyVersion: true, cluster: "encryptionAlgorithm: RSA-2048"},
		{name: "named-kubeadm", program: "kubeadm"},
		{name: "p384-and-validity", cluster: `
encryptionAlgorithm: ECDSA-P384
certificateValidityPeriod: 720h
caCertificateValidityPeriod: 17520h`},
		{name: "rsa-3072", cluster: "encryptionAlgorithm: RSA-3072", steps: []string{
			"init phase certs ca --config /config.yaml", "init phase certs apiserver --config /config.yaml",
		}},
		{name: "names-and-folders", node: "cp-1.example.com", registration: "name: cp-1.example.com", pkiDir: "/srv/pki", cluster: `
clusterName: production
certificatesDir: /srv/pki
apiServer: {certSANs: [api.example.com, "*.apps.example.com", 203.0.113.7, "2001:db8::7", kubernetes]}
etcd: {local: {dataDir: /data/etcd, serverCertSANs: [etcd.example.com], peerCertSANs: [peer.example.com, 203.0.113.8]}}`},
		{name: "external-ca", steps: []string{
			"init phase certs all --config /config.yaml", "init phase kubeconfig all --config /config.yaml",
			"rm /etc/kubernetes/pki/ca.key", "rm /etc/kubernetes/pki/front-proxy-ca.key", "init --config /config.yaml " + noKubelet,
		}},
		{name: "tokens", init: `
bootstrapTokens:
- {token: abcdef.0123456789abcdef, ttl: 0s, description: never expires}
- {token: ghijkl.0123456789abcdef, ttl: 90m, usages: [authentication], groups: ["system:bootstrappers:workers"]}
- {token: mnopqr.0123456789abcdef, usages: [signing, authentication]}`},
		{name: "rootless", cluster: "featureGates: {RootlessControlPlane: true}"},
	}
}

func networkScenarios() []scenario {
	return []scenario{
		{name: "subnets", cluster: "networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.100.8.0/22, dnsDomain: corp.internal}"},
		{name: "endpoint-name", init: "localAPIEndpoint: {bindPort: 7443}", cluster: "controlPlaneEndpoint: api.example.com"},
		{name: "endpoint-address", cluster: "controlPlaneEndpoint: " + balancerIP + ":443"},
		{
			name: "ipv6", init: "localAPIEndpoint: {advertiseAddress: '" + nodeIPv6 + "'}",
			cluster: `networking: {podSubnet: "fd00:1::/56", serviceSubnet: "fd00:2::/112"}`,
		},
		{
			name: "dual-stack", registration: "kubeletExtraArgs: [{name: node-ip, value: '" + nodeIPv4 + "," + nodeIPv6 + "'}]",
			cluster: `networking: {podSubnet: "10.244.0.0/16,fd00:1::/56", serviceSubnet: "10.96.0.0/16,fd00:2::/112"}`,
		},
		{
			name: "dual-stack-ipv6-first", init: "localAPIEndpoint: {advertiseAddress: '" + nodeIPv6 + "', bindPort: 443}",
			cluster: `networking: {podSubnet: "fd00:1::/56,10.244.0.0/16", serviceSubnet: "fd00:2::/112,10.96.0.0/16"}`,
		},
		{
			name: "proxy-and-host-cas", everyVersion: true,
			env:     []string{"http_proxy=http://192.0.2.1:3128", "NO_PROXY=192.0.2.0/24,.example.com", "All_Proxy=x", "ftp_proxy="},
			files:   map[string]string{"/etc/pki/ca-trust/": "", "/etc/pki/tls/certs/": "", "/etc/ca-certificates/": ""},
			cluster: "apiServer: {extraEnvs: [{name: http_proxy, value: mine}]}",
		},
		{
			name: "systemd-resolved", files: map[string]string{"/run/systemd/resolve/resolv.conf": "nameserver 192.0.2.1\n"},
			differences: []difference{differs("systemd-resolved", `^configmaps/kube-system/kubelet-config: data kubelet resolvConf: .*slipway lacks it`)},
		},
		{
			name:  "external-etcd",
			files: map[string]string{"/etc/etcd/ca.crt": "a", "/srv/etcd/tls/client.crt": "b", "/srv/etcd/client.key": "c"},
			cluster: `
etcd:
  external:
    endpoints: ["https://192.0.2.21:2379", "https://192.0.2.22:2379"]
    caFile: /etc/etcd/ca.crt
    certFile: /srv/etcd/tls/client.crt
    keyFile: /srv/etcd/client.key`,
		},
		{name: "external-etcd-over-http", needs: release.Release.EtcdHTTPEndpoints,
			cluster: `etcd: {external: {endpoints: ["http://192.0.2.21:2379"], httpEndpoints: ["http://192.0.2.21:2382"]}}`},
		{name: "external-etcd-without-tls", cluster: `etcd: {external: {endpoints: ["http://192.0.2.21:2379"]}}`},
	}
}

func componentScenarios() []scenario {
	return []scenario{
		{name: "images", cluster: `
imageRepository: mirror.example.com/k8s
dns: {imageTag: v1.11.4}
etcd: {local: {imageRepository: etcd.example.com/coreos}}`},
		{name: "previous-minor", cluster: "kubernetesVersion: $PREVIOUS\ndns: {imageRepository: dns.example.com}"},
		{name: "extra-args", everyVersion: true, cluster: `
apiServer:
  extraArgs:
  - {name: service-account-issuer, value: "https://z.example.com"}
  - {name: service-account-issuer, value: "https://a.example.com"}
  - {name: authorization-mode, value: "RBAC,Node"}
  - {name: shutdown-watch-termination-grace-period, value: 9s}
  - {name: runtime-config, value: ""}
controllerManager: {extraArgs: [{name: bind-address, value: 0.0.0.0}, {name: flex-volume-plugin-dir, value: /opt/flex}]}
scheduler: {extraArgs: [{name: bind-address, value: "::"}, {name: leader-elect, value: "false"}]}
etcd:
  local:
    extraArgs:
    - {name: listen-metrics-urls, value: "http://0.0.0.0:2399,http://127.0.0.1:2400"}
    - {name: advertise-client-urls, value: "https://etcd.example.com:2379"}`},
		{name: "volumes-and-envs", files: map[string]string{"/etc/authz/config.yaml": onlyRBAC}, init: "timeouts: {controlPlaneComponentHealthCheck: 7m15s}", cluster: `
apiServer:
  extraArgs: [{name: authorization-config, value: /authz/config.yaml}]
  extraVolumes:
  - {name: authz, hostPath: /etc/authz, mountPath: /authz, readOnly: true, pathType: Directory}
  - {name: ca-certs, hostPath: /srv/trust, mountPath: /etc/ssl/certs}
  extraEnvs: [{name: B, value: first}, {name: A, value: "yes"}, {name: B, value: second}]
scheduler:
  extraVolumes: [{name: logs, hostPath: /var/log/scheduler, mountPath: /logs, pathType: DirectoryOrCreate}]
  extraEnvs: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
etcd: {local: {extraEnvs: [{name: GOMAXPROCS, value: "2"}]}}`},
		{
			name: "moved-health-port", cluster: `scheduler: {extraArgs: [{name: secure-port, value: "11259"}]}`,
			differences: []difference{differs("`secure-port`", `kube-scheduler.yaml: .*containerPort: kubeadm <10259>, slipway <11259>`)},
		},
		{
			name: "v1beta3-timeout", v1beta3: true, needs: release.Release.KubeadmReadsV1beta3, cluster: "featureGates: {PublicKeysECDSA: true}\napiServer: {timeoutForControlPlane: 10m}",
			differences: []difference{differs("`timeoutForControlPlane`", `startupProbe failureThreshold: kubeadm <24>, slipway <60>`)},
		},
		{name: "no-addons", cluster: "dns: {disabled: true}\nproxy: {disabled: true}", registration: "taints: []"},
		{name: "kubelet-through-the-endpoint", needs: settable(release.ControlPlaneKubeletLocalMode),
			cluster: "featureGates: {ControlPlaneKubeletLocalMode: false}\ncontrolPlaneEndpoint: api.example.com"},
		{name: "socket-in-flags", needs: settable(release.NodeLocalCRISocket), cluster: "featureGates: {NodeLocalCRISocket: false}",
			registration: "criSocket: 'unix:///var/run/crio/crio.sock', taints: [{key: dedicated, value: api, effect: NoExecute}]"},
		{name: "kubelet-args", registration: `kubeletExtraArgs: [{name: node-labels, value: "z=1"}, {name: node-labels, value: "a=2"},` +
			` {name: eviction-hard, value: "memory.available<5%"}, {name: resolv-conf, value: '""'}, {name: provider-id, value: "'a b'"},` +
			` {name: container-runtime-endpoint, value: "unix:///run/other.sock"}]`},
		{
			name: "kubelet-arg-with-space", registration: "kubeletExtraArgs: [{name: provider-id, value: a b}]",
			differences: []difference{differs("kubeadm-flags.env", `kubeadm-flags.env: --provider-id: kubeadm <"a">, slipway <"a b">`)},
		},
		{name: "component-configs", cluster: "networking: {podSubnet: 10.244.0.0/16}", more: kubeletDoc + `
cgroupDriver: cgroupfs
maxPods: 250
readOnlyPort: 0
syncFrequency: 2m
serverTLSBootstrap: true
evictionHard: {memory.available: 200Mi}
authentication: {webhook: {cacheTTL: 30s}}
logging: {verbosity: 2}
` + kubeProxyDoc + `
mode: nftables
metricsBindAddress: 0.0.0.0:10249
conntrack: {maxPerCore: 0}
ipvs: {strictARP: true}`},
		{name: "component-configs-against-advice", cluster: "networking: {podSubnet: 10.244.0.0/16}", more: kubeletDoc + `
clusterDNS: [169.254.20.10]
clusterDomain: other.local
healthzPort: 10249
rotateCertificates: false
staticPodPath: /etc/pods
authentication: {anonymous: {enabled: true}}
` + kubeProxyDoc + `
bindAddress: 192.0.2.10
clusterCIDR: 10.0.0.0/8`},
		{name: "v1beta3", everyVersion: true, v1beta3: true, needs: release.Release.KubeadmReadsV1beta3, registration: "kubeletExtraArgs: {v: '2'}", cluster: `
featureGates: {PublicKeysECDSA: true}
apiServer: {extraArgs: {event-ttl: 2h, audit-log-maxage: "3"}}
controllerManager: {extraArgs: {node-cidr-mask-size: "25"}}
networking: {podSubnet: 10.244.0.0/16}
etcd: {local: {extraArgs: {quota-backend-bytes: "8589934592"}}}`},
	}
}

func patchScenarios() []scenario {
	return []scenario{
		{name: "patch-types", everyVersion: true, init: withPatches, files: map[string]string{
			"/patches/kube-apiserver.yaml":                "spec: {containers: [{name: kube-apiserver, resources: {limits: {memory: 2Gi}}}, {name: sidecar, image: example.com/sidecar}]}",
			"/patches/kube-controller-manager+merge.json": `{"metadata": {"labels": {"tier": null, "team": "platform"}}}`,
			"/patches/kube-scheduler+json.yaml": `
- {op: add, path: /spec/containers/0/command/-, value: --v=4}
- {op: replace, path: /spec/containers/0/livenessProbe/failureThreshold, value: 3}`,
			"/patches/etcd+json.json":                   `[{"op": "add", "path": "/spec/containers/0/volumeMounts/0/subPath", "value": "data"}]`,
			"/patches/corednsdeployment+strategic.yaml": "spec: {replicas: 3, template: {spec: {containers: [{name: coredns, resources: {limits: {memory: 300Mi}}}]}}}",
			"/patches/kubeletconfiguration.yaml":        "maxPods: 42\nauthentication: {webhook: {cacheTTL: 1m}}",
		}},
		{name: "patch-kube-proxy", everyVersion: true, init: withPatches, files: map[string]string{
			"/patches/kubeproxydaemonset.yaml": "spec: {template: {spec: {containers: [{name: kube-proxy, resources: {limits: {memory: 300Mi}}}]}}}",
		}},
		{name: "patch-order", init: withPatches, files: map[string]string{
			"/patches/etcd10.yaml":      "metadata: {annotations: {file: ten, ten: first}}\n---\n---\nmetadata: {annotations: {ten: second}}",
			"/patches/etcd2+merge.yaml": "metadata: {annotations: {file: two}}",
			"/patches/etcd-empty.yaml":  "",
			"/patches/etcd.yml":         "metadata: {annotations: {extension: ignored}}",
			"/patches/etcd.v2.yaml":     "metadata: {annotations: {dotted: used}}",
			"/patches/README.md":        "ignored",
			"/patches/other.yaml":       "ignored: true",
			"/patches/more/etcd0.yaml":  "metadata: {annotations: {folder: used, dotted: replaced}}",
			"/patches/kubeletconfiguration0+json.yaml": `
- {op: replace, path: /maxPods, value: 42}
- {op: replace, path: /logging/verbosity, value: 3}
- {op: add, path: /memorySwap/swapBehavior, value: NoSwap}`,
			"/patches/kubeletconfiguration1+merge.yaml": "containerRuntimeEndpoint: unix:///run/patched.sock",
		}},
	}
}

func commandScenarios() []scenario {
	const config = " --config /config.yaml"
	return []scenario{
		{name: "flags-only", node: "cp1", pkiDir: "/srv/pki", files: map[string]string{"/patches/etcd.yaml": "metadata: {labels: {a: b}}"}, steps: []string{
			"init " + noKubelet + " --kubernetes-version $VERSION --node-name cp1 --cert-dir /srv/pki --cri-socket unix:///run/x.sock" +
				" --apiserver-advertise-address " + balancerIP + " --apiserver-bind-port 7443 --apiserver-cert-extra-sans a.example.com,203.0.113.9" +
				" --control-plane-endpoint api.example.com:443 --pod-network-cidr 10.244.0.0/16 --service-cidr 10.104.0.0/16" +
				" --service-dns-domain corp.internal --image-repository mirror.example.com --feature-gates RootlessControlPlane=true" +
				" --token abcdef.0123456789abcdef --token-ttl 1h --upload-certs --certificate-key " + certificateKey + " --patches /patches",
		}},
		{name: "phase-by-phase", cluster: "controlPlaneEndpoint: api.example.com", steps: []string{
			"init phase certs all" + config, "init phase kubeconfig all" + config, "init phase etcd local" + config,
			"init phase control-plane all" + config, "init phase kubelet-start" + config, "init phase upload-config all" + config,
			"init phase upload-certs --upload-certs" + config, "init phase mark-control-plane" + config,
			"init phase bootstrap-token" + config, "init phase addon all" + config,
		}},
		{name: "after-init", cluster: "controlPlaneEndpoint: api.example.com\ncertificateValidityPeriod: 1000h", steps: []string{
			initAll, "certs renew all" + config,
			"kubeconfig user --client-name ada --org operators --org auditors --validity-period 48h" + config + " > /ada.conf",
			"token create stuvwx.0123456789abcdef --ttl 3h --description rack-7",
			"config images list" + config + " > /images",
		}},
		{
			name: "skipped-add-ons", steps: []string{initAll + ",addon"},
			differences: []difference{differs("A skipped add-on", `^configmaps/kube-system/kubeadm-config: data ClusterConfiguration (dns|proxy)`)},
		},
		{name: "signing-requests", steps: []string{"certs generate-csr" + config}},
	}
}

// joinScenarios make a cluster, wipe the machine, and then join it as far as that goes without a kubelet.
func joinScenarios() []scenario {
	const join = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {file: {kubeConfigPath: /discovery.conf}}
patches: {directory: /patches}
nodeRegistration:
  criSocket: unix:///run/joined.sock
  kubeletExtraArgs: [{name: v, value: "2"}]
  taints: [{key: dedicated, value: batch, effect: NoSchedule}, {key: spot, effect: NoExecute}]
`
	const cluster = "controlPlaneEndpoint: api.example.com\napiServer: {certSANs: [more.example.com], extraArgs: [{name: v, value: '2'}]}"
	joining := func(commands ...string) []string {
		steps := []string{
			initAll, "kubeconfig user --client-name joiner --org kubeadm:cluster-admins --config /config.yaml > /discovery.conf",
			"rm /etc/kubernetes", "rm /var/lib/kubelet", "rm /var/lib/slipway",
		}
		for _, command := range commands {
			steps = append(steps, "join "+command+" --config /join.yaml")
		}
		return steps
	}
	return []scenario{
		{
			name: "join-worker", cluster: cluster, more: kubeletDoc + "maxPods: 64", steps: joining("--skip-phases=preflight,kubelet-wait-bootstrap,wait-control-plane"),
			files:       map[string]string{"/join.yaml": join, "/patches/kubeletconfiguration.yaml": "podPidsLimit: 4096"},
			differences: []difference{differs("manifests folder", `^/etc/kubernetes/manifests: mode: kubeadm lacks it`)},
		},
		{
			name: "join-control-plane", cluster: cluster,
			steps:       joining("phase control-plane-prepare all", "phase kubelet-start", "phase control-plane-join mark-control-plane"),
			differences: []difference{differs("`sa.pub`", `sa.pub: mode: kubeadm <-rw-r--r-- 0:0>, slipway <-rw------- 0:0>`)},
			files: map[string]string{
				"/patches/kube-scheduler.yaml": "metadata: {labels: {a: b}}",
				"/join.yaml":                   join + "controlPlane: {certificateKey: '" + certificateKey + "', localAPIEndpoint: {advertiseAddress: " + balancerIP + "}}",
			},
		},
	}
}

const onlyRBAC = "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthorizationConfiguration\nauthorizers: [{type: RBAC, name: rbac}]\n"
