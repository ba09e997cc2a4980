package host

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/release"
)

const bundledTagsVersion = 1

// bundledTagsFile keeps earlier releases too: during an upgrade, a node needs both its old tags and its new ones.
type bundledTagsFile struct {
	Version  int                 `json:"version"`
	Releases release.BundledTags `json:"releases"`
}

// ReadBundledTags reads the file that install leaves. One who may not read it gets none, and is told later which tags are assumed.
func ReadBundledTags(path string) (release.BundledTags, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file bundledTagsFile
	invalid := func(tags release.Tags) bool { return !tags.Valid() }
	if json.Unmarshal(content, &file) != nil || file.Version != bundledTagsVersion || slices.ContainsFunc(slices.Collect(maps.Values(file.Releases)), invalid) {
		return nil, finding.Errorf("", "the list of image tags in %s is damaged, or from a newer slipway", path).
			Next("use the slipway that wrote it; or delete it, and run `slipway install --only images` with this node's bundle again")
	}
	return file.Releases, nil
}

// EncodeBundledTags is the content of that file.
func EncodeBundledTags(releases release.BundledTags) ([]byte, error) {
	content, err := json.MarshalIndent(bundledTagsFile{bundledTagsVersion, releases}, "", "  ")
	return append(content, '\n'), err
}
