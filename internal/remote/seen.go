package remote

import (
	"fmt"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// known_hosts says which key belongs at an address. This file lets a machine keep its key when it takes another address.
//
// Each login notes the host's key under the Target's Identity. At any address, that Identity is then accepted with that key,
// for as long as known_hosts still lists the key under some name. So the notes never add a key to those that the user trusts,
// and one trusted machine cannot pose as another.

// seenFormat heads each name in the file of notes, which is otherwise a known_hosts file.
const seenFormat = "v1."

// seenKeys is the file of notes, as it was when the first login began.
type seenKeys struct {
	read sync.Once
	file *knownFile
	// writing keeps the lines apart.
	writing sync.Mutex
}

func (d *Dialer) seenAs(identity string) []knownLine {
	if d.SeenKeys == "" || identity == "" {
		return nil
	}
	d.seen.read.Do(func() { d.seen.file = readKnownFile(d.SeenKeys, "") })
	return d.seen.file.byName[seenFormat+identity]
}

// knownKeysOf is what known_hosts says of a login's address, and of the keys that its machine has shown at others.
func (d *Dialer) knownKeysOf(l *login) knownKeys {
	known := d.known.about(l)
	for _, seen := range d.seenAs(l.identity) {
		known.lines = append(known.lines, d.known.withKey(l, seen.key)...)
	}
	known.withKey = func(key ssh.PublicKey) []knownLine { return d.known.withKey(l, key) }
	return known
}

// withKey lists the lines that have a host's key, under whichever name. One that revokes it is among them.
func (k *knownFiles) withKey(l *login, key ssh.PublicKey) (lines []knownLine) {
	for _, path := range l.knownHosts {
		lines = append(lines, k.get(path).byKey[string(key.Marshal())]...)
	}
	return slices.DeleteFunc(lines, func(line knownLine) bool { return line.marker == authority })
}

// listedAt is the place of a line that trusts a key for another name, or "".
func (k knownKeys) listedAt(key ssh.PublicKey) string {
	for _, line := range k.withKey(key) {
		if line.marker == "" {
			return fmt.Sprintf("%s:%d", line.file, line.number)
		}
	}
	return ""
}

// noteSeen follows a login. Without the note, the user is asked about the key at a new address, so a failure costs only that.
func (d *Dialer) noteSeen(l *login, key ssh.PublicKey) {
	noted := slices.ContainsFunc(d.seenAs(l.identity), func(line knownLine) bool { return sameKey(line.key, key) })
	if d.SeenKeys == "" || l.identity == "" || noted {
		return
	}
	d.seen.writing.Lock()
	defer d.seen.writing.Unlock()
	_ = appendLine(d.SeenKeys, knownhosts.Line([]string{seenFormat + l.identity}, key))
}
