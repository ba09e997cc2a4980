package rotate

import (
	"strings"
	"testing"

	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/rotation"
)

func TestARotationPlansWhatIsLeft(t *testing.T) {
	// at has the stage of each of c1, c2 and w1.
	at := func(subject rotation.Subject, stages ...rotation.Stage) planner {
		f := surveytest.Built("c1 c2 w1")
		keys := rotation.Rotation{ID: "r", Pairs: map[rotation.Subject]rotation.Pair{subject: {}}}
		for i, stage := range stages {
			f.Hosts[i].Facts.Rotation = rotation.Progress{Rotation: keys, Done: stage}
		}
		return planner{Snapshot: f.Snapshot, keys: keys}
	}
	outline := func(p planner, keepOld bool) string {
		if err := p.check().Err(); err != nil {
			return err.Error()
		}
		p.keepOld = keepOld
		var steps []string
		for _, step := range p.plan().Steps() {
			steps = append(steps, strings.TrimSuffix(string(step.Action)+":"+step.Host, ":"))
		}
		return strings.Join(steps, " ")
	}
	const secrets = rotation.Encryption
	unlisted := at(secrets)
	unlisted.Hosts = unlisted.Hosts[:1]
	for _, c := range []struct{ got, want string }{
		{outline(at(secrets), true), "revoke trust:c1 trust:c2 switch:c1 switch:c2 rewrite"},
		{outline(at(secrets, rotation.Switch, rotation.Trust), false), "switch:c2 rewrite drop:c1 drop:c2 defragment finish:c1 finish:c2"},
		{outline(at(secrets, rotation.Drop, rotation.Switch), false), "drop:c2 defragment finish:c1 finish:c2"},
		{outline(at(secrets, rotation.Finished, rotation.Drop), false), "finish:c2"},
		{outline(unlisted, false), "the node c2 would not get the new encryption-key"},
		// A worker that joined late is taken along.
		{outline(at(rotation.CA, rotation.KubeletsSwitch, rotation.KubeletsSwitch), true), "trust:w1 switch:w1 restart"},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}
