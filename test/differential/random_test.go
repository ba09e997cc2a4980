//go:build e2e && linux

package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"slipway/internal/release"
)

// randomScenario is the same for a seed on every run. For more: go test -tags e2e ./test/differential -seed 100 -randoms 200
func randomScenario(seed int, r release.Release) scenario {
	s := rapid.Custom(func(t *rapid.T) scenario { return drawScenario(t, r) }).Example(seed)
	s.name = fmt.Sprint("random-", seed)
	return s
}

// fields is a YAML mapping under construction.
type fields map[string]any

// maybe sets a field, half of the time, to one of the values.
func (f fields) maybe(t *rapid.T, name string, values ...any) fields {
	if rapid.Bool().Draw(t, "has "+name) {
		f[name] = rapid.SampledFrom(values).Draw(t, name)
	}
	return f
}

// lines is the mapping with one field on each line, joined by a separator.
func (f fields) lines(t *rapid.T, separator string) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		value, err := json.Marshal(f[name])
		if err != nil {
			t.Fatal(err)
		}
		lines = append(lines, fmt.Sprintf("%s: %s", name, value))
	}
	return strings.Join(lines, separator)
}

func label() *rapid.Generator[string] { return rapid.StringMatching(`[a-z][a-z0-9-]{0,8}[a-z0-9]`) }

func domain(t *rapid.T) string { return label().Draw(t, "label") + ".example.com" }

// text includes what YAML would take for something else.
func text() *rapid.Generator[string] {
	return rapid.OneOf(rapid.StringMatching(`[ -~]{0,12}`), rapid.SampledFrom([]string{"yes", "null", "010", "1e3", "a: b", "#x", "ü"}))
}

// args draws real flags, some more than once, each with a value that suits it.
func args(t *rapid.T, values map[string]*rapid.Generator[string]) []fields {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) fields {
		name := rapid.SampledFrom(slices.Sorted(maps.Keys(values))).Draw(t, "flag")
		return fields{"name": name, "value": values[name].Draw(t, "value")}
	}), 0, 4).Draw(t, "args")
}

func oneOf(values ...string) *rapid.Generator[string] { return rapid.SampledFrom(values) }

func envs(t *rapid.T) []fields {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) fields {
		return fields{"name": oneOf("A", "B", "GOGC", "http_proxy").Draw(t, "name"), "value": text().Draw(t, "value")}
	}), 0, 3).Draw(t, "envs")
}

func component(t *rapid.T, flags map[string]*rapid.Generator[string]) fields {
	var volumes []fields
	for _, name := range rapid.SliceOfNDistinct(rapid.OneOf(label(), rapid.Just("ca-certs")), 0, 2, rapid.ID).Draw(t, "volumes") {
		volume := fields{"name": name, "hostPath": "/srv/" + name, "mountPath": "/mnt/" + name}
		volumes = append(volumes, volume.maybe(t, "readOnly", true, false).maybe(t, "pathType", "DirectoryOrCreate", "FileOrCreate"))
	}
	return fields{"extraArgs": args(t, flags), "extraEnvs": envs(t), "extraVolumes": volumes}
}

func drawNetwork(t *rapid.T) (networking, endpoint fields) {
	services := fmt.Sprintf("10.%d.0.0/%d", rapid.IntRange(97, 111).Draw(t, "services"), rapid.IntRange(16, 27).Draw(t, "size"))
	pods, address := fmt.Sprintf("172.%d.0.0/16", rapid.IntRange(16, 31).Draw(t, "pods")), nodeIPv4
	const services6, pods6 = "fd00:2::1:0/112", "fd00:1::/56"
	switch oneOf("4", "6", "4,6", "6,4").Draw(t, "families") {
	case "6":
		services, pods, address = services6, pods6, nodeIPv6
	case "4,6":
		services, pods = services+","+services6, pods+","+pods6
	case "6,4":
		services, pods, address = services6+","+services, pods6+","+pods, nodeIPv6
	}
	return fields{"serviceSubnet": services}.maybe(t, "podSubnet", pods).maybe(t, "dnsDomain", domain(t)),
		fields{"advertiseAddress": address}.maybe(t, "bindPort", 443, 7443)
}

func drawGates(t *rapid.T, r release.Release) fields {
	gates := fields{}
	for _, name := range []string{release.NodeLocalCRISocket, release.ControlPlaneKubeletLocalMode, release.RootlessControlPlane} {
		if settable(name)(r) {
			gates.maybe(t, name, true, false)
		}
	}
	return gates
}

func drawScenario(t *rapid.T, r release.Release) scenario {
	type flags = map[string]*rapid.Generator[string]
	level, bind := oneOf("0", "2", "10"), oneOf("0.0.0.0", "::", "127.0.0.1", nodeIPv4)
	networking, endpoint := drawNetwork(t)
	apiServer := component(t, flags{"v": level, "service-account-issuer": oneOf("b", "a"), "oidc-username-prefix": text(), "authorization-mode": oneOf("RBAC", "Node,RBAC")})
	etcd := fields{"extraEnvs": envs(t), "extraArgs": args(t, flags{
		"snapshot-count": oneOf("5000", "100000"), "listen-metrics-urls": oneOf("http://0.0.0.0:2381", "http://[::1]:2390", "https://localhost:2391"),
	})}
	cluster := fields{
		"networking":        networking,
		"apiServer":         apiServer.maybe(t, "certSANs", []string{domain(t), "203.0.113.1"}, []string{hostname, nodeIPv4}),
		"controllerManager": component(t, flags{"v": level, "bind-address": bind, "cluster-name": text()}),
		"scheduler":         component(t, flags{"v": level, "bind-address": bind}),
		"etcd":              fields{"local": etcd.maybe(t, "dataDir", "/data/etcd").maybe(t, "peerCertSANs", []string{domain(t)})},
		"dns":               fields{}.maybe(t, "imageTag", "v1.11.4").maybe(t, "disabled", false, true),
		"featureGates":      drawGates(t, r),
	}
	cluster.maybe(t, "controlPlaneEndpoint", "api.example.com", "api.example.com:443", balancerIP, "["+nodeIPv6+"]:7443").
		maybe(t, "clusterName", label().Draw(t, "cluster")).maybe(t, "imageRepository", domain(t)).
		maybe(t, "certificateValidityPeriod", "24h", "20000h").maybe(t, "encryptionAlgorithm", "ECDSA-P384")

	node := rapid.OneOf(rapid.Just(hostname), label()).Draw(t, "node")
	registration := fields{"name": node, "kubeletExtraArgs": args(t, flags{"v": level, "node-labels": oneOf("b=1", "a=2,c=3")})}.
		maybe(t, "taints", []fields{}, []fields{{"key": label().Draw(t, "taint"), "effect": "NoSchedule"}})
	s := scenario{
		node: node, registration: registration.lines(t, ", "), cluster: cluster.lines(t, "\n"),
		init:    fields{"localAPIEndpoint": endpoint}.maybe(t, "timeouts", fields{"controlPlaneComponentHealthCheck": "95s"}).lines(t, "\n"),
		program: oneOf("slipway", "kubeadm").Draw(t, "program"),
	}
	if rapid.Bool().Draw(t, "kubelet document") {
		s.more += kubeletDoc + fields{}.maybe(t, "maxPods", 0, 64).maybe(t, "failSwapOn", true, false).maybe(t, "cgroupDriver", "cgroupfs").lines(t, "\n") + "\n"
	}
	if rapid.Bool().Draw(t, "kube-proxy document") {
		s.more += kubeProxyDoc + fields{}.maybe(t, "mode", "ipvs", "nftables").maybe(t, "iptables", fields{"masqueradeAll": true}).lines(t, "\n") + "\n"
	}
	return s
}
