// Package patch applies the files of a kubeadm patches folder. It does no I/O.
//
// A file is named target[suffix][+type].extension and holds one or more YAML or JSON documents.
// Files apply in the order of their paths, and the documents of a file from first to last.
package patch

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/usertext"
)

// The targets besides the static pods, which go by their component's name.
const (
	KubeletConfiguration = "kubeletconfiguration"
	CoreDNSDeployment    = "corednsdeployment"
	KubeProxyDaemonSet   = "kubeproxydaemonset"
)

// The names of this package's findings.
const (
	Invalid = "PatchInvalid"
	Ignored = "PatchIgnored"
)

// The patch types, as they follow the + in a file's name.
const (
	strategic = "strategic"
	merge     = "merge"
	json      = "json"
)

// File is one file of the patches folder. Name may be a path: its last element decides what it patches.
type File struct {
	Name string
	Data []byte
}

// targets lists what a file's name can start with.
func targets() []string {
	return append(layout.StaticPods(), KubeletConfiguration, CoreDNSDeployment, KubeProxyDaemonSet)
}

// Target is what the file patches, or "" when its name makes it no patch.
func (f File) Target() string {
	if ext := path.Ext(f.base()); ext != ".yaml" && ext != ".json" {
		return ""
	}
	for _, target := range targets() {
		if strings.HasPrefix(f.base(), target) {
			return target
		}
	}
	return ""
}

func (f File) elements() []string { return strings.Split(strings.ReplaceAll(f.Name, `\`, "/"), "/") }

func (f File) base() string {
	elements := f.elements()
	return elements[len(elements)-1]
}

// patchType reads the name as kubeadm does: a dot ends the suffix, and text after the type is free.
func (f File) patchType() (string, error) {
	stem, _, _ := strings.Cut(f.base(), ".")
	_, named, found := strings.Cut(stem, "+")
	if !found {
		return strategic, nil
	}
	for _, known := range []string{strategic, merge, json} {
		if strings.HasPrefix(named, known) {
			return known, nil
		}
	}
	return "", finding.Errorf(Invalid, "patch %s names the unknown type %q", f.Name, named).
		At(f.Name).Next("rename it so that strategic, merge or json follows the +")
}

// documents returns the file's patches as JSON, without the empty ones.
func (f File) documents(patchType string) (documents [][]byte, err error) {
	read, unread := usertext.Reader{Check: Invalid}.Read(f.Name, f.Data)
	if unread != nil {
		return nil, unread
	}
	for _, text := range read {
		document, err := yaml.YAMLToJSON([]byte(text.Text))
		if err == nil && string(document) == "null" {
			continue
		}
		if err == nil {
			err = checkShape(patchType, document)
		}
		if err != nil {
			return nil, f.failure(len(documents), "cannot be read", err)
		}
		documents = append(documents, document)
	}
	return documents, nil
}

func checkShape(patchType string, document []byte) error {
	switch {
	case patchType == json && document[0] != '[':
		return errors.New("a +json patch is a list of operations, each with op and path")
	case patchType == json:
		_, err := jsonpatch.DecodePatch(document)
		return err
	case document[0] == '[':
		return fmt.Errorf("a %s patch is a mapping; a list of operations needs +json in the file's name", patchType)
	case document[0] != '{':
		return fmt.Errorf("a %s patch is a mapping", patchType)
	}
	return nil
}

func (f File) failure(index int, what string, cause error) error {
	return finding.Errorf(Invalid, "document %d of patch %s %s", index+1, f.Name, what).
		Quoting(cause.Error()).At(f.Name).Next("correct the patch, or move it out of the patches folder")
}

// For returns the files that patch a target, in the order in which they apply.
func For(files []File, target string) []File {
	chosen := slices.DeleteFunc(slices.Clone(files), func(f File) bool { return f.Target() != target })
	slices.SortStableFunc(chosen, func(a, b File) int { return slices.Compare(a.elements(), b.elements()) })
	return chosen
}

// Apply patches a YAML or JSON document. The result is YAML, or doc itself when no file names the target.
func Apply(files []File, target string, doc []byte) ([]byte, error) {
	files = For(files, target)
	if len(files) == 0 {
		return doc, nil
	}
	doc, err := yaml.YAMLToJSON(doc)
	if err != nil {
		return nil, fmt.Errorf("read %s before patching it: %w", target, err)
	}
	for _, f := range files {
		patchType, err := f.patchType()
		if err != nil {
			return nil, err
		}
		documents, err := f.documents(patchType)
		if err != nil {
			return nil, err
		}
		for i, document := range documents {
			if doc, err = applyOne(target, patchType, doc, document); err != nil {
				return nil, f.failure(i, "does not apply to "+target, err)
			}
		}
	}
	return yaml.JSONToYAML(doc)
}

func applyOne(target, patchType string, doc, patch []byte) (patched []byte, err error) {
	// Both libraries panic on some malformed patches, such as a merge key that holds a mapping.
	defer func() {
		if cause := recover(); cause != nil {
			patched, err = nil, fmt.Errorf("the patch is malformed: %v", cause)
		}
	}()
	switch patchType {
	case json:
		// Version 4 is what kubeadm's users wrote against: its "replace" also adds a missing key.
		operations, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, err
		}
		return operations.Apply(doc)
	case merge:
		return jsonpatch.MergePatch(doc, patch)
	}
	return strategicpatch.StrategicMergePatch(doc, patch, schema(target))
}

// schema is the Go type whose tags say how a target's lists merge.
func schema(target string) any {
	switch target {
	case KubeletConfiguration:
		return kubeletv1beta1.KubeletConfiguration{}
	case CoreDNSDeployment:
		return appsv1.Deployment{}
	case KubeProxyDaemonSet:
		return appsv1.DaemonSet{}
	}
	return corev1.Pod{}
}

// Check reports every file that cannot be read as a patch, and warns of each that will be passed over.
func Check(files []File) finding.List {
	var found finding.List
	for _, f := range files {
		if f.Target() == "" {
			found = append(found, finding.Warnf(Ignored, "%s is not used as a patch", f.Name).At(f.Name).
				Next("a patch's name ends in .yaml or .json and starts with one of: %s", strings.Join(targets(), ", ")))
			continue
		}
		patchType, err := f.patchType()
		if err == nil {
			_, err = f.documents(patchType)
		}
		if err != nil {
			found = append(found, finding.From(err)...)
		}
	}
	return found
}
