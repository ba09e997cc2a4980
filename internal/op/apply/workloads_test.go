package apply

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node/nodetest"
	"slipway/internal/render"
)

func apiWith(t *testing.T, pods ...corev1.Pod) *kube.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(corev1.PodList{Items: pods})
	}))
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func podOf(name, owner string) corev1.Pod {
	return corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace:       "default",
		Name:            name,
		UID:             types.UID(name),
		OwnerReferences: []metav1.OwnerReference{{Kind: owner, Controller: new(true)}},
	}}
}

// wantNamed checks the names at the end of a refusal. With none, there must be no refusal.
func wantNamed(t *testing.T, found finding.List, names string) {
	t.Helper()
	if names == "" && len(found) > 0 || names != "" && (found.Err() == nil || !strings.HasSuffix(found[0].Summary, ": "+names)) {
		t.Errorf("got %v, want %q", found, names)
	}
}

func TestEmptyDirDataStopsAKubeletSettingThatNoDrainPrecedes(t *testing.T) {
	worker := []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "w1"}}}
	for name, c := range map[string]struct {
		options   Options
		others    []corev1.Node
		keepsPods bool
		want      string
	}{
		"one node at a time":   {others: worker, want: "default/cache"},
		"a harmless setting":   {keepsPods: true},
		"a fleet that drains":  {options: Options{InFleet: true}, others: worker},
		"a fleet's only node":  {options: Options{InFleet: true}, want: "default/cache"},
		"whose file allows it": {options: Options{InFleet: true, DeleteEmptyDirData: true}},
	} {
		t.Run(name, func(t *testing.T) {
			n := nodetest.NewFiles(t)
			for _, uid := range []string{"cache", "agent"} {
				file := fmt.Sprintf("%s/pods/%s/volumes/kubernetes.io~empty-dir/scratch/data", n.Spec.Layout.KubeletDir(), uid)
				n.Must(atomicfile.Write(file, nil, 0o600))
			}
			changing := &change{Options: c.options, stored: n.Spec, wanted: n.Spec, nodes: c.others, kubeletActive: true}
			changing.reader = apiWith(t, podOf("cache", "ReplicaSet"), podOf("agent", "DaemonSet"), podOf("web", "ReplicaSet"))
			planned := Result{Restarts: []string{diagnose.Kubelet}, KubeletKeepsPods: c.keepsPods}
			wantNamed(t, changing.checkEmptyDirs(t.Context(), planned), c.want)
		})
	}
}

func balancerOn(node string) corev1.Pod {
	pod := render.Balancer{}.Pod()
	pod.Name += "-" + node
	pod.Spec.NodeName = node
	return *pod
}

func TestBalancersAreTurnedOnOnlyOnceTheWorkersHaveThem(t *testing.T) {
	c, _ := changeCase{
		file:   clusterDocument + "controlPlaneEndpoint: " + config.BalancerEndpoint + "\n",
		others: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "w1"}}, {ObjectMeta: metav1.ObjectMeta{Name: "w2"}}},
	}.resolved(t)
	c.reader = apiWith(t, balancerOn("w1"))
	wantNamed(t, c.checkBalancers(t.Context()), "w2")
	c.reader = apiWith(t, balancerOn("w1"), balancerOn("w2"))
	wantNamed(t, c.checkBalancers(t.Context()), "")
}
