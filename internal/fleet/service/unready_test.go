package service

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

func TestAWaitNamesThePodsThatAreNotReady(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/pods") {
			_, _ = io.WriteString(w, `{"metadata": {"namespace": "shop"}, "spec": {"replicas": 4}, "status": {"availableReplicas": 1}}`)
			return
		}
		_, _ = io.WriteString(w, `{"items": [
			{"metadata": {"namespace": "shop", "name": "a"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}},
			{"metadata": {"namespace": "shop", "name": "b"}, "status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}},
			{"metadata": {"namespace": "shop", "name": "c"}, "spec": {"nodeName": "w1"},
			 "status": {"containerStatuses": [{"name": "web", "state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}}]}},
			{"metadata": {"namespace": "shop", "name": "d"}, "spec": {"nodeName": "w2"}, "status": {"containerStatuses": [{"name": "web", "state": {"running": {}}}]}}]}`)
	}))
	defer server.Close()
	api, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	web := Workload{Name: "Deployment shop/web", Path: kube.Deployments.In("shop").Named("web"), Available: 4}
	found := finding.From(Wait{Workloads: []Workload{web}, Timeout: time.Second}.Run(t.Context(), api))
	want := []string{
		"Deployment shop/web has 1 available, and had 4",
		"shop/b on no node: no room",
		"shop/c on w1: web waits (ErrImagePull) not found",
		"shop/d on w2: web runs, and is not ready",
	}
	if len(found) != 1 || !slices.Equal(found[0].Evidence, want) {
		t.Errorf("got %+v", found)
	}
}
