package check

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"slipway/internal/finding"
	"slipway/internal/usertext"
)

const manifestCheck = "Manifest"

// Manifest is one document of a file.
type Manifest struct {
	Object *unstructured.Unstructured
	// Place is the file and the line.
	File, Place string
}

// ReadManifests reads files, and the YAML and JSON files below folders. It warns of each document that it cannot read.
func ReadManifests(paths []string) (manifests []Manifest, unread finding.List, err error) {
	for _, path := range paths {
		files, err := manifestFiles(path)
		if err != nil {
			return nil, nil, finding.Errorf(manifestCheck, "cannot read the manifests at %s", path).Quoting(err.Error()).
				Next("name a YAML or JSON file, or a folder that holds some")
		}
		for _, file := range files {
			found, problems := manifestsInFile(file)
			manifests, unread = append(manifests, found...), append(unread, problems...)
		}
	}
	return manifests, unread, nil
}

func manifestFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	var files []string
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)):
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && files == nil {
		err = errors.New("it holds no .yaml, .yml or .json file")
	}
	return files, err
}

func unreadManifest(path, place string, err error) finding.Finding {
	return finding.Warnf(manifestCheck, "a manifest in %s cannot be read, and was not checked", path).Quoting(err.Error()).At(place).
		Next("correct it; render a chart or a template first")
}

func manifestsInFile(path string) (manifests []Manifest, unread finding.List) {
	skip := func(place string, err error) { unread = append(unread, unreadManifest(path, place, err)) }
	content, err := os.ReadFile(path)
	if err != nil {
		skip(path, err)
		return nil, unread
	}
	documents, broken := usertext.Reader{Check: manifestCheck, Unlimited: true}.Read(path, content)
	for _, f := range broken {
		unread = append(unread, unreadManifest(path, f.SetBy, f).Next("%s", f.Remedy))
	}
	for _, document := range documents {
		line := document.Offset + 1
		if usertext.IsSeparator(strings.SplitAfter(document.Text, "\n")[0]) {
			line++
		}
		var object unstructured.Unstructured
		if place := fmt.Sprintf("%s:%d", path, line); yaml.Unmarshal([]byte(document.Text), &object.Object) != nil {
			skip(place, errors.New("it is not a set of keys"))
		} else if len(object.Object) > 0 {
			manifests = append(manifests, Manifest{Object: &object, File: path, Place: place})
		}
	}
	return manifests, unread
}
