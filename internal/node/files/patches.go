package files

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/patch"
	"slipway/internal/plan"
	"slipway/internal/readers"
)

// DefaultPatchesDir is where a fleet's patches go on a node that has no folder for them yet.
const DefaultPatchesDir = "/etc/kubernetes/patches"

// PoolPatch is the name of the patch that holds a pool's kubelet settings. It sorts after the operator's own.
const PoolPatch = patch.KubeletConfiguration + "zz-pool+merge.yaml"

func isPatch(file string) bool { return patch.File{Name: file}.Target() != "" }

// Touches reports whether a patch in a folder is the fleet's, or has been.
func (s Set) Touches(v plan.View, l layout.Layout, dir string) (bool, error) {
	paths, err := Placed(v, l)
	for _, file := range s {
		paths = append(paths, file.Path)
	}
	return slices.ContainsFunc(paths, func(file string) bool { return readers.Below(file, dir) && isPatch(file) }), err
}

// PlacedPatches lists the patches that a fleet has put in a folder.
func PlacedPatches(v plan.View, l layout.Layout, dir string) ([]string, error) {
	paths, err := Placed(v, l)
	return slices.DeleteFunc(paths, func(file string) bool { return !readers.Below(file, dir) || !isPatch(file) }), err
}

// Patches are those of a folder, once the files are in place.
func (s Set) Patches(v plan.View, l layout.Layout, dir string) ([]patch.File, error) {
	if dir == "" {
		return nil, nil
	}
	leaving, err := s.leaving(v, l)
	if err != nil {
		return nil, err
	}
	patches := s.OwnPatches(dir)
	if patches != nil && !host.Exists(dir) {
		return patches, nil
	}
	onDisk, err := node.ReadPatches(dir)
	patches = append(patches, slices.DeleteFunc(onDisk, func(p patch.File) bool { return s.index(p.Name) >= 0 || slices.Contains(leaving, p.Name) })...)
	slices.SortFunc(patches, inWalkOrder)
	return patches, err
}

// OwnPatches are those that the set itself puts in a folder.
func (s Set) OwnPatches(dir string) (patches []patch.File) {
	for _, file := range s {
		if readers.Below(file.Path, dir) && isPatch(file.Path) {
			patches = append(patches, patch.File{Name: file.Path, Data: file.Content})
		}
	}
	slices.SortFunc(patches, inWalkOrder)
	return patches
}

func inWalkOrder(a, b patch.File) int {
	return slices.Compare(strings.Split(a.Name, "/"), strings.Split(b.Name, "/"))
}

// WithPool returns a copy of the set that has the kubelet settings of a host and its pool as one more patch in dir.
func (s Set) WithPool(file *config.File, h config.FleetHost, dir string) (Set, error) {
	set := slices.Clone(s)
	fields := file.Fleet.KubeletOf(h)
	if len(fields) == 0 {
		return set, nil
	}
	content, err := config.Marshal(fields)
	place := cmp.Or(file.Place(config.FleetKind, "pools["+h.Pool+"].kubelet"), file.Place(config.FleetKind, "hosts"))
	return append(set, File{Path: path.Join(dir, PoolPatch), Content: content, Place: place}), err
}
