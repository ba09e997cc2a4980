package check

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/placement"
)

const manifestCheck = "Manifest"

// Placement warns of the cluster's workloads that fit no node, or rely on retired labels and taints.
func Placement(ctx context.Context, client *kube.Client) (finding.List, error) {
	kinds := placement.Kinds()
	workloads := make([][]placement.Workload, len(kinds))
	var nodes []corev1.Node
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		nodes, err = listNodes(ctx, client)
		return err
	})
	for i, kind := range kinds {
		group.Go(func() error {
			// Items stay encoded until their turn: decoded all at once, a large cluster's pods take gigabytes.
			items, err := kube.List[json.RawMessage](ctx, client, kube.Collection(kind))
			if err != nil {
				return fmt.Errorf("list each %s: %w", kind.Kind, err)
			}
			for _, item := range items {
				var object unstructured.Unstructured
				if err := utiljson.Unmarshal(item, &object.Object); err != nil {
					return err
				}
				object.SetGroupVersionKind(kind)
				found, err := placement.In(&object)
				if err != nil {
					return err
				}
				workloads[i] = append(workloads[i], found...)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return placement.Check(nodes, slices.Concat(workloads...)), nil
}

func listNodes(ctx context.Context, client *kube.Client) ([]corev1.Node, error) {
	nodes, err := kube.List[corev1.Node](ctx, client, kube.Nodes)
	if err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	return nodes, nil
}

// PlacementOfManifests is Placement for files, and for the YAML and JSON files below folders, before they are installed.
// With a nil client it finds only the use of retired labels and taints.
func PlacementOfManifests(ctx context.Context, client *kube.Client, paths []string) (finding.List, error) {
	manifests, unread, err := ReadManifests(paths)
	if err != nil {
		return nil, err
	}
	var nodes []corev1.Node
	if client != nil {
		if nodes, err = listNodes(ctx, client); err != nil {
			return nil, err
		}
	}
	return append(unread, PlacementOn(nodes, manifests)...), nil
}

// PlacementOn tries the workloads among manifests against nodes, which need not exist yet.
func PlacementOn(nodes []corev1.Node, manifests []Manifest) finding.List {
	var workloads []placement.Workload
	var unread finding.List
	for _, manifest := range manifests {
		found, err := placement.In(manifest.Object)
		if err != nil {
			unread = append(unread, unreadManifest(manifest.File, manifest.Place, err))
		}
		for _, w := range found {
			w.Source = manifest.Place
			workloads = append(workloads, w)
		}
	}
	return append(unread, placement.Check(nodes, workloads)...)
}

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
	documents := yaml.NewYAMLReader(bufio.NewReader(transform.NewReader(bytes.NewReader(content), unicode.BOMOverride(transform.Nop))))
	for line := 1; ; {
		document, err := documents.Read()
		place := fmt.Sprintf("%s:%d", path, line)
		if err != nil {
			if !errors.Is(err, io.EOF) {
				skip(place, err)
			}
			return manifests, unread
		}
		line += bytes.Count(document, []byte("\n")) + 1
		var object unstructured.Unstructured
		if err := yaml.Unmarshal(document, &object.Object); err != nil {
			skip(place, err)
		} else if len(object.Object) > 0 {
			manifests = append(manifests, Manifest{Object: &object, File: path, Place: place})
		}
	}
}
