// Package remote reaches Linux hosts over SSH, with the keys, the config and the known hosts that the user already has.
package remote

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"slipway/internal/finding"
)

const (
	configFinding = "SSHConfig"
	// maxJumps ends a ProxyJump that leads to itself, as one under "Host *" does.
	maxJumps = 8
)

// Target is a host to log in to. Fields that are zero come from OpenSSH's settings.
type Target struct {
	// Address is an IP address, a name, or an alias in ~/.ssh/config.
	Address string
	User    string
	Port    int
	KeyPath string
	// ProxyJump is a comma-separated list of [USER@]HOST[:PORT], or "none".
	ProxyJump  string
	KnownHosts string
	// Identity names the machine whatever its address, in lower-case letters and digits. It may be empty.
	Identity string
}

// login is a Target with nothing left open.
type login struct {
	// name is what the user calls the host.
	name, address, user string
	identity            string
	// knownAs is the HOST:PORT under which known_hosts lists it.
	knownAs            string
	knownHosts         []string
	keys, certificates []string
	// revokedKeys is the file that RevokedHostKeys names, if any.
	revokedKeys string
	// acceptsNew is StrictHostKeyChecking's choice to record an unknown key unasked.
	acceptsNew bool
	// timeout is zero unless ConnectTimeout is set.
	timeout time.Duration
	// command, if set, is the ProxyCommand that leads to the host.
	command string
	// onlyKeys keeps the agent's other keys from being offered. mustRead makes a missing key an error.
	onlyKeys, mustRead bool
	agent              string
	via                *login
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

func (o openSSH) resolve(ctx context.Context, target Target, jumps int) (*login, error) {
	set, err := o.settings(ctx, target)
	if err != nil {
		return nil, err
	}
	host, port := set.get("hostname"), set.get("port")
	l := &login{
		name: target.Address, address: net.JoinHostPort(host, port), user: set.get("user"), identity: target.Identity,
		onlyKeys: set.get("identitiesonly") == "yes", acceptsNew: slices.Contains([]string{"accept-new", "false"}, set.get("stricthostkeychecking")),
	}
	seconds, _ := strconv.Atoi(set.get("connecttimeout")) // or "none"
	if l.knownAs, l.timeout = l.address, time.Duration(seconds)*time.Second; set.get("hostkeyalias") != "" {
		l.knownAs = net.JoinHostPort(set.get("hostkeyalias"), "22")
	}
	// OpenSSH prints some values as they were written.
	machine, _ := os.Hostname()
	short, _, _ := strings.Cut(machine, ".")
	tokens := strings.NewReplacer("%%", "%", "%d", o.home, "%h", host, "%n", target.Address, "%p", port, "%r", l.user, "%u", localUser(),
		"%i", strconv.Itoa(os.Getuid()), "%l", machine, "%L", short, "%k", cmp.Or(set.get("hostkeyalias"), target.Address), "__PROGRAMDATA__", os.Getenv("ProgramData"))
	expand := func(paths ...string) (expanded []string) {
		for _, path := range paths {
			if path == "none" {
				path = os.DevNull
			}
			expanded = append(expanded, o.inHome(tokens.Replace(variable.ReplaceAllStringFunc(path, os.ExpandEnv)))...)
		}
		return expanded
	}

	l.knownHosts = expand(append(set.paths("userknownhostsfile"), set.paths("globalknownhostsfile")...)...)
	if target.KnownHosts != "" {
		l.knownHosts = o.inHome(target.KnownHosts)[:1]
	}
	if file := set.get("revokedhostkeys"); file != "" && file != "none" {
		l.revokedKeys = expand(file)[0]
	}
	if l.keys, l.certificates = expand(set["identityfile"]...), expand(set["certificatefile"]...); target.KeyPath != "" {
		l.keys, l.mustRead = o.inHome(target.KeyPath)[:1], true
	}
	switch agent := set.get("identityagent"); agent {
	case "none":
	case "", "SSH_AUTH_SOCK":
		l.agent = cmp.Or(os.Getenv("SSH_AUTH_SOCK"), defaultAgent)
	default:
		l.agent = os.ExpandEnv(expand(agent)[0])
	}

	route := cmp.Or(target.ProxyJump, set.get("proxyjump"))
	if command := set.get("proxycommand"); route == "" && command != "none" {
		l.command = tokens.Replace(command)
	}
	if route == "" || route == "none" {
		return l, nil
	}
	if jumps == maxJumps {
		return nil, finding.Errorf(configFinding, "the ProxyJump of %s goes round in a circle", target.Address).
			Next("give the jump host `ProxyJump none` in ~/.ssh/config")
	}
	jump, err := lastJump(tokens.Replace(route))
	if err != nil {
		return nil, err
	}
	jump.KnownHosts = target.KnownHosts
	if l.via, err = o.resolve(ctx, jump, jumps+1); err == nil && target.KeyPath != "" {
		l.via.alsoOffer(l.keys[0])
	}
	return l, err
}

// alsoOffer lets one key that is named for a host open its jump hosts too.
func (l *login) alsoOffer(key string) {
	for ; l != nil; l = l.via {
		if !slices.Contains(l.keys, key) {
			l.keys = append(l.keys, key)
		}
	}
}

var bracketedIPv4 = regexp.MustCompile(`\[([\d.]+)\]`)

// lastJump is the hop next to the destination, with the earlier ones as its own route.
func lastJump(route string) (Target, error) {
	hops := strings.Split(route, ",")
	last := strings.TrimSpace(hops[len(hops)-1])
	// OpenSSH prints any numeric address in brackets.
	parsed, err := url.Parse("ssh://" + bracketedIPv4.ReplaceAllString(strings.TrimPrefix(last, "ssh://"), "$1"))
	if err != nil || parsed.Hostname() == "" {
		return Target{}, finding.Errorf(configFinding, "the jump host %q is not [USER@]HOST[:PORT]", last).Next("correct ProxyJump")
	}
	port, _ := strconv.Atoi(parsed.Port()) // digits, or absent
	return Target{Address: parsed.Hostname(), User: parsed.User.Username(), Port: port, ProxyJump: strings.Join(hops[:len(hops)-1], ",")}, nil
}

func localUser() string {
	current, err := user.Current()
	if err != nil {
		return os.Getenv("USER")
	}
	// Windows puts the domain in front.
	return current.Username[strings.LastIndex(current.Username, `\`)+1:]
}

// route names every hop on the way to the host, and so tells connections that can be shared.
func (l *login) route() string {
	if l == nil {
		return ""
	}
	return l.via.route() + " " + l.user + "@" + l.address
}
