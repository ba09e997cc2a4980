package bundle

import (
	"net/http"
	"strings"
	"testing"
)

func (m *mirror) answerForBusyBox(status int) {
	m.fault.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		isBusyBox := strings.Contains(r.URL.Path, "/busybox/")
		if isBusyBox {
			w.WriteHeader(status)
		}
		return isBusyBox
	}))
}

func TestAMirrorOrALockWithoutBusyBoxStillGivesABundle(t *testing.T) {
	m := newMirror(t)
	var output strings.Builder
	m.options.Progress = func(line string) { output.WriteString(line + "\n") }
	wantLeftOut := func(remedy string) {
		t.Helper()
		output.Reset()
		if m.ensure(t).HasProbeImage() || !strings.Contains(output.String(), remedy) {
			t.Errorf("want a bundle without BusyBox and the advice %q, got:\n%s", remedy, &output)
		}
	}
	m.answerForBusyBox(http.StatusNotFound)
	wantLeftOut("put it in the mirror")

	m.lock(t)
	m.fault.Store(nil)
	wantLeftOut("--write-lock")

	m.options.Lock = ""
	if !m.ensure(t).HasProbeImage() {
		t.Error("the mirror has BusyBox now, and the bundle lacks it")
	}
}

func TestAMirrorThatFailsDoesNotCostTheBundleBusyBox(t *testing.T) {
	m := newMirror(t)
	m.answerForBusyBox(http.StatusServiceUnavailable)
	_, err := Ensure(t.Context(), m.options)
	wantFinding(t, err, "library/busybox")
}
