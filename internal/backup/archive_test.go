package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/crypto/ssh"

	"slipway/internal/etcd"
	"slipway/internal/finding"
)

const database = "the database, with its hash"

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	ok(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func wantFinding(t *testing.T, err error, name, text string) {
	t.Helper()
	if err == nil || finding.From(err)[0].Name != name || !strings.Contains(err.Error(), text) {
		t.Errorf("want %s with %q, got %v", name, text, err)
	}
}

// sending is an etcd that sends its database and then ends with err.
func sending(err error) Source {
	return func(_ context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error) {
		snapshot := etcd.Snapshot{Version: "3.6.5", Revision: 7, Bytes: int64(len(database))}
		w, beginErr := begin(snapshot)
		if beginErr != nil {
			return snapshot, beginErr
		}
		_, writeErr := io.WriteString(w, database)
		return snapshot, errors.Join(writeErr, err)
	}
}

func saved(t *testing.T, recipients ...age.Recipient) (string, *Manifest) {
	t.Helper()
	m := &Manifest{Node: Node{Place: Place{"cp1", "192.0.2.10"}, State: []byte("{}")}, Files: Files{
		"/etc/kubernetes/pki/ca.key":            {Mode: 0o600, FolderMode: 0o755, Content: []byte("key")},
		"/srv/ключ " + strings.Repeat("x", 120): {Mode: 0o644, FolderMode: 0o700, UID: 5, GID: 6, Content: []byte("a long name")},
	}}
	path := filepath.Join(t.TempDir(), "backup")
	ok(t, Save(t.Context(), ToFile(path, recipients), m, sending(nil)))
	return path, m
}

func TestWhatIsSavedIsReadBack(t *testing.T) {
	path, written := saved(t)
	archive, err := Open(t.Context(), path, nil)
	ok(t, err)
	if diff := cmp.Diff(*written, archive.Manifest); diff != "" {
		t.Error(diff)
	}
	var snapshot strings.Builder
	if err := archive.CopySnapshot(t.Context(), &snapshot); err != nil || snapshot.String() != database {
		t.Errorf("got %q, %v", snapshot.String(), err)
	}
	if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("its mode is %v", info.Mode())
	}
	ok(t, Save(t.Context(), ToFile(path, nil), &Manifest{}, sending(nil)))
	wantFinding(t, archive.CopySnapshot(t.Context(), io.Discard), fileFinding, "was replaced")
}

func TestAFailedBackupLeavesTheLastOne(t *testing.T) {
	path := fileWith(t, "yesterday's")
	if Save(t.Context(), ToFile(path, nil), &Manifest{}, sending(errors.New("wrong hash"))) == nil {
		t.Error("it succeeded")
	}
	entries, _ := os.ReadDir(filepath.Dir(path))
	if content, _ := os.ReadFile(path); string(content) != "yesterday's" || len(entries) != 1 {
		t.Errorf("it left %q and %v", content, entries)
	}
}

func TestWhatAKilledBackupLeavesIsNamed(t *testing.T) {
	dir := t.TempDir()
	monday, tuesday := filepath.Join(dir, "monday.backup"), filepath.Join(dir, "tuesday.backup")
	ok(t, os.WriteFile(filepath.Join(dir, ".someone-elses.tmp"), nil, 0o600))
	var midway finding.List
	ok(t, Save(t.Context(), ToFile(monday, nil), &Manifest{}, func(ctx context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error) {
		midway = Leftovers(tuesday) // the folder is as a kill would leave it
		return sending(nil)(ctx, begin)
	}))
	if len(midway) != 1 || midway.Err() != nil || len(midway[0].Evidence) != 1 || !strings.Contains(midway[0].Evidence[0], ".monday.backup.") {
		t.Errorf("want a warning of monday's file alone, got %+v", midway)
	}
	if after := Leftovers(tuesday); after != nil {
		t.Errorf("after a whole backup: %v", after)
	}
}

func TestTargets(t *testing.T) {
	existing := fileWith(t, "")
	ok(t, CheckTarget(existing, true))
	ok(t, CheckTarget(existing+".new", false))
	wantFinding(t, CheckTarget(existing, false), fileFinding, "already exists")
	wantFinding(t, CheckTarget(t.TempDir(), true), fileFinding, "not a plain file")
	wantFinding(t, CheckTarget("-", true), fileFinding, "not a plain file")
	wantFinding(t, CheckTarget(filepath.Join(t.TempDir(), "unmounted", "backup"), true), fileFinding, "cannot write")
}

// A few bits of gzip's framing carry nothing. Any other change must be noticed.
func TestEveryCutAndEveryChangedByte(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	ok(t, err)
	for name, recipients := range map[string][]age.Recipient{"plain": nil, "encrypted": {identity.Recipient()}} {
		t.Run(name, func(t *testing.T) {
			path, _ := saved(t, recipients...)
			identities := []age.Identity{identity}[:len(recipients)]
			original, err := Open(t.Context(), path, identities)
			ok(t, err)
			whole, err := os.ReadFile(path)
			ok(t, err)
			open := func(content []byte) (*Archive, error) {
				ok(t, os.WriteFile(path, content, 0o600))
				return Open(t.Context(), path, identities)
			}
			for i := range whole {
				if _, err := open(whole[:i]); err == nil || finding.From(err)[0].Remedy == "" {
					t.Errorf("cut at %d of %d: %v", i, len(whole), err)
				}
				changed := slices.Clone(whole)
				changed[i] ^= 1 << (i % 8)
				if archive, err := open(changed); err == nil && (recipients != nil || archive.ID != original.ID) {
					t.Errorf("the change at %d went unnoticed", i)
				}
			}
			_, err = open(append(whole, "and more after it"...))
			wantFinding(t, err, damagedFinding, "damaged")
		})
	}
}

// repacked edits an archive's entries as someone with tar would, so that gzip's own checksum holds.
func repacked(t *testing.T, edit func(name, content string) (string, string)) string {
	path, _ := saved(t)
	packed, err := os.ReadFile(path)
	ok(t, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	ok(t, err)
	var result bytes.Buffer
	zipped := gzip.NewWriter(&result)
	from, to := tar.NewReader(unzipped), tar.NewWriter(zipped)
	for header, err := from.Next(); err == nil; header, err = from.Next() {
		old, err := io.ReadAll(from)
		ok(t, err)
		if name, content := edit(header.Name, string(old)); name != "" {
			ok(t, to.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
			_, err = io.WriteString(to, content)
			ok(t, err)
		}
	}
	ok(t, errors.Join(to.Close(), zipped.Close()))
	return fileWith(t, result.String())
}

func TestEditedArchives(t *testing.T) {
	for _, c := range []struct{ old, new, finding, text string }{
		{"the database", "THE DATABASE", damagedFinding, "checksums"},
		{"a long name", "another text", damagedFinding, "checksums"},
		{"192.0.2.10", "192.0.2.11", damagedFinding, "checksums"},
		{SnapshotEntry, "", damagedFinding, "belongs"},
		{sumsEntry, "", damagedFinding, "cut short"},
		{"/etc/kubernetes/", "/etc/../", damagedFinding, "not a clean, absolute path"},
		{`"version": 1`, `"version": 2`, fileFinding, "format 2"},
		{manifestEntry, "README", fileFinding, "not a slipway backup"},
	} {
		_, err := Open(t.Context(), repacked(t, func(name, content string) (string, string) {
			return strings.ReplaceAll(name, c.old, c.new), strings.ReplaceAll(content, c.old, c.new)
		}), nil)
		wantFinding(t, err, c.finding, c.text)
	}
	_, err := Open(t.Context(), fileWith(t, database), nil)
	wantFinding(t, err, fileFinding, "not a slipway backup")
}

func TestEncryption(t *testing.T) {
	native, err := age.GenerateX25519Identity()
	ok(t, err)
	stranger, err := age.GenerateX25519Identity()
	ok(t, err)
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	public, err := ssh.NewPublicKey(private.Public())
	ok(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	ok(t, err)
	both := Keys{Recipients: []string{native.Recipient().String()}, RecipientFiles: []string{fileWith(t, "# ada\n"+string(ssh.MarshalAuthorizedKey(public)))}}
	identity := func(content string) Keys { return Keys{IdentityFiles: []string{fileWith(t, content)}} }
	passphrase := func(content string) Keys { return Keys{PassphraseFile: fileWith(t, content)} }
	for name, c := range map[string]struct {
		write, read Keys
		refusal     string
	}{
		"age key":             {both, identity("# created today\n" + native.String() + "\n"), ""},
		"SSH key":             {both, identity(string(pem.EncodeToMemory(block))), ""},
		"passphrase":          {passphrase("correct horse\r\n"), passphrase("correct horse"), ""},
		"another key":         {both, identity(stranger.String()), "does not open"},
		"another passphrase":  {passphrase("correct horse"), passphrase("wrong horse"), "does not open"},
		"no key":              {both, Keys{}, "is encrypted"},
		"a key for plaintext": {Keys{}, identity(native.String()), "is not encrypted"},
	} {
		t.Run(name, func(t *testing.T) {
			recipients, err := c.write.ForWriting()
			ok(t, err)
			identities, err := c.read.ForReading()
			ok(t, err)
			path, written := saved(t, recipients...)
			archive, err := Open(t.Context(), path, identities)
			if c.refusal != "" {
				wantFinding(t, err, keyFinding, c.refusal)
			} else if err != nil || !archive.Encrypted || !cmp.Equal(archive.Files, written.Files) {
				t.Errorf("got %+v, %v", archive, err)
			}
		})
	}
}

func TestMistakenKeysAreNotQuoted(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	ok(t, err)
	secret := identity.String()
	for _, keys := range []Keys{
		{Recipients: []string{secret}}, {RecipientFiles: []string{fileWith(t, secret)}}, {RecipientFiles: []string{fileWith(t, "# nobody\n")}},
		{IdentityFiles: []string{secret}}, {IdentityFiles: []string{fileWith(t, secret+"x")}},
		{PassphraseFile: fileWith(t, "\n")}, {PassphraseFile: fileWith(t, "# a key file\n"+secret)},
	} {
		_, writeErr := keys.ForWriting()
		_, readErr := keys.ForReading()
		err := errors.Join(writeErr, readErr)
		if wantFinding(t, err, keyFinding, ""); err != nil && strings.Contains(err.Error(), secret[20:]) {
			t.Errorf("the key is in %q", err)
		}
	}
}

func TestEachRestoreOutrunsTheOneBefore(t *testing.T) {
	const revision, writesASecond = 5_000_000_000, 9_000
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	first := revision + revisionBump(revision, now)
	if second := revision + revisionBump(revision, now.Add(time.Hour)); second <= first+3600*writesASecond || second >= 1<<53 {
		t.Errorf("%d follows %d", second, first)
	}
	if bump := revisionBump(int64(first), now.Add(-time.Hour)); bump != 1_000_000_000 {
		t.Errorf("with a slow clock it is raised by %d", bump)
	}
}
