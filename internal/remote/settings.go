package remote

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"

	"slipway/internal/finding"
)

// settings are what OpenSSH would use for one host, by lower-case keyword.
type settings map[string][]string

func (s settings) get(key string) string { return cmp.Or(s[key]...) }

// paths is for a keyword whose value is several paths. OpenSSH prints them with spaces between, and spaces inside them unquoted.
func (s settings) paths(key string) (paths []string) {
	for word := range strings.SplitSeq(s.get(key), " ") {
		if len(paths) == 0 || filepath.IsAbs(word) || strings.IndexAny(word, "/~%$_") == 0 {
			paths = append(paths, word)
		} else {
			paths[len(paths)-1] += " " + word
		}
	}
	return paths
}

// defaultSettings are for a machine without OpenSSH.
func defaultSettings(target Target) settings {
	return settings{
		"hostname": {target.Address}, "port": {strconv.Itoa(cmp.Or(target.Port, 22))}, "user": {cmp.Or(target.User, localUser())},
		"identityfile":       {"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"},
		"userknownhostsfile": {"~/.ssh/known_hosts ~/.ssh/known_hosts2"}, "globalknownhostsfile": {"/etc/ssh/ssh_known_hosts"},
	}
}

// openSSH asks the installed client, so that Match, Include and the system's file count as they do for the user.
type openSSH struct {
	// program is "" where there is none.
	program string
	// home is the one in the environment. OpenSSH goes by the account's, which sudo can make another.
	home, accountHome string
	turns             *semaphore.Weighted
	alike             *alikeHosts
}

func findOpenSSH(home string) openSSH {
	o := openSSH{turns: semaphore.NewWeighted(int64(2 * runtime.NumCPU())), alike: &alikeHosts{groups: map[groupKey]*hostGroup{}}}
	o.program, _ = exec.LookPath("ssh")
	own, _ := os.UserHomeDir() // without one, only what the target names is found
	if o.home, o.accountHome = cmp.Or(home, own), cmp.Or(home, own); o.program != "" {
		if account, err := user.Current(); err == nil {
			o.accountHome = account.HomeDir
		}
	}
	return o
}

func (o openSSH) ask(ctx context.Context, target Target) (settings, error) {
	output, complaint, err := o.run(ctx, target)
	if err != nil {
		return nil, cmp.Or[error](ctx.Err(), finding.Errorf(configFinding, "OpenSSH cannot work out its settings for %s", target.Address).
			Quoting(cmp.Or(strings.TrimSpace(complaint), err.Error())).Next("correct them until `ssh -G %s` works", target.Address))
	}
	all := settings{}
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		all[key] = append(all[key], value)
	}
	return all, nil
}

// run runs `ssh -G` with more flags.
func (o openSSH) run(ctx context.Context, target Target, flags ...string) (stdout, stderr string, err error) {
	args := append([]string{"-G"}, flags...)
	if file := filepath.Join(o.home, ".ssh", "config"); o.home != o.accountHome {
		if _, err := os.Stat(file); err == nil {
			args = append(args, "-F", file)
		}
	}
	if target.User != "" {
		args = append(args, "-l", target.User)
	}
	if target.Port != 0 {
		args = append(args, "-p", strconv.Itoa(target.Port))
	}
	if err := o.turns.Acquire(ctx, 1); err != nil {
		return "", "", err
	}
	defer o.turns.Release(1)
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, o.program, append(args, "--", target.Address)...)
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	return string(output), complaint.String(), err
}

// inHome gives a path in the environment's home, and in the account's too where that is another.
func (o openSSH) inHome(path string) []string {
	for _, prefix := range []string{"~/", filepath.ToSlash(o.accountHome) + "/.ssh/"} {
		if rest, found := strings.CutPrefix(filepath.ToSlash(path), prefix); found {
			if prefix != "~/" {
				rest = ".ssh/" + rest
			}
			return slices.Compact([]string{filepath.Join(o.home, rest), filepath.Join(o.accountHome, rest)})
		}
	}
	return []string{path}
}
