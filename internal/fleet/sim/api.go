package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/kube"
	"slipway/internal/render"
)

// object is JSON with its resourceVersion in it.
type object struct {
	json     []byte
	version  string
	cordoned bool
	// podRange is a Node's.
	podRange string
}

// nodeStatus is what a kubelet last reported.
type nodeStatus struct {
	ready                    bool
	address, kubelet, bootID string
}

const (
	clusterInfoPath = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	secretsPath     = "/api/v1/namespaces/kube-system/secrets/"
	replicaSetPath  = "/apis/apps/v1/namespaces/default/replicasets/app"
	evictionPath    = "/api/v1/namespaces/default/pods/app/eviction"
)

func nodePath(name string) string { return string(kube.Nodes) + "/" + name }

func (d *dataset) has(at string) bool { return d.objects[at].json != nil }

func (d *dataset) hasNode(name string) bool {
	_, exists := d.statuses[name]
	return exists
}

func (d *dataset) cordoned(name string) bool { return d.objects[nodePath(name)].cordoned }

// patch merges JSON into an object, which need not exist.
func (d *dataset) patch(at string, patch []byte) {
	merged := patch
	if d.has(at) {
		merged = must(jsonpatch.MergePatch(d.objects[at].json, patch))
	}
	merged = must(jsonpatch.MergePatch(merged, fmt.Appendf(nil, `{"metadata":{"name":%q,"resourceVersion":"%d"}}`, path.Base(at), d.index)))
	d.objects = maps.Clone(d.objects)
	patched := object{json: merged, version: strconv.Itoa(d.index), cordoned: bytes.Contains(merged, []byte(`"unschedulable":true`))}
	if at == nodePath(path.Base(at)) {
		patched.podRange = podRangeIn(merged)
	}
	d.objects[at] = patched
}

func (d *dataset) delete(at string) {
	d.objects = maps.Clone(d.objects)
	delete(d.objects, at)
	if at == nodePath(path.Base(at)) {
		d.statuses = maps.Clone(d.statuses)
		delete(d.statuses, path.Base(at))
	}
	if at == secretsPath+render.UploadedCertsName {
		d.uploaded = nil
	}
}

func (d *dataset) addNode(name string) {
	d.patch(nodePath(name), []byte(`{"apiVersion":"v1","kind":"Node"}`))
	d.setStatus(name, nodeStatus{})
}

func (d *dataset) markControlPlane(name string) {
	d.patch(nodePath(name), fmt.Appendf(nil, `{"metadata":{"labels":{%q:""}}}`, render.LabelControlPlane))
}

func (d *dataset) clusterInfo() corev1.ConfigMap {
	var info corev1.ConfigMap
	_ = json.Unmarshal(d.objects[clusterInfoPath].json, &info) // a missing one publishes nothing
	return info
}

// read gives nil for an object that does not exist.
func (d *dataset) read(at string) []byte {
	configMap := func(key, value string) []byte {
		return fmt.Appendf(nil, `{"metadata":{"name":%q},"data":{%q:%s}}`, path.Base(at), key, must(json.Marshal(value)))
	}
	switch kube.Path(at) {
	case kube.ConfigMaps.System().Named(render.KubeadmConfigName):
		return configMap(render.KubeadmConfigKey, d.stored.Cluster)
	case kube.ConfigMaps.System().Named(render.KubeletConfigName):
		return configMap(render.KubeletConfigKey, d.stored.Kubelet)
	case kube.ConfigMaps.System().Named(render.SlipwayConfigName):
		return configMap(render.SlipwayConfigKey, d.stored.Settings)
	case kube.ConfigMaps.System().Named(render.KubeProxyName):
		return configMap(render.KubeProxyConfigKey, d.stored.KubeProxy)
	case kube.Namespaces.Named(metav1.NamespaceSystem):
		return fmt.Appendf(nil, `{"metadata":{"uid":%q}}`, d.uid)
	case replicaSetPath:
		available := 0
		if d.statuses[d.podOn].ready {
			available = 1
		}
		return fmt.Appendf(nil, `{"spec":{"replicas":1},"status":{"availableReplicas":%d}}`, available)
	}
	content := d.objects[at].json
	if content == nil || at != nodePath(path.Base(at)) {
		return content
	}
	status, ready := d.statuses[path.Base(at)], corev1.ConditionUnknown
	if status.ready {
		ready = corev1.ConditionTrue
	}
	return fmt.Appendf(slices.Clone(content[:len(content)-1]),
		`,"status":{"conditions":[{"type":"Ready","status":%q,"message":"the kubelet's last word"}],`+
			`"addresses":[{"type":"InternalIP","address":%q}],"nodeInfo":{"kubeletVersion":%q,"bootID":%q}}}`,
		ready, status.address, status.kubelet, status.bootID)
}

// list knows the selectors that a fleet uses.
func (d *dataset) list(collection, selector string) []byte {
	field, value, _ := strings.Cut(selector, "=")
	var items [][]byte
	for _, at := range slices.Sorted(maps.Keys(d.objects)) {
		switch {
		case path.Dir(at) != collection:
		case field == "metadata.name" && path.Base(at) != value:
		case field == "type" && !bytes.Contains(d.objects[at].json, fmt.Appendf(nil, `"type":%q`, value)):
		default:
			items = append(items, d.read(at))
		}
	}
	if kube.Path(collection) == kube.Pods && d.podOn != "" && (field != "spec.nodeName" || value == d.podOn) {
		items = append(items, fmt.Appendf(nil, `{"metadata":{"namespace":"default","name":"app","uid":"%d","ownerReferences":`+
			`[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"app","uid":"app","controller":true}]},`+
			`"spec":{"nodeName":%q},"status":{"phase":"Running"}}`, d.podUID, d.podOn))
	}
	return fmt.Appendf(nil, `{"items":[%s]}`, bytes.Join(items, []byte(",")))
}

// apiRoute leads from the operator through a host's SSH connection to the API servers.
type apiRoute struct {
	conn *conn
	// server is the URL for a request that names none.
	server string
	admin  keyring
}

// RoundTrip is one call, at which a fault may strike.
func (r apiRoute) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		body = must(io.ReadAll(request.Body))
	}
	endpoint := request.URL.Host
	if endpoint == "" {
		endpoint = strings.TrimPrefix(r.server, "https://")
	}
	address, _, _ := strings.Cut(endpoint, ":")

	var code int
	var answer []byte
	err := r.conn.call(request.Context(), request.Method+" "+request.URL.Path, func(t *task) error {
		server := t.w.withAddress(address)
		if !t.m.reaches(server) || !server.serves() {
			t.w.sleep(2 * time.Second)
			return errors.New("the API server at " + endpoint + " does not answer")
		}
		if !r.admin.trusts(server.keys[clusterCA]) {
			code = http.StatusUnauthorized
			return nil
		}
		t.changes = request.Method != http.MethodGet
		code, answer = t.w.serveAPI(server, request, body)
		return nil
	})
	if err != nil {
		return nil, errors.New(err.Error()) // a broken tunnel is a network error, and no finding
	}
	if code >= http.StatusMultipleChoices {
		answer = statusOf(code, request.Method)
	}
	header := http.Header{"Date": {time.Now().UTC().Format(http.TimeFormat)}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(bytes.NewReader(answer))}, nil
}

func statusOf(code int, method string) []byte {
	reason := metav1.StatusReason(strings.ReplaceAll(http.StatusText(code), " ", ""))
	if code == http.StatusConflict && method == http.MethodPost {
		reason = metav1.StatusReasonAlreadyExists
	}
	return fmt.Appendf(nil, `{"kind":"Status","status":"Failure","code":%d,"reason":%q,"message":%q}`, code, reason, reason)
}

func (w *world) serveAPI(server *machine, request *http.Request, body []byte) (code int, answer []byte) {
	if code, answer := w.serveTestPods(server, request); code != 0 {
		return code, answer
	}
	if code, answer := w.serveServiceRanges(server, request, body); code != 0 {
		return code, answer
	}
	if code, answer := w.serveDualStackPods(server, request); code != 0 {
		return code, answer
	}
	if code, answer := w.serveKubeProxies(server, request); code != 0 {
		return code, answer
	}
	if code, answer := w.serveCharts(server, request, body); code != 0 {
		return code, answer
	}
	at, query := request.URL.Path, request.URL.Query()
	if request.Method == http.MethodGet {
		switch {
		case query.Has("limit"):
			answer = server.view().list(at, query.Get("fieldSelector"))
		case kube.Path(at) == kube.EndpointSlices.In("default").Named("kubernetes"):
			answer = w.apiService()
		case strings.HasSuffix(at, "/proxy/healthz"):
			if server.reaches(w.withAddress(server.view().statuses[path.Base(strings.TrimSuffix(at, "/proxy/healthz"))].address)) {
				answer = []byte("ok")
			}
		case strings.Contains(at, "/leases/"):
			answer = w.lease(server, at)
		case !strings.HasPrefix(at, "/api/") && !strings.HasPrefix(at, "/apis/"):
			w.session.probedAt = time.Now()
			answer = []byte("{}")
		default:
			answer = server.view().read(at)
		}
		if answer == nil {
			return http.StatusNotFound, nil
		}
		return http.StatusOK, answer
	}

	var sent metav1.PartialObjectMetadata
	_ = json.Unmarshal(body, &sent) // a deletion may have no body
	var change func(*dataset)
	switch {
	case at == evictionPath:
		change = func(d *dataset) { d.podOn = "" }
	case request.Method == http.MethodPost:
		at += "/" + sent.Name
		if server.view().has(at) {
			return http.StatusConflict, nil
		}
		change = func(d *dataset) { d.patch(at, body) }
		if at == nodePath(sent.Name) {
			w.write(server, w.createNode(sent.Name, body))
			return http.StatusOK, []byte("{}")
		}
	case !server.view().has(at) && request.Header.Get("Content-Type") != string(types.ApplyPatchType):
		return http.StatusNotFound, nil
	case sent.ResourceVersion != "" && sent.ResourceVersion != server.view().objects[at].version:
		return http.StatusConflict, nil
	case request.Method == http.MethodDelete:
		change = func(d *dataset) { d.delete(at) }
	default:
		change = func(d *dataset) { d.patch(at, body) }
	}
	wasCordoned := server.view().objects[at].cordoned
	w.write(server, change)
	if !wasCordoned && server.view().objects[at].cordoned {
		w.judgeCordon(path.Base(at))
	}
	return http.StatusOK, []byte("{}")
}

// lease is renewed all the time by the controller manager, and by a kubelet for as long as it is heard.
func (w *world) lease(server *machine, at string) []byte {
	if ofAddress := w.addressLease(at); ofAddress != nil {
		return ofAddress
	}
	renewed := time.Now()
	if strings.Contains(at, corev1.NamespaceNodeLease) {
		if !server.view().hasNode(path.Base(at)) {
			return nil
		}
		renewed = w.named(path.Base(at)).heardAt
	}
	return fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"holderIdentity":"sim","renewTime":%q}}`,
		strconv.FormatInt(renewed.UnixMilli(), 10), renewed.UTC().Format(metav1.RFC3339Micro))
}

func (d *dataset) isControlPlane(name string) bool {
	return bytes.Contains(d.objects[nodePath(name)].json, []byte(render.LabelControlPlane))
}

func encode[T any](value T) string { return string(must(json.Marshal(value))) }
