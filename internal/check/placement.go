package check

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/placement"
)

// Placement warns of the cluster's workloads that fit no node, or rely on retired labels and taints.
func Placement(ctx context.Context, client *kube.Client) (finding.List, error) {
	kinds := placement.Kinds()
	nodes, err := listNodes(ctx, client)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	checker := placement.NewChecker(nodes)
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range kinds {
		group.Go(func() error {
			// A page at a time: all at once, a large cluster's pods take gigabytes.
			if err := kube.Pages(ctx, client, kube.Collection(kind), func(items []json.RawMessage) error {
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
					mu.Lock()
					checker.Add(found...)
					mu.Unlock()
				}
				return nil
			}); err != nil {
				return fmt.Errorf("list each %s: %w", kind.Kind, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(checker.Found, func(a, b finding.Finding) int { return strings.Compare(a.Summary, b.Summary) })
	return checker.Found, nil
}

func listNodes(ctx context.Context, client *kube.Client) ([]corev1.Node, error) {
	nodes, err := kube.ListNodes(ctx, client)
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
