package harness

import (
	"fmt"
	"testing"
	"time"

	"slipway/internal/bundle"
	"slipway/internal/sandbox"
)

const clusterPatience = 90 * time.Second

// PodNetwork connects the pods of the nodes that have joined so far; until then no node is Ready.
// The cluster needs a podSubnet. Call it again after later joins. It lasts through Stop and Boot.
// The lab's VMs must all have joined, and a VM that is the control plane must be the only node.
func (l *Lab) PodNetwork(controlPlane *Host) {
	controlPlane.t.Helper()
	for _, vm := range l.vms {
		vm.For(controlPlane.t).configureBridge(controlPlane)
	}
	if !controlPlane.emulated() {
		must(controlPlane.t, l.sandbox.ConnectPods(controlPlane.t.Context(), controlPlane.host))
	}
}

// WaitReady waits until the control plane and the other hosts have reported Ready since they last booted.
func (l *Lab) WaitReady(controlPlane *Host, others ...*Host) {
	controlPlane.t.Helper()
	var hosts []*sandbox.Host
	for _, node := range append([]*Host{controlPlane}, others...) {
		if node.emulated() {
			node.For(controlPlane.t).waitReady(controlPlane)
		} else {
			hosts = append(hosts, node.host)
		}
	}
	if len(hosts) > 0 {
		must(controlPlane.t, sandbox.WaitReady(controlPlane.t.Context(), clusterPatience, controlPlane.host, hosts))
	}
}

// Attach returns a host of a sandbox that `slipway sandbox up` made, and the lab around it.
func Attach(t testing.TB, box *sandbox.Sandbox, name string) (*Lab, *Host) {
	t.Helper()
	host, err := box.Host(name)
	must(t, err)
	lab := &Lab{t: t, sandbox: box, bundles: map[string]*bundle.Bundle{}, versions: map[string]string{}}
	return lab, lab.wrap(host, DefaultVersion())
}

const trafficManifest = `
apiVersion: v1
kind: Pod
metadata: {name: %[1]s-server, labels: {app: %[1]s}}
spec:
  nodeName: %[3]s
  terminationGracePeriodSeconds: 0
  containers:
  - {name: main, image: %[4]q, command: [sh, -c, "echo %[1]s >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"]}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s, labels: {app: %[1]s}}
spec:
  selector: {app: %[1]s}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s-client}
spec:
  nodeName: %[2]s
  terminationGracePeriodSeconds: 0
  containers:
  - {name: main, image: %[4]q, command: [sleep, "86400"]}
`

// nslookup ignores the search path, so the probe spells out what the pod's first search domain implies.
const trafficProbe = `
domain=$(awk '$1 == "search" {print $2}' /etc/resolv.conf)
case $KUBERNETES_SERVICE_HOST in *:*) type=AAAA ;; *) type=A ;; esac
timeout 2 nslookup -type=$type "kubernetes.$domain" | grep -q "^Address.* $KUBERNETES_SERVICE_HOST$" || { echo kubernetes.default does not resolve; exit 1; }
timeout 2 wget -qO- "http://%[1]s.$domain/" | grep -qx %[1]s || { echo the Service does not answer; exit 1; }
`

// CheckPodTraffic proves that a pod on one node resolves kubernetes.default, and reaches by name a Service
// whose pod is on another. The nodes must bear their hosts' names. It removes its pods afterwards.
func (l *Lab) CheckPodTraffic(controlPlane, from, to *Host) {
	t := controlPlane.t
	t.Helper()
	name := fmt.Sprintf("traffic-%d", time.Now().UnixMilli())
	Eventually(t, clusterPatience, func() error { return controlPlane.TryKubectl("get", "serviceaccount", "default").Err() })
	controlPlane.Apply(fmt.Sprintf(trafficManifest, name, from.Name, to.Name, BusyboxImage))
	Eventually(t, clusterPatience, func() error {
		return controlPlane.TryKubectl("exec", name+"-client", "--", "sh", "-c", fmt.Sprintf(trafficProbe, name)).Err()
	})
	controlPlane.Kubectl("delete", "--wait=false", "service/"+name, "pod/"+name+"-server", "pod/"+name+"-client")
}
