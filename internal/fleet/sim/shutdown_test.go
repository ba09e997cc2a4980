package sim

import (
	"slices"
	"strings"
	"testing"
)

func TestAClusterIsNotTakenDownWithoutItsEtcdHosts(t *testing.T) {
	for _, verb := range []string{stopVerb, destroyVerb} {
		outcome := newTally(t).from(t, "hosted", func(o *operator) {
			o.file.hosts = without(o.file.hosts, isEtcdHost)
			if err := o.run(command{verb: verb}); err == nil || !strings.Contains(err.Error(), "no host that answers runs it") {
				o.w.fail("%s gives: %v", verb, err)
			}
			if slices.ContainsFunc(o.w.machines, func(m *machine) bool { return m.takenDown() != nil }) {
				o.w.fail("%s has begun", verb)
			}
		})
		if outcome.Broken != "" {
			t.Error(outcome.Story)
		}
	}
}
