package remote

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"slipway/internal/userfile"
)

// knownLine is one entry of a known_hosts file.
type knownLine struct {
	// marker is "", cert-authority or revoked.
	marker   string
	patterns []string
	key      ssh.PublicKey
	file     string
	number   int
}

// knownFile is indexed, since a fleet looks up thousands of hosts in it.
type knownFile struct {
	stamp  string
	byName map[string][]knownLine
	// byKey has each key in its wire form.
	byKey map[string][]knownLine
	// others have wildcards, negations or hashed names.
	others []knownLine
}

// knownFiles reads each file again only when it has changed.
type knownFiles struct {
	mu   sync.Mutex
	read map[string]*knownFile
}

func (k *knownFiles) get(path string) *knownFile {
	info, err := os.Stat(path)
	if err != nil {
		return new(knownFile)
	}
	stamp := fmt.Sprint(info.Size(), info.ModTime())
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.read[path] == nil || k.read[path].stamp != stamp {
		k.read[path] = readKnownFile(path, stamp)
	}
	return k.read[path]
}

// readKnownFile passes over what it cannot read, as ssh does. A host that is so left out counts as unknown.
func readKnownFile(path, stamp string) *knownFile {
	file := &knownFile{stamp: stamp, byName: map[string][]knownLine{}, byKey: map[string][]knownLine{}}
	content, _ := userfile.ReadList(path)
	for i, text := range strings.Split(string(content), "\n") {
		line, words := knownLine{file: path, number: i + 1}, strings.Fields(text)
		if len(words) > 0 && strings.HasPrefix(words[0], "@") {
			line.marker, words = words[0][1:], words[1:]
		}
		if len(words) < 3 || strings.HasPrefix(words[0], "#") {
			continue
		}
		var err error
		if line.key, _, _, _, err = ssh.ParseAuthorizedKey([]byte(words[1] + " " + words[2])); err != nil {
			continue
		}
		wire := string(line.key.Marshal())
		file.byKey[wire] = append(file.byKey[wire], line)
		if line.patterns = strings.Split(words[0], ","); strings.ContainsAny(words[0], "*?!|") {
			file.others = append(file.others, line)
			continue
		}
		for _, name := range line.patterns {
			file.byName[strings.ToLower(name)] = append(file.byName[strings.ToLower(name)], line)
		}
	}
	return file
}

func (l knownLine) matches(name string) (matched bool) {
	for _, pattern := range l.patterns {
		if parts := strings.Split(pattern, "|"); len(parts) == 4 {
			salt, _ := base64.StdEncoding.DecodeString(parts[2]) // a damaged one matches nothing
			hash := hmac.New(sha1.New, salt)
			hash.Write([]byte(name))
			return base64.StdEncoding.EncodeToString(hash.Sum(nil)) == parts[3]
		}
		glob, negated := strings.CutPrefix(strings.ToLower(pattern), "!")
		if fits, _ := path.Match(strings.NewReplacer("[", `\[`, "]", `\]`).Replace(glob), name); fits && negated {
			return false
		} else if fits {
			matched = true
		}
	}
	return matched
}

// about lists what the files say of a host. Like ssh, it goes by the bare name when they have nothing for the name with its port.
func (k *knownFiles) about(l *login) (known knownKeys) {
	bare, _, _ := net.SplitHostPort(l.knownAs)
	known.login = l
	for i, name := range slices.Compact([]string{strings.ToLower(knownhosts.Normalize(l.knownAs)), strings.ToLower(bare)}) {
		var lines []knownLine
		for _, path := range l.knownHosts {
			file := k.get(path)
			lines = append(lines, file.byName[name]...)
			for _, line := range file.others {
				if line.matches(name) {
					lines = append(lines, line)
				}
			}
		}
		if i == 0 {
			known.own = slices.DeleteFunc(slices.Clone(lines), func(line knownLine) bool { return line.marker != "" })
		}
		if known.lines = append(known.lines, lines...); len(known.own) > 0 {
			break
		}
	}
	return known
}
