//go:build campaign && linux

package campaign

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/version"

	"slipway/internal/kube"
	"slipway/internal/wait"
)

// settleTimeout covers a kubelet's longest back-off, for a pod that crashed while the fault lasted.
const settleTimeout = 6 * time.Minute

func (c *campaign) await(what string, try func() error) {
	err := wait.Every(time.Second).Until(c.t.Context(), settleTimeout, func(context.Context) error { return try() })
	if err != nil {
		c.story.abort("waiting for %s: %v", what, err)
	}
}

// check follows each operation. It runs nothing that changes the cluster.
func (c *campaign) check() {
	c.dropAbsent()
	c.await("the cluster that the file describes", c.asDescribed)
	c.await("doctor to find nothing", c.healthy)
	diff := c.attempt(onFleet("diff"))
	if diff.Status != 0 {
		c.story.abort("diff exits with %d (%s):\n%s%s", diff.Status, diff.log, diff.Stdout, diff.Stderr)
	}
	c.awaitWrites()
	if err := c.history.Check(); err != nil {
		c.story.abort("%v", err)
	}
	c.collectSecrets()
	c.checkSecrets()
	c.story.tell("  healthy, nothing differs, and the history is linearizable")
}

// doctor leaves out what is true of any sandbox, and of these old versions.
func doctor() command {
	return onFleet("doctor", "--output=json", "--ignore=SystemVerification,EndOfLife")
}

func (c *campaign) healthy() error {
	o := c.attempt(doctor())
	for _, f := range o.findings {
		if f.Name != "Trial" || !c.fleet.onTrial {
			time.Sleep(5 * time.Second) // doctor is heavy, and the hosts need the processors
			return fmt.Errorf("%w [%s] (%s)", f, f.Name, o.log)
		}
	}
	if o.Status != 0 && len(o.findings) == 0 {
		return o.Err()
	}
	return nil
}

// asDescribed asks Kubernetes and etcd themselves, so that the verdict does not rest on slipway alone.
func (c *campaign) asDescribed() error {
	kubeconfig, err := os.ReadFile(c.fleet.path("fleet.kubeconfig"))
	if err != nil {
		return err
	}
	api, err := connect(c.lab, kubeconfig)
	if err != nil {
		return err
	}
	if err := c.checkNodes(api); err != nil {
		return err
	}
	if err := c.checkServiceRanges(c.t.Context(), api); err != nil {
		return err
	}
	for _, h := range c.fleet.members() {
		if err := checkMember(h); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
	}
	for _, h := range c.fleet.running(controlPlane) {
		if err := c.checkServer(h, api.At(serverURL(h.Host))); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
	}
	return nil
}

func (c *campaign) checkNodes(api *kube.Client) error {
	nodes, err := kube.ListNodes(c.t.Context(), api)
	if err != nil {
		return err
	}
	pods, err := kube.List[corev1.Pod](c.t.Context(), api, kube.Pods.Labelled("app=witness"))
	if err != nil {
		return err
	}
	var got []string
	for _, node := range nodes {
		if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return runsInRangeOf(pod, node) }) {
			return fmt.Errorf("no pod runs on %s with an address in %s", node.Name, node.Spec.PodCIDR)
		}
		if own, _ := netip.ParsePrefix(node.Spec.PodCIDR); c.fleet.adopted == "" && !c.fleet.podRange.Contains(own.Addr()) {
			return fmt.Errorf("%s has the range %s, and the file has %s", node.Name, own, c.fleet.podRange)
		}
		if err := c.checkFamilies(node, pods); err != nil {
			return err
		}
		got = append(got, node.Name)
		ready := slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		})
		if !ready || node.Spec.Unschedulable {
			return fmt.Errorf("%s is cordoned or not Ready", node.Name)
		}
		if kubelet := node.Status.NodeInfo.KubeletVersion; kubelet != "v"+c.fleet.version() {
			return fmt.Errorf("%s has the kubelet %s", node.Name, kubelet)
		}
	}
	want := slices.Sorted(slices.Values(names(c.fleet.running(controlPlane, worker))))
	if !slices.Equal(got, want) {
		return fmt.Errorf("the Nodes are %v, and the file has %v", got, want)
	}
	return nil
}

func runsInRangeOf(pod corev1.Pod, node corev1.Node) bool {
	addresses, _ := netip.ParsePrefix(node.Spec.PodCIDR) // a range that is missing contains nothing
	address, _ := netip.ParseAddr(pod.Status.PodIP)
	return pod.Spec.NodeName == node.Name && pod.Status.Phase == corev1.PodRunning && addresses.Contains(address)
}

const listMembers = `cd /etc/kubernetes/pki/etcd
curl -sSf -m 5 --http1.1 --cacert ca.crt --cert peer.crt --key peer.key "https://$0:2380/members"`

func (c *campaign) checkServer(h *host, api *kube.Client) error {
	info, err := kube.Get[version.Info](c.t.Context(), api, "/version")
	if err != nil {
		return err
	}
	if info.GitVersion != "v"+c.fleet.programs() {
		return fmt.Errorf("its API server is %s", info.GitVersion)
	}
	secret, err := kube.Get[corev1.Secret](c.t.Context(), api, secretPath("marked"))
	if err != nil {
		return err
	}
	if string(secret.Data["word"]) != c.fleet.secretValue {
		return errors.New("the Secret is not the one in the manifests")
	}
	return c.clients.readAll(h.Host)
}

func checkMember(h *host) error {
	members, err := h.Output("sh", "-c", listMembers, h.IP)
	if err != nil {
		return err
	}
	if strings.Count(members, `"peerURLs"`) != 3 || strings.Contains(members, `"isLearner":true`) {
		return fmt.Errorf("etcd's members are %s", members)
	}
	return nil
}

// awaitWrites proves that the clients get through, so that an empty history cannot pass.
func (c *campaign) awaitWrites() {
	_, before := c.history.Counts()
	c.await("the clients' writes", func() error {
		if _, now := c.history.Counts(); now < before+clientCount {
			return fmt.Errorf("only %d were acknowledged", now-before)
		}
		return nil
	})
}

const secretFiles = `cd /etc/kubernetes
for file in *.conf pki/*.key pki/etcd/*.key pki/encryption.yaml /var/lib/kubelet/pki/* /var/lib/kubelet/pods/*/volumes/*/*/token; do
  cat "$file" 2>/dev/null
  echo
done`

func (c *campaign) collectSecrets() {
	for _, h := range c.fleet.running(controlPlane, worker, etcdHost) {
		if c.secrets.AddFrom(h.Name, h.Run("sh", "-c", secretFiles)) == 0 {
			c.story.abort("%s has no keys to look for in the output", h.Name)
		}
	}
}

// checkSecrets reads all output again, since a key may have been printed before it was known.
func (c *campaign) checkSecrets() {
	for _, log := range slices.Sorted(maps.Keys(c.story.outputs)) {
		if found := c.secrets.In(c.story.outputs[log]); len(found) > 0 {
			c.story.fail("%s shows %s", log, strings.Join(found, " and "))
			c.story.outputs[log] = "" // it is reported once
		}
	}
}
