// Package netprobe proves a pod network, whichever it is, with short-lived pods on every node.
package netprobe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// Finding names what is wrong with the traffic between pods.
	Finding = "PodTraffic"

	// everyPairUpTo is the most nodes of which each tries each. In a larger cluster each tries the next few.
	everyPairUpTo = 20
	neighbours    = 3
	// patience allows for a pull of the image.
	patience = 2 * time.Minute
)

// probe is one run, in a namespace of its own.
type probe struct {
	api              *kube.Client
	namespace, image string
}

// Run tries the Linux nodes that are Ready. It reads each pod's result from its status, so it needs no way to the kubelets.
func Run(ctx context.Context, api *kube.Client, image string) (found finding.List, err error) {
	nodes, err := kube.List[corev1.Node](ctx, api, kube.Nodes.Labelled(corev1.LabelOSStable+"=linux"))
	if err != nil {
		return nil, err
	}
	if nodes = slices.DeleteFunc(nodes, func(node corev1.Node) bool { return !render.IsReady(&node) }); len(nodes) == 0 {
		return nil, errors.New("no node is Ready")
	}
	p := probe{api: api, image: image}
	if p.namespace, err = p.open(ctx); err != nil {
		return nil, err
	}
	defer func() {
		// A namespace's pods are deleted only some seconds after it, and would stop a drain until then.
		ctx := context.WithoutCancel(ctx)
		err = errors.Join(err, api.Delete(ctx, kube.Pods.In(p.namespace)), api.Delete(ctx, kube.Namespaces.Named(p.namespace)))
	}()

	// An account of its own needs no wait for the namespace's default one.
	if _, err := kube.Create(ctx, api, kube.ServiceAccounts.In(p.namespace), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: serverRole}}); err != nil {
		return nil, err
	}
	service, err := kube.Create(ctx, api, kube.Services.In(p.namespace), service())
	if err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for _, node := range nodes {
		pods = append(pods, p.server(node.Name))
	}
	servers, found, err := p.start(ctx, serverRole, pods, isServing)
	if err != nil || len(servers) == 0 {
		return found, err
	}
	pods = nil
	for i, server := range servers {
		pods = append(pods, p.client(server.Spec.NodeName, service.Spec.ClusterIP, peersOf(servers, i)))
	}
	clients, stuck, err := p.start(ctx, clientRole, pods, func(pod *corev1.Pod) bool { return reportOf(pod) != "" })
	return slices.Concat(found, stuck, judge(clients, servers)), err
}

// open makes the namespace, and deletes those of runs that were killed.
func (p probe) open(ctx context.Context) (string, error) {
	earlier, err := kube.List[corev1.Namespace](ctx, p.api, kube.Namespaces.Labelled(roleLabel))
	if err != nil {
		return "", err
	}
	made, err := kube.Create(ctx, p.api, kube.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "slipway-doctor-", Labels: map[string]string{roleLabel: ""}}})
	if err != nil {
		return "", err
	}
	for _, old := range earlier {
		if made.CreationTimestamp.Sub(old.CreationTimestamp.Time) > podLifetime {
			_ = p.api.Delete(ctx, kube.Namespaces.Named(old.Name)) // the next run tries again
		}
	}
	return made.Name, nil
}

// start returns the pods that got as far as done, and a finding about the others.
func (p probe) start(ctx context.Context, role string, pods []*corev1.Pod, done func(*corev1.Pod) bool) (finished []corev1.Pod, _ finding.List, err error) {
	for _, pod := range pods {
		if _, err := kube.Create(ctx, p.api, kube.Pods.In(p.namespace), pod); err != nil {
			return nil, nil, err
		}
	}
	var stuck []string
	err = wait.Until(ctx, patience, func(ctx context.Context) error {
		now, err := kube.List[corev1.Pod](ctx, p.api, kube.Pods.In(p.namespace).Labelled(roleLabel+"="+role))
		if err != nil {
			return err
		}
		finished, stuck = nil, nil
		var hope bool
		for _, pod := range now {
			if done(&pod) {
				finished = append(finished, pod)
				continue
			}
			why, final := obstacle(&pod)
			stuck, hope = append(stuck, pod.Spec.NodeName+": "+why), hope || !final
		}
		if hope {
			return errors.New("pods are still starting")
		}
		return nil
	})
	slices.SortFunc(finished, func(a, b corev1.Pod) int { return strings.Compare(a.Spec.NodeName, b.Spec.NodeName) })
	if stuck == nil || ctx.Err() != nil {
		return finished, nil, err
	}
	return finished, finding.List{finding.Errorf(Finding, "the test pod did not run on %d node(s)", len(stuck)).Quoting(stuck...).
		Next("if %s cannot be pulled, name a BusyBox image that can with --network-image; otherwise see the pod network's own pod on those nodes", p.image)}, nil
}

func isServing(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != ""
}

// obstacle says what holds a pod up, and whether waiting is in vain.
func obstacle(pod *corev1.Pod) (why string, final bool) {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return strings.TrimSpace(waiting.Reason + " " + waiting.Message), strings.Contains(waiting.Reason, "Image")
		} else if ended := container.State.Terminated; ended != nil {
			return fmt.Sprintf("it ended with status %d %s", ended.ExitCode, ended.Message), true
		}
	}
	return strings.TrimSpace(string(pod.Status.Phase) + " " + pod.Status.Message), pod.Status.Phase == corev1.PodFailed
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
