package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/wait"
)

// A new API server refuses everyone until it has loaded its roles. Past this, a refusal is meant.
const refusalPatience = 15 * time.Second

// Retry repeats a call through the failures of a server that is starting or restarting.
// When time runs out it returns the last real error.
func Retry(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	var firstRefusal time.Time
	passing := func(err error) bool {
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
	}
	return wait.Until(ctx, timeout, func(ctx context.Context) error {
		err := call(ctx)
		if err != nil && !passing(err) {
			return wait.Stop(err)
		}
		if apierrors.IsTooManyRequests(err) {
			_ = wait.Sleep(ctx, RetryAfter(err)) // the error to report is the server's
		}
		return err
	})
}

// RetryAfter is how long the server has asked its client to wait, or zero.
func RetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return time.Duration(seconds) * time.Second
}

// errNotYet marks an answer that a young cluster will soon stop giving.
var errNotYet = errors.New("the cluster is still starting")
