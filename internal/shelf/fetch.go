package shelf

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
)

const fetchFinding = "BackupFile"

// Newest gives the name of the newest good backup, and a warning if later ones were passed over. It refuses to choose between clusters.
func Newest(ctx context.Context, s Shelf) (string, finding.List, error) {
	items, err := List(ctx, s)
	switch {
	case err != nil:
		return "", nil, err
	case len(items) == 0:
		return "", nil, finding.Errorf(fetchFinding, "there is no scheduled backup in %s", s.Place("")).
			Next("check the place; a backup that was taken by hand is restored by its name")
	case slices.ContainsFunc(items, func(item Item) bool { return item.Cluster != items[0].Cluster }):
		return "", nil, finding.Errorf(fetchFinding, "%s has backups of several clusters", s.Place("")).Next("see them with --list, and name one")
	}
	for n, item := range slices.Backward(items) {
		if !item.Good {
			continue
		}
		var passedOver finding.List
		if later := len(items) - 1 - n; later > 0 {
			passedOver = finding.List{finding.Warnf(fetchFinding, "%d later backup(s) are not known to be good, and were passed over", later).
				Next("see them with --list; to use one all the same, name it")}
		}
		return item.Name, passedOver, nil
	}
	return "", nil, finding.Errorf(fetchFinding, "no backup in %s is known to be good", s.Place("")).
		Quoting("a good one came from etcd's quorum, was read back and passed any rehearsal; it has a file NAME" + goodSuffix + " beside it").
		Next("see them with --list, and name one")
}

// Download gives a file that only its owner reads, until forget is called. A restore reads its backup twice.
func Download(ctx context.Context, s Shelf, name string) (file string, forget func(), err error) {
	parent := os.TempDir()
	if runtime.GOOS == "linux" && os.Getenv("TMPDIR") == "" {
		parent = "/var/tmp" // /tmp is often in memory
	}
	dir, err := os.MkdirTemp(parent, "slipway-restore-")
	if err != nil {
		return "", nil, err
	}
	file, forget = filepath.Join(dir, cmp.Or(name, "backup")), func() { _ = os.RemoveAll(dir) }
	content, err := s.Get(ctx, name)
	if err == nil {
		err = atomicfile.Copy(file, content, 0o600)
		_ = content.Close()
	}
	if err != nil {
		forget()
		return "", nil, finding.Errorf(fetchFinding, "cannot download %s", s.Place(name)).Quoting(err.Error()).
			Next("see what is there with --list, or take the newest with --latest; TMPDIR says where it is put")
	}
	return file, forget, nil
}
