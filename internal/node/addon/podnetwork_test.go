package addon

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/wait"
)

func TestAContainerThatNeverStartsIsQuoted(t *testing.T) {
	for name, c := range map[string]struct {
		reason, message string
		want            string
		within          time.Duration
	}{
		"it is about to start": {reason: "ContainerCreating"},
		"the runtime refuses it": {
			"CreateContainerError", "mkdir /lib/modules: read-only file system",
			"kube-proxy cannot start (CreateContainerError):\nmkdir /lib/modules: read-only file system", time.Minute,
		},
		"its pull fails": {"ErrImagePull", "429", "kube-proxy cannot start (ErrImagePull):\n429", networkPatience},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: c.reason, Message: c.message}}
				pods := []corev1.Pod{{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "kube-proxy", State: state}}}}}
				began := time.Now()
				got := ""
				if err := wait.Until(t.Context(), networkPatience, func(context.Context) error { return neverStarted(pods, time.Since(began)) }); err != nil {
					got = err.Error()
				}
				if took := time.Since(began); got != c.want || took > c.within || took <= c.within-30*time.Second {
					t.Errorf("got %q after %s", got, took)
				}
			})
		})
	}
}
