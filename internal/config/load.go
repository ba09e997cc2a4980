package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/usertext"
)

// Load reads a config file and reports every mistake of syntax, type and key. The File is never nil:
// it holds whatever could be read, so that the values in it can be checked in the same run.
func Load(name string, data []byte) (*File, finding.List) { return load(name, data, false) }

// loader reads one file.
type loader struct {
	file *File
	// stored documents come from a cluster, where a newer tool may have written keys that we do not know.
	stored   bool
	findings finding.List
}

func load(name string, data []byte, stored bool) (*File, finding.List) {
	l := &loader{file: &File{Name: name, text: data, sources: map[string]*source{}}, stored: stored}
	l.read(data)
	if len(l.file.sources) == 0 && l.findings.Err() == nil {
		l.add(finding.Errorf(Invalid, "%s holds no configuration", name).
			Next("start from the output of `config print init-defaults` or `config print join-defaults`"))
	}
	return l.file, redacted(l.findings)
}

const maxFindings = 200

func (l *loader) full() bool { return len(l.findings) > maxFindings }

func (l *loader) add(f finding.Finding) {
	if len(l.findings) == maxFindings {
		f = finding.Errorf(Invalid, "%s has more than %d mistakes; the rest are not shown", l.file.Name, maxFindings)
	}
	if !l.full() {
		l.findings = append(l.findings, f)
	}
}

func (l *loader) read(data []byte) {
	documents, unread := usertext.Reader{Check: Invalid}.Read(l.file.Name, data)
	l.file.incomplete = len(unread) > 0
	for _, f := range unread {
		l.add(f)
	}
	if usertext.IsUTF16(data) && len(documents) > 0 {
		l.add(finding.Warnf(Invalid, "%s is UTF-16; all of it was read, but kubeadm and other tools read only its first document", l.file.Name).
			Next("save it as UTF-8, in PowerShell with `Set-Content -Encoding utf8`"))
	}
	for _, document := range documents {
		for _, root := range document.Roots {
			if !isNull(root) {
				l.document(document, root)
			}
		}
	}
}

func (l *loader) document(c usertext.Document, root *yaml.Node) {
	d := &decoder{loader: l, offset: c.Offset, source: &source{lines: map[string]int{}}}
	readable := d.identify(root)
	if apiGroup(d.source.apiVersion) != apiGroup(V1beta4) {
		l.file.verbatim = append(l.file.verbatim, c.Text)
	}
	if !readable {
		return
	}
	if first := l.file.sources[d.kind.name]; first != nil {
		l.add(finding.Errorf(Invalid, "there is a second %s; the first is at line %d", d.kind.name, first.lines[""]).
			At(l.file.at(d.source.lines[""], d.kind.name)).Next("merge the two into one document"))
		return
	}
	l.file.sources[d.kind.name] = d.source
	values := d.object(root, d.kind.schema, "")
	if !d.kind.generic() {
		values["apiVersion"] = d.kind.apiVersions[0]
	}
	if err := d.store(values); err != nil {
		l.add(finding.Errorf(Invalid, "%s cannot be read: %v", d.kind.name, err).At(l.file.Place(d.kind.name, "")))
	}
}

// identify finds the document's kind, and reports whether it is one that can be read.
func (d *decoder) identify(root *yaml.Node) bool {
	refuse := func(name string, node *yaml.Node, path, summary, remedy string) bool {
		d.file.incomplete = d.file.incomplete || name == Invalid
		d.add(finding.Errorf(name, "%s", summary).At(d.place(node, path)).Next("%s", remedy))
		return false
	}
	if root.Kind != yaml.MappingNode {
		return refuse(Invalid, root, "", "a document is "+shape(root)+", not a set of keys", "start each document with apiVersion and kind")
	}
	header := map[string]*yaml.Node{}
	var keys []string
	for _, e := range entries(root) {
		key := e.key.Value
		keys = append(keys, key)
		if key != "apiVersion" && key != "kind" {
			continue
		}
		if header[key] != nil && !e.merged {
			return refuse(Invalid, e.key, key, key+" is given twice in one document", "put a line of three dashes, ---, between documents")
		}
		header[key] = cmp.Or(header[key], e.value)
	}
	for _, key := range []string{"apiVersion", "kind"} {
		if header[key] != nil {
			continue
		}
		remedy := "start each document with apiVersion and kind, as in `apiVersion: " + V1beta4 + "` and `kind: " + ClusterKind + "`"
		if near := finding.Closest(key, keys); near != "" {
			remedy = fmt.Sprintf("did you mean %q where it says %s?", key, quote(near))
		}
		return refuse(Invalid, root, "", "a document has no "+key, remedy)
	}

	apiVersion, name := header["apiVersion"].Value, header["kind"].Value
	var names []string
	knownGroup := false
	for _, kind := range documentKinds() {
		names = append(names, kind.name)
		knownGroup = knownGroup || apiGroup(apiVersion) == apiGroup(kind.apiVersions[0])
		if kind.name == name {
			d.kind = kind
		}
	}
	near := finding.Closest(name, names)
	switch {
	case slices.Contains(d.kind.apiVersions, apiVersion):
		d.source.apiVersion, d.source.lines[""] = apiVersion, d.line(header["kind"])
		return true
	case d.kind.name != "":
		return refuse(Invalid, header["apiVersion"], "apiVersion", fmt.Sprintf("%s has no apiVersion %s", name, quote(apiVersion)),
			"use "+d.kind.apiVersions[0]+"; a file from before v1beta3 needs `config migrate` of an older kubeadm first")
	case knownGroup && near != "":
		return refuse(UnknownKey, header["kind"], "kind", "unknown kind "+quote(name), fmt.Sprintf("did you mean %q?", near))
	case knownGroup:
		return refuse(UnknownKey, header["kind"], "kind", "unknown kind "+quote(name), "use one of "+strings.Join(names, ", "))
	}
	d.add(finding.Warnf(Invalid, "the %s document of %s is ignored", quote(name), quote(apiVersion)).At(d.place(header["kind"], "kind")).
		Next("give a component its own config file through extraArgs and extraVolumes, and create API objects with kubectl"))
	return false
}

func apiGroup(apiVersion string) string {
	group, _, _ := strings.Cut(apiVersion, "/")
	return group
}

// store puts a document's checked values in the File.
func (d *decoder) store(values map[string]any) error {
	f := d.file
	switch d.kind.name {
	case KubeletKind:
		f.Kubelet = values
		return nil
	case KubeProxyKind:
		f.KubeProxy = values
		return nil
	case InitKind:
		return convert(values, &f.Init)
	case ResetKind:
		return convert(values, &f.Reset)
	case UpgradeKind:
		return convert(values, &f.Upgrade)
	case SettingsKind:
		return convert(values, &f.Settings)
	case FleetKind:
		return convert(values, &f.Fleet)
	}
	var timeout *metav1.Duration
	if err := convert(d.movedTimeout, &timeout); err != nil {
		return err
	}
	if d.kind.name == ClusterKind {
		f.controlPlaneTimeout = timeout
		return convert(values, &f.Cluster)
	}
	if timeout != nil {
		values["timeouts"] = Timeouts{Discovery: timeout}
	}
	return convert(values, &f.Join)
}

// convert copies a value into another type, or into a deep copy of its own, through JSON.
func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}
