package timer

import (
	"strings"
	"testing"
	"time"

	"slipway/internal/layout"
	"slipway/internal/pki"
)

func TestTimerUnits(t *testing.T) {
	service := string(renewalService(layout.Layout{}, []string{"/opt/my tools/slipway", "--config=/a/100%\"$HOME\\\n"}))
	if want := `ExecStart=":/opt/my tools/slipway" "--config=/a/100%%\"$HOME\\\n"` + "\n"; !strings.HasSuffix(service, want) {
		t.Errorf("the unit is\n%s", service)
	}
	if one, two := renewalCalendar("cp1", pki.DefaultValidity), renewalCalendar("cp2", pki.DefaultValidity); one == two || strings.Contains(one, "*:") {
		t.Errorf("cp1 checks at %s and cp2 at %s", one, two)
	}
	if short := renewalCalendar("cp1", 24*time.Hour); !strings.Contains(short, " *:") {
		t.Errorf("a day's certificate is checked at %s", short)
	}
}

func TestTheTimerRunsAProgramThatStays(t *testing.T) {
	for program, copied := range map[string]bool{"/usr/bin/slipway": false, "/tmp/slipway": true, "/var/lib/slipway/bin/slipway-0123": true, copyPath(layout.Layout{}): false} {
		if got := planCopy(program, lastingPath(layout.Layout{}, program)); (got != nil) != copied {
			t.Errorf("%s: %v", program, got)
		}
	}
}
