package remote

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// Whatever the config, each host gets what OpenSSH says of that very host.
func TestHostsShareSettingsOnlyWhereOpenSSHAgrees(t *testing.T) {
	targets := []Target{{Address: "10.0.0.1"}, {Address: "10.0.0.1"}, {Address: "Web9"}, {Address: "2001:DB8::1"}, {Address: "0x7f.1"}}
	for i := range 4 {
		for _, format := range []string{"10.0.0.%d", "10.0.1.%d", "web%d", "2001:db8::%d"} {
			targets = append(targets, Target{Address: fmt.Sprintf(format, i+2)})
		}
	}
	targets = append(targets, Target{Address: "web7", User: "other"}, Target{Address: "web8", Port: 2200})
	for name, c := range map[string]struct {
		config, included string
		shares           bool
	}{
		"none":             {shares: true},
		"a late name":      {config: "Host web5 10.0.0.5\n User late\n", shares: true},
		"wildcards":        {config: "Host 10.0.1.* !10.0.1.5 web?\n Port 2222\n", shares: true},
		"included":         {config: "Host web*\n Include INCLUDED\n", included: "  hOsT=web5\r\n User late\r\n", shares: true},
		"a control socket": {config: "ControlPath /run/ssh-%C\nMatch final all\n User all\n", shares: true},
		"a domain":         {config: "HostName %h.example.com\n"},
		"one host name":    {config: "HostName 10.0.0.1\n"},
		"a file for each":  {config: "UserKnownHostsFile /keys/%C\n"},
		"a match":          {config: "Include INCLUDED\n", included: "Match host web5\n User late\n"},
		"quotes":           {config: "Host \"web5\"\n User late\n"},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			write(t, home+"/included", c.included)
			write(t, home+"/.ssh/config", strings.ReplaceAll(c.config, "INCLUDED", home+"/included"))
			reference, counted := findOpenSSH(home), findOpenSSH(home)
			counted.program = home + "/counting"
			write(t, counted.program, fmt.Sprintf("#!/bin/sh\necho >>%q\nexec %q \"$@\"\n", home+"/runs", reference.program))
			must(0, os.Chmod(counted.program, 0o700))
			for _, target := range targets {
				got, want := must(counted.settings(t.Context(), target)), must(reference.ask(t.Context(), target))
				for _, unused := range []string{"host", "controlpath"} {
					delete(got, unused)
					delete(want, unused)
				}
				if !maps.EqualFunc(got, want, slices.Equal) {
					t.Errorf("%+v gets\n%v\nand OpenSSH says\n%v", target, got, want)
				}
			}
			if runs := len(must(os.ReadFile(home + "/runs"))); c.shares != (runs < len(targets)) {
				t.Errorf("ssh ran %d times for %d hosts", runs, len(targets))
			}
		})
	}
}
