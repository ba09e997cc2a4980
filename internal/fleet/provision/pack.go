package provision

import (
	"compress/gzip"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/klauspost/compress/zstd"

	"slipway/internal/finding"
	"slipway/internal/remote"
)

// UnpackCommand is the hidden command with which a host's slipway undoes zstd, several times as fast as gzip could.
const UnpackCommand = "unpack"

// Unpack is that command.
func Unpack(to io.Writer, from io.Reader) error {
	content, err := zstd.NewReader(from)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = content.WriteTo(to)
	return err
}

// packer compresses each file once for all hosts, into a temporary file.
type packer struct {
	mu    sync.Mutex
	packs map[string]func() (*io.SectionReader, error)
	files []*os.File
}

func newPacker() *packer { return &packer{packs: map[string]func() (*io.SectionReader, error){}} }

// pack uses the host's slipway at that path, or gzip for the slipway itself, which is sent first.
func (p *packer) pack(file remote.File, slipway string) remote.File {
	key, unpack := file.SHA256+".gz", remote.Gunzip()
	compress := func(to io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(to, gzip.BestSpeed) }
	if slipway != "" {
		key, unpack = file.SHA256+".zst", []string{slipway, UnpackCommand}
		compress = func(to io.Writer) (io.WriteCloser, error) {
			return zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.packs[key] == nil {
		p.packs[key] = sync.OnceValues(func() (*io.SectionReader, error) { return p.write(file, compress) })
	}
	once := p.packs[key]
	packed := file
	packed.Packed = &remote.Packed{Unpack: unpack, Open: func() (io.ReadCloser, error) {
		whole, err := once()
		if err != nil {
			return nil, finding.Errorf("DiskSpace", "cannot keep a compressed copy of what the hosts are sent").Quoting(err.Error()).
				Next("make room in %s, or name another folder in TMPDIR", os.TempDir())
		}
		return io.NopCloser(io.NewSectionReader(whole, 0, whole.Size())), nil
	}}
	return packed
}

func (p *packer) write(file remote.File, compress func(io.Writer) (io.WriteCloser, error)) (*io.SectionReader, error) {
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	store, err := os.CreateTemp("", "slipway-packed-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(store.Name()) // so that a kill leaves nothing; on Windows, Close does it
	p.mu.Lock()
	p.files = append(p.files, store)
	p.mu.Unlock()
	compressed, err := compress(store)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(compressed, content)
	err = errors.Join(err, compressed.Close())
	size, _ := store.Seek(0, io.SeekCurrent) // it is a plain file
	return io.NewSectionReader(store, 0, size), err
}

// Close removes the compressed copies.
func (p *Provisioner) Close() {
	p.packer.mu.Lock()
	defer p.packer.mu.Unlock()
	for _, file := range p.packer.files {
		_, _ = file.Close(), os.Remove(file.Name())
	}
	p.packer.files, p.packer.packs = nil, map[string]func() (*io.SectionReader, error){}
}
