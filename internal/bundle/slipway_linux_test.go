package bundle

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

// programFor is the header of a Linux program, and no more.
func programFor(t *testing.T, machine elf.Machine) []byte {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT)}
	copy(header.Ident[:], elf.ELFMAG)
	header.Ident[elf.EI_CLASS] = byte(elf.ELFCLASS64)
	header.Ident[elf.EI_DATA] = byte(elf.ELFDATA2LSB)
	header.Ident[elf.EI_VERSION] = byte(elf.EV_CURRENT)
	program, err := binary.Append(nil, binary.LittleEndian, header)
	must(t, err)
	return program
}

func TestSlipwayIsFoundBesideTheProgramThatALinkLeadsTo(t *testing.T) {
	dir := t.TempDir()
	link := filepath.Join(t.TempDir(), "slipway")
	must(t, os.WriteFile(filepath.Join(dir, "slipway"), nil, 0o755))
	must(t, os.Symlink(filepath.Join(dir, "slipway"), link))
	must(t, os.WriteFile(filepath.Join(dir, "slipway-linux-arm64"), programFor(t, elf.EM_AARCH64), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "slipway-linux-s390x"), programFor(t, elf.EM_AARCH64), 0o755))

	for arch, want := range map[string]string{"arm64": filepath.Join(dir, "slipway-linux-arm64"), "ppc64le": ""} {
		if got, err := slipwayBeside(link, arch); got != want || err != nil {
			t.Errorf("for %s got %q, %v; want %q", arch, got, err, want)
		}
	}
	_, err := slipwayBeside(link, "s390x")
	wantFinding(t, err, "is not a program for linux/s390x")

	must(t, os.Chmod(dir, 0o777))
	_, err = slipwayBeside(link, "arm64")
	wantFinding(t, err, "every user can write")
}
