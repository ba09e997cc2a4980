// Package remote reaches Linux hosts over SSH, with the keys, the config and the known hosts that the user already has.
package remote

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kevinburke/ssh_config"

	"slipway/internal/finding"
)

const (
	configFinding = "SSHConfig"
	// maxJumps ends a ProxyJump that leads to itself, as one under "Host *" does.
	maxJumps = 8
)

// Target is a host to log in to. Fields that are zero come from ~/.ssh/config, and then from OpenSSH's defaults.
type Target struct {
	// Address is an IP address, a name, or an alias in ~/.ssh/config.
	Address string
	User    string
	Port    int
	KeyPath string
	// ProxyJump is a comma-separated list of [USER@]HOST[:PORT], or "none".
	ProxyJump  string
	KnownHosts string
}

// login is a Target with nothing left open.
type login struct {
	// name is what the user calls the host.
	name, address, user string
	// knownAs is the HOST:PORT under which known_hosts lists it.
	knownAs    string
	knownHosts []string
	keys       []string
	// onlyKeys keeps the agent's other keys from being offered. mustRead makes a missing key an error.
	onlyKeys, mustRead bool
	agent              string
	via                *login
}

// userConfig is ~/.ssh/config.
type userConfig struct {
	home string
	file *ssh_config.Config
}

func readUserConfig(home string) (userConfig, error) {
	path := filepath.Join(home, ".ssh", "config")
	content, err := os.ReadFile(path)
	var file *ssh_config.Config
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		file, err = ssh_config.DecodeBytes(withoutConditionalBlocks(content))
	}
	if err != nil {
		return userConfig{}, finding.Errorf(configFinding, "cannot read %s", path).Quoting(err.Error()).Next("correct that line")
	}
	return userConfig{home: home, file: file}, nil
}

// withoutConditionalBlocks blanks each Match block that needs more than a host's name, such as "Match exec".
// The parser would refuse the whole file for one of them.
func withoutConditionalBlocks(content []byte) []byte {
	var kept []byte
	skipping := false
	for line := range bytes.Lines(content) {
		words := strings.Fields(strings.ToLower(strings.Replace(string(line), "=", " ", 1)))
		if len(words) > 0 && (words[0] == "host" || words[0] == "match") {
			byName := len(words) == 2 && words[1] == "all" || len(words) == 3 && words[1] == "host"
			skipping = words[0] == "match" && !byName
		}
		if skipping {
			line = []byte("\n")
		}
		kept = append(kept, line...)
	}
	return kept
}

func (c userConfig) resolve(target Target, jumps int) (*login, error) {
	// The file has been parsed, Includes and all, and a look-up fails in no other way.
	get := func(key string) string {
		value, _ := c.file.Get(target.Address, key)
		return value
	}
	host := strings.ReplaceAll(cmp.Or(get("HostName"), "%h"), "%h", target.Address)
	port := cmp.Or(get("Port"), "22")
	if target.Port != 0 {
		port = strconv.Itoa(target.Port)
	}
	l := &login{name: target.Address, address: net.JoinHostPort(host, port), user: cmp.Or(target.User, get("User"), localUser())}
	l.knownAs = l.address
	if alias := get("HostKeyAlias"); alias != "" {
		l.knownAs = net.JoinHostPort(alias, "22")
	}
	tokens := strings.NewReplacer("%%", "%", "%d", c.home, "%h", host, "%n", target.Address, "%p", port, "%r", l.user, "%u", localUser())
	expand := func(paths ...string) (expanded []string) {
		for _, path := range paths {
			expanded = append(expanded, c.inHome(tokens.Replace(strings.Trim(path, `"`))))
		}
		return expanded
	}

	files := func(key, usual string) []string {
		if strings.EqualFold(get(key), "none") {
			return []string{os.DevNull}
		}
		return expand(strings.Fields(cmp.Or(get(key), usual))...)
	}
	l.knownHosts = append(files("UserKnownHostsFile", "~/.ssh/known_hosts ~/.ssh/known_hosts2"), files("GlobalKnownHostsFile", "/etc/ssh/ssh_known_hosts")...)
	if target.KnownHosts != "" {
		l.knownHosts = []string{c.inHome(target.KnownHosts)}
	}

	identities, _ := c.file.GetAll(target.Address, "IdentityFile")
	if len(identities) == 0 {
		identities = []string{"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"}
	}
	l.keys, l.onlyKeys = expand(identities...), strings.EqualFold(get("IdentitiesOnly"), "yes")
	if target.KeyPath != "" {
		l.keys, l.mustRead = []string{c.inHome(target.KeyPath)}, true
	}
	switch agent := get("IdentityAgent"); agent {
	case "none":
	case "", "SSH_AUTH_SOCK":
		l.agent = cmp.Or(os.Getenv("SSH_AUTH_SOCK"), defaultAgent)
	default:
		l.agent = os.ExpandEnv(expand(agent)[0])
	}

	route := cmp.Or(target.ProxyJump, get("ProxyJump"))
	if command := get("ProxyCommand"); route == "" && command != "" && command != "none" {
		return nil, finding.Errorf(configFinding, "~/.ssh/config reaches %s through a ProxyCommand, which slipway does not run", target.Address).
			Next("name the jump host with ProxyJump instead")
	}
	if route == "" || route == "none" {
		return l, nil
	}
	if jumps == maxJumps {
		return nil, finding.Errorf(configFinding, "the ProxyJump of %s goes round in a circle", target.Address).
			Next("give the jump host `ProxyJump none` in ~/.ssh/config")
	}
	jump, err := lastJump(route)
	if err != nil {
		return nil, err
	}
	jump.KnownHosts = target.KnownHosts
	if l.via, err = c.resolve(jump, jumps+1); err == nil && target.KeyPath != "" {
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

// lastJump is the hop next to the destination, with the earlier ones as its own route.
func lastJump(route string) (Target, error) {
	hops := strings.Split(route, ",")
	last := strings.TrimSpace(hops[len(hops)-1])
	parsed, err := url.Parse("ssh://" + strings.TrimPrefix(last, "ssh://"))
	if err != nil || parsed.Hostname() == "" {
		return Target{}, finding.Errorf(configFinding, "the jump host %q is not [USER@]HOST[:PORT]", last).Next("correct ProxyJump")
	}
	port, _ := strconv.Atoi(parsed.Port()) // digits, or absent
	return Target{Address: parsed.Hostname(), User: parsed.User.Username(), Port: port, ProxyJump: strings.Join(hops[:len(hops)-1], ",")}, nil
}

func (c userConfig) inHome(path string) string {
	if rest, found := strings.CutPrefix(filepath.ToSlash(path), "~/"); found {
		return filepath.Join(c.home, rest)
	}
	return path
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
