package check

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/userfile"
	"slipway/internal/usertext"
)

// The limits of one folder of manifests, with all that is below it.
const (
	maxManifestEntries = 50_000
	maxManifestsSize   = 128 << 20
)

// KustomizationFiles are the names under which kustomize looks for its file.
var KustomizationFiles = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

// manifestSearch finds the files of manifests, and counts them against the limits before any is read.
type manifestSearch struct {
	root    string
	files   []string
	entries int
	size    int64
}

func manifestFiles(path string) ([]string, error) {
	search := manifestSearch{root: path}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, noManifestsAt(path, err)
	case info.IsDir():
		err = search.addFolder(path, []fs.FileInfo{info})
	default:
		err = search.addFile(path, info)
	}
	if err == nil && search.files == nil {
		err = noManifestsAt(path, errors.New("it holds no .yaml, .yml or .json file"))
	}
	return search.files, err
}

// addFolder follows links, and passes over hidden folders. chain is the folder and those through which it was reached.
func (s *manifestSearch) addFolder(folder string, chain []fs.FileInfo) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return noManifestsAt(folder, err)
	}
	s.entries += len(entries)
	if s.entries > maxManifestEntries {
		return finding.Errorf(manifestCheck, "%s holds more than %d files and folders, which is past the limit", s.root, maxManifestEntries).
			Next("name only the folders that hold manifests")
	}
	for _, entry := range entries {
		if err := s.addEntry(filepath.Join(folder, entry.Name()), chain); err != nil {
			return err
		}
	}
	return nil
}

func (s *manifestSearch) addEntry(path string, chain []fs.FileInfo) error {
	name, extension := filepath.Base(path), filepath.Ext(path)
	isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, extension) || slices.Contains(KustomizationFiles, name)
	info, err := os.Stat(path)
	switch {
	case err != nil && (isManifest || extension == ""): // a broken link with no extension may be meant for a folder
		return finding.Errorf(manifestCheck, "%s leads to no file or folder", path).Quoting(err.Error()).Next("correct the link, or remove it")
	case err != nil:
		return nil
	case !info.IsDir() && isManifest:
		return s.addFile(path, info)
	case !info.IsDir(), strings.HasPrefix(name, "."):
		return nil
	case slices.ContainsFunc(chain, func(above fs.FileInfo) bool { return os.SameFile(above, info) }):
		return finding.Errorf(manifestCheck, "%s leads back to a folder that holds it", path).Next("remove the link that makes the loop")
	}
	return s.addFolder(path, append(chain, info))
}

func (s *manifestSearch) addFile(path string, info fs.FileInfo) error {
	s.size += info.Size()
	switch {
	case userfile.Check(path) != nil:
		return finding.Errorf(manifestCheck, "%s is not a plain file", path).Next("save the manifests in a file, and name that")
	case info.Size() > usertext.MaxManifestSize:
		return finding.Errorf(manifestCheck, "%s is larger than %d MiB, which is past the limit", path, usertext.MaxManifestSize>>20).
			Next("check that this is the right file, and split it if so")
	case s.size > maxManifestsSize:
		return finding.Errorf(manifestCheck, "%s holds more than %d MiB of manifests, which is past the limit", s.root, maxManifestsSize>>20).
			Next("name only the folders that hold manifests")
	}
	s.files = append(s.files, path)
	return nil
}

func noManifestsAt(path string, err error) error {
	return finding.Errorf(manifestCheck, "cannot read the manifests at %s", path).Quoting(err.Error()).
		Next("name a YAML or JSON file, or a folder that holds some")
}
