package addon

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func TestAnUpgradeKeepsTheServerThatSomebodyChose(t *testing.T) {
	for dialled, want := range map[string]string{
		"127.0.0.1:6443":       "https://127.0.0.1:6443",
		"localhost:6443":       "https://localhost:6443",
		"api.example.com:443":  "https://api.example.com:443",
		"gone.example.com:443": "https://192.0.2.99:6443",
	} {
		spec := nodetest.NewFiles(t).Spec
		spec.Cluster.APIServer.CertSANs = []string{"api.example.com"}
		runner := &plan.Runner{Store: nodetest.Secrets{}}
		run := func(endpoint string, planner func(context.Context, plan.View, *config.Spec) ([]plan.Change, error)) {
			spec.Cluster.ControlPlaneEndpoint = endpoint
			if err := runner.Run(t.Context(), []plan.Step{{Name: "addon", Plan: plan.With(spec, planner)}}); err != nil {
				t.Fatal(err)
			}
		}
		run(dialled, PlanKubeProxy)
		run("192.0.2.99:6443", PlanKubeProxyUpgrade)
		stored, err := kube.Read[corev1.ConfigMap](t.Context(), runner.View(""), kube.ConfigMaps.System().Named(render.KubeProxyName))
		if err != nil {
			t.Fatal(err)
		}
		if got := serverIn(stored.Data[kubeconfigKey]); got != want || stored.Annotations[render.AnnotationConfigHash] != render.ConfigHash(stored.Data) {
			t.Errorf("%s: got %s, with %v", dialled, got, stored.Annotations)
		}
	}
}
