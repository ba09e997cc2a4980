package node

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/host"
	"slipway/internal/kube"
)

const (
	// The Lease that one control plane at a time holds while it renews.
	renewalLease = "slipway-renew-certs"
	// A holder that dies keeps the others waiting this long.
	renewalTurn = 10 * time.Minute
)

// TakeRenewalTurn waits until no other control plane is renewing. Without an API server there is
// nobody to wait for, and renewal may be what brings it back.
func TakeRenewalTurn(ctx context.Context, kubeconfig string, note func(string)) (release func(), err error) {
	hostname, err := host.Hostname()
	if err != nil {
		return nil, err
	}
	client, err := kube.FromFile(kubeconfig)
	if err == nil {
		err = waitForLease(ctx, client, cmp.Or(kubeletIdentity(host.Layout()), hostname), note)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		note("going ahead without asking whether another control plane is renewing: " + err.Error())
		return func() {}, nil
	}
	return func() {
		// The credentials are new by now. If this fails, the Lease runs out by itself.
		if client, err := kube.FromFile(kubeconfig); err == nil {
			_ = client.Delete(context.WithoutCancel(ctx), kube.Leases.System().Named(renewalLease))
		}
	}, nil
}

func waitForLease(ctx context.Context, client *kube.Client, holder string, note func(string)) error {
	for noted := ""; ; {
		var other string
		// The holder may be restarting the API server that we ask.
		err := kube.Retry(ctx, reloadPatience, func(ctx context.Context) (err error) {
			other, err = takeLease(ctx, client, holder)
			return err
		})
		if err != nil || other == "" {
			return err
		}
		if other != noted {
			note("waiting for " + other + " to finish its renewal")
			noted = other
		}
		if err := pause(ctx, 2*time.Second); err != nil {
			return err
		}
	}
}

// takeLease returns who else holds the Lease, or "" once it is ours.
func takeLease(ctx context.Context, client *kube.Client, holder string) (string, error) {
	path := kube.Leases.System().Named(renewalLease)
	ours := coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: renewalLease}, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: &holder, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(renewalTurn.Seconds())),
	}}
	held, err := kube.Get[coordinationv1.Lease](ctx, client, path)
	switch {
	case apierrors.IsNotFound(err):
		_, err = kube.Create(ctx, client, kube.Leases.System(), &ours)
	case err != nil:
	case held.Spec.HolderIdentity != nil && *held.Spec.HolderIdentity != holder &&
		held.Spec.RenewTime != nil && time.Since(held.Spec.RenewTime.Time).Abs() < renewalTurn:
		return *held.Spec.HolderIdentity, nil
	default:
		ours.ResourceVersion = held.ResourceVersion
		patch, _ := json.Marshal(ours) // a Lease always encodes
		err = client.Patch(ctx, path, types.MergePatchType, patch)
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return "another control plane", nil
	}
	return "", err
}
