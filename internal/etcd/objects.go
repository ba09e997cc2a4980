package etcd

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
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/kube"
)

type storedObject interface {
	runtime.Object
	Unmarshal([]byte) error
}

// collection ties a collection of the API to its keys, below the API server's --etcd-prefix.
type collection struct {
	path  kube.Path
	keys  string
	empty func() storedObject
}

func configCollections() []collection {
	configMap := func() storedObject { return new(corev1.ConfigMap) }
	return []collection{
		{kube.ConfigMaps.System(), "configmaps/kube-system", configMap},
		{kube.ConfigMaps.In(metav1.NamespacePublic), "configmaps/kube-public", configMap},
		{kube.Nodes, "minions", func() storedObject { return new(corev1.Node) }},
		{kube.DaemonSets.System(), "daemonsets/kube-system", func() storedObject { return new(appsv1.DaemonSet) }},
		{kube.Deployments.System(), "deployments/kube-system", func() storedObject { return new(appsv1.Deployment) }},
	}
}

// ConfigReader stands in for an API server that is down. It can only read, and knows only the Nodes, the ConfigMaps
// of kube-system and kube-public, and the addons. prefix is the server's --etcd-prefix; read is Range or RangeStopped.
func ConfigReader(prefix string, read func(prefixes []string) (Values, error)) (*kube.Client, error) {
	collections := configCollections()
	prefixes := make([]string, len(collections))
	for i, c := range collections {
		prefixes[i] = path.Join("/", prefix, c.keys) + "/"
	}
	values, err := read(prefixes)
	if err != nil {
		return nil, err
	}
	served := answers{}
	for i, c := range collections {
		var list struct {
			Items []json.RawMessage `json:"items"`
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if name, inside := strings.CutPrefix(key, prefixes[i]); inside {
				object, err := asJSON(values[key], c.empty())
				if err != nil {
					return nil, fmt.Errorf("%s: %w", key, err)
				}
				served[c.path.Named(name)], list.Items = object, append(list.Items, object)
			}
		}
		if served[c.path], err = json.Marshal(list); err != nil {
			return nil, err
		}
	}
	return kube.StandIn("etcd's data", served), nil
}

func asJSON(value []byte, object storedObject) ([]byte, error) {
	if json.Valid(value) {
		return value, nil
	}
	content, plain := bytes.CutPrefix(value, []byte("k8s\x00"))
	if !plain {
		return nil, errors.New("it is encrypted, or in an unknown format")
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(content); err != nil {
		return nil, err
	}
	if err := object.Unmarshal(envelope.Raw); err != nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
	return json.Marshal(object)
}

// answers maps the paths of the API to their JSON.
type answers map[kube.Path][]byte

func (a answers) RoundTrip(request *http.Request) (*http.Response, error) {
	body, found := a[kube.Path(request.URL.EscapedPath())]
	status := http.StatusOK
	switch {
	case request.Method != http.MethodGet:
		status, body = http.StatusMethodNotAllowed, nil
	case !found:
		status = http.StatusNotFound
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(bytes.NewReader(body)), Request: request}, nil
}
