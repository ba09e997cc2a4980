package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	pollInterval = 100 * time.Millisecond
	// A new API server refuses everyone until it has loaded its roles. Past this, a refusal is meant.
	refusalPatience = 15 * time.Second
)

// Retry repeats a call through the failures of a server that is starting or restarting.
// When time runs out it returns the last real error.
func Retry(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	var firstRefusal time.Time
	return poll(ctx, timeout, call, func(err error) bool {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		if untrusted || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			if firstRefusal.IsZero() {
				firstRefusal = time.Now()
			}
			return time.Since(firstRefusal) < refusalPatience
		}
		_, unreachable := errors.AsType[*url.Error](err)
		return unreachable || errors.Is(err, errNotYet) || apierrors.IsInternalError(err) || apierrors.IsServiceUnavailable(err) ||
			apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) ||
			apierrors.IsUnexpectedServerError(err) && !apierrors.IsNotFound(err)
	})
}

// errNotYet marks an answer that a young cluster will soon stop giving.
var errNotYet = errors.New("the cluster is still starting")

// Until repeats a check until it passes, whatever its errors, and returns the last one when time runs out.
func Until(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	return poll(ctx, timeout, check, func(error) bool { return true })
}

// Relaxed is the pause between the tries of a wait that has lasted so long. It grows once the wait is longer than
// usual: on a slow machine, many waits at full pace take the processor from the programs that they wait for.
func Relaxed(pause, waited time.Duration) time.Duration {
	const usual, step, most, longest = 10 * time.Second, 2 * time.Second, 20, 3 * time.Second
	times := min((waited-usual)/step, most)
	return max(pause, min(pause*times, longest))
}

func poll(parent context.Context, timeout time.Duration, call func(context.Context) error, again func(error) bool) error {
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	var last error
	for began := time.Now(); ; {
		err := call(ctx)
		if ctx.Err() == nil && (err == nil || !again(err)) {
			return err
		}
		if err == nil {
			return nil
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-time.After(Relaxed(pollInterval, time.Since(began))):
		case <-ctx.Done():
			if parent.Err() != nil {
				return parent.Err()
			}
			return last
		}
	}
}
