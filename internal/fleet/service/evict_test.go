package service

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

func dnsPod(name, node string, ready corev1.ConditionStatus) corev1.Pod {
	var pod corev1.Pod
	pod.Namespace, pod.Name, pod.UID = metav1.NamespaceSystem, name, types.UID(name)
	pod.Labels = map[string]string{dnsLabel: dnsApp, hashLabel: "5d78"}
	pod.OwnerReferences = replicaSet()
	pod.Spec.NodeName = node
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	return pod
}

func replicaSet() []metav1.OwnerReference {
	return []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}}
}

// podsAPI replaces each pod that its ReplicaSet loses with one on the node "spare".
type podsAPI struct {
	mu   sync.Mutex
	pods []corev1.Pod
	// starts says that a successor is ready once it has been listed a few times.
	starts bool
	lists  int
	// outage is set if no pod served after an eviction.
	outage bool
}

func (a *podsAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if evicted, is := strings.CutSuffix(r.URL.Path, "/eviction"); is {
		i := slices.IndexFunc(a.pods, func(pod corev1.Pod) bool { return pod.Name == path.Base(evicted) })
		if a.pods[i].OwnerReferences != nil {
			a.succeed(a.pods[i])
		}
		a.pods = slices.Delete(a.pods, i, i+1)
		a.outage = a.outage || !slices.ContainsFunc(a.pods, Serves)
		_, _ = w.Write([]byte("{}"))
		return
	}
	if path.Base(r.URL.Path) != "pods" {
		a.servePod(w, r)
		return
	}
	a.lists++
	node, ofNode := strings.CutPrefix(r.URL.Query().Get("fieldSelector"), "spec.nodeName=")
	var list corev1.PodList
	for _, pod := range a.pods {
		if a.starts && a.lists > 3 {
			pod.Status.Conditions[0].Status = corev1.ConditionTrue
		}
		if !ofNode || pod.Spec.NodeName == node {
			list.Items = append(list.Items, pod)
		}
	}
	_ = json.NewEncoder(w).Encode(list)
}

func (a *podsAPI) succeed(pod corev1.Pod) {
	a.pods = append(a.pods, dnsPod(pod.Name+"-next", "spare", corev1.ConditionFalse))
	a.lists = 0
}

// servePod reads or patches one pod, and then does what its ReplicaSet would.
func (a *podsAPI) servePod(w http.ResponseWriter, r *http.Request) {
	i := slices.IndexFunc(a.pods, func(pod corev1.Pod) bool { return pod.Name == path.Base(r.URL.Path) })
	if i < 0 {
		http.NotFound(w, r)
		return
	}
	if r.Method == http.MethodPatch {
		old, _ := json.Marshal(a.pods[i])
		patch, _ := io.ReadAll(r.Body)
		next, _ := jsonpatch.MergePatch(old, patch)
		a.pods[i] = corev1.Pod{}
		_ = json.Unmarshal(next, &a.pods[i])
		a.pods[i].OwnerReferences = replicaSet()
		if a.pods[i].Labels[hashLabel] == "" {
			a.pods[i].OwnerReferences = nil
			a.succeed(a.pods[i])
		}
	}
	_ = json.NewEncoder(w).Encode(a.pods[i])
}

func (a *podsAPI) client(t *testing.T) *kube.Client {
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestDNSAnswersThroughADrain(t *testing.T) {
	for name, c := range map[string]struct {
		// nodes has one for each pod. They are all drained at once.
		nodes, ignored string
		starts         bool
		stuck, outage  bool
	}{
		"both pods on one node":      {nodes: "w1 w1", starts: true},
		"two nodes at once":          {nodes: "w1 w2", starts: true},
		"no successor starts":        {nodes: "w1 w1", stuck: true},
		"and the operator allows it": {nodes: "w1 w1", ignored: dnsFinding, outage: true},
		"a single replica":           {nodes: "w1", starts: true},
		"that has nowhere to go":     {nodes: "w1", stuck: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := &podsAPI{starts: c.starts}
			for i, node := range strings.Fields(c.nodes) {
				cluster.pods = append(cluster.pods, dnsPod(strings.Repeat("a", i+1), node, corev1.ConditionTrue))
			}
			n := Node{API: cluster.client(t), Timeout: time.Minute, Ignored: strings.Fields(c.ignored), Note: func(string) {}, DNSTurn: new(sync.Mutex)}
			if c.stuck {
				n.Timeout = time.Second
			}
			var drains sync.WaitGroup
			for _, n.Name = range slices.Compact(strings.Fields(c.nodes)) {
				own := n
				drains.Go(func() {
					pods, err := own.mustLeave(t.Context())
					if err == nil {
						err = own.evict(t.Context(), pods)
					}
					if (err != nil) != c.stuck || err != nil && !strings.Contains(finding.From(err)[0].Remedy, dnsFinding) {
						t.Errorf("the drain of %s gave %v", own.Name, err)
					}
				})
			}
			drains.Wait()
			if cluster.outage != c.outage {
				t.Errorf("DNS was down: %t", cluster.outage)
			}
		})
	}
}

func TestADNSPodThatStaysGoesBackToItsReplicaSet(t *testing.T) {
	cluster := &podsAPI{pods: []corev1.Pod{dnsPod("a", "w1", corev1.ConditionTrue)}}
	n := Node{API: cluster.client(t), Name: "w1", DNSTurn: new(sync.Mutex)}
	n.evictKeepingDNS(t.Context(), cluster.pods[0])
	if found := n.CheckDrain(t.Context()); len(cluster.pods) != 2 || len(found) > 0 {
		t.Errorf("after a drain that was cut off, there are %d pods, and the next finds %v", len(cluster.pods), found)
	}
	if err := n.Uncordon(t.Context()); err != nil {
		t.Fatal(err)
	}
	if pod := cluster.pods[0]; pod.Labels[hashLabel] != "5d78" || isReleased(pod) {
		t.Errorf("it has %v and %v", pod.Labels, pod.Annotations)
	}
}

func TestEmptyDirDataStopsADrain(t *testing.T) {
	scratch := []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	cluster := &podsAPI{}
	for _, name := range []string{"cache", "agent", "ended", "leaving", "plain"} {
		pod := dnsPod(name, "w1", corev1.ConditionTrue)
		pod.Spec.Volumes = scratch
		switch name {
		case "agent":
			pod.OwnerReferences[0].Kind = "DaemonSet"
		case "ended":
			pod.Status.Phase = corev1.PodSucceeded
		case "leaving":
			pod.DeletionTimestamp = new(metav1.Now())
		case "plain":
			pod.Spec.Volumes = nil
		}
		cluster.pods = append(cluster.pods, pod)
	}
	n := Node{API: cluster.client(t), Name: "w1", Ignored: []string{"all"}}
	for _, err := range []error{n.CheckDrain(t.Context()).Err(), n.Drain(t.Context())} {
		if err == nil || !strings.HasSuffix(err.Error(), "emptyDir data of these pods: kube-system/cache") {
			t.Errorf("got %v", err)
		}
	}
	n.DeletesEmptyDirs = true
	if found := n.CheckDrain(t.Context()); len(found) > 0 {
		t.Errorf("with the file's leave: %v", found)
	}
}
