package timer

import (
	"strings"
	"testing"
	"time"

	"slipway/internal/layout"
	"slipway/internal/pki"
)

func TestTimerUnits(t *testing.T) {
	unit := string(renewal("name", "/opt/my tools/slipway", "daily", "--config=/a/100%\"$HOME\\\n").files(layout.Layout{})[0].Content)
	const want = `ExecStart="/opt/my tools/slipway" "certs" "renew" "all" "--restart" "--if-due" "--config=/a/100%%\"$$HOME\\\n"` + "\n"
	if !strings.Contains(unit, want) {
		t.Errorf("the unit is\n%s", unit)
	}
	if one, two := renewalCalendar("cp1", pki.DefaultValidity), renewalCalendar("cp2", pki.DefaultValidity); one == two || strings.Contains(one, "*:") {
		t.Errorf("cp1 checks at %s and cp2 at %s", one, two)
	}
	if short := renewalCalendar("cp1", 24*time.Hour); !strings.Contains(short, " *:") {
		t.Errorf("a day's certificate is checked at %s", short)
	}
}

func TestTheTimerRunsAProgramThatStays(t *testing.T) {
	copied := "/opt/slipway.d/bin/timer/slipway"
	for program, want := range map[string]string{
		"/usr/bin/slipway": "/usr/bin/slipway", "/tmp/slipway": copied, "/opt/slipway.d/bin/fleet/slipway-0123": copied, copied: copied,
	} {
		if got := lastingPath(layout.Layout{}, program); got != want {
			t.Errorf("%s: %s", program, got)
		}
	}
}
