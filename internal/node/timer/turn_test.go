package timer

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/kube"
	"slipway/internal/lock"
)

// busyLease is an API in which another control plane never ends its turn.
type busyLease struct{}

func (busyLease) RoundTrip(r *http.Request) (*http.Response, error) {
	lease := `{"spec": {"holderIdentity": "cp2", "renewTime": "` + time.Now().UTC().Format(metav1.RFC3339Micro) + `"}}`
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(lease)), Request: r}, nil
}

func TestATimerThatWaitsKeepsNoOperatorOut(t *testing.T) {
	for _, nodeIsBusy := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir() + "/state"
			if nodeIsBusy {
				unlock, err := lock.Node(t.Context(), dir)
				if err != nil {
					t.Fatal(err)
				}
				defer unlock()
			}
			lease := lock.Lease{Name: "turn", Holder: "cp1", Connect: func() (*kube.Client, error) { return kube.StandIn("api", busyLease{}), nil }}
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			ended := make(chan error, 1)
			go func() {
				_, err := takeTurn(ctx, dir, "backup", lease, func(string) {})
				ended <- err
			}()
			for range 2 {
				time.Sleep(time.Minute)
				unlock, err := lock.Operator(t.Context(), dir, "alice")
				if err != nil {
					t.Fatal(err)
				}
				unlock()
			}
			stop()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				t.Errorf("the timer did not go on waiting for its turn: %v", err)
			}
		})
	}
}
