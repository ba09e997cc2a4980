package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/fleet/verify"
	"slipway/internal/kube"
	"slipway/internal/netprobe"
	"slipway/internal/node"
	"slipway/internal/node/pull"
	"slipway/internal/node/rehearsal"
)

// testNamespace matches the random name of the probe's namespace.
var testNamespace = regexp.MustCompile(netprobe.NamespacePrefix + `\w+`)

func (m *machine) podAddress() string { return fmt.Sprint("10.244.0.", m.number) }

// podsReach is whether a request and its answer get through.
func (m *machine) podsReach(other *machine) bool {
	return m.reaches(other) && other.reaches(m) && (m == other || !m.dropsPodTraffic && !other.dropsPodTraffic)
}

// serveTestPods plays the kubelets and the namespace controller for the probe. It gives the code 0 for any other request.
func (w *world) serveTestPods(server *machine, request *http.Request) (code int, answer []byte) {
	at := request.URL.Path
	namespace := testNamespace.FindString(at)
	switch {
	case namespace == "":
		return 0, nil
	case request.Method == http.MethodDelete:
		w.write(server, func(d *dataset) {
			for stored := range d.objects {
				if strings.Contains(stored, namespace) {
					d.delete(stored)
				}
			}
		})
		return http.StatusOK, []byte("{}")
	case request.Method != http.MethodGet:
		return 0, nil
	case kube.Path(at) == kube.Pods.In(namespace):
		return http.StatusOK, must(json.Marshal(corev1.PodList{Items: w.testPods(server.view(), at)}))
	case path.Base(at) == "log" || path.Base(at) == "exec":
		if !server.view().has(path.Dir(at)) || !server.reaches(w.named(server.view().pod(path.Dir(at)).Spec.NodeName)) {
			return http.StatusInternalServerError, nil
		}
		return http.StatusOK, []byte(netprobe.Greeting)
	}
	return 0, nil
}

func (d *dataset) pod(at string) (pod corev1.Pod) {
	_ = json.Unmarshal(d.objects[at].json, &pod) // the probe has sent it
	return pod
}

func (w *world) testPods(d *dataset, collection string) (pods []corev1.Pod) {
	for _, at := range slices.Sorted(maps.Keys(d.objects)) {
		if path.Dir(at) == collection {
			pod := d.pod(at)
			pod.Status = w.statusOf(d, pod)
			pods = append(pods, pod)
		}
	}
	return pods
}

func (w *world) statusOf(d *dataset, pod corev1.Pod) corev1.PodStatus {
	m := w.named(pod.Spec.NodeName)
	inState := func(state corev1.ContainerState) corev1.PodStatus {
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: state}}}
	}
	switch {
	case !m.hasKubeletConf || w.serverFor(m) == nil:
		return corev1.PodStatus{Phase: corev1.PodPending}
	case m.lacksProbeImage:
		return inState(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}})
	case pod.Labels[kube.LabelTestPod] == "server":
		return corev1.PodStatus{Phase: corev1.PodRunning, PodIP: m.podAddress(), PodIPs: m.testPodIPs(d)}
	}
	var report string
	for _, peer := range w.machines {
		denied := pod.Labels[kube.LabelTestPod] == netprobe.DeniedRole
		switch {
		case !slices.Contains(pod.Spec.Containers[0].Command, peer.podAddress()):
		case denied && m.podsReach(peer) && peer.lets(d):
			report += "open " + peer.podAddress() + "\n"
		case !denied && !m.podsReach(peer):
			report += "pod " + peer.podAddress() + "\n"
		}
	}
	return inState(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: report + "done\n"}})
}

func (t *task) tryBackup() (rehearsal.Result, error) {
	if _, err := t.archive(true); err != nil {
		return rehearsal.Result{}, err
	}
	return rehearsal.Result{}, t.needImages(t.m.programs)
}

func (t *task) tryPulls(images []string) []pull.Trial {
	return slices.Repeat([]pull.Trial{{Outcome: pull.Pulled}}, len(images))
}

func (t *task) borrowImages(borrows bool) error {
	if err := t.open(node.NoJournal, condition.Prepare); err != nil {
		return err
	}
	return t.run(t.does(func() { t.m.borrowsImages = borrows }))
}

// cutOffPods names a listed node whose pods reach no others, and that a proof could have found. It is "" if there is none.
func (w *world) cutOffPods(f file) string {
	for _, name := range f.nodes() {
		m := w.named(name)
		if m.dropsPodTraffic && !m.lacksProbeImage && len(f.nodes()) > 1 && w.newest().data.statuses[name].ready {
			return name
		}
	}
	return ""
}

// untrueOfApplysProof passes over a node whose note a restore or a recovery may have taken away.
func (o *operator) untrueOfApplysProof() string {
	if name := o.w.cutOffPods(o.file); name != "" && o.calm() && o.w.newest().data.restoredFrom == 0 {
		return "the pods of " + name + " reach no others"
	}
	if name := o.w.unenforcedOn(o.file); name != "" && o.calm() && o.w.newest().data.restoredFrom == 0 {
		return name + " enforces no NetworkPolicy"
	}
	return ""
}

// verifyReport makes an error of the checks that have failed, as the exit status does.
func verifyReport(result verify.Result, err error) (report, error) {
	var found finding.List
	for _, check := range result.Checks {
		found = append(found, check.Findings...)
	}
	if err == nil && !result.Passed {
		found = append(found, finding.Errorf("", "a check has failed").Next("see `slipway doctor`"))
		return report{}, found
	}
	return report{}, err
}

func (o *operator) untrueOfVerify(s *session) string {
	if name := o.w.cutOffPods(o.file); name != "" {
		return "the pods of " + name + " reach no others"
	}
	if name := o.w.unenforcedOn(o.file); name != "" {
		return name + " enforces no NetworkPolicy"
	}
	if s.fault.Kind != "" { // a fault at the very end may keep it from clearing up, of which it warns
		return ""
	}
	for at := range o.w.newest().data.objects {
		if testNamespace.MatchString(at) {
			return "it has left objects of a test in the cluster"
		}
	}
	for _, name := range o.file.present() {
		if o.w.named(name).borrowsImages {
			return fmt.Sprintf("%s has not returned the test's images", name)
		}
	}
	return ""
}
