package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"slipway/internal/finding"
)

// documentKind is one kind of document that a file may hold.
type documentKind struct {
	name string
	// apiVersions starts with the current one.
	apiVersions []string
	schema      reflect.Type
}

func documentKinds() []documentKind {
	both := []string{V1beta4, V1beta3}
	return []documentKind{
		{InitKind, both, reflect.TypeFor[InitConfiguration]()},
		{ClusterKind, both, reflect.TypeFor[ClusterConfiguration]()},
		{JoinKind, both, reflect.TypeFor[JoinConfiguration]()},
		{KubeletKind, []string{KubeletAPIVersion}, reflect.TypeFor[kubelet.KubeletConfiguration]()},
		{KubeProxyKind, []string{KubeProxyAPIVersion}, reflect.TypeFor[kubeproxy.KubeProxyConfiguration]()},
		{ResetKind, []string{V1beta4}, reflect.TypeFor[ResetConfiguration]()},
		{UpgradeKind, []string{V1beta4}, reflect.TypeFor[UpgradeConfiguration]()},
		{SettingsKind, []string{SettingsAPIVersion}, reflect.TypeFor[Settings]()},
		{FleetKind, []string{SettingsAPIVersion}, reflect.TypeFor[Fleet]()},
	}
}

func (k documentKind) generic() bool { return k.name == KubeletKind || k.name == KubeProxyKind }

// newInV1beta4 reports a key that v1beta3 does not have, wherever it is.
func newInV1beta4(key string) bool {
	return slices.Contains([]string{
		"caCertificateValidityPeriod", "certificateValidityPeriod", "disabled", "dryRun", "encryptionAlgorithm",
		"extraEnvs", "httpEndpoints", "imagePullSerial", "proxy", "timeouts",
	}, key)
}

// The two v1beta3 fields that v1beta4 moved.
const (
	oldControlPlaneTimeout = "apiServer.timeoutForControlPlane"
	oldDiscoveryTimeout    = "discovery.timeout"
)

// movedTo names the v1beta4 place of a v1beta3 field, or returns "".
func movedTo(kind, path string) string {
	switch {
	case kind == ClusterKind && path == oldControlPlaneTimeout:
		return "timeouts.controlPlaneComponentHealthCheck in InitConfiguration and JoinConfiguration"
	case kind == JoinKind && path == oldDiscoveryTimeout:
		return "timeouts.discovery"
	}
	return ""
}

// fieldsOf maps a struct's keys to their fields, those of inlined structs included.
func fieldsOf(schema reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for f := range schema.Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case key == "" && f.Anonymous:
			maps.Copy(fields, fieldsOf(f.Type))
		case key != "" && key != "-":
			fields[key] = f
		}
	}
	return fields
}

// parsesItself reports a type, such as a duration, that is written as one value.
func parsesItself(schema reflect.Type) bool {
	return reflect.PointerTo(schema).Implements(reflect.TypeFor[json.Unmarshaler]())
}

// pathsOf lists where a key is valid below a type.
func pathsOf(key string, schema reflect.Type, path string) []string {
	switch {
	case schema.Kind() == reflect.Pointer:
		return pathsOf(key, schema.Elem(), path)
	case schema.Kind() == reflect.Slice:
		return pathsOf(key, schema.Elem(), path+"[]")
	case schema.Kind() != reflect.Struct || parsesItself(schema):
		return nil
	}
	var paths []string
	fields := fieldsOf(schema)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if fold(name) == fold(key) {
			paths = append(paths, field(path, name))
		}
		paths = append(paths, pathsOf(key, fields[name].Type, field(path, name))...)
	}
	return paths
}

// suggestKey says what an unknown key at a path was probably meant to be, or returns "".
func suggestKey(kind documentKind, path, key string, siblings []string) string {
	if len(key) > longestName {
		return ""
	}
	for _, sibling := range siblings {
		if fold(sibling) == fold(key) {
			return fmt.Sprintf("did you mean %q? Keys must match exactly, case included", sibling)
		}
	}
	for _, sibling := range siblings {
		if len(key) > 4 && strings.HasSuffix(fold(sibling), fold(key)) {
			return fmt.Sprintf("did you mean %q?", sibling)
		}
	}
	// A key of the same name in an unrelated section has another meaning, as backups.endpoint has for a registry's endpoint.
	near := func(schema reflect.Type) []string {
		return slices.DeleteFunc(pathsOf(key, schema, ""), func(other string) bool { return !related(path, other) })
	}
	const shown = 4
	if paths := near(kind.schema); len(paths) > 0 {
		slices.SortStableFunc(paths, func(a, b string) int { return strings.Count(a, ".") - strings.Count(b, ".") })
		return fmt.Sprintf("did you mean %s? Check the indentation", strings.Join(paths[:min(len(paths), shown)], " or "))
	}
	for _, other := range documentKinds() {
		if paths := near(other.schema); len(paths) > 0 {
			return fmt.Sprintf("did you mean %s in %s? It belongs in that document", paths[0], other.name)
		}
	}
	if closest := finding.Closest(key, siblings); closest != "" {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return ""
}

// related reports whether a key that stands at path may have been meant for other. One inside an item of a list or a map
// must stay in its section, or move to the top of a document.
func related(path, other string) bool {
	section := func(path string) string { return path[:strings.IndexAny(path+".", ".[")] }
	return !strings.Contains(path, "[") || section(other) == other || section(other) == section(path)
}

// longestName bounds the keys that are shown whole and get a suggestion.
const longestName = 100

// fold drops the differences of case and punctuation between, say, max-pods and maxPods.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}
