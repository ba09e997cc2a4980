package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/version"

	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Survey is what a cluster runs, as far as an upgrade cares.
type Survey struct {
	Nodes []corev1.Node
	// Versions has, for each static pod and the kubelet, its version on each node. One on trial has the version that it emulates.
	Versions map[string]map[string]string
	// servers has the URL of each node's API server.
	servers map[string]string
}

// TakeSurvey asks each API server for its version, since its mirror pod can lag or be missing. port is the usual one of their ports.
// The version of a server that can be neither asked nor seen is empty.
func TakeSurvey(ctx context.Context, client *kube.Client, port int32) (Survey, error) {
	s := Survey{Versions: map[string]map[string]string{layout.APIServer: {}, release.Kubelet: {}}, servers: map[string]string{}}
	var err error
	if s.Nodes, err = listNodes(ctx, client); err != nil {
		return s, err
	}
	for _, node := range s.Nodes {
		s.Versions[release.Kubelet][node.Name] = node.Status.NodeInfo.KubeletVersion
		if address := internalIP(&node); render.IsControlPlane(node) && address != "" {
			s.servers[node.Name] = "https://" + net.JoinHostPort(address, strconv.Itoa(int(port)))
		}
	}
	pods, err := kube.List[corev1.Pod](ctx, client, kube.Pods.System().Labelled("tier=control-plane"))
	if err != nil {
		return s, fmt.Errorf("list the control plane's pods: %w", err)
	}
	mirrored := map[string]string{}
	for _, pod := range pods {
		if _, listed := s.Versions[release.Kubelet][pod.Spec.NodeName]; !listed {
			continue // a deleted Node's pods linger for a minute
		}
		component := pod.Labels["component"]
		if s.Versions[component] == nil {
			s.Versions[component] = map[string]string{}
		}
		s.Versions[component][pod.Spec.NodeName] = render.ActsAs(&pod)
		if endpoint := pod.Annotations[render.AnnotationAPIEndpoint]; endpoint != "" {
			s.servers[pod.Spec.NodeName], mirrored["https://"+endpoint] = "https://"+endpoint, render.ActsAs(&pod)
		}
	}
	for node, answer := range askServers(ctx, s.servers, 3*time.Second, func(ctx context.Context, url string) string {
		info, err := kube.Get[version.Info](ctx, client.At(url), "/version")
		if err != nil {
			return ""
		}
		return actingVersion(*info, mirrored[url])
	}) {
		s.Versions[layout.APIServer][node] = cmp.Or(answer, s.Versions[layout.APIServer][node])
	}
	return s, nil
}

// actingVersion counts a server on trial as what it emulates, even while its mirror pod is still the old one or is missing.
// One whose mirror pod has the server's own minor emulates by the user's flag, which is no trial.
func actingVersion(info version.Info, mirrored string) string {
	emulated := release.Emulates(info)
	if emulated == "" || mirrored != "" && release.MinorsBetween(mirrored, info.GitVersion) == 0 {
		return info.GitVersion
	}
	return cmp.Or(mirrored, "v"+emulated+".0")
}

func askServers(ctx context.Context, servers map[string]string, patience time.Duration, ask func(ctx context.Context, url string) string) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var (
		mu      sync.Mutex
		group   sync.WaitGroup
		answers = map[string]string{}
	)
	for node, url := range servers {
		group.Go(func() {
			answer := ask(ctx, url)
			mu.Lock()
			defer mu.Unlock()
			answers[node] = answer
		})
	}
	group.Wait()
	return answers
}

// Behind names the nodes whose API server is not known to run a version.
func (s Survey) Behind(version string) []string {
	servers := s.Versions[layout.APIServer]
	return slices.DeleteFunc(slices.Sorted(maps.Keys(servers)), func(node string) bool { return release.Same(servers[node], version) })
}
