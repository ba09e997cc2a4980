package addon

import (
	"strings"
	"testing"
)

func TestCorefileMigration(t *testing.T) {
	const custom = ".:53 {\n    errors # ours\n    kubernetes cluster.local\n    forward . /etc/resolv.conf {\n       max_concurrent 1000\n    }\n}\n"
	for name, c := range map[string]struct {
		move          CoreDNSMove
		gone, finding string
	}{
		"nothing to migrate":   {move: CoreDNSMove{"1.12.0", "1.12.1", custom}},
		"a newer CoreDNS":      {move: CoreDNSMove{"1.13.1", "1.12.1", custom}},
		"an unknown version":   {move: CoreDNSMove{"1.12.1", "1.99.0", custom}, finding: "CoreDNSMigration"},
		"an unknown plugin":    {move: CoreDNSMove{"1.12.0", "1.12.1", strings.Replace(custom, "errors", "whoami", 1)}, finding: "CoreDNSUnsupportedPlugins"},
		"an option is removed": {move: CoreDNSMove{"1.6.2", "1.8.0", ".:53 {\n    kubernetes cluster.local {\n        upstream\n    }\n}\n"}, gone: "upstream", finding: "CoreDNSMigration"},
	} {
		migrated, found := c.move.migrate()
		if c.gone == "" && migrated != c.move.corefile || c.gone != "" && (strings.Contains(migrated, c.gone) || !strings.Contains(migrated, "cluster.local")) {
			t.Errorf("%s: it became:\n%s", name, migrated)
		}
		var names string
		for _, f := range found {
			names += f.Name
		}
		if names != c.finding {
			t.Errorf("%s: found %v", name, found)
		}
	}
}
