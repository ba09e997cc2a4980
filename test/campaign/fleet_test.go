//go:build campaign && linux

package campaign

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/test/campaign/leaks"
	"slipway/test/harness"
)

// versions need no compiling. A campaign begins with the first.
var versions = []string{"1.32.3", "1.33.4", "1.34.3"}

type role string

const (
	controlPlane role = "control-plane"
	worker       role = "worker"
	etcdHost     role = "etcd"
)

const fleetFile = "fleet.yaml"

// host is a machine and its line in the file.
type host struct {
	*harness.Host
	role   role
	absent bool
	// gone is a machine that is off for good. It keeps its address, so that no other gets it.
	gone bool
	// comingIP is listed in place of its own, while it has both.
	comingIP string
}

// fleet is what the operator wants, from which the fleet's file is written.
type fleet struct {
	t       *testing.T
	lab     *harness.Lab
	secrets *leaks.Secrets

	hosts []*host
	made  map[role]int
	// moves counts the addresses that hosts have moved to.
	moves int
	// minor is the index in versions of the cluster's version. A trial runs the next.
	minor   int
	onTrial bool
	// adopted is the file that `adopt --convert` wrote, which then stands in for the usual one.
	adopted     string
	unconverted bool
	// nftables is kube-proxy's mode.
	nftables bool

	eventHours, maxPods, reserved, edition int
	secretValue, password                  string
	services                               serviceRanges
	podRange                               netip.Prefix
	dualStack                              bool
}

func newFleet(t *testing.T, lab *harness.Lab, secrets *leaks.Secrets) *fleet {
	f := &fleet{t: t, lab: lab, secrets: secrets, made: map[role]int{}, eventHours: 1, maxPods: 100, reserved: 32}
	f.podRange = netip.MustParsePrefix("10.244.0.0/16")
	f.services = firstServiceRanges()
	f.changeSecrets()
	return f
}

func (f *fleet) changeSecrets() {
	f.secretValue, f.password = rand.Text(), rand.Text()
	f.secrets.Add("the value of the manifests' Secret", f.secretValue)
	f.secrets.Add("the registry's password", f.password)
}

func (f *fleet) version() string { return versions[f.minor] }

// programs is the version that the API servers run.
func (f *fleet) programs() string {
	if f.onTrial {
		return versions[f.minor+1]
	}
	return f.version()
}

// add boots new machines and lists them. They have every version's images, which saves minutes at each upgrade.
func (f *fleet) add(r role, count int) []*host {
	prefix := map[role]string{controlPlane: "cp", worker: "w", etcdHost: "e"}[r]
	var names []string
	for range count {
		f.made[r]++
		names = append(names, fmt.Sprint(prefix, f.made[r]))
	}
	var added []*host
	for _, machine := range f.lab.Hosts(names, harness.SSH(), harness.Version(versions[0]), harness.AlsoVersions(versions[1:]...)) {
		added = append(added, &host{Host: machine, role: r})
	}
	f.hosts = append(f.hosts, added...)
	return added
}

// running are the listed hosts of these roles that are not gone.
func (f *fleet) running(roles ...role) []*host {
	return slices.DeleteFunc(slices.Clone(f.hosts), func(h *host) bool { return h.gone || !slices.Contains(roles, h.role) })
}

func (f *fleet) machines(roles ...role) []*harness.Host {
	var machines []*harness.Host
	for _, h := range f.running(roles...) {
		machines = append(machines, h.Host)
	}
	return machines
}

func names(hosts []*host) []string {
	var all []string
	for _, h := range hosts {
		all = append(all, h.Name)
	}
	return all
}

func (f *fleet) path(name string) string { return filepath.Join(f.lab.SSH().Home, name) }

const fleetTemplate = `apiVersion: slipway/v1alpha1
kind: Fleet
bundle: %s
rollout: {reversible: %t}
manifests: [secret.yaml, witness.yaml]
charts: [{name: shop, namespace: shop, source: shop, values: [shop.yaml], timeout: 3m}]
files: [{source: login, path: /etc/campaign/login}]
hosts:
%s---
apiVersion: slipway/v1alpha1
kind: Settings
podNetwork: flannel
secretsEncryption: true
extraServiceSubnets: [%s]
registries: {registry.invalid: {credentialsFile: /etc/campaign/login}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer: {extraArgs: [{name: event-ttl, value: %dh}]}
networking: {podSubnet: %q, serviceSubnet: %q}
`

const secretTemplate = `apiVersion: v1
kind: Secret
metadata: {name: marked, namespace: default}
stringData: {word: %s}
`

// witnesses run on every node's pod network. A node is Ready even when no such pod can start.
const witnesses = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: witness, namespace: default}
spec:
  selector: {matchLabels: {app: witness}}
  template:
    metadata: {labels: {app: witness}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      tolerations: [{key: node-role.kubernetes.io/control-plane}]
      containers: [{name: main, image: "` + harness.BusyboxImage + `"}]
`

// shopTemplate is the one template of the chart. A new edition replaces its pod.
const shopTemplate = `apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData: {word: {{ quote .Values.word }} }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  minReadySeconds: 5
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop, edition: {{ quote .Values.edition }} }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      tolerations: [{key: node-role.kubernetes.io/control-plane}]
      containers: [{name: main, image: "` + harness.BusyboxImage + `"}]
`

// write brings the operator's files up to date.
func (f *fleet) write() {
	var lines strings.Builder
	for _, h := range f.hosts {
		lines.WriteString("- {" + strings.Join(f.fieldsOf(h), ", ") + "}\n")
	}
	pods, services := f.subnets()
	text := fmt.Sprintf(fleetTemplate, f.lab.Bundle(f.programs()).Dir, f.onTrial, lines.String(), f.services.extra,
		f.eventHours, pods, services) + harness.ComponentConfigs
	text += "mode: " + f.proxyMode() + "\n"
	if f.adopted != "" {
		text = f.adoptedText()
	}
	for name, content := range map[string]string{
		fleetFile:                  text,
		"secret.yaml":              fmt.Sprintf(secretTemplate, f.secretValue),
		"witness.yaml":             witnesses,
		"shop/Chart.yaml":          "{apiVersion: v2, name: shop, version: 1.0.0}\n",
		"shop/templates/shop.yaml": shopTemplate,
		"shop.yaml":                fmt.Sprintf("word: %s\nedition: %d\n", f.secretValue, f.edition),
		"login":                    "campaign:" + f.password + "\n",
	} {
		if err := atomicfile.Write(f.path(name), []byte(content), 0o600); err != nil {
			f.t.Fatal(err)
		}
	}
}

func (f *fleet) fieldsOf(h *host) []string {
	fields := []string{"address: " + cmp.Or(h.comingIP, h.IP), "name: " + h.Name, "role: " + string(h.role)}
	if h.absent {
		return append(fields, "state: absent")
	}
	if h.role == worker {
		return append(fields, fmt.Sprintf("kubeletExtraArgs: [{name: max-pods, value: '%d'}, {name: system-reserved, value: memory=%dMi}]", f.maxPods, f.reserved))
	}
	return fields
}
