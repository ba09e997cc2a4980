package install

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/finding"
	"slipway/internal/host"
	runtimeconfig "slipway/internal/node/containerd"
	"slipway/internal/plan"
)

const (
	pluginFolder        = runtimeconfig.PluginFolder + "/"
	pluginRecordVersion = 1
)

// pluginRecord tells the plugins that slipway installed from those that a pod network put in their place.
type pluginRecord struct {
	Version int `json:"version"`
	// Releases maps the checksum of each to its release. Old ones stay: a kill may leave either file.
	Releases map[string]string `json:"releases"`
}

func (i *installer) pluginRecordPath() string {
	return i.root + host.Layout().StateDir() + "/cni-plugins.json"
}

func (i *installer) readPluginRecord(v plan.View) (pluginRecord, error) {
	record := pluginRecord{Version: pluginRecordVersion, Releases: map[string]string{}}
	content, err := v.ReadFile(i.pluginRecordPath())
	if errors.Is(err, fs.ErrNotExist) {
		return record, nil
	}
	if err == nil && (json.Unmarshal(content, &record) != nil || record.Version != pluginRecordVersion || record.Releases == nil) {
		err = finding.Errorf(installFinding, "%s is damaged, or from a newer slipway", i.pluginRecordPath()).
			Next("use that slipway; or move the file away, after which the CNI plugins that are there stay as they are")
	}
	return record, err
}

// planPlugins adds the plugins that are missing, and replaces only those that it installed.
func (i *installer) planPlugins(_ context.Context, v plan.View) ([]plan.Change, error) {
	record, err := i.readPluginRecord(v)
	if err != nil {
		return nil, err
	}
	const what = "CNI plugins"
	bundled := i.bundle.RuntimeVersions().CNI
	var copies []plan.Change
	var from string
	kept := map[string]bool{}
	for _, file := range i.bundle.Files {
		if !strings.HasPrefix(file.Path, bundle.PluginsFolder) {
			continue
		}
		to := pluginFolder + path.Base(file.Path)
		if content, err := os.ReadFile(i.root + to); !errors.Is(err, fs.ErrNotExist) {
			sum := fmt.Sprintf("%x", sha256.Sum256(content))
			installed, ours := record.Releases[sum]
			if !ours || sum == file.SHA256 || kept[installed] {
				continue
			}
			if kept[installed] = i.keeps(v, what, "those in "+pluginFolder, installed, bundled); kept[installed] {
				continue
			}
			from = installed
		}
		record.Releases[file.SHA256] = bundled
		copies = append(copies, i.copy(file, to))
	}
	if len(copies) == 0 {
		return nil, nil
	}
	i.moves("the "+what, from, bundled)
	content, err := json.Marshal(record)
	return append([]plan.Change{plan.File{Path: i.pluginRecordPath(), Content: content, Mode: 0o600, DirMode: 0o700, Quiet: true}}, copies...), err
}
