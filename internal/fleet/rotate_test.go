package fleet

import (
	"strings"
	"testing"

	"slipway/internal/rotation"
)

func TestARotationPlansWhatIsLeft(t *testing.T) {
	keys := rotation.Rotation{ID: "r", Pairs: map[rotation.Subject]rotation.Pair{rotation.Encryption: {}}}
	outline := func(s *state, keepOld bool) string {
		plan, err := (&run{state: *s}).planRotation(t.Context(), keys, keepOld)
		if err != nil {
			return err.Error()
		}
		var steps []string
		for _, step := range plan.Steps() {
			steps = append(steps, strings.TrimSuffix(string(step.Action)+":"+step.Host, ":"))
		}
		return strings.Join(steps, " ")
	}
	at := func(first, second rotation.Stage) *state {
		s := built("c1 c2 w1")
		s.host("c1").facts.Rotation, s.host("c2").facts.Rotation = rotation.Progress{Rotation: keys, Done: first}, rotation.Progress{Rotation: keys, Done: second}
		return s
	}
	unlisted := at(0, 0)
	unlisted.hosts = unlisted.hosts[:1]
	for _, c := range []struct{ got, want string }{
		{outline(at(0, 0), true), "trust:c1 trust:c2 switch:c1 switch:c2 rewrite"},
		{outline(at(rotation.Switch, rotation.Trust), false), "switch:c2 rewrite drop:c1 drop:c2 defragment finish:c1 finish:c2"},
		{outline(at(rotation.Drop, rotation.Switch), false), "drop:c2 defragment finish:c1 finish:c2"},
		{outline(at(rotation.Finished, rotation.Drop), false), "finish:c2"},
		{outline(unlisted, false), "the node c2 would not get the new encryption-key"},
	} {
		if !strings.HasPrefix(c.got, c.want) || strings.Contains(c.want, ":") && c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}
