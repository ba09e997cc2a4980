// Package approver answers the kubelets' requests for serving certificates, which Kubernetes leaves to someone else.
// Every control plane runs one. They need no leader, since a request takes only the first answer.
package approver

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/wait"
)

const (
	pause = 2 * time.Second
	// statusPatience is how long a Node's status gets to catch up with its request.
	statusPatience = time.Minute
)

// Run works until ctx ends. It tells each decision, and each new failure.
func Run(ctx context.Context, program string, tell func(string)) {
	var last string
	for ; ctx.Err() == nil; _ = wait.Sleep(ctx, pause) {
		var now string
		if err := answerAll(ctx, program, tell); err != nil && ctx.Err() == nil {
			now = err.Error()
		}
		if now != last && now != "" {
			tell("cannot answer requests: " + now)
		}
		last = now
	}
}

// Prove reads all that the approver judges a request by, and answers none.
func Prove(ctx context.Context, program string) error {
	api, err := connect()
	if err != nil {
		return err
	}
	_, err = read(ctx, program, api)
	return err
}

func connect() (*kube.Client, error) {
	l := host.Layout()
	own, err := node.Endpoint(l)
	if err != nil {
		return nil, err
	}
	return node.Connect(l.Kubeconfig(layout.AdminConf), own)
}

// answerAll connects anew each time, since the node's credentials are renewed and rotated under it.
func answerAll(ctx context.Context, program string, tell func(string)) error {
	api, err := connect()
	if err != nil {
		return err
	}
	requests, err := kube.List[certificatesv1.CertificateSigningRequest](ctx, api, kube.SigningRequests.Where("spec.signerName="+certificatesv1.KubeletServingSignerName))
	if requests = slices.DeleteFunc(requests, func(r certificatesv1.CertificateSigningRequest) bool { return len(r.Status.Conditions) > 0 }); len(requests) == 0 {
		return err
	}
	cluster, err := read(ctx, program, api)
	if err != nil {
		return err
	}
	for _, request := range requests {
		verdict := cluster.Judge(request.Spec)
		if verdict.MayPass && time.Since(request.CreationTimestamp.Time) < statusPatience {
			continue
		}
		answer := certificatesv1.CertificateSigningRequestCondition{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "Slipway", Message: "it has only the node's own names and addresses"}
		if verdict.Reason != "" {
			answer.Type, answer.Message = certificatesv1.CertificateDenied, verdict.Reason
		}
		// With its version, so that the answer cannot reach another request of the same name.
		patch, _ := json.Marshal(map[string]map[string]any{"metadata": {"resourceVersion": request.ResourceVersion}, "status": {"conditions": []any{answer}}}) // it always encodes
		if err := api.Patch(ctx, kube.SigningRequests.Named(request.Name)+"/approval", types.MergePatchType, patch); err == nil {
			tell(fmt.Sprintf("%s %s of %s: %s", answer.Type, request.Name, request.Spec.Username, answer.Message))
		} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func read(ctx context.Context, program string, api *kube.Client) (c Cluster, err error) {
	stored, err := node.StoredPatiently(ctx, api, node.ReadPatience)
	if err != nil {
		return c, err
	}
	spec, findings := config.StoredSpec(config.Facts{Program: program, Offline: true}, stored, config.NodeRegistrationOptions{}, nil)
	if spec == nil {
		return c, findings
	}
	c = Cluster{Spec: spec, Resolve: func(name string) []string {
		addresses, _ := net.DefaultResolver.LookupHost(ctx, name) // a name that leads nowhere is refused
		return addresses
	}}
	c.Nodes, err = kube.List[corev1.Node](ctx, api, kube.Nodes)
	return c, err
}
