//go:build e2e && linux

package differential

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/kube"
)

func deployment(name, spec, container string) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, namespace: NS}
spec:
  %[2]s
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers: [{name: main, image: "example.com/a:1", %[3]s}]
`, name, spec, container)
}

// object is a document of a kind such as "v1 Secret".
func object(kind, name, fields string) string {
	version, kind, _ := strings.Cut(kind, " ")
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: NS}, %s}\n", version, kind, name, fields)
}

const (
	twoPorts = "ports: [{name: web, containerPort: 8080}, {name: metrics, containerPort: 8080}], "
	things   = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.NS.example.com}
spec:
  group: NS.example.com
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}, tags: {type: array, items: {type: string}}, status: {type: string}}}}
status: {acceptedNames: {kind: "", plural: ""}, conditions: [], storedVersions: []}
`
)

// edits are the texts that a file has, one after another. The word "stale", or a UDP port, marks what must be gone in the end.
type edits struct {
	name  string
	texts []string
	// installs is a kubectl command that puts the first text in place instead of slipway, and meddles one that runs before the last.
	installs, meddles string
	// kubectlErrs is why kubectl is no example here. ends is then what the objects must hold.
	kubectlErrs string
	ends        []string
	warns       string
}

func manifestEdits() []edits {
	web := func(container string) string { return deployment("web", "replicas: 0", container) }
	pod := func(label string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: NS, labels: {" + label + ": a}}, " +
			"spec: {containers: [{name: a, image: a, env: [{name: A, value: a}, {name: A, value: b}], volumeMounts: [{name: own, mountPath: /own}]}], volumes: [{name: own}]}}"
	}
	var (
		before    = web("env: [{name: MODE, value: a}, {name: OLD, value: stale}], livenessProbe: {httpGet: {path: /stale, port: 80}}")
		after     = web("env: [{name: MODE, value: a}]")
		protocols = web("ports: [{containerPort: 53}, {name: stale, containerPort: 53, protocol: UDP}]")
		keys      = []string{object("v1 Secret", "a", "stringData: {user: a, stale: b}"), object("v1 Secret", "a", "stringData: {user: a}")}
	)
	return []edits{
		{name: "a field leaves", texts: []string{before, after}},
		{name: "a field leaves what kubectl applied", installs: "apply", texts: []string{before, before, after}},
		{name: "a field leaves as slipway takes over", installs: "apply", texts: []string{before, after}},
		{name: "a field leaves what kubectl created", installs: "create", texts: []string{before, before, after}},
		{
			name: "a field leaves what kubectl applied on the server", installs: "apply --server-side", texts: []string{before, after},
			kubectlErrs: "its two ways to apply do not share a record", ends: []string{"MODE"},
		},
		{
			name: "one of two protocols leaves", installs: "create", kubectlErrs: "it tells ports apart only by number", ends: []string{"TCP"},
			texts: []string{protocols, protocols, web("ports: [{containerPort: 53}]")},
		},
		{name: "keys that kubectl created stay", installs: "create", texts: []string{
			object("v1 ConfigMap", "a", "data: {theirs: a}"), object("v1 ConfigMap", "a", "data: {stale: a}"), object("v1 ConfigMap", "a", "data: {ours: a}"),
		}},
		{name: "what others added stays", meddles: "-n NS set env deployment/web THEIRS=a", texts: []string{before, after}},
		{name: "a value becomes a reference", installs: "apply", texts: []string{
			web("env: [{name: A, value: stale}]"), web("env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"),
		}},
		{name: "a default no longer fits", texts: []string{after, deployment("web", "replicas: 0\n  strategy: {type: Recreate}", "")}},
		{name: "two ports of one number", meddles: "-n NS set env deployment/web THEIRS=a", texts: []string{
			web(twoPorts + "env: [{name: MODE, value: a}, {name: OLD, value: stale}], livenessProbe: {httpGet: {path: /stale, port: 80}}"),
			web(twoPorts + "env: [{name: MODE, value: a}]"),
		}},
		{name: "two ports of one number from kubectl", installs: "apply", texts: []string{web(twoPorts + "args: [stale]"), web(twoPorts)}},
		{
			name: "repeats come and go", kubectlErrs: "it patches the wrong one of two", ends: []string{"kept"},
			texts: []string{
				before, web("env: [{name: A, value: kept}, {name: A, value: b}]"), web("env: [{name: A, value: kept}, {name: A, value: stale}]"),
				web("env: [{name: A, value: kept}]"),
			},
		},
		{
			name: "the second of two changes", kubectlErrs: "it patches the wrong one of two", ends: []string{`"web"`, `"metrics"`},
			texts: []string{web(strings.Replace(twoPorts, "metrics", "stale", 1)), web(twoPorts)},
		},
		{
			name: "a pod with repeats", kubectlErrs: "each pod's token has a random name", ends: []string{"kube-api-access", "fresh"},
			texts: []string{pod("stale"), pod("fresh")},
		},
		{name: "a key leaves stringData", texts: keys, kubectlErrs: "it leaves the key", ends: []string{"user"}},
		{name: "a key leaves kubectl's stringData", installs: "apply", texts: keys, kubectlErrs: "it leaves the key", ends: []string{"user"}},
		{name: "stringData wins over data", texts: []string{object("v1 Secret", "a", "data: {a: YQ==, b: YQ==}, stringData: {b: b}")}},
		{name: "an object twice", warns: "twice", texts: []string{
			object("v1 ConfigMap", "a", "data: {colour: stale}") + object("v1 ConfigMap", "a", "data: {colour: green}"),
		}},
		{name: "an object of no namespace twice", warns: "twice", texts: []string{
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS, labels: {stale: a}}}\n" +
				object("rbac.authorization.k8s.io/v1 ClusterRole", "NS", "rules: []"),
		}},
		{name: "objects of JSON in a row", texts: []string{
			`{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a", "namespace": "NS"}}
			{"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "b", "namespace": "NS"}, "data": {"a": "b"}}]}`,
		}},
		{name: "another cluster's export", texts: []string{
			`{apiVersion: v1, kind: ConfigMap, data: {a: b}, metadata: {name: a, namespace: NS, creationTimestamp: "2026-03-01T10:00:00Z",
  resourceVersion: "48213", uid: 11111111-2222-4333-8444-555555555555}}`,
		}},
		{name: "empty lists and nulls", texts: []string{
			web("env: [], resources: null, args: null") +
				object("networking.k8s.io/v1 NetworkPolicy", "a", "spec: {podSelector: {}, ingress: [], egress: [{to: []}]}") +
				object("rbac.authorization.k8s.io/v1 Role", "a", "rules: []") +
				object("v1 ResourceQuota", "a", "spec: {hard: {cpu: 0.5, memory: 1024Mi}}"),
		}},
		{
			name: "a custom kind with nulls and a status", kubectlErrs: "it needs two runs", ends: []string{"fresh"},
			texts: []string{
				object("NS.example.com/v1 Thing", "a", "size: 1, tags: null, status: stale") + things,
				object("NS.example.com/v1 Thing", "a", "size: 1, tags: null, status: fresh") + things,
			},
		},
	}
}

// compare gives each tool a namespace, and the texts in turn.
func (e edits) compare(t *testing.T, c *cluster) {
	own := c.newSpace(t)
	var warned string
	got := e.play(own, func(text string) {
		_, warned = own.apply(text)
	})
	wantText(t, got, e.ends...)
	if strings.Contains(got, "stale") || strings.Contains(got, "UDP") {
		t.Errorf("what left the manifest is still there:\n%s", got)
	}
	if !strings.Contains(warned, e.warns) || e.warns == "" && warned != "" {
		t.Errorf("it warns %q, want %q", warned, e.warns)
	}
	if e.kubectlErrs != "" {
		return
	}
	other := c.newSpace(t)
	want := e.play(other, func(text string) {
		other.write(text)
		other.run("apply -f FILE")
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-kubectl +slipway:\n%s", diff)
	}
}

// play returns the objects that the last text names, without what differs from one namespace or tool to the next.
func (e edits) play(s space, apply func(text string)) string {
	for i, text := range e.texts {
		if i == len(e.texts)-1 && e.meddles != "" {
			s.run(e.meddles)
		}
		if i == 0 && e.installs != "" {
			s.write(text)
			s.run(e.installs + " -f FILE")
			continue
		}
		apply(text)
	}
	var stored unstructured.UnstructuredList
	content := strings.ReplaceAll(s.run("get -f FILE -o json"), s.name, "NS")
	must(s.t, stored.UnmarshalJSON([]byte(content)))
	if stored.GetKind() != "List" {
		stored.Items = []unstructured.Unstructured{{Object: stored.Object}}
	}
	for _, item := range stored.Items {
		if item.GetKind() != "Thing" {
			delete(item.Object, "status")
		}
		for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "annotations"} {
			unstructured.RemoveNestedField(item.Object, "metadata", field)
		}
	}
	text, err := json.MarshalIndent(stored.Items, "", " ")
	must(s.t, err)
	return string(text)
}

func testExports(t *testing.T, c *cluster) {
	s := c.newSpace(t)
	s.write(deployment("web", "replicas: 0", "") + object("v1 Service", "web", "spec: {ports: [{port: 80}]}"))
	s.run("apply -f FILE")
	s.await(kube.Deployments, "web", "observedGeneration")
	exported := s.run("get -f FILE -o yaml --show-managed-fields")
	if planned, _ := s.apply(exported); planned != "take over the Deployment NS/web; take over the Service NS/web" {
		t.Errorf("the plan is %q", planned)
	}
	if live := s.run("get -f FILE -o yaml"); strings.Contains(live, corev1.LastAppliedConfigAnnotation) {
		t.Errorf("kubectl's copy of the manifest stays:\n%s", live)
	}
	s.apply(strings.ReplaceAll(exported, "example.com/a:1", "example.com/a:2"))
	s.await(kube.Deployments, "web", `"deployment.kubernetes.io/revision":"2"`)
	s.wantSettled()
}

// Taking an object over removes the defaults that kubectl owned. The server must put the same ones back.
func testTakingOver(t *testing.T, c *cluster) {
	const (
		pod      = "template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a, readinessProbe: {tcpSocket: {port: 1}}}]}}"
		selector = "selector: {matchLabels: {app: a}}, "
		claim    = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	)
	text := deployment("web", "", "") + things +
		object("apps/v1 DaemonSet", "a", "spec: {"+selector+pod+"}") +
		object("apps/v1 StatefulSet", "a", "spec: {replicas: 0, "+selector+pod+", volumeClaimTemplates: [{metadata: {name: a}, "+claim+"}]}") +
		object("batch/v1 Job", "a", "spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}") +
		object("policy/v1 PodDisruptionBudget", "a", "spec: {"+selector+"minAvailable: 1}") +
		object("v1 Pod", "a", "spec: {containers: [{name: a, image: a}]}") +
		object("v1 PersistentVolumeClaim", "a", claim) +
		object("v1 Service", "a", "spec: {type: LoadBalancer, ports: [{port: 80}]}")
	s := c.newSpace(t)
	s.write(text)
	s.run("apply -f FILE")
	const specs = "get -f FILE -o jsonpath={.items[*].spec}"
	before := s.run(specs)
	s.apply(text)
	wantText(t, before, "nodePort", "restartPolicy")
	if diff := cmp.Diff(before, s.run(specs)); diff != "" {
		t.Errorf("-before +after:\n%s", diff)
	}
}

func testOrder(t *testing.T, c *cluster) {
	s := c.newSpace(t)
	s.apply(object("v1 Pod", "a", "spec: {serviceAccountName: a, priorityClassName: NS, containers: [{name: a, image: a}]}") +
		object("v1 ServiceAccount", "a", "") + object("scheduling.k8s.io/v1 PriorityClass", "NS", "value: 1"))
	s.await(kube.Pods, "a", `"priority":1`)

	// The test stands in for an operator, which defines its kind once it runs.
	s.write(object("NS.example.com/v1 Thing", "a", "size: 1") + deployment("operator", "replicas: 0", ""))
	_, found := s.plan()
	must(t, found.Err())
	manifests := s.read()
	must(t, manifests.Apply(t.Context(), s.api, func(done string) {
		if strings.Contains(done, "operator") {
			s.write(things)
			s.run("apply -f FILE")
		}
	}))
	wantText(t, s.run("-n NS get things.NS.example.com -o name"), "/a")
}

func testControllersFields(t *testing.T, c *cluster) {
	const role = "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, %s}\n"
	s := c.newSpace(t)
	s.apply(fmt.Sprintf(role, "metadata: {name: NS}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: NS}}]}, rules: []") +
		fmt.Sprintf(role, `metadata: {name: NS-pods, labels: {part-of: NS}}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`) +
		object("admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration", "NS", `webhooks: [{name: a.example.com, sideEffects: None,
  admissionReviewVersions: [v1], clientConfig: {caBundle: Cg==, service: {name: a, namespace: NS}}}]`) +
		deployment("scaled", "replicas: 1", "") + deployment("fixed", "replicas: 1", "") +
		object("autoscaling/v1 HorizontalPodAutoscaler", "a", "spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled}}"))
	s.awaitAt(kube.Path("/apis/rbac.authorization.k8s.io/v1/clusterroles").Named(s.name), "pods")
	hooks := kube.Path("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations").Named(s.name)
	must(t, s.api.Patch(t.Context(), hooks+"?fieldManager=injector", types.JSONPatchType,
		[]byte(`[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]`)))
	s.run("-n NS scale --replicas=2 deployment/scaled deployment/fixed")
	if planned, _ := s.plan(); planned != "change the Deployment NS/fixed" {
		t.Errorf("the plan is %q", planned)
	}
}

// An earlier slipway sent stringData as it stood.
func testEarlierSecret(t *testing.T, c *cluster) {
	s := c.newSpace(t)
	s.write(object("v1 Secret", "a", "stringData: {user: a, stale: b}"))
	s.run("apply --server-side --field-manager=slipway -f FILE")
	if planned, _ := s.apply(object("v1 Secret", "a", "stringData: {user: a}")); planned != "change the Secret NS/a" {
		t.Errorf("the plan is %q", planned)
	}
	if data := s.run("get -f FILE -o jsonpath={.data}"); data != `{"user":"YQ=="}` {
		t.Errorf("the Secret has %s", data)
	}
}

func testRefusals(t *testing.T, c *cluster) {
	s := c.newSpace(t)
	s.apply(deployment("web", "replicas: 0", ""))
	for text, cause := range map[string]string{
		deployment("web", "replicas: 0", "imagee: a"):                                                  `unknown field "spec.template.spec.containers[0].imagee"`,
		deployment("new", "replicas: 0", twoPorts+"imagee: a"):                                         "unknown field",
		strings.ReplaceAll(deployment("web", "replicas: 0", ""), "app: web", "app: other"):             "immutable",
		object("v1 Secret", "a", "stringData: {pin: 20260301}"):                                        "cannot unmarshal number",
		object("v1 Pod", "a", "spec: {serviceAccountName: nobody, containers: [{name: a, image: a}]}"): `"nobody" not found`,
		object("apps/v1 Deploymnet", "a", ""):                                                          "no such kind",
	} {
		s.write(object("v1 ServiceAccount", "unrelated", "") + text)
		_, found := s.plan()
		if found.Err() == nil || !strings.Contains(found.Error(), cause) || strings.Contains(found.Error(), "20260301") {
			t.Errorf("got %q, want %q", found.Error(), cause)
		}
		if _, err := s.tryKubectl("apply --dry-run=server -f FILE"); err == nil {
			t.Errorf("kubectl takes %s", text)
		}
	}
}
