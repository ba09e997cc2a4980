package engine

import (
	"fmt"
	"maps"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
)

// ChoiceFinding names what is said of --hosts and --pool.
const ChoiceFinding = "FleetChoice"

func unknownChoice(flag, value string, known []string) finding.Finding {
	remedy := "name one that the file lists"
	if near := finding.Closest(value, known); near != "" {
		remedy = fmt.Sprintf("did you mean %q?", near)
	}
	return finding.Errorf(ChoiceFinding, "--%s names %q, which is not in the fleet", flag, value).Next("%s", remedy)
}

func (s *Session) checkPools() (found finding.List) {
	for _, pool := range s.Pools {
		if _, defined := s.Fleet.Pools[pool]; !defined {
			found = append(found, unknownChoice("pool", pool, slices.Sorted(maps.Keys(s.Fleet.Pools))))
		}
	}
	return found
}

// choose marks the hosts that the run leaves out. It follows the look at them, since a host may be chosen by its Node's name.
func (s *Session) choose(hosts survey.Hosts) (found finding.List) {
	if len(s.Hosts)+len(s.Pools) == 0 {
		return nil
	}
	var known []string
	for _, h := range hosts {
		names := slices.DeleteFunc([]string{h.Address, h.Name, h.Facts.Name}, func(name string) bool { return name == "" })
		known = append(known, names...)
		named := slices.ContainsFunc(names, func(name string) bool { return slices.Contains(s.Hosts, name) })
		h.LeftOut = !named && !slices.Contains(s.Pools, h.Pool)
	}
	for _, name := range s.Hosts {
		if !slices.Contains(known, name) {
			found = append(found, unknownChoice("hosts", name, known))
		}
	}
	return found
}
