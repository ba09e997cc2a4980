package files

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/plan"
	"slipway/internal/readers"
)

const recordVersion = 1

// record lists the files that a fleet has placed.
type record struct {
	Version int                   `json:"version"`
	Files   map[string]placedFile `json:"files"`
}

type placedFile struct {
	Hash string `json:"hash"`
	// Made says that nothing was there before. Only such a file, or a patch, is ever removed.
	Made bool `json:"made,omitempty"`
}

func recordPath(l layout.Layout) string { return l.StateDir() + "/files.json" }

// readRecord gives the record from before any unfinished run, so that the next one still knows what is leaving.
func readRecord(v plan.View, l layout.Layout) (r record, err error) {
	if content := v.Original(recordPath(l)); content != nil && (json.Unmarshal(content, &r) != nil || r.Version != recordVersion) {
		return r, finding.Errorf(Finding, "the list of placed files in %s is damaged, or from a newer slipway", recordPath(l)).
			Next("use the slipway that wrote it; or delete it, after which no file that leaves the fleet is removed")
	}
	return r, nil
}

// Listed are the files that a fleet has put here.
func Listed(v plan.View, l layout.Layout) ([]string, error) {
	r, err := readRecord(v, l)
	return slices.Sorted(maps.Keys(r.Files)), err
}

// Placed is Listed with the record of them.
func Placed(v plan.View, l layout.Layout) ([]string, error) {
	paths, err := Listed(v, l)
	return append(paths, recordPath(l)), err
}

// leaving lists the files to remove. One that someone has changed since is theirs now.
func (s Set) leaving(v plan.View, l layout.Layout) (paths []string, err error) {
	r, err := readRecord(v, l)
	for _, file := range slices.Sorted(maps.Keys(r.Files)) {
		was := r.Files[file]
		if content, err := v.ReadFile(file); err == nil && s.index(file) < 0 && node.Hash(content) == was.Hash && (was.Made || isPatch(file)) {
			paths = append(paths, file)
		}
	}
	return paths, err
}

// Removable lists what goes when the host leaves its fleet: the files that would go if the fleet dropped them all, and those that it has
// only replaced in the cluster's own folders. The record comes last, so that a run which is cut off finds the rest.
func Removable(v plan.View, l layout.Layout) (paths []string, err error) {
	r, err := readRecord(v, l)
	if err != nil || len(r.Files) == 0 {
		return nil, err
	}
	for _, file := range slices.Sorted(maps.Keys(r.Files)) {
		was := r.Files[file]
		ours := was.Made || isPatch(file) || readers.Below(file, l.KubernetesDir(), l.Path("/etc/slipway"))
		if content, err := v.ReadFile(file); err == nil && ours && node.Hash(content) == was.Hash {
			paths = append(paths, file)
		}
	}
	return append(paths, recordPath(l)), nil
}

// PlanRecord notes the files as placed. One that has left the Set and is still there stays listed,
// so that backups hold it, and so that it goes once nothing reads it.
func (s Set) PlanRecord(v plan.View, l layout.Layout) ([]plan.Change, error) {
	old, err := readRecord(v, l)
	if err != nil {
		return nil, err
	}
	staying, err := s.leaving(v, l)
	if err != nil || len(s)+len(staying) == 0 {
		return []plan.Change{plan.File{Path: recordPath(l), Remove: true, Quiet: true}}, err
	}
	next := record{Version: recordVersion, Files: map[string]placedFile{}}
	for _, file := range staying {
		next.Files[file] = old.Files[file]
	}
	for _, file := range s {
		made := old.Files[file.Path].Made || !v.Exists(file.Path) || v.Wrote(file.Path) && v.Original(file.Path) == nil
		next.Files[file.Path] = placedFile{Hash: node.Hash(file.Content), Made: made}
	}
	content, err := json.MarshalIndent(next, "", "  ")
	return []plan.Change{plan.File{Path: recordPath(l), Content: content, Mode: 0o600, DirMode: 0o700, Quiet: true}}, err
}

// PlanRegistries is containerd.PlanRegistries on a node whose files are those that a fleet has placed so far.
func PlanRegistries(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	placed, err := Listed(v, spec.Layout)
	if err != nil {
		return nil, err
	}
	return containerd.PlanRegistries(ctx, v, spec, placed)
}
