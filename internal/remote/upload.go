package remote

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"slipway/internal/finding"
)

// File is content that a host should have.
type File struct {
	// Path is absolute, on the host. Folders that must be made are root's alone.
	Path string
	Mode fs.FileMode
	Size int64
	// SHA256 is in lower-case hexadecimal.
	SHA256 string
	Open   func() (io.ReadCloser, error)
	// Packed, if set, is what crosses the network in its place.
	Packed *Packed
}

// Packed is a File's content, compressed.
type Packed struct {
	Open func() (io.ReadCloser, error)
	// Unpack is the command on the host that reads it, and prints the content.
	Unpack []string
}

// Gunzip is the Unpack for gzip. A host without that program gets the plain content.
func Gunzip() []string { return []string{"gzip", "-d"} }

// Bytes is a File from memory.
func Bytes(path string, mode fs.FileMode, content []byte) File {
	sum := sha256.Sum256(content)
	return File{
		Path: path, Mode: mode, Size: int64(len(content)), SHA256: hex.EncodeToString(sum[:]),
		Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
	}
}

// LocalFile is a File from this machine's disk. It reads all of it, so make one for all hosts.
func LocalFile(source, path string, mode fs.FileMode) (File, error) {
	file := File{Path: path, Mode: mode, Open: func() (io.ReadCloser, error) { return os.Open(source) }}
	content, err := file.Open()
	if err != nil {
		return File{}, err
	}
	defer content.Close()
	hash := sha256.New()
	file.Size, err = io.Copy(hash, content)
	file.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return file, err
}

// The scripts get the path, the size, the mode and the command that unpacks as arguments. The checksum is the first line of their input:
// that of a short secret is as good as the secret.
const (
	// OpenSSL uses the processor's SHA instructions, and is five times as fast as Debian's sha256sum.
	scriptStart = `read -r sum
matches() { [ "$({ openssl dgst -sha256 -r <"$1" 2>/dev/null || sha256sum <"$1"; } | cut -c1-64)" = "$sum" ]; }
`
	hasScript = scriptStart + `if [ -f "$1" ] && [ "$(stat -c '%s %a' "$1")" = "$2 $3" ] && matches "$1"; then echo slipway-has-it; fi`

	uploadScript = scriptStart + `set -e; umask 077
[ ! -d "$1" ] || { echo "$1 is a folder" >&2; exit 1; }
mkdir -p "${1%/*}/"
partial=$(mktemp "${1%/*}/.upload.XXXXXX")
trap 'rm -f "$partial"' EXIT; trap 'exit 1' HUP TERM PIPE
(shift 3; exec "$@") >"$partial"
matches "$partial" || { echo "what arrived does not match its checksum" >&2; exit 1; }
chmod "$3" "$partial"; sync "$partial"; mv -f "$partial" "$1"`
)

func (f File) command(script string, content io.Reader, unpack ...string) Command {
	return Command{
		Args:  append([]string{"sh", "-c", script, "sh", f.Path, strconv.FormatInt(f.Size, 10), fmt.Sprintf("%o", f.Mode.Perm())}, unpack...),
		Stdin: io.MultiReader(bytes.NewBufferString(f.SHA256+"\n"), content),
	}
}

// has reports whether the host has the file, with this content and mode.
func (c *Conn) has(ctx context.Context, file File) (bool, error) {
	var answer bytes.Buffer
	command := file.command(hasScript, bytes.NewReader(nil))
	command.Stdout = &answer
	err := c.Run(ctx, command)
	return bytes.Contains(answer.Bytes(), []byte("slipway-has-it")), err
}

// Upload sends the file unless the host has it. It appears whole and checked, or not at all.
func (c *Conn) Upload(ctx context.Context, file File) (sent bool, err error) {
	if there, err := c.has(ctx, file); there || err != nil {
		return false, err
	}
	packed := file.Packed
	if packed == nil || !c.gzip && slices.Equal(packed.Unpack, Gunzip()) {
		packed = &Packed{file.Open, []string{"cat"}}
	}
	content, err := packed.Open()
	if err != nil {
		return false, err
	}
	defer content.Close()
	err = c.Run(ctx, file.command(uploadScript, content, packed.Unpack...))
	if failed, ok := errors.AsType[*ExitError](err); ok {
		return false, finding.Errorf("SSHUpload", "cannot put %s on %s", file.Path, c.name).Quoting(failed.Stderr).
			Next("check the room on the host's disk and the file on this machine, then run the same command again")
	}
	return err == nil, err
}
