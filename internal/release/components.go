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

// Both tables are written by tools/flagtables. A row is a kind, a name, the components that have it,
// and a cell for each minor: "-", a flag's type, "open", or the value that a gate is locked to.
var (
	//go:embed components/kubernetes.tsv
	kubernetesTable string
	//go:embed components/etcd.tsv
	etcdTable string
)

// OptionKind tells flags from feature gates.
type OptionKind string

// The kinds of option.
const (
	Flag        OptionKind = "flag"
	FeatureGate OptionKind = "gate"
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

// removal is an option that the release notes say is gone, in a minor that has no table.
type removal struct {
	kind      OptionKind
	component string // empty for all of Kubernetes'
	minor     uint
	names     string
}

func removals() []removal {
	return []removal{
		{Flag, Kubelet, 35, "pod-infra-container-image"},
		{Flag, layout.ControllerManager, 37, "concurrent-service-syncs"},
		{Flag, Kubelet, 37, `application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace
			enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval log-cadvisor-usage
			machine-id-file storage-driver-buffer-duration storage-driver-db storage-driver-host storage-driver-password
			storage-driver-secure storage-driver-table storage-driver-user`},
		{FeatureGate, "", 37, "SidecarContainers APIServerTracing"},
	}
}

// table is one component's view of a generated file.
type table struct {
	text    string
	columns []*version.Version
	// column is that of the component's version, or -1.
	column  int
	version *version.Version
}

func (r Release) table(component string) table {
	t := table{text: kubernetesTable, version: r.controlPlane}
	switch component {
	case layout.Etcd:
		t.text, t.version = etcdTable, r.etcd
	case Kubelet:
		t.version = r.kubelet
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
func (r Release) ComponentMinor(component string) string { return minorOf(r.table(component).version) }

// Supports says whether a component, at this release's version of it, has a flag (named without dashes) or a gate.
func (r Release) Supports(component string, kind OptionKind, name string) Support {
	if kind == Flag && component != layout.Etcd {
		name = strings.ReplaceAll(name, "_", "-") // Kubernetes takes either
	}
	t := r.table(component)
	rows := t.rows(string(kind) + "\t" + name + "\t")
	if t.column < 0 {
		return t.announced(component, kind, name, len(rows) > 0)
	}
	s := Support{Lacks: true}
	if built := t.columns[t.column]; t.version.Patch() > built.Patch() {
		s.TableOf = built.String()
	}
	present := func(cell string) bool { return cell != "-" }
	for _, row := range rows {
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

// announced knows only the removals in the release notes.
func (t table) announced(component string, kind OptionKind, name string, onceKnown bool) Support {
	if component == layout.Etcd {
		if onceKnown && strings.HasPrefix(name, "experimental-") && t.version.Minor() >= 7 {
			return Support{Lacks: true, RemovedIn: "3.7"}
		}
		return Support{}
	}
	for _, gone := range removals() {
		if gone.kind == kind && (gone.component == "" || gone.component == component) &&
			since(t.version, gone.minor, 0) && slices.Contains(strings.Fields(gone.names), name) {
			return Support{Lacks: true, RemovedIn: minorOf(version.MajorMinor(1, gone.minor))}
		}
	}
	return Support{}
}

// Options lists a component's flags or gates. It is empty where there is no table.
func (r Release) Options(component string, kind OptionKind) []string {
	var names []string
	t := r.table(component)
	for _, row := range t.rows(string(kind) + "\t") {
		if t.column >= 0 && row.cells[t.column] != "-" && slices.Contains(row.components, component) {
			names = append(names, row.name)
		}
	}
	return names
}
