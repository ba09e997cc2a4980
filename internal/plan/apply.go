package plan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"

	"sigs.k8s.io/yaml"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/userfile"
)

const diffContext = 3

func (r *Runner) applyFile(view View, file File) error {
	stored, _ := r.fileLocks.LoadOrStore(file.Path, new(sync.Mutex))
	lock := stored.(*sync.Mutex)
	lock.Lock()
	defer lock.Unlock()
	old, err := view.file(file.Path)
	if err != nil {
		return err
	}
	next := fileState{Exists: true, Content: file.Content, Mode: file.Mode}
	verb := "write"
	if file.Remove {
		next, verb = fileState{}, "remove"
	}
	if r.DryRun && file.Preview != nil {
		next.Content = file.Preview
	}
	if !file.Secret {
		r.Secrets.MeetText(string(next.Content))
	}
	if old.same(next) {
		if r.DryRun || !next.Exists {
			return nil
		}
		return explainWrite(file.Path, handOver(file))
	}
	if err := r.Journal.beforeFile(file, old, next); err != nil {
		return err
	}
	event := Event{Kind: Changed, Step: view.step, Text: verb + " " + file.Path}
	if r.DryRun {
		r.overlay.files.Store(file.Path, next)
		if !file.Secret {
			event.Diff = r.Secrets.Diff(file.Path, file.Path, string(old.Content), string(next.Content), diffContext)
		}
	} else if err := putFile(file, next); err != nil {
		return err
	}
	if !file.Quiet {
		r.report(event)
	}
	return nil
}

func (r *Runner) applyObject(ctx context.Context, view View, object Object) error {
	verb := "update"
	switch {
	case object.Old == nil:
		verb = "create"
	case object.New == nil:
		verb = "delete"
	}
	event := Event{Kind: Changed, Step: view.step, Text: verb + " " + object.Label}
	if r.DryRun {
		r.overlay.objects.Store(object.Key, object.New)
		if !object.Secret {
			event.Diff = r.Secrets.Diff(object.Label, object.Label, asYAML(object.Old), asYAML(object.New), diffContext)
		}
		r.report(event)
		return nil
	}
	if r.Store == nil {
		return fmt.Errorf("cannot %s: this run has no connection to a cluster", event.Text)
	}
	if err := r.Journal.beforeObject(object); err != nil {
		return err
	}
	if err := r.Store.Save(ctx, object.Key, object.Old, object.New); err != nil {
		if errors.Is(err, ErrStale) {
			err = errors.Join(err, r.Journal.forgetObject(object.Key))
		}
		return fmt.Errorf("cannot %s: %w", event.Text, err)
	}
	r.report(event)
	return nil
}

func (r *Runner) applyAction(ctx context.Context, view View, action Action) error {
	if action.Irreversible {
		if err := r.Journal.passBarrier(action.Name); err != nil {
			return err
		}
	}
	if action.Keeps != nil {
		if err := r.Journal.keep(action.Keeps); err != nil {
			return err
		}
	}
	if action.Owes != nil {
		if err := r.Journal.update(func(r *record) { r.owe(action.Owes) }); err != nil {
			return err
		}
	}
	if action.Do != nil && !r.DryRun {
		if err := action.Do(ctx); err != nil {
			return r.takeBack(ctx, view, action, err)
		}
	}
	if action.Settles != "" {
		if err := r.Journal.settle(action.Settles); err != nil {
			return err
		}
	}
	if action.Name != "" {
		r.report(Event{Kind: Changed, Step: view.step, Text: action.Name})
	}
	return nil
}

// fileState is a file's content and mode, or its absence.
type fileState struct {
	Exists  bool        `json:"exists"`
	Content []byte      `json:"content,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
}

func (s fileState) same(other fileState) bool {
	// Windows does not keep modes.
	return s.Exists == other.Exists && bytes.Equal(s.Content, other.Content) &&
		(s.Mode == other.Mode || runtime.GOOS == "windows")
}

func readFile(path string) (fileState, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fileState{}, nil
	} else if err != nil {
		return fileState{}, err
	}
	content, err := userfile.ReadList(path)
	return fileState{Exists: true, Content: content, Mode: info.Mode().Perm()}, err
}

func putFile(file File, state fileState) error {
	if !state.Exists {
		if err := atomicfile.Remove(file.Path); !errors.Is(err, fs.ErrNotExist) {
			return explainWrite(file.Path, err)
		}
		return nil
	}
	dir := filepath.Dir(file.Path)
	err := errors.Join(atomicfile.MkdirAll(filepath.Dir(dir), 0o755), atomicfile.MkdirAll(dir, cmp.Or(file.DirMode, 0o755)))
	if err == nil {
		atomicfile.Sweep(file.Path)
		err = atomicfile.Write(file.Path, state.Content, state.Mode)
	}
	if err == nil {
		err = handOver(file)
	}
	return explainWrite(file.Path, err)
}

func handOver(file File) error {
	if file.Owner == nil {
		return nil
	}
	return os.Chown(file.Path, file.Owner.UID, file.Owner.GID)
}

func explainWrite(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC):
		return finding.Errorf("DiskSpace", "the disk that holds %s is full", path).
			Next("free some space and run the same command again")
	default:
		return finding.Errorf("", "cannot write %s", path).Quoting(err.Error()).
			Next("make it writable and run the same command again")
	}
}

func asYAML(object []byte) string {
	if object == nil {
		return ""
	}
	text, err := yaml.JSONToYAML(object)
	if err != nil {
		return string(object)
	}
	return string(text)
}
