package cli

import (
	"strings"
	"syscall"
	"testing"
)

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func TestLostOutputFailsUnlessItsReaderLeft(t *testing.T) {
	for cause, want := range map[syscall.Errno]int{syscall.ENOSPC: 1, syscall.EPIPE: 0} {
		var stderr strings.Builder
		status := Run(t.Context(), strings.Fields("slipway token generate"), strings.NewReader(""), failingWriter{cause}, &stderr)
		if status != want || strings.Contains(stderr.String(), cause.Error()) != (want == 1) {
			t.Errorf("%v: status %d, errors %q", cause, status, &stderr)
		}
	}
}
