// Package config reads, defaults and validates kubeadm's configuration. It does no I/O.
//
// Load reports what is wrong with a file's text and keys; InitSpec and its siblings report what is
// wrong with its values. Each goes on after a mistake, so that one run shows them all.
package config

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
)

// The names of this package's findings.
const (
	// Invalid is a malformed or contradictory setting.
	Invalid = "Config"
	// UnknownKey is a key or document that would be dropped: unknown, misplaced or repeated.
	UnknownKey = "ConfigUnknownKey"
	// DeprecatedAPI is a v1beta3 document for a release whose kubeadm no longer reads it.
	DeprecatedAPI = "ConfigDeprecatedAPI"
)

// File holds a config file's documents as written, without defaults. An absent document is nil.
// v1beta3 documents are converted.
type File struct {
	Name               string
	Init               *InitConfiguration
	Cluster            *ClusterConfiguration
	Join               *JoinConfiguration
	Reset              *ResetConfiguration
	Upgrade            *UpgradeConfiguration
	Kubelet, KubeProxy Document
	Settings           *Settings
	Fleet              *Fleet
	// EtcdPlace is not written in a file. A fleet sets it, and without it etcd stays where it is.
	EtcdPlace *EtcdPlace
	// PodRangeChange is set by a fleet too. Without it the stored note stays, and a zero one takes that away.
	PodRangeChange *PodRangeChange

	// These are set for a config that was merged: its files, the values of -f that named those, and where each line was written.
	Parts, Arguments []string
	Origins          map[int]Origin

	text    []byte
	sources map[string]*source
	// incomplete is set when a document could not be read far enough to tell its kind.
	incomplete bool
	// verbatim holds the text of the documents that are not kubeadm's own, for Migrate.
	verbatim []string
	// controlPlaneTimeout is v1beta3's apiServer.timeoutForControlPlane, which moves to another document.
	controlPlaneTimeout *metav1.Duration
}

// Text is the file as it was read.
func (f *File) Text() []byte { return f.text }

// HasV1beta3 reports that some document was written in v1beta3.
func (f *File) HasV1beta3() bool {
	for _, doc := range f.sources {
		if doc != nil && doc.apiVersion == V1beta3 {
			return true
		}
	}
	return false
}

// source remembers where one document's fields were written.
type source struct {
	apiVersion string
	// lines has an entry for every path, and "" for the document itself.
	lines map[string]int
	// unreadable holds the paths that Load reported and left out.
	unreadable []string
}

func (f *File) source(kind string) *source {
	if f == nil {
		return nil
	}
	return f.sources[kind]
}

// Place says where the file sets a field, as in "cluster.yaml:14  controllerManager.extraArgs[controllers]",
// or returns "". Items of a list go by index or by name, and those of a map by key: "apiServer.certSANs[0]",
// "featureGates[Name]". The empty path is the document itself. The receiver may be nil.
func (f *File) Place(kind, path string) string {
	doc := f.source(kind)
	if doc == nil || doc.lines[path] == 0 {
		return ""
	}
	if path == "" {
		return f.at(doc.lines[path], kind)
	}
	return f.at(doc.lines[path], path)
}

// nearestPlace is Place, or the line of the closest enclosing field that the file does set.
func (f *File) nearestPlace(kind, path string) string {
	doc := f.source(kind)
	if doc == nil || path == "" {
		return f.Place(kind, path)
	}
	parent := path
	for doc.lines[parent] == 0 && parent != "" {
		parent = parent[:max(strings.LastIndexAny(parent, ".["), 0)]
	}
	return f.at(doc.lines[parent], path)
}

func (f *File) at(line int, path string) string {
	origin := f.OriginOf(line)
	return strings.TrimSpace(fmt.Sprintf("%s:%d  %s", origin.File, origin.Line, path))
}

// unreadable reports that Load already refused the path, a field around it or one inside it, or perhaps its whole document.
func (f *File) unreadable(kind, path string) bool {
	doc := f.source(kind)
	if doc == nil {
		return f.incomplete // its defaults may not be what the user wrote
	}
	return slices.ContainsFunc(doc.unreadable, func(bad string) bool {
		return within(path, bad) || within(bad, path)
	})
}

func within(path, parent string) bool {
	rest, ok := strings.CutPrefix(path, parent)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// Require fails for a loaded file that has none of the kinds. A File that was not loaded passes.
func (f *File) Require(kinds ...string) error {
	if f.sources == nil || slices.ContainsFunc(kinds, func(kind string) bool { return f.sources[kind] != nil }) {
		return nil
	}
	return finding.Errorf(Invalid, "%s has no %s", f.Name, strings.Join(kinds, " or ")).
		Next("add that document with apiVersion %s, or name another file", V1beta4)
}
