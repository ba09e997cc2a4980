package firewall

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/layout"
)

const recordVersion = 1

// record lists the rules that slipway has added. A rule enters it before it is added, and leaves it after it is removed,
// so a run that is killed leaves no rule of slipway's unlisted.
type record struct {
	Version int    `json:"version"`
	Added   []Rule `json:"added"`
}

func (h Host) recordPath() string { return h.Root + layout.Layout{}.StateDir() + "/firewall.json" }

// Added lists the rules that slipway has added.
func (h Host) Added() ([]Rule, error) {
	content, err := os.ReadFile(h.recordPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var r record
	if json.Unmarshal(content, &r) != nil || r.Version != recordVersion {
		return nil, finding.Errorf(Finding, "the list of firewall rules in %s is damaged, or from a newer slipway", h.recordPath()).
			Next("use the slipway that wrote it; or delete it, after which the rules that are there count as yours")
	}
	return r.Added, nil
}

func (h Host) writeRecord(added []Rule) error {
	if len(added) == 0 {
		if err := atomicfile.Remove(h.recordPath()); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	content, err := json.MarshalIndent(record{recordVersion, added}, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(filepath.Dir(h.recordPath()), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(h.recordPath(), content, 0o600)
}
