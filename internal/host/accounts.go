package host

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/layout"
)

// The files that Accounts holds.
const (
	PasswdFile    = "/etc/passwd"
	GroupFile     = "/etc/group"
	LoginDefsFile = "/etc/login.defs"
)

const keyReaders = "kubeadm-sa-key-readers"

// Accounts is the content of the machine's account files. Its methods do no I/O. LoginDefs may be empty.
type Accounts struct{ Passwd, Group, LoginDefs []byte }

// Owner is a user and its primary group.
type Owner struct{ UID, GID int64 }

// RootlessIDs are the identities of a control plane that does not run as root.
type RootlessIDs struct {
	// Components is keyed by layout.Etcd, layout.APIServer and so on.
	Components map[string]Owner
	// KeyReaders is the group that may read the service-account key.
	KeyReaders int64
}

type rootlessUser struct{ component, name string }

func rootlessUsers() []rootlessUser {
	return []rootlessUser{
		{layout.Etcd, "kubeadm-etcd"}, {layout.APIServer, "kubeadm-kas"},
		{layout.ControllerManager, "kubeadm-kcm"}, {layout.Scheduler, "kubeadm-ks"},
	}
}

// WithRootless adds whichever of the control plane's users and groups are missing, with the lowest
// free system IDs, and returns the IDs of them all. Every existing line stays as it is.
func (a Accounts) WithRootless() (Accounts, RootlessIDs, error) {
	users, groups := a.tables()
	ids := RootlessIDs{Components: map[string]Owner{}}
	for _, user := range rootlessUsers() {
		gid, err := groups.ensure(user.name, user.name)
		if err != nil {
			return Accounts{}, RootlessIDs{}, err
		}
		uid, err := users.ensure(user.name, fmt.Sprintf("%d:::/bin/false", gid))
		if err != nil {
			return Accounts{}, RootlessIDs{}, err
		}
		ids.Components[user.component] = Owner{UID: uid, GID: gid}
	}
	var err error
	if ids.KeyReaders, err = groups.ensure(keyReaders, "kubeadm-kas,kubeadm-kcm"); err != nil {
		return Accounts{}, RootlessIDs{}, err
	}
	a.Passwd, a.Group = []byte(users.content), []byte(groups.content)
	return a, ids, nil
}

// WithoutRootless removes the control plane's users and groups, and no other line.
func (a Accounts) WithoutRootless() Accounts {
	names := []string{keyReaders}
	for _, user := range rootlessUsers() {
		names = append(names, user.name)
	}
	without := func(content []byte) (kept []byte) {
		for line := range strings.Lines(string(content)) {
			if name, _, _ := strings.Cut(line, ":"); !slices.Contains(names, name) {
				kept = append(kept, line...)
			}
		}
		return kept
	}
	a.Passwd, a.Group = without(a.Passwd), without(a.Group)
	return a
}

func (a Accounts) limit(key string, fallback int64) int64 {
	for line := range strings.Lines(string(a.LoginDefs)) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == key {
			if value, err := strconv.ParseInt(words[1], 0, 64); err == nil && value > 0 {
				return value
			}
		}
	}
	return fallback
}

// accountTable is a passwd or group file: both begin each line with NAME:PASSWORD:ID.
type accountTable struct {
	path, content string
	low, high     int64
}

// ensure returns the ID of name, adding a line that ends in rest when there is none.
func (t *accountTable) ensure(name, rest string) (int64, error) {
	taken := map[int64]bool{}
	for line := range strings.Lines(t.content) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		id := int64(-1)
		if len(fields) >= 3 {
			if parsed, err := strconv.ParseInt(fields[2], 10, 64); err == nil {
				id = parsed
			}
		}
		if fields[0] == name {
			if id <= 0 {
				return 0, fmt.Errorf("the line for %s in %s needs an ID above 0: correct or remove it", name, t.path)
			}
			return id, nil
		}
		taken[id] = true
	}
	for id := t.low; id <= t.high; id++ {
		if !taken[id] {
			if t.content != "" && !strings.HasSuffix(t.content, "\n") {
				t.content += "\n"
			}
			t.content += fmt.Sprintf("%s:x:%d:%s\n", name, id, rest)
			return id, nil
		}
	}
	return 0, fmt.Errorf("%s has no free system ID from %d to %d for %s: widen the range in %s", t.path, t.low, t.high, name, LoginDefsFile)
}

func (a Accounts) tables() (users, groups *accountTable) {
	return &accountTable{path: PasswdFile, content: string(a.Passwd), low: a.limit("SYS_UID_MIN", 100), high: a.limit("SYS_UID_MAX", 999)},
		&accountTable{path: GroupFile, content: string(a.Group), low: a.limit("SYS_GID_MIN", 100), high: a.limit("SYS_GID_MAX", 999)}
}

// With adds a system user and a group of the same name, unless they exist.
func (a Accounts) With(name string) (_ Accounts, owner Owner, err error) {
	users, groups := a.tables()
	if owner.GID, err = groups.ensure(name, ""); err == nil {
		owner.UID, err = users.ensure(name, fmt.Sprintf("%d:::/bin/false", owner.GID))
	}
	a.Passwd, a.Group = []byte(users.content), []byte(groups.content)
	return a, owner, err
}
