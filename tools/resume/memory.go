package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"slipway/internal/atomicfile"
)

const (
	fileSuffix = ".passed.json"
	// lifetime is how long a state's file is kept after its last pass.
	lifetime = 30 * 24 * time.Hour
)

// memory is the tests that have passed in one state.
type memory struct {
	state, path string
	// passed lists top-level tests by package.
	passed map[string][]string
}

// noMemory is one that is never saved.
func noMemory() *memory { return &memory{passed: map[string][]string{}} }

func (m *memory) inUse() bool { return m.path != "" }

func openMemory(folder, state string, afresh bool) (*memory, error) {
	removeOld(folder)
	m := &memory{state: state, path: filepath.Join(folder, state+fileSuffix), passed: map[string][]string{}}
	if afresh {
		return m, m.save()
	}
	content, err := os.ReadFile(m.path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(content, &m.passed); err != nil {
		return nil, fmt.Errorf("%s is damaged, so start afresh: %w", m.path, err)
	}
	return m, nil
}

func removeOld(folder string) {
	paths, _ := filepath.Glob(filepath.Join(folder, "*"+fileSuffix))
	for _, path := range paths {
		info, err := os.Stat(path)
		if err == nil && time.Since(info.ModTime()) > lifetime {
			_ = os.Remove(path) // the next run tries again
		}
	}
}

func (m *memory) set(pkg string, passed []string) error {
	m.passed[pkg] = passed
	return m.save()
}

func (m *memory) save() error {
	if !m.inUse() {
		return nil
	}
	content, err := json.MarshalIndent(m.passed, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(m.path, content, 0o644)
}
