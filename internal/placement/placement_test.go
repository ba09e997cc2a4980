package placement

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"slipway/internal/finding"
)

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func node(name string, labels map[string]string, taints ...string) corev1.Node {
	n := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux"}}}
	for key, value := range labels {
		n.Labels[key] = value
	}
	for _, key := range taints {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	return n
}

func today() []corev1.Node {
	return []corev1.Node{node("cp1", map[string]string{controlPlane: ""}, controlPlane), node("w1", nil, corev1.TaintNodeNotReady)}
}

func yearsAgo() []corev1.Node {
	return []corev1.Node{node("cp1", map[string]string{controlPlane: "", master: ""}, master), node("w1", nil)}
}

func workloadsIn(t failer, manifest string) []Workload {
	t.Helper()
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(manifest), &object.Object); err != nil {
		t.Fatalf("%v", err)
	}
	workloads, err := In(&object)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return workloads
}

func templated(apiVersion, kind, spec string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: addon, namespace: ops}, spec: {template: {spec: %s}}}", apiVersion, kind, spec)
}

// applyRemedy applies the patch in a finding's command to a manifest.
func applyRemedy(t failer, manifest string, f finding.Finding) string {
	t.Helper()
	_, quoted, _ := strings.Cut(f.Remedy, " --type=merge -p ")
	object, err := yaml.ToJSON([]byte("---\n" + manifest))
	if err == nil {
		object, err = jsonpatch.MergePatch(object, []byte(strings.Trim(quoted, "'")))
	}
	if err != nil {
		t.Fatalf("%s: %v", f.Remedy, err)
	}
	return string(object)
}

const (
	addon    = `{containers: [], nodeSelector: {node-role.kubernetes.io/master: "", node-role.kubernetes.io/control-plane: ""}, tolerations: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]}`
	required = `{affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}}, tolerations: [{operator: Exists}]}`
)

func TestFindingsAndTheirPatches(t *testing.T) {
	for name, c := range map[string]struct {
		nodes         []corev1.Node
		kind, spec    string
		want, because string
	}{
		"the add-on on a new cluster": {today(), "Deployment", addon, "fits no node", "cp1: no label node-role.kubernetes.io/master=; the taint node-role.kubernetes.io/control-plane:NoSchedule"},
		"the add-on on an old one":    {yearsAgo(), "Deployment", addon, "will fit no node", "but not node-role.kubernetes.io/control-plane"},
		"the add-on with no cluster":  {nil, "Deployment", addon, "relies on", "its nodeSelector uses node-role.kubernetes.io/master"},
		"beta os":                     {today(), "DaemonSet", `{nodeSelector: {beta.kubernetes.io/os: linux}}`, "will fit no node", "now kubernetes.io/os"},
		"unknown label":               {today(), "StatefulSet", `{nodeSelector: {disk: ssd}}`, "fits no node", "w1: no label disk=ssd"},
		"old toleration alone":        {today(), "Deployment", `{tolerations: [{key: node-role.kubernetes.io/master, operator: Exists}]}`, "relies on", "tolerates"},
		"lone tainted node":           {today()[:1], "Deployment", `{}`, "fits no node", "is not tolerated"},
		"node that is gone":           {today(), "Deployment", `{nodeName: w9}`, "fits no node", "nodeName is w9"},
		"keeps off masters": {today(), "Deployment", fmt.Sprintf(required, `{matchExpressions: [{key: node-role.kubernetes.io/master, operator: DoesNotExist}]}`),
			"relies on", "required node affinity"},
		"unmet affinity": {today(), "Deployment", fmt.Sprintf(required, `{matchExpressions: [{key: zone, operator: In, values: [a]}, {key: kubernetes.io/os, operator: Exists}]}`),
			"fits no node", `cp1, w1: the affinity zone In ["a"] is not met`},
		"old zone in anti-affinity": {today(), "Deployment",
			`{affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: failure-domain.beta.kubernetes.io/zone}]}}}`, "relies on", "topology.kubernetes.io/zone"},
		"spread over a missing label": {today(), "Deployment", `{topologySpreadConstraints: [{topologyKey: rack, whenUnsatisfiable: DoNotSchedule, maxSkew: 1}]}`, "fits no node", "rack"},

		"plain, beside a node that is not ready": {nodes: today(), kind: "Deployment", spec: `{}`},
		"both tolerations": {nodes: today(), kind: "Deployment",
			spec: `{tolerations: [{key: node-role.kubernetes.io/master}, {key: node-role.kubernetes.io/control-plane}]}`},
		"either label": {nodes: yearsAgo(), kind: "Deployment", spec: fmt.Sprintf(required,
			`{matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]}, {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}`)},
		"a DaemonSet for another OS": {nodes: today(), kind: "DaemonSet", spec: `{nodeSelector: {kubernetes.io/os: windows}}`},
	} {
		t.Run(name, func(t *testing.T) {
			manifest := templated("apps/v1", c.kind, c.spec)
			found := Check(c.nodes, workloadsIn(t, manifest))
			if c.want == "" {
				if found != nil {
					t.Fatalf("found %v", found)
				}
				return
			}
			if len(found) != 1 || found[0].Severity != finding.Warning || !strings.Contains(found[0].Summary, c.want) || !strings.Contains(found.Error(), c.because) {
				t.Fatalf("found %v, want a warning with %q and %q", found, c.want, c.because)
			}
			if left := Check(c.nodes, workloadsIn(t, applyRemedy(t, manifest, found[0]))); left != nil {
				t.Errorf("after %s: %v", found[0].Remedy, left)
			}
		})
	}
}

func TestTheAddOnStaysOnTheControlPlane(t *testing.T) {
	const want = `kubectl patch deployment addon -n ops --type=merge -p '{"spec":{"template":{"spec":{"nodeSelector":{"node-role.kubernetes.io/master":null},` +
		`"tolerations":[{"effect":"NoSchedule","key":"node-role.kubernetes.io/master"},{"effect":"NoSchedule","key":"node-role.kubernetes.io/control-plane","operator":"Exists"}]}}}}'`
	if got := Check(today(), workloadsIn(t, templated("apps/v1", "Deployment", addon)))[0].Remedy; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEveryKind(t *testing.T) {
	pod := func(metadata, spec, status string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: p, " + metadata + "}, spec: " + spec + ", status: {" + status + "}}"
	}
	for manifest, remedy := range map[string]string{
		templated("v1", "ReplicationController", addon):                                                 "kubectl patch replicationcontroller addon",
		templated("apps/v1", "ReplicaSet", addon):                                                       "kubectl patch replicaset addon",
		templated("batch/v1", "Job", addon):                                                             "kubectl patch --local",
		templated("argoproj.io/v1alpha1", "Rollout", addon):                                             "kubectl patch rollout.argoproj.io addon",
		pod("", addon, ""):                                                                              "kubectl patch --local",
		pod("", `{nodeSelector: {node-role.kubernetes.io/control-plane: ""}}`, ""):                      "kubectl patch pod p --type",
		pod("ownerReferences: [{apiVersion: x.io/v1, kind: Db, name: d, controller: true}]", addon, ""): "its owner, Db d",
		"{apiVersion: batch/v1, kind: CronJob, metadata: {name: \"it's\"}, spec: {jobTemplate: {spec: {template: {spec: " + addon + "}}}}}": `kubectl patch cronjob 'it'\''s'`,

		pod("ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: r, controller: true}]", addon, ""):                                "",
		pod("annotations: {kubernetes.io/config.mirror: x}", addon, ""):                                                                        "",
		pod("", addon, "phase: Succeeded"):                                                                                                     "",
		"{apiVersion: batch/v1, kind: Job, spec: {template: {spec: " + addon + "}}, status: {conditions: [{type: Complete, status: 'True'}]}}": "",
		"{apiVersion: v1, kind: Service, spec: {selector: {a: b}}}":                                                                            "",
	} {
		found := Check(today(), workloadsIn(t, manifest))
		if remedy == "" && found == nil {
			continue
		}
		if remedy == "" || len(found) != 1 || !strings.Contains(found[0].Remedy, remedy) {
			t.Errorf("%s: found %#v, want the remedy %q", manifest, found, remedy)
		} else if left := Check(today(), workloadsIn(t, applyRemedy(t, manifest, found[0]))); left != nil {
			t.Errorf("%s: after its patch: %v", manifest, left)
		}
	}
}

// schedulable asks the scheduler's own helpers, and nothing of this package's.
func schedulable(spec corev1.PodSpec, node *corev1.Node) bool {
	matched, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec}).Match(node)
	_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, spec.Tolerations, nil, true)
	return matched && !repelled
}

func TestAnyPatchMakesItsWorkloadFit(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	key := rapid.SampledFrom([]string{master, controlPlane, "beta.kubernetes.io/os", "kubernetes.io/os", "failure-domain.beta.kubernetes.io/zone", "disk"})
	value := rapid.SampledFrom([]string{"", "linux", "true"})
	labels := rapid.MapOfN(key, value, 0, 3)
	taint := rapid.SampledFrom([]string{master, controlPlane, "gpu"})
	requirement := rapid.Custom(func(t *rapid.T) corev1.NodeSelectorRequirement {
		r := corev1.NodeSelectorRequirement{Key: key.Draw(t, "key"), Operator: rapid.SampledFrom([]corev1.NodeSelectorOperator{"In", "NotIn", "Exists", "DoesNotExist", "Bad"}).Draw(t, "operator")}
		if strings.HasSuffix(string(r.Operator), "In") {
			r.Values = []string{value.Draw(t, "value")}
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		var nodes []corev1.Node
		for i := range rapid.IntRange(1, 3).Draw(t, "nodes") {
			nodes = append(nodes, node(fmt.Sprint("n", i), labels.Draw(t, "labels"), rapid.SliceOfN(taint, 0, 2).Draw(t, "taints")...))
		}
		spec := corev1.PodSpec{NodeSelector: labels.Draw(t, "selector")}
		for _, key := range rapid.SliceOfN(taint, 0, 2).Draw(t, "tolerations") {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
		}
		var terms []corev1.NodeSelectorTerm
		for _, all := range rapid.SliceOfN(rapid.SliceOfN(requirement, 0, 3), 0, 2).Draw(t, "terms") {
			terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: all})
		}
		if terms != nil {
			spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}}
		}
		fits := func(spec corev1.PodSpec) (now, afterwards bool) {
			for i := range nodes {
				now, afterwards = now || schedulable(spec, &nodes[i]), afterwards || schedulable(spec, later(&nodes[i]))
			}
			return now, afterwards
		}
		encoded, _ := json.Marshal(spec)
		manifest := templated("apps/v1", "Deployment", string(encoded))
		found := Check(nodes, workloadsIn(t, manifest))
		now, afterwards := fits(spec)
		if saysNone := found != nil && found[0].Name == NoNode; saysNone == now || found == nil && !afterwards {
			t.Fatalf("fits now %v, later %v, but found %v", now, afterwards, found)
		}
		if found == nil {
			return
		}
		patched := workloadsIn(t, applyRemedy(t, manifest, found[0]))
		if now, afterwards = fits(patched[0].Spec); !now || !afterwards || Check(nodes, patched) != nil {
			t.Fatalf("after %s: fits now %v, later %v, found %v", found[0].Remedy, now, afterwards, Check(nodes, patched))
		}
	})
}
