package apply

import (
	"context"
	"encoding/json"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const (
	// historyKey is in slipway's ConfigMap.
	historyKey = "History"
	// historyVersion 1 differs only in that it has secrets where 2 has marks.
	historyVersion = 2
	keptConfigs    = 10
	// annotationApplied is on each Node that apply has run on since the stored config first changed.
	annotationApplied = "slipway/applied"
)

// history is what the stored config was before each apply. It tells a node that is only behind from one that
// was edited by hand, and an address that the cluster has left from one that somebody chose.
type history struct {
	Version int `json:"version"`
	// Server is the cluster's address now, which kubeadm's config does not hold without a controlPlaneEndpoint.
	Server string `json:"server"`
	// Earlier has the oldest first.
	Earlier []earlierConfig `json:"earlier"`
}

type earlierConfig struct {
	Until   time.Time `json:"until"`
	Needs   nodeNeeds `json:"needs"`
	Cluster string    `json:"cluster"`
	Kubelet string    `json:"kubelet"`
}

// nodeNeeds sums up the parts of the stored config that each node must take up itself.
type nodeNeeds struct {
	Server       string `json:"server"`
	Kubelet      string `json:"kubelet"`
	ControlPlane string `json:"controlPlane"`
	Registries   string `json:"registries,omitempty"`
	// ServiceSubnet and PodSubnet are empty in what an earlier slipway wrote.
	ServiceSubnet string `json:"serviceSubnet,omitempty"`
	PodSubnet     string `json:"podSubnet,omitempty"`
}

func needsOf(spec *config.Spec, server string) nodeNeeds {
	const length = 12
	c := spec.Cluster
	var registries string
	if len(spec.Settings.Registries) > 0 {
		registries = node.Hash(spec.Settings.Registries)[:length]
	}
	return nodeNeeds{
		Server:        server,
		Registries:    registries,
		ServiceSubnet: c.Networking.ServiceSubnet,
		PodSubnet:     c.Networking.PodSubnet,
		Kubelet:       node.Hash([]any{spec.Kubelet.Meaning(), append([]config.Arg{}, spec.Settings.ClusterKubeletArgs...), c.FeatureGates})[:length],
		ControlPlane:  node.Hash([]any{c.APIServer, c.ControllerManager, c.Scheduler, c.Etcd, c.ImageRepository, c.ClusterName, c.FeatureGates})[:length],
	}
}

func readHistory(ctx context.Context, client *kube.Client) (history, error) {
	var h history
	text, err := node.StoredValue(ctx, client, render.SlipwayConfigName, historyKey, true)
	if err != nil || text == "" {
		return h, err
	}
	if err := json.Unmarshal([]byte(text), &h); err != nil || h.Version < 1 || h.Version > historyVersion {
		return h, finding.Errorf(node.StoredConfigCheck, "the %s in the ConfigMap kube-system/%s is damaged, or from a newer slipway", historyKey, render.SlipwayConfigName).
			Next("use the slipway that wrote it, or remove that key")
	}
	return h, nil
}

// server is the cluster's address under a config. It is empty on a worker that cannot know.
func (c *change) server(spec *config.Spec) string {
	if spec.Balanced() && !balancer.RunsOn(spec) {
		return ""
	}
	if spec.ControlPlane || spec.Cluster.ControlPlaneEndpoint != "" {
		return spec.ControlPlaneURL()
	}
	return c.history.Server
}

// outdated reports an address that must give way to the wanted one. One that somebody chose, such as
// a balancer on the node or another name in the certificate, stays.
func (c *change) outdated(server, wanted string) bool {
	if server == wanted || wanted == "" {
		return false
	}
	current := c.server(c.wanted)
	left := server == c.server(c.running) || slices.ContainsFunc(c.history.Earlier, func(e earlierConfig) bool { return e.Needs.Server == server })
	host := config.HostOf(server)
	address, _ := netip.ParseAddr(host)
	loopback := host == "localhost" || address.IsLoopback()
	left = left || loopback && c.LeavesLoopback && c.wanted.Balanced()
	chosen := loopback || slices.Contains(c.wanted.Cluster.APIServer.CertSANs, host)
	return server != current && (left || !chosen)
}

// nextHistory is the history once the file is applied.
func (c *change) nextHistory() history {
	before, after := needsOf(c.stored, c.server(c.stored)), needsOf(c.shared, c.server(c.shared))
	earlier := slices.Clone(c.history.Earlier)
	if len(earlier) > 0 && earlier[len(earlier)-1].Needs == before && before != after {
		earlier = earlier[:len(earlier)-1] // an interrupted run got this far
	}
	if before != after {
		kubelet, _ := config.Marshal(c.stored.Kubelet) // it was decoded from YAML
		earlier = append(earlier, earlierConfig{time.Now().UTC(), before, string(c.stored.StoredCluster()), string(kubelet)})
	}
	for i := range earlier {
		earlier[i] = earlier[i].withoutSecrets()
	}
	return history{Version: historyVersion, Server: after.Server, Earlier: earlier[max(0, len(earlier)-keptConfigs):]}
}

// earlierSpecs describe this node under each config of the history, the newest first.
func (c *change) earlierSpecs(v plan.View) []*config.Spec {
	var specs []*config.Spec
	own := ownValues(v, c.stored.Layout)
	for _, earlier := range slices.Backward(c.history.Earlier) {
		// One that no longer resolves explains nothing.
		if spec, err := c.specFrom(v, earlier.withSecrets(own)); err == nil {
			specs = append(specs, spec)
		}
	}
	return specs
}

// taken is what a node has taken up: what apply last noted on it, or else the config of the day it joined.
func (h history) taken(node corev1.Node, otherwise nodeNeeds) nodeNeeds {
	var noted nodeNeeds
	if json.Unmarshal([]byte(node.Annotations[annotationApplied]), &noted) == nil {
		return noted
	}
	for _, earlier := range h.Earlier {
		if node.CreationTimestamp.Time.Before(earlier.Until) {
			return earlier.Needs
		}
	}
	return otherwise
}

func (c *change) otherNodes() []corev1.Node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(node corev1.Node) bool { return node.Name == c.stored.Node.Name })
}

// behind lists the other nodes that have not taken up the config, control planes first.
func (c *change) behind() []NodeBehind {
	h, wanted := c.nextHistory(), needsOf(c.shared, c.server(c.shared))
	controlPlanes, workers := []NodeBehind{}, []NodeBehind{}
	for _, node := range c.otherNodes() {
		taken, other := h.taken(node, wanted), NodeBehind{Name: node.Name, ControlPlane: render.IsControlPlane(node)}
		if other.ControlPlane && taken.ControlPlane != wanted.ControlPlane {
			other.Reasons = append(other.Reasons, "the control plane's settings")
		}
		if other.ControlPlane && taken.ServiceSubnet != "" && taken.ServiceSubnet != wanted.ServiceSubnet {
			other.Reasons = append(other.Reasons, "the Service range")
		}
		if other.ControlPlane && taken.PodSubnet != "" && taken.PodSubnet != wanted.PodSubnet {
			other.Reasons = append(other.Reasons, "the pod range")
		}
		if taken.Kubelet != wanted.Kubelet {
			other.Reasons = append(other.Reasons, "the kubelet's settings")
		}
		if taken.Registries != wanted.Registries {
			other.Reasons = append(other.Reasons, "the registries")
		}
		if taken.Server != wanted.Server {
			other.Reasons = append(other.Reasons, "the address "+wanted.Server)
		}
		switch {
		case other.Reasons == nil:
		case other.ControlPlane:
			controlPlanes = append(controlPlanes, other)
		default:
			workers = append(workers, other)
		}
	}
	return append(controlPlanes, workers...)
}

// planNodeRecord notes on the Node what it has taken up. Until the stored config first changes, every node has it all.
func (c *change) planNodeRecord(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if len(c.nextHistory().Earlier) == 0 {
		return nil, nil
	}
	taken, err := json.Marshal(needsOf(c.shared, c.server(c.shared)))
	if err != nil {
		return nil, err
	}
	return kube.Edit(ctx, v, kube.Nodes.Named(c.wanted.Node.Name), func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationApplied, string(taken))
	})
}
