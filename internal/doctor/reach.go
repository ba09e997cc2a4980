package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	certificatesv1 "k8s.io/api/certificates/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/netprobe"
	"slipway/internal/node/proxymode"
	"slipway/internal/node/services"
	"slipway/internal/render"
)

// kubelets proves the way that `kubectl logs` and `exec` take, from this API server to each node that is Ready.
func (n Node) kubelets(ctx context.Context) (finding.List, error) {
	if n.API == nil {
		return nil, errNoAPI
	}
	nodes, err := kube.ListNodes(ctx, n.API)
	if err != nil {
		return nil, err
	}
	const patience, atOnce = 5 * time.Second, 64
	failures := make([]string, len(nodes))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, node := range nodes {
		if !render.IsReady(&node) {
			continue
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			if _, err := n.API.Raw(ctx, kube.Nodes.Named(node.Name)+"/proxy/healthz"); err != nil {
				failures[i] = node.Name + ": " + err.Error()
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	if failures = slices.DeleteFunc(failures, func(text string) bool { return text == "" }); len(failures) == 0 {
		return nil, nil
	}
	remedy := "open port 10250 of those nodes to the control planes, and check the addresses of their Nodes"
	if pending := n.pendingServingRequests(ctx); pending > 0 {
		remedy = fmt.Sprintf("%d request(s) for a kubelet's serving certificate wait for approval: see `kubectl get csr`", pending)
	}
	return finding.List{finding.Errorf("KubeletUnreachable", "the API server cannot reach %d kubelet(s), so logs, exec and metrics fail there", len(failures)).
		Quoting(firstFew(failures)...).Next("%s", remedy)}, nil
}

func (n Node) pendingServingRequests(ctx context.Context) int {
	requests, _ := kube.List[certificatesv1.CertificateSigningRequest](ctx, n.API, // it only sharpens the advice
		kube.SigningRequests.Where("spec.signerName="+certificatesv1.KubeletServingSignerName))
	return len(slices.DeleteFunc(requests, func(r certificatesv1.CertificateSigningRequest) bool { return len(r.Status.Conditions) > 0 }))
}

// PodTraffic tries the pod network, and says what it saw of NetworkPolicy. It was asked for, so a try that cannot be made is an error too.
func PodTraffic(ctx context.Context, api *kube.Client, image string, spec *config.Spec) (found finding.List, policies string) {
	test := netprobe.Test{Image: image, Families: spec.Cluster.Networking.PodFamilies()}
	test.Policy = netprobe.PolicyTestFor(spec.Settings.EnforcesPolicies())
	result, err := tryPodNetwork(ctx, api, test)
	found = result.Findings()
	if err != nil {
		found = append(found, finding.Errorf(netprobe.Finding, "the pod network could not be tried").Quoting(reasonOf(err)))
	}
	return found, cmp.Or(result.Policy.Says, "not tried")
}

func tryPodNetwork(ctx context.Context, api *kube.Client, test netprobe.Test) (netprobe.Result, error) {
	if api == nil {
		return netprobe.Result{}, errNoAPI
	}
	var err error
	if test.Nodes, err = netprobe.ReadyNodes(ctx, api); err != nil {
		return netprobe.Result{}, err
	}
	return test.Run(ctx, api)
}

// services tries the way that every pod of this node takes to a Service.
func (n Node) services(ctx context.Context) (finding.List, error) {
	if n.API == nil || n.SpecFromDisk { // only the stored config has the Services' range
		return nil, errNoAPI
	}
	found, err := services.Examine(ctx, n.Spec, n.API)
	remains, unread := proxymode.Examine(ctx, n.Spec)
	if n.Spec.ControlPlane { // a worker may not read the DaemonSet
		set, _ := kube.Get[appsv1.DaemonSet](ctx, n.API, proxymode.SetPath()) // a cluster may have none
		found = append(found, proxymode.Unfinished(set).Ignoring([]string{proxymode.Finding})...)
	}
	return append(found, remains...), errors.Join(err, unread)
}
