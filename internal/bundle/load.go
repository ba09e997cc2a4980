package bundle

import (
	"context"
	"debug/elf"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/userfile"
)

// place is where a file's content lies, when that is not in the bundle's folder.
type place struct {
	path   string
	offset int64
}

// Load reads a bundle where it is: an exported file or a folder. It unpacks nothing, and Copy checks each file at its use.
func Load(path string) (*Bundle, error) {
	if isFolder(path) {
		content, err := userfile.ReadUpTo(filepath.Join(path, ManifestName), maxManifestSize)
		if err != nil {
			return nil, notABundle(path)
		}
		manifest, err := ParseManifest(content, path)
		return &Bundle{Manifest: manifest, Dir: path, manifestText: content}, err
	}
	exported, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	defer exported.file.Close()
	b := &Bundle{Manifest: exported.manifest, manifestText: exported.manifestText, elsewhere: map[string]place{}}
	return b, exported.each(context.Background(), func(file File, _ io.Reader) error {
		offset, err := exported.file.Seek(0, io.SeekCurrent)
		b.elsewhere[file.Path] = place{path, offset}
		return err
	})
}

// Read opens one of the bundle's files, unchecked.
func (b *Bundle) Read(file File) (io.ReadCloser, error) {
	at, found := b.elsewhere[file.Path]
	if !found {
		at.path = filepath.Join(b.Dir, file.Path)
	}
	content, err := userfile.Open(at.path)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(content, at.offset, file.Size), content}, nil
}

// Copy writes one of the bundle's files, and fails at the end if it was not what the manifest promises.
func (b *Bundle) Copy(ctx context.Context, to io.Writer, file File) error {
	err := b.copy(ctx, to, file)
	if errors.Is(err, errChecksum) {
		return damaged("the bundle", err)
	}
	return err
}

func (b *Bundle) copy(ctx context.Context, to io.Writer, file File) error {
	content, err := b.Read(file)
	if err != nil {
		return err
	}
	defer content.Close()
	return file.copyChecked(to, interruptible{ctx, content})
}

// WithSlipway returns the bundle with this slipway binary in it, for hosts of its platform.
func (b *Bundle) WithSlipway(path string) (*Bundle, error) {
	if userfile.Check(path) != nil || linuxArch(path) != b.Arch {
		return nil, finding.Errorf("", "%s is not a program for linux/%s", path, b.Arch).
			Next("name slipway's build for that platform")
	}
	file := File{Path: ProgramsFolder + Slipway}
	if err := file.measure(path); err != nil {
		return nil, err
	}
	with := *b
	with.Files = append(slices.DeleteFunc(slices.Clone(b.Files), func(held File) bool { return held.Path == file.Path }), file)
	slices.SortFunc(with.Files, byPath)
	with.elsewhere = map[string]place{}
	maps.Copy(with.elsewhere, b.elsewhere)
	with.elsewhere[file.Path] = place{path: path}
	return &with, nil
}

// linuxArch is "" for a file that is no program for any of Kubernetes' Linux platforms.
func linuxArch(path string) string {
	program, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer program.Close()
	return map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_PPC64: "ppc64le", elf.EM_S390: "s390x"}[program.Machine]
}
