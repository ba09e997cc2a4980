package host

import (
	"fmt"
	"regexp"
	"testing"
	"time"
)

// The machine's systemd is new enough to count from any time, so it is the judge.
func TestCalendarsElapseWhenSystemdSaysSo(t *testing.T) {
	answer := regexp.MustCompile(`(?s).*(?:Next elapse|\(in UTC\)): \w+ (\S+ \S+) `)
	for _, zone := range []string{"UTC", "GMT", "Asia/Tokyo", "Europe/Berlin"} {
		t.Setenv("TZ", zone)
		local, err := time.LoadLocation(zone)
		if err != nil {
			t.Fatal(err)
		}
		for _, expression := range []string{
			"hourly", "daily", "weekly", "quarterly", "yearly", "20:00", "02:30", "*:0/15", "*:*:0/20", "0/6:30", "8..18/4,23:05", "Mon..Fri 03:00",
			"Sat,Sun *-*-1..7 04:00 UTC", "Sun 12:00 America/New_York", "*-02-29", "*-*-31", "*-*~01", "Mon *-05~07/1", "*-*~02..07/2", "*-1/3-1/10",
			"2040/5-01-01", "@2200000000",
		} {
			// The second is the night on which summer time begins in Berlin.
			for _, from := range []time.Time{time.Date(2030, 1, 10, 20, 0, 0, 0, time.UTC), time.Date(2030, 3, 30, 23, 59, 59, 0, time.UTC)} {
				said, err := run(t.Context(), "systemd-analyze", "calendar", fmt.Sprintf("--base-time=@%d", from.Unix()), expression)
				if err != nil {
					t.Fatal(err)
				}
				c, err := parseCalendar(said, local)
				if err != nil {
					t.Fatal(err)
				}
				next, _ := c.next(from)
				if got, want := next.UTC().Format(time.DateTime), answer.FindStringSubmatch(said)[1]; got != want {
					t.Errorf("%s in %s after %s: got %s, want %s", expression, zone, from, got, want)
				}
			}
		}
	}
	_, err := NextElapse(t.Context(), "2020-01-01", time.Now())
	wantError(t, err, "no time in the future")
	_, err = NextElapse(t.Context(), "25:00", time.Now())
	wantError(t, err, "Failed to parse")
}

func TestNextElapseOnRHEL8(t *testing.T) {
	onlyPrograms(t, map[string]string{"systemd-analyze": `case "$*" in *--base-time*) echo "unrecognized option" >&2; exit 1 ;; esac
echo "  Original form: daily UTC"; echo "Normalized form: *-*-* 00:00:00 UTC"; echo "    Next elapse: Tue 2024-01-02 00:00:00 UTC"`})
	next, err := NextElapse(t.Context(), "daily UTC", time.Date(2030, 1, 10, 12, 0, 0, 0, time.UTC))
	if want := time.Date(2030, 1, 11, 0, 0, 0, 0, time.UTC); err != nil || !next.Equal(want) {
		t.Errorf("got %v and %v, want %v", next, err, want)
	}
}
