package host

import (
	"testing"
	"time"
)

func TestNextElapseInAnyZone(t *testing.T) {
	from := time.Date(2030, 1, 10, 12, 0, 0, 0, time.UTC)
	// These zones need no database: the number is the hours behind UTC.
	for zone, hour := range map[string]int{"UTC": 20, "GMT": 20, "WET0": 20, "JST-5": 15, "EST2": 22} {
		t.Setenv("TZ", zone)
		next, err := NextElapse(t.Context(), "20:00", from)
		if want := time.Date(2030, 1, 10, hour, 0, 0, 0, time.UTC); err != nil || !next.Equal(want) {
			t.Errorf("in %s: got %v and %v, want %v", zone, next, err, want)
		}
	}
	_, err := NextElapse(t.Context(), "2020-01-01", from)
	wantError(t, err, "no time in the future")
}
