package inventory

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/files"
	"slipway/internal/patch"
	"slipway/internal/readers"
)

// The limits of a fleet's files, which travel with each request and are kept for a rollback.
const (
	maxFileSize  = 4 << 20
	maxFilesSize = 32 << 20
	maxFiles     = 1000
)

// readFiles gives each host its share of the fleet's files.
func (f *Fleet) readFiles() (found finding.List) {
	var sources sourceReader
	for i, listed := range f.Files {
		place := f.Place("files[%d]", i)
		set, err := sources.read(f.LocalPath(listed.Source), listed, place)
		if err != nil {
			found = append(found, finding.From(err)[0].At(place))
		}
		for _, line := range f.Lines {
			share := shareOf(line, listed, set)
			if clash := clashOf(line.Files, share); clash != nil {
				found = append(found, clash...)
				break
			}
			line.Files = append(line.Files, share...)
		}
	}
	return found
}

// shareOf is what a host gets of one entry. The control planes' patches for etcd follow it to its own hosts.
func shareOf(line *Line, listed config.FleetFile, set files.Set) files.Set {
	if listed.For(line.FleetHost) {
		return set
	}
	if !line.Etcd() || listed.Role != config.ControlPlaneRole || listed.Pool != "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(set), func(file files.File) bool { return patch.File{Name: file.Path}.Target() != layout.Etcd })
}

// clashOf reports a path that is asked for twice, or as both a file and a folder.
func clashOf(have, more files.Set) finding.List {
	for _, file := range more {
		for _, other := range have {
			if readers.Below(file.Path, other.Path) || readers.Below(other.Path, file.Path) {
				return finding.List{finding.Errorf(files.Finding, "%s collides with an earlier entry of files", file.Path).Quoting(other.Place).At(file.Place).
					Next("give each host one source for a path; role and pool keep entries apart")}
			}
		}
	}
	return nil
}

// sourceReader counts what it has read against the limits.
type sourceReader struct {
	count int
	size  int64
}

func (r *sourceReader) read(source string, listed config.FleetFile, place string) (set files.Set, err error) {
	mode, _ := listed.Permissions() // validation has refused a wrong one
	add := func(local, target string) error {
		content, err := r.readOne(local)
		set = append(set, files.File{Path: path.Clean(target), Content: content, Mode: mode, Owner: string(listed.Owner), Place: place})
		return err
	}
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return nil, unreadable(err)
	case !info.IsDir() && strings.HasSuffix(listed.Path, "/"):
		err = add(source, listed.Path+filepath.Base(source))
	case !info.IsDir():
		err = add(source, listed.Path)
	default:
		err = fs.WalkDir(os.DirFS(source), ".", func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return unreadable(err)
			case entry.IsDir() && entry.Name() == ".git":
				return fs.SkipDir
			case entry.IsDir():
				return nil
			}
			return add(filepath.Join(source, filepath.FromSlash(name)), listed.Path+"/"+name)
		})
	}
	if err != nil {
		return nil, err
	}
	return set, nil
}

func (r *sourceReader) readOne(local string) ([]byte, error) {
	info, err := os.Stat(local)
	if err != nil {
		return nil, unreadable(err)
	}
	const elsewhere = "files are for settings; put programs and data on the hosts with packages or images"
	r.count++
	r.size += info.Size()
	switch {
	case !info.Mode().IsRegular():
		return nil, finding.Errorf(files.Finding, "%s is not a plain file", local).Next("move it away; a link to a folder needs an entry of its own")
	case info.Size() > maxFileSize:
		return nil, finding.Errorf(files.Finding, "%s is larger than %d MiB", local, maxFileSize>>20).Next(elsewhere)
	case r.count > maxFiles || r.size > maxFilesSize:
		return nil, finding.Errorf(files.Finding, "the fleet has more than %d files, or more than %d MiB of them", maxFiles, maxFilesSize>>20).Next(elsewhere)
	}
	content, err := os.ReadFile(local)
	if err != nil {
		return nil, unreadable(err)
	}
	return content, nil
}

func unreadable(err error) error {
	return finding.Errorf(files.Finding, "a file's source cannot be read").Quoting(err.Error()).Next("correct source, which is a path on this machine, relative to the fleet's file")
}
