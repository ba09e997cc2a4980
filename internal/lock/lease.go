package lock

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/kube"
	"slipway/internal/wait"
)

// A Lease's holder renews it every leaseBeat. One that dies keeps the others waiting for leaseTerm, which also covers a restart of the API.
const leaseTerm, leaseBeat = 10 * time.Minute, 30 * time.Second

// Lease makes the timers of several control planes take turns.
type Lease struct {
	Name, Holder string
	// Connect is called at each use, since the holder may renew its own credentials.
	Connect func() (*kube.Client, error)
}

// Take waits for the Lease, and keeps it until release is called. waiting is told of each other holder.
func (l Lease) Take(ctx context.Context, waiting func(holder string)) (release func(), err error) {
	var last Held
	err = wait.Every(2*time.Second).Try(ctx, func(ctx context.Context) error {
		// The holder may be restarting the API server that we ask.
		err := kube.Retry(ctx, 10*time.Second, l.claim)
		held, busy := errors.AsType[Held](err)
		if !busy && err != nil {
			return wait.Stop(err)
		}
		if busy && held != last {
			last = held
			waiting(held.Holder)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for wait.Sleep(renewing, leaseBeat) == nil {
			_ = l.claim(renewing) // the term outlasts many beats
		}
	})
	return func() {
		stop()
		renewer.Wait()
		// An API server without etcd's quorum leaves a request unanswered, and an operator may be waiting.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = l.giveUp(ctx) // or else it runs out
	}, nil
}

func (l Lease) path() kube.Path { return kube.Leases.System().Named(l.Name) }

func holderOf(lease *coordinationv1.Lease) string {
	return *cmp.Or(lease.Spec.HolderIdentity, new(string))
}

// claim takes or renews the Lease, unless it is Held.
func (l Lease) claim(ctx context.Context) error {
	client, err := l.Connect()
	if err != nil {
		return err
	}
	ours := coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.Name}, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: &l.Holder, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(leaseTerm.Seconds())),
	}}
	lease, err := kube.Get[coordinationv1.Lease](ctx, client, l.path())
	switch {
	case apierrors.IsNotFound(err):
		_, err = kube.Create(ctx, client, kube.Leases.System(), &ours)
	case err != nil:
	case holderOf(lease) != "" && holderOf(lease) != l.Holder && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time).Abs() < leaseTerm:
		return Held{Holder: holderOf(lease)}
	default:
		ours.ResourceVersion = lease.ResourceVersion
		patch, _ := json.Marshal(ours) // a Lease always encodes
		err = client.Patch(ctx, l.path(), types.MergePatchType, patch)
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return Held{Holder: "another control plane"}
	}
	return err
}

// giveUp deletes the Lease, unless another has taken it over.
func (l Lease) giveUp(ctx context.Context) error {
	client, err := l.Connect()
	if err != nil {
		return err
	}
	lease, err := kube.Get[coordinationv1.Lease](ctx, client, l.path())
	if err != nil || holderOf(lease) != l.Holder {
		return err
	}
	read, _ := json.Marshal(lease) // a Lease always encodes
	return client.Store(5*time.Second).Save(ctx, string(l.path()), read, nil)
}
