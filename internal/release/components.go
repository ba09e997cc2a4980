package release

import (
	_ "embed"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway/internal/layout"
)

// The components that are not static pods. The others go by their names in layout.
const (
	Kubelet   = "kubelet"
	KubeProxy = "kube-proxy"
)

// The tables are written by tools/flagtables. A row is a kind, a name, the components that have it,
// and a cell for each minor: "-", a flag's type, "open", or the value that a gate is locked to.
var (
	//go:embed components/kubernetes.tsv
	kubernetesTable string
	//go:embed components/etcd.tsv
	etcdTable string
	// These two have the values of the flags that take theirs from a list, each named FLAG=VALUE.
	//go:embed components/kubernetes-values.tsv
	kubernetesValues string
	//go:embed components/etcd-values.tsv
	etcdValues string
)

// OptionKind tells flags from feature gates.
type OptionKind string

// The kinds of option.
const (
	Flag        OptionKind = "flag"
	FeatureGate OptionKind = "gate"
	// Value is named FLAG=VALUE.
	Value OptionKind = "value"
)

// Support is what is known of one flag or gate of one component. The zero value is no verdict.
type Support struct {
	// Has and Lacks are both false where there is no table.
	Has, Lacks bool
	// Type is a flag's: text, bool, int, int32, uint, float, float32, duration, ip, quantity or mapStringBool.
	Type string
	// LockedTo is "true" or "false" for a gate that takes no other value.
	LockedTo string
	// RemovedIn or AddedIn is the minor that explains a lack, if any does.
	RemovedIn, AddedIn string
	// Others are the components that do have an option that this one lacks.
	Others []string
	// TableOf is set when the table is of an earlier patch release, since which an option may have been added.
	TableOf string
}

// table is one component's view of a generated file.
type table struct {
	text    string
	columns []*version.Version
	// column is that of the component's version, or -1.
	column  int
	version *version.Version
}

func (r Release) table(component string, kind OptionKind) table {
	t := table{text: kubernetesTable, version: r.controlPlane}
	switch component {
	case layout.Etcd:
		t.text, t.version = etcdTable, r.etcd
	case Kubelet:
		t.version = r.kubelet
	}
	if kind == Value {
		if t.text = kubernetesValues; component == layout.Etcd {
			t.text = etcdValues
		}
	}
	_, header, _ := strings.Cut(t.text, "\tcomponents\t")
	header, _, _ = strings.Cut(header, "\n")
	for text := range strings.FieldsSeq(header) {
		t.columns = append(t.columns, version.MustParseGeneric(text))
	}
	t.column = slices.IndexFunc(t.columns, func(v *version.Version) bool { return minorOf(v) == minorOf(t.version) })
	return t
}

type tableRow struct {
	name              string
	components, cells []string
}

// rows returns those that start with a prefix.
func (t table) rows(prefix string) []tableRow {
	var rows []tableRow
	for line := range strings.Lines(t.text) {
		if strings.HasPrefix(line, prefix) {
			fields := strings.Fields(line)
			rows = append(rows, tableRow{fields[1], strings.Split(fields[2], ","), fields[3:]})
		}
	}
	return rows
}

// ComponentMinor is the minor that decides a component's flags and gates, such as "1.34" or "3.6".
func (r Release) ComponentMinor(component string) string {
	return minorOf(r.table(component, Flag).version)
}

// Supports says whether a component, at this release's version of it, has a flag (named without dashes) or a gate.
func (r Release) Supports(component string, kind OptionKind, name string) Support {
	if kind == Flag && component != layout.Etcd {
		name = strings.ReplaceAll(name, "_", "-") // Kubernetes takes either
	}
	t := r.table(component, kind)
	if t.column >= 0 {
		return t.supports(component, kind, name)
	}
	// Of a later minor it is known only that what was removed stays removed.
	t.column = len(t.columns) - 1
	if s := t.supports(component, kind, name); s.RemovedIn != "" && t.version.GreaterThan(t.columns[t.column]) {
		return Support{Lacks: true, RemovedIn: s.RemovedIn}
	}
	return Support{}
}

func (t table) supports(component string, kind OptionKind, name string) Support {
	s := Support{Lacks: true}
	if built := t.columns[t.column]; t.version.Patch() > built.Patch() {
		s.TableOf = built.String()
	}
	present := func(cell string) bool { return cell != "-" }
	for _, row := range t.rows(string(kind) + "\t" + name + "\t") {
		cell := row.cells[t.column]
		switch {
		case !slices.Contains(row.components, component):
			if present(cell) {
				s.Others = append(s.Others, row.components...)
			}
		case kind == Flag && present(cell):
			return Support{Has: true, Type: cell}
		case cell == "open":
			return Support{Has: true}
		case present(cell):
			return Support{Has: true, LockedTo: cell}
		case slices.ContainsFunc(row.cells[:t.column], present):
			gone := t.column
			for !present(row.cells[gone-1]) {
				gone--
			}
			s.RemovedIn = minorOf(t.columns[gone])
		default:
			s.AddedIn = minorOf(t.columns[slices.IndexFunc(row.cells, present)])
		}
	}
	slices.Sort(s.Others)
	return s
}

// Options lists a component's flags, gates or values. It is empty where there is no table.
func (r Release) Options(component string, kind OptionKind) []string {
	var names []string
	t := r.table(component, kind)
	for _, row := range t.rows(string(kind) + "\t") {
		if t.column >= 0 && row.cells[t.column] != "-" && slices.Contains(row.components, component) {
			names = append(names, row.name)
		}
	}
	return names
}
