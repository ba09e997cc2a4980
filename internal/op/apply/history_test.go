package apply

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"slipway/internal/kube"
)

func TestAReleasedHistoryOpensWhole(t *testing.T) {
	var stored corev1.ConfigMapList
	content, err := os.ReadFile("../../../test/stored/testdata/2e1e4d2/configmaps.json")
	if err := cmp.Or(err, json.Unmarshal(content, &stored)); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(stored.Items[0]) }))
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}

	c, v := changeCase{}.resolved(t)
	c.history, err = readHistory(t.Context(), client)
	if again, _ := json.Marshal(c.history); err != nil || string(again) != stored.Items[0].Data[historyKey] {
		t.Fatalf("it reads as %s, %v", again, err)
	}
	// The hashes tell a node that is behind from one that is not.
	earlier := c.earlierSpecs(v)
	if len(earlier) != 1 {
		t.Fatalf("it has %d earlier configs", len(earlier))
	}
	// That release noted no ranges, and a range that is not noted is not compared.
	now := needsOf(earlier[0], c.history.Server)
	now = nodeNeeds{Server: now.Server, Kubelet: now.Kubelet, ControlPlane: now.ControlPlane, Registries: now.Registries}
	if now != c.history.Earlier[0].Needs {
		t.Errorf("its earlier config is no longer summed up as %+v", c.history.Earlier)
	}
}
