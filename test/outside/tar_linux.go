package outside

import (
	"archive/tar"
	"bytes"
	"testing"

	"github.com/klauspost/compress/gzip"
)

// member is a file, a folder or a link in an archive.
type member struct {
	tar.Header
	content []byte
}

func program(name string, content []byte) member {
	return member{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, content}
}

func textFile(name, text string) member {
	return member{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, []byte(text)}
}

func folder(name string, mode int64) member {
	return member{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

// pack returns a .tar.gz.
func pack(t testing.TB, members ...member) []byte {
	var packed bytes.Buffer
	zipper, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	must(t, err)
	archive := tar.NewWriter(zipper)
	for _, m := range members {
		m.Size = int64(len(m.content))
		m.Format = tar.FormatPAX
		must(t, archive.WriteHeader(&m.Header))
		_, err := archive.Write(m.content)
		must(t, err)
	}
	must(t, archive.Close())
	must(t, zipper.Close())
	return packed.Bytes()
}
