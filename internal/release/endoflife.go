package release

import (
	"fmt"
	"time"
)

// lastDay is a minor's end of life as kubernetes.io/releases gives it. It is zero for a minor that has no row.
func lastDay(minor uint) time.Time {
	day, _ := time.Parse(time.DateOnly, map[uint]string{
		31: "2025-11-11",
		32: "2026-02-28",
		33: "2026-06-28",
		34: "2026-10-27",
		35: "2027-02-28",
		36: "2027-06-28",
		37: "2027-10-28",
	}[minor])
	return day
}

func hasEnded(minor uint, now time.Time) bool {
	day := lastDay(minor)
	return !day.IsZero() && !now.Before(day.AddDate(0, 0, 1))
}

// EndOfLife is the last day on which the control plane's minor gets fixes, and whether that day is over.
// A minor that has no row has no day, and has not ended.
func (r Release) EndOfLife(now time.Time) (day time.Time, ended bool) {
	if since(r.controlPlane, newestMinor+1, 0) {
		return time.Time{}, false
	}
	return lastDay(r.controlPlane.Minor()), hasEnded(r.controlPlane.Minor(), now)
}

// OldestMaintained is the oldest minor that still gets fixes, such as "1.35", or "" when all that have a row have ended.
func OldestMaintained(now time.Time) string {
	for minor := uint(oldestMinor); minor <= newestMinor; minor++ {
		if !hasEnded(minor, now) {
			return fmt.Sprintf("1.%d", minor)
		}
	}
	return ""
}
