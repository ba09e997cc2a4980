package patch

import (
	"strings"
	"testing"

	"slipway/internal/finding"
)

const pod = `{"metadata": {"labels": {"a": "1"}}, "spec": {"containers": [{"name": "etcd", "image": "old"}]}}`

func files(namesAndData ...string) []File {
	var all []File
	for i := 0; i < len(namesAndData); i += 2 {
		all = append(all, File{Name: "/patches/" + namesAndData[i], Data: []byte(namesAndData[i+1])})
	}
	return all
}

func TestApply(t *testing.T) {
	const sidecar = "spec: {containers: [{name: side}]}"
	for name, test := range map[string]struct {
		files        []File
		want, wantNo string
	}{
		"strategic merges lists by key": {files("etcd.yaml", sidecar), "- name: side\n  - image: old", ""},
		"merge replaces lists":          {files("etcd+merge.yaml", sidecar), "name: side", "image: old"},
		"json":                          {files("etcd+json.json", `[{"op": "remove", "path": "/metadata/labels/a"}]`), "labels: {}", ""},
		"replace adds a missing key":    {files("etcd+json.yaml", "- {op: replace, path: /spec/priority, value: 7}"), "priority: 7", ""},
		"names sort as text":            {files("etcd2.yaml", "kind: two", "etcd10.yaml", "kind: ten"), "kind: two", ""},
		"subfolders sort by path":       {files("z/etcd1.yaml", "kind: z", "etcd2.yaml", "kind: top"), "kind: z", ""},
		"documents go in order":         {files("etcd.yaml", "---\nkind: first\n---\n# nothing\n---\nkind: last\n"), "kind: last", ""},
		"Windows line ends":             {files("etcd.yaml", "kind: first\r\n---\r\nkind: last\r\n"), "kind: last", ""},
		"others are passed over":        {files("etcd.yml", "kind: x", "kube-scheduler.yaml", "kind: x", "etcd0.yaml", ""), "image: old", "kind"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Apply(test.files, "etcd", []byte(pod))
			if err != nil || !strings.Contains(string(got), test.want) || test.wantNo != "" && strings.Contains(string(got), test.wantNo) {
				t.Errorf("got %v and:\n%s", err, got)
			}
		})
	}
}

func TestErrorsNameTheFile(t *testing.T) {
	for _, test := range []struct {
		name, data, want string
		foundByCheck     bool
	}{
		{"etcd+jsno.yaml", "a: b", `unknown type "jsno"`, true},
		{"etcd.yaml", "a: b\n---\na: [", "not valid YAML", true},
		{"etcd.yaml", "- {op: add}", "needs +json", true},
		{"etcd+merge.yaml", "text", "is a mapping", true},
		{"etcd+json.yaml", "a: b", "list of operations", true},
		{"etcd+json.yaml", "- {op: remove, path: /no/such}", "does not apply", false},
		{"etcd.yaml", "spec: {containers: [{image: x}]}", "merge key: name", false},
		{"etcd.yaml", "spec: {containers: [{name: {a: b}}, {name: {a: b}}]}", "does not apply", false},
	} {
		given := files(test.name, test.data)
		_, err := Apply(given, "etcd", []byte(pod))
		if err == nil || !strings.Contains(err.Error(), test.want) || !strings.HasPrefix(finding.From(err)[0].SetBy, given[0].Name) {
			t.Errorf("%s holding %q: got %v, want %q", test.name, test.data, err, test.want)
		}
		if found := Check(given); (found.Err() != nil) != test.foundByCheck {
			t.Errorf("%s holding %q: Check gives %v", test.name, test.data, found)
		}
	}
}

func TestCheckWarnsOfUnusedFiles(t *testing.T) {
	found := Check(files("etcd.yml", "", "apiserver.yaml", "", "kube-apiserver.yaml", "a: b"))
	if len(found) != 2 || len(found.With(finding.Warning)) != 2 {
		t.Errorf("got %v, want two warnings", found)
	}
}
