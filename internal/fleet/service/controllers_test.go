package service

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway/internal/kube"
)

func TestADrainWaitsForAControllerManager(t *testing.T) {
	for name, c := range map[string]struct {
		flag string
		// writes has the lease's holder after each write to it. The last stays.
		writes []string
		works  bool
	}{
		"at work":             {writes: []string{"a", "a"}, works: true},
		"followed by another": {writes: []string{"a", "b", "b"}, works: true},
		"dead":                {writes: []string{"a"}},
		"only just elected":   {writes: []string{"a", "b"}},
		"without elections":   {flag: "--leader-elect=false", writes: []string{"a"}, works: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var reads atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if strings.Contains(r.URL.Path, "/pods/") {
					fmt.Fprintf(w, `{"spec": {"containers": [{"command": ["kube-controller-manager", %q]}]}}`, c.flag)
					return
				}
				n := min(int(reads.Add(1)), len(c.writes))
				fmt.Fprintf(w, `{"metadata": {"resourceVersion": "%d"}, "spec": {"holderIdentity": %q}}`, n, c.writes[n-1])
			}))
			defer server.Close()
			api, err := kube.New(&rest.Config{Host: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			patience := 500 * time.Millisecond
			if c.works {
				patience = time.Minute
			}
			if err := (Node{API: api}).awaitControllers(t.Context(), patience); (err == nil) != c.works {
				t.Errorf("got %v", err)
			}
		})
	}
}
