package copies

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/shelf"
)

const scheduled = "slipway-0123456789ab-20200101T000000Z-0a0b0c0d.tar.gz.age"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folderWith makes a folder with files of these names and contents.
func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		must(t, atomicfile.Write(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func wantEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, _ := os.ReadDir(dir)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("the folder has %q, want %q", got, want)
	}
}

func TestSafetyCopiesAreThinnedByKindAndByDay(t *testing.T) {
	stay := []string{
		"notes.txt", "recovery.tar.gz", "before-lunch.tar.gz",
		"before-rotation-20200102T100000Z.tar.gz", "before-v1.34.3-20200105T100000Z.tar.gz.age", "before-upgrade-20200109T100000Z.tar.gz",
		"before-upgrade-20200109T100003Z.tar.gz", "before-upgrade-20200109T100004Z.tar.gz", "before-upgrade-20200109T100005Z.tar.gz",
		"before-upgrade-29990101T000000Z.tar.gz", "survivor-20190101T000000Z.tar.gz",
	}
	files := map[string]string{}
	for _, name := range slices.Concat(stay, []string{
		"before-rotation-20200101T100000Z.tar.gz", "before-upgrade-20200109T100001Z.tar.gz", "before-upgrade-20200109T100002Z.tar.gz",
		"etcd-20200101T000000Z/member/db", "etcd-20200102T000000Z/member/db", "etcd-20200103T000000Z/member/db", "etcd-20200104T000000Z/member/db",
	}) {
		files[name] = "data"
	}
	dir := folderWith(t, files)
	must(t, secure(t.Context(), new(plan.Runner).View(""), dir, nil))
	wantEntries(t, dir, append(stay, "etcd-20200102T000000Z", "etcd-20200103T000000Z", "etcd-20200104T000000Z")...)
}

func TestWithRecipientsNoSafetyCopyStaysUnencrypted(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	dir := folderWith(t, map[string]string{"etcd-20200101T000000Z/member/db": "the member's data", "recovery.tar.gz": "under way"})
	manifest := &backup.Manifest{Files: backup.Files{"/etc/kubernetes/pki/ca.key": {Content: []byte("the CA's key")}}}
	must(t, backup.Save(t.Context(), backup.ToFile(dir+"/survivor-20200101T000000Z.tar.gz", nil), manifest, nil))

	for range 2 {
		must(t, secure(t.Context(), new(plan.Runner).View(""), dir, []age.Recipient{identity.Recipient()}))
		wantEntries(t, dir, "etcd-20200101T000000Z.tar.gz.age", "recovery.tar.gz", "survivor-20200101T000000Z.tar.gz.age")
	}
	archive, err := backup.Open(t.Context(), dir+"/survivor-20200101T000000Z.tar.gz.age", []age.Identity{identity})
	must(t, err)
	if key := string(archive.Files["/etc/kubernetes/pki/ca.key"].Content); !archive.Encrypted || key != "the CA's key" {
		t.Errorf("encrypted: %t, with %q", archive.Encrypted, key)
	}
	sealed, err := os.ReadFile(dir + "/etcd-20200101T000000Z.tar.gz.age")
	must(t, err)
	packed, err := age.Decrypt(bytes.NewReader(sealed), identity)
	must(t, err)
	if got := unpack(t, packed); got["member/db"] != "the member's data" {
		t.Errorf("the member's copy has %q", got)
	}
}

func unpack(t *testing.T, packed io.Reader) map[string]string {
	unzipped, err := gzip.NewReader(packed)
	must(t, err)
	files, entries := map[string]string{}, tar.NewReader(unzipped)
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		content, _ := io.ReadAll(entries)
		files[header.Name] = string(content)
	}
	return files
}

// own looks at folders as if they were on the system disk, which a temporary folder need not be.
func own(t *testing.T, dirs ...string) []Folder {
	folders, err := look(dirs)
	must(t, err)
	for n := range folders {
		folders[n].Mounted = false
	}
	return folders
}

func sent(t *testing.T, folders []Folder) ([]Copy, []byte) {
	listed, err := List(folders)
	must(t, err)
	var stream bytes.Buffer
	must(t, Send(&stream, listed))
	return listed, stream.Bytes()
}

func TestALeavingHostsBackupsMoveToAnother(t *testing.T) {
	const sameSecond = "before-upgrade-20200101T000000Z.tar.gz"
	schedule := folderWith(t, map[string]string{scheduled: "hourly", scheduled + ".good": "{}", "by-hand.backup": "the operator's"})
	safety := folderWith(t, map[string]string{
		sameSecond: "of the leaver", "etcd-20200101T000000Z/member/db": "data", "recovery.tar.gz": "given up",
		"." + sameSecond + ".AAAAAAAAAA.tmp": "cut off",
	})
	sharedFiles := map[string]string{scheduled: "everyone's", "." + scheduled + ".AAAAAAAAAA.tmp": "under way"}
	shared := folderWith(t, sharedFiles)
	folders := own(t, schedule, safety, shared, schedule+"/.", "", schedule+"/missing")
	folders[2].Mounted = true
	homes := Homes{Scheduled: t.TempDir() + "/new", Safety: folderWith(t, map[string]string{sameSecond: "of the heir"})}

	listed, stream := sent(t, folders)
	must(t, Keep(t.Context(), bytes.NewReader(stream), listed, homes))
	survivors, _ := filepath.Glob(homes.Safety + "/survivor-*.tar.gz")
	if len(survivors) != 1 {
		t.Fatalf("the recovery's backup became %q", survivors)
	}
	must(t, os.Remove(survivors[0]))
	// The run after one that was cut off sends everything again.
	must(t, Keep(t.Context(), bytes.NewReader(stream), listed[:len(listed)-1], homes))
	wantEntries(t, homes.Safety, sameSecond, "before-upgrade-20200101T000001Z.tar.gz", "etcd-20200101T000000Z.tar.gz")
	if heirs, _ := os.ReadFile(homes.Safety + "/" + sameSecond); string(heirs) != "of the heir" {
		t.Errorf("the heir's own copy became %q", heirs)
	}
	if name, _, err := shelf.Newest(t.Context(), shelf.Folder(homes.Scheduled)); err != nil || name != scheduled {
		t.Errorf("the heir's latest is %q, with %v", name, err)
	}

	_, err := Drop(folders, listed)
	must(t, err)
	wantEntries(t, schedule, "by-hand.backup")
	wantEntries(t, safety)
	wantEntries(t, shared, slices.Collect(maps.Keys(sharedFiles))...)
}

func TestOnlyWhatWasKeptElsewhereIsDropped(t *testing.T) {
	const later = "before-rotation-20200101T000000Z.tar.gz"
	dir := folderWith(t, map[string]string{scheduled: "as listed"})
	listed, _ := sent(t, own(t, dir))
	must(t, os.WriteFile(dir+"/"+scheduled, []byte("changed since"), 0o600))
	must(t, os.WriteFile(dir+"/"+later, []byte("never sent"), 0o600))
	left, err := Drop(own(t, dir), listed)
	if err != nil || len(left[0].Backups) != 2 {
		t.Errorf("left are %+v, with %v", left, err)
	}
}

func TestAHeirKeepsNothingButWholeBackups(t *testing.T) {
	listed, stream := sent(t, own(t, folderWith(t, map[string]string{scheduled: "data"})))
	for name, test := range map[string]struct {
		name, content, complaint string
		bytes                    int64
	}{
		"cut short":    {scheduled, "da", "are not the 4", 4},
		"altered":      {scheduled, "date", "are not the 4", 4},
		"another name": {"authorized_keys", string(stream), "not the name of a backup", 4},
		"a path":       {"before-/../x-20200101T000000Z", string(stream), "not the name of a backup", 4},
		"too large":    {scheduled, string(stream), "MiB needed", 1 << 60},
	} {
		homes, claimed := Homes{Safety: t.TempDir()}, listed[0]
		claimed.Name, claimed.Bytes = test.name, test.bytes
		err := Keep(t.Context(), strings.NewReader(test.content), []Copy{claimed}, homes)
		if err == nil || !strings.Contains(err.Error(), test.complaint) {
			t.Errorf("%s: got %v", name, err)
		}
		wantEntries(t, homes.Safety)
	}
}

func TestFoldersOutlastTheSettings(t *testing.T) {
	l, former := layout.Layout{Drive: t.TempDir()}, folderWith(t, map[string]string{scheduled: "data"})
	must(t, RememberFolder(l, former))
	must(t, RememberFolder(l, former))
	record, err := readFolders(l)
	if err != nil || !slices.Equal(record.Folders, []string{former}) {
		t.Errorf("got %+v and %v", record, err)
	}
	must(t, os.WriteFile(foldersPath(l), []byte(`{"version": 2}`), 0o600))
	if _, err := Folders(l, ""); err == nil {
		t.Error("a newer record counts as empty")
	}
}
