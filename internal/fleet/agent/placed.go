package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/node/files"
	"slipway/internal/plan"
)

// ReadPlaced asks a host for what a fleet's file has put there.
type ReadPlaced struct{}

// Placed is a host's share of a fleet's files, as they are now.
type Placed struct {
	Files files.Set
	// Kubelet has the settings of the host's pool.
	Kubelet config.KubeletFields
}

func (ReadPlaced) answer(context.Context, env) (Placed, error) {
	var placed Placed
	paths, err := files.Listed(plan.Disk(), host.Layout())
	if err != nil {
		return placed, err
	}
	for _, name := range paths {
		file, err := readPlacedFile(name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return placed, err
		case path.Base(name) == files.PoolPatch:
			if err := yaml.Unmarshal(file.Content, &placed.Kubelet); err != nil {
				return placed, fmt.Errorf("%s: %w", name, err)
			}
		default:
			placed.Files = append(placed.Files, file)
		}
	}
	return placed, nil
}

func readPlacedFile(name string) (files.File, error) {
	info, err := os.Stat(name)
	if err != nil {
		return files.File{}, err
	}
	file := files.File{Path: name, Mode: info.Mode().Perm()}
	if uid, gid := host.OwnerOf(info); uid != 0 || gid != 0 {
		file.Owner = fmt.Sprintf("%d:%d", uid, gid)
	}
	file.Content, err = os.ReadFile(name)
	return file, err
}
