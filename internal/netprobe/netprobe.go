// Package netprobe proves a pod network, whichever it is, with short-lived pods on every node.
package netprobe

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/render"
)

const (
	// Finding names what is wrong with the traffic between pods.
	Finding = "PodTraffic"

	// everyPairUpTo is the most nodes of which each tries each. In a larger cluster each tries the next few.
	everyPairUpTo = 20
	neighbours    = 3

	// A client tries for several times as long as the servers took to start, which tells how slow the hosts are.
	triesPerStart               = 5
	shortestTries, longestTries = 20 * time.Second, 3 * time.Minute
)

// Test says what to try.
type Test struct {
	// Image is BusyBox.
	Image string
	// Nodes are the names of those that get pods.
	Nodes []string
	// Families are those of the cluster's pod ranges. Each pod must get an address of each.
	Families []config.Family
	// TrafficOnly leaves the Service and DNS out.
	TrafficOnly bool
	// ServiceIPs each get a Service with that address, which is tried too, also with TrafficOnly. They must be free.
	ServiceIPs []netip.Addr
	// Policy is tried last, and only where pods reach each other.
	Policy PolicyTest
	// Locked says that the caller holds the fleet's lock. Any other test that does so too is then one that was killed.
	Locked bool
	// AwaitRemoval waits until the namespace is gone, which takes some seconds.
	AwaitRemoval bool
	// Visit, if set, is called with the servers that run, before they are deleted.
	Visit func(context.Context, []Server)
}

// probe is one run, in a namespace of its own.
type probe struct {
	Test
	api       *kube.Client
	namespace string
}

// CanRunOn reports a Linux node that is Ready.
func CanRunOn(node *corev1.Node) bool {
	return render.IsReady(node) && node.Labels[corev1.LabelOSStable] != string(corev1.Windows)
}

// ReadyNodes names all nodes that a test can run on.
func ReadyNodes(ctx context.Context, api *kube.Client) ([]string, error) {
	var names []string
	err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		nodes, err := kube.ListNodes(ctx, api)
		for _, node := range nodes {
			if CanRunOn(&node) {
				names = append(names, node.Name)
			}
		}
		return err
	})
	return names, err
}

// Run reads each pod's result from its status, so it needs no way to the kubelets. After an error, the result has what was seen so far.
func (t Test) Run(ctx context.Context, api *kube.Client) (Result, error) {
	if len(t.Nodes) == 0 {
		return Result{}, errors.New("no node is Ready")
	}
	p := newProbe(t, api)
	var result Result
	err := p.open(ctx)
	if err == nil {
		err = p.try(ctx, &result)
	}
	result.Left = p.close(ctx)
	return result, err
}

func (p probe) try(ctx context.Context, result *Result) error {
	// An account of its own needs no wait for the namespace's default one.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: serverRole}}
	if _, err := create(ctx, p.api, kube.ServiceAccounts.In(p.namespace), account); err != nil {
		return err
	}
	var serviceIPs []string
	if !p.TrafficOnly {
		made, err := create(ctx, p.api, kube.Services.In(p.namespace), service())
		if err != nil {
			return err
		}
		serviceIPs = made.Spec.ClusterIPs
	}
	for i, address := range p.ServiceIPs {
		if _, err := create(ctx, p.api, kube.Services.In(p.namespace), serviceAt(i, address)); err != nil {
			return err
		}
		serviceIPs = append(serviceIPs, address.String())
	}

	began := time.Now()
	var pods []*corev1.Pod
	for i, node := range slices.Sorted(slices.Values(p.Nodes)) {
		pods = append(pods, p.server(i, node))
	}
	servers, obstacles, err := p.start(ctx, pods, startTimeout, isServing)
	result.Started = nodesOf(servers)
	result.addObstacles(obstacles, p.Image)
	if err != nil || len(servers) == 0 {
		return err
	}

	tries := min(max(triesPerStart*time.Since(began), shortestTries), longestTries)
	pods = nil
	for i, server := range servers {
		pods = append(pods, p.client(i, server.Spec.NodeName, tries, serviceIPs, peersOf(servers, i)))
	}
	clients, obstacles, err := p.start(ctx, pods, startTimeout+2*tries, hasReported)
	result.addObstacles(obstacles, p.Image)
	result.addMissingFamilies(servers, p.Families)
	result.addReports(clients, servers)
	if err == nil && p.Visit != nil {
		p.Visit(ctx, serversOf(servers))
	}
	if err == nil && p.Policy != SkipPolicy && obstacles == nil && result.Traffic == nil {
		err = p.tryPolicy(ctx, result, servers, tries)
	}
	return err
}

func nodesOf(pods []corev1.Pod) []string {
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Spec.NodeName)
	}
	return names
}

// peersOf lists the addresses that the node of servers[own] tries. A lone node tries its own.
func peersOf(servers []corev1.Pod, own int) (addresses []string) {
	count := max(len(servers)-1, 1)
	if len(servers) > everyPairUpTo {
		count = neighbours
	}
	for next := range count {
		for _, address := range servers[(own+1+next)%len(servers)].Status.PodIPs {
			addresses = append(addresses, address.IP)
		}
	}
	return addresses
}
