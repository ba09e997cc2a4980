package node

import (
	"slices"
	"time"

	"slipway/internal/host"
	"slipway/internal/layout"
)

// SafetyFolder holds the copies that slipway takes before a risky change.
const SafetyFolder = "/var/backups/slipway"

// RecoveryFile is the backup that an unfinished recovery is restoring.
const RecoveryFile = SafetyFolder + "/recovery.tar.gz"

// SafetyTime is the format of the time in a copy's name.
const SafetyTime = "20060102T150405Z"

// SafetyPath names a copy in SafetyFolder.
func SafetyPath(occasion string, taken time.Time) string {
	return SafetyFolder + "/" + occasion + "-" + taken.UTC().Format(SafetyTime)
}

// Recovering reports a recovery that has taken the old member's manifest away, and so can only be finished.
// Before that point the member may go on, which makes the recovery's backup stale.
func Recovering(l layout.Layout) bool {
	if founding(l) {
		return true
	}
	journal, err := Restore.journal(l, "")
	if err != nil || !journal.Resumed() || !host.Exists(RecoveryFile) { // restore reports a damaged journal
		return false
	}
	manifest := l.Manifest(layout.Etcd)
	return !host.Exists(manifest) || slices.Contains(journal.Touched(), manifest)
}
