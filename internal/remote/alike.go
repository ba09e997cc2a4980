package remote

import (
	"context"
	"maps"
	"net/netip"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// alikeHosts spares a large fleet one `ssh -G` for each host. OpenSSH is asked about two of the hosts that
// its files cannot tell apart. If it says the same of both, that holds for the others.
type alikeHosts struct {
	mu sync.Mutex
	// stanzas is nil until OpenSSH has named its files, and if those may treat any two hosts differently.
	stanzas *stanzas
	read    bool
	groups  map[groupKey]*hostGroup
}

// groupKey is all that OpenSSH knows of a host, other than its address.
type groupKey struct {
	user     string
	port     int
	patterns string
}

// hostGroup are the hosts of one groupKey.
type hostGroup struct {
	mu sync.Mutex
	// sampled are the addresses that OpenSSH was asked about. shared is nil once two answers have differed.
	sampled []string
	shared  settings
}

// stanzas are the patterns of all Host lines.
type stanzas struct {
	// names has those without a wildcard, in lower case.
	names     map[string]bool
	wildcards []string
}

// plainAddress is one that OpenSSH takes as it stands. It rewrites capitals, and some ways to spell an IP address.
var plainAddress = regexp.MustCompile(`^[a-z][a-z0-9._-]*$`)

// settings gives what OpenSSH would use for a host.
func (o openSSH) settings(ctx context.Context, target Target) (settings, error) {
	if o.program == "" {
		return defaultSettings(target), nil
	}
	group := o.groupOf(ctx, target)
	if group == nil {
		return o.ask(ctx, target)
	}
	group.mu.Lock()
	if len(group.sampled) < 2 {
		defer group.mu.Unlock()
		own, err := o.ask(ctx, target)
		if err == nil {
			group.sample(target.Address, own)
		}
		return own, err
	}
	shared := maps.Clone(group.shared)
	group.mu.Unlock()
	if shared == nil {
		return o.ask(ctx, target)
	}
	shared["hostname"] = []string{target.Address}
	return shared, nil
}

func (g *hostGroup) sample(address string, own settings) {
	if slices.Contains(g.sampled, address) {
		return
	}
	rest := maps.Clone(own)
	delete(rest, "hostname")
	// These often hold the host's name too, and slipway uses neither.
	delete(rest, "host")
	delete(rest, "controlpath")
	switch {
	case own.get("hostname") != address:
		g.shared = nil
	case len(g.sampled) == 0:
		g.shared = rest
	case !maps.EqualFunc(g.shared, rest, slices.Equal):
		g.shared = nil
	}
	g.sampled = append(g.sampled, address)
}

// groupOf gives nil for a host that OpenSSH must be asked about.
func (o openSSH) groupOf(ctx context.Context, target Target) *hostGroup {
	a := o.alike
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.read {
		a.read = true
		if _, verbose, err := o.run(ctx, target, "-v"); err == nil { // ask reports a failure
			a.stanzas = readStanzas(verbose)
		}
	}
	known := a.stanzas
	if known == nil || known.names[target.Address] || !isPlain(target.Address) {
		return nil
	}
	key := groupKey{user: target.User, port: target.Port}
	for _, pattern := range known.wildcards {
		if fits, _ := path.Match(pattern, target.Address); fits { // readStanzas takes only well-formed patterns
			key.patterns += " " + pattern
		}
	}
	if a.groups[key] == nil {
		a.groups[key] = new(hostGroup)
	}
	return a.groups[key]
}

func isPlain(address string) bool {
	ip, err := netip.ParseAddr(address)
	return plainAddress.MatchString(address) || err == nil && ip.String() == address && ip.Zone() == ""
}

var (
	// readFile is how `ssh -v` names each of its files, included ones too.
	readFile = regexp.MustCompile(`(?m)^debug1: Reading configuration data (.+?)\r?$`)
	// configLine gives a keyword and its arguments.
	configLine  = regexp.MustCompile(`^\s*"?(\w+)"?[\s=]*(.*?)\s*$`)
	hostPattern = regexp.MustCompile(`^[\w.:*?-]+$`)
	matchesAll  = regexp.MustCompile(`(?i)^(final\s+)?all$`)
)

// readStanzas reads the files that a verbose ssh has named. It gives nil if more than a Host line may tell two hosts apart.
func readStanzas(verbose string) *stanzas {
	files := readFile.FindAllStringSubmatch(verbose, -1)
	if files == nil { // this ssh may word it otherwise
		return nil
	}
	known := &stanzas{names: map[string]bool{}}
	for _, named := range files {
		content, err := os.ReadFile(named[1])
		if err != nil {
			return nil
		}
		for line := range strings.Lines(string(content)) {
			parts := configLine.FindStringSubmatch(line)
			if parts != nil && !known.add(strings.ToLower(parts[1]), parts[2]) {
				return nil
			}
		}
	}
	return known
}

// add reports whether the line is one that it understands.
func (s *stanzas) add(keyword, arguments string) bool {
	switch keyword {
	case "match":
		return matchesAll.MatchString(arguments)
	case "canonicalizehostname":
		return arguments == "no"
	case "include":
		return !strings.Contains(arguments, "%")
	case "host":
		for _, pattern := range strings.Fields(arguments) {
			pattern = strings.TrimPrefix(pattern, "!")
			switch {
			case !hostPattern.MatchString(pattern):
				return false
			case strings.ContainsAny(pattern, "*?"):
				s.wildcards = append(s.wildcards, pattern)
			default:
				s.names[strings.ToLower(pattern)] = true
			}
		}
	}
	return true
}
