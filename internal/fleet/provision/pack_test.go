package provision

import (
	"bytes"
	"io"
	"testing"

	"slipway/internal/finding"
	"slipway/internal/remote"
)

func TestAFileIsCompressedOnceForAllHosts(t *testing.T) {
	content := bytes.Repeat([]byte("kubelet "), 1<<15)
	file, reads := remote.Bytes("/bin/kubelet", 0o755, content), 0
	open := file.Open
	file.Open = func() (io.ReadCloser, error) { reads++; return open() }
	p := provisioner(t)
	defer p.Close()
	for range 3 {
		packed, err := p.packer.pack(file, "/usr/bin/slipway").Packed.Open()
		if err != nil {
			t.Fatal(err)
		}
		var sent, arrived bytes.Buffer
		if err := Unpack(&arrived, io.TeeReader(packed, &sent)); err != nil || !bytes.Equal(arrived.Bytes(), content) || sent.Len() > len(content)/10 {
			t.Errorf("%d bytes were sent and became %d of %d: %v", sent.Len(), arrived.Len(), len(content), err)
		}
	}
	if reads != 1 {
		t.Errorf("it was read %d times", reads)
	}
}

func TestNoPlaceForACompressedCopyIsNamed(t *testing.T) {
	p, missing := provisioner(t), t.TempDir()+"/missing"
	t.Setenv("TMPDIR", missing)
	t.Setenv("TMP", missing)
	if _, err := p.packer.pack(remote.Bytes("/a", 0o600, []byte("a")), "").Packed.Open(); err == nil || finding.From(err)[0].Name != "DiskSpace" {
		t.Errorf("got %v", err)
	}
}
