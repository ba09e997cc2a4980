// Package inplace changes a kubelet that reads another tool's files, in those files. All that the config does not ask for stays.
//
// kubeadm's own files for such a kubelet are left as they are, and so show what the cluster's config said when nobody had asked
// for anything. A record keeps what each changed setting was, so that it comes back when the config no longer asks for it.
package inplace

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
)

const recordVersion = 1

// record lists what slipway has changed in the other tool's files. Of two entries for one setting, the first counts.
type record struct {
	Version int            `json:"version"`
	Fields  []changedField `json:"fields,omitempty"`
	Flags   []changedFlag  `json:"flags,omitempty"`
}

type changedField struct {
	// Was is the field as the other tool had it.
	Was config.Field `json:"was"`
	// Set is what slipway made it mean, and Unasked what the config meant for it before.
	Set     string `json:"set,omitempty"`
	Unasked string `json:"unasked,omitempty"`
}

// changedFlag has a value for each time that the flag is given.
type changedFlag struct {
	Name string   `json:"name"`
	Was  []string `json:"was,omitempty"`
	Set  []string `json:"set"`
}

// RecordPath is in the kubelet's folder, which a reset empties.
func RecordPath(l layout.Layout) string { return l.KubeletDir() + "/.slipway-changes.json" }

func readRecord(read func(string) ([]byte, error), l layout.Layout) (record, error) {
	content, err := read(RecordPath(l))
	if errors.Is(err, fs.ErrNotExist) {
		return record{Version: recordVersion}, nil
	} else if err != nil {
		return record{}, err
	}
	var r record
	if json.Unmarshal(content, &r) != nil || r.Version != recordVersion {
		return r, finding.Errorf("", "%s is damaged, or from a newer slipway", RecordPath(l)).
			Next("use the slipway that wrote it; or move it away, and the kubelet's present settings count as its own")
	}
	return r, nil
}

// Plan brings the files that the kubelet reads in place of kubeadm's up to the Spec. It has nothing for an ordinary kubelet.
func Plan(v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return planEdits(v, spec, spec.Facts.Kubelet)
}

// PlanConfig is Plan without the flags.
func PlanConfig(v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return planEdits(v, spec, config.KubeletFiles{OtherConfig: spec.Facts.Kubelet.OtherConfig})
}

func planEdits(v plan.View, spec *config.Spec, parts config.KubeletFiles) ([]plan.Change, error) {
	if !parts.OtherConfig && !parts.OtherFlags {
		return nil, nil
	}
	before, err := readRecord(v.ReadFile, spec.Layout)
	if err != nil {
		return nil, err
	}
	after, edited := before, contents{}
	if parts.OtherConfig {
		if after.Fields, err = editConfig(v, spec, before.Fields, edited); err != nil {
			return nil, err
		}
	}
	if parts.OtherFlags {
		if after.Flags, err = editFlags(v, spec, before.Flags, edited); err != nil {
			return nil, err
		}
	}
	writes, err := edited.changes()
	if err != nil || len(writes) == 0 {
		return []plan.Change{after.file(spec.Layout)}, err
	}
	// The old entries stay until the files are written, so that a run which is cut off can still put their values back.
	both := record{Version: recordVersion, Fields: slices.Concat(after.Fields, before.Fields), Flags: slices.Concat(after.Flags, before.Flags)}
	return slices.Concat([]plan.Change{both.file(spec.Layout)}, writes, []plan.Change{after.file(spec.Layout)}), nil
}

func (r record) file(l layout.Layout) plan.File {
	text, _ := json.MarshalIndent(r, "", "  ") // plain values always encode
	return plan.File{Path: RecordPath(l), Content: text, Mode: 0o600, Secret: true, Quiet: true, Remove: len(r.Fields)+len(r.Flags) == 0}
}

// contents are the new ones of files, by path.
type contents map[string][]byte

// changes keep each file's mode and owner.
func (c contents) changes() (changes []plan.Change, err error) {
	for _, path := range slices.Sorted(maps.Keys(c)) {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if host.ReadOnly(filepath.Dir(path)) {
			return nil, refusal("the kubelet reads %s, which is on a read-only file system", path).Next("make the change in the host's image")
		}
		file := plan.File{Path: path, Content: c[path], Mode: info.Mode().Perm(), Owes: []string{kubelet.Owed}, Owner: new(plan.Owner)}
		file.Owner.UID, file.Owner.GID = host.OwnerOf(info)
		changes = append(changes, file)
	}
	return changes, nil
}

func refusal(format string, args ...any) finding.Finding {
	return finding.Errorf(kubelet.OverrideFinding, format, args...)
}
