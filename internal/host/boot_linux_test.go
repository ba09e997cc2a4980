package host

import (
	"slices"
	"testing"
)

func TestOutputGoesOnAfterALongLine(t *testing.T) {
	var lengths []int
	err := Shell(t.Context(), "echo a; printf '%0100000d\\n' 0; echo bb >&2; printf ccc", func(line string) { lengths = append(lengths, len(line)) })
	if want := []int{1, 64 << 10, 2, 3}; err != nil || !slices.Equal(lengths, want) {
		t.Errorf("got lines of %v bytes and %v, want %v", lengths, err, want)
	}
}
