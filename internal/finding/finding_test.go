package finding

import (
	"errors"
	"fmt"
	"testing"
)

func TestFromKeepsEveryJoinedError(t *testing.T) {
	joined := errors.Join(Errorf("A", "a"), errors.New("b"), errors.Join(List{Errorf("C", "c"), Errorf("D", "d")}))
	if got := From(fmt.Errorf("draining: %w", joined)); got.Error() != "a; b; c; d" || got[0].Name != "A" {
		t.Errorf("got %+v", got)
	}
	if got := From(fmt.Errorf("%w: %w", errors.New("a"), errors.New("b"))); len(got) != 1 || got[0].Summary != "a: b" {
		t.Errorf("got %+v", got)
	}
}
