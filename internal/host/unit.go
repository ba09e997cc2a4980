package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
)

// Unit is what a systemd service runs.
type Unit struct {
	// Running says that the rest was read from its process. Otherwise it is what a start would run.
	Running bool
	// Program is a path that starts the same program, even if its file has been replaced since.
	Program string
	// Args leaves out the program's name.
	Args []string
	Env  map[string]string
	// DropIns are the paths of those that systemd has loaded.
	DropIns []string
}

// ReadUnit gives nil for a service that is missing or masked and does not run, and under another service manager.
func ReadUnit(ctx context.Context, name string) (*Unit, error) {
	if !BootedBySystemd() {
		return nil, nil
	}
	shown, err := Systemctl(ctx, "show", name+".service", "--property=LoadState,MainPID,ExecStart,Environment,EnvironmentFiles,DropInPaths")
	if err != nil {
		return nil, err
	}
	return parseUnit(shown, os.ReadFile)
}

func parseUnit(shown string, read func(path string) ([]byte, error)) (*Unit, error) {
	properties := map[string][]string{}
	for line := range strings.SplitSeq(shown, "\n") {
		name, value, _ := strings.Cut(line, "=")
		properties[name] = append(properties[name], value)
	}
	property := func(name string) string { return strings.Join(properties[name], " ") }
	unit := &Unit{Env: map[string]string{}, DropIns: strings.Fields(property("DropInPaths"))}
	if unit.readProcess("/proc/"+property("MainPID"), read) {
		return unit, nil
	}
	if property("LoadState") != "loaded" {
		return nil, nil
	}
	for _, word := range quotedWord.FindAllString(property("Environment"), -1) {
		name, value, _ := strings.Cut(unquote(word), "=")
		unit.Env[name] = value
	}
	for _, listed := range properties["EnvironmentFiles"] {
		path, optional, _ := strings.Cut(listed, " (ignore_errors=")
		content, err := read(path)
		if path == "" || errors.Is(err, fs.ErrNotExist) && optional == "yes)" {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read the service's environment: %w", err)
		}
		for _, match := range assignment.FindAllStringSubmatch(string(content), -1) {
			unit.Env[match[1]] = unquote(strings.TrimSpace(match[2]))
		}
	}
	if match := execStart.FindStringSubmatch(property("ExecStart")); match != nil {
		unit.Program, unit.Args = match[1], unit.expand(strings.Fields(match[2]))
	}
	return unit, nil
}

var (
	quotedWord = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)
	// assignment is one of an environment file. A value in quotes, or with a backslash at its line's end, goes on in the next line.
	assignment = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=[ \t]*("(?:[^"\\]|\\(?s:.))*"|'[^']*'|(?:[^\\\n]|\\(?s:.))*)`)
	// execStart gives the program and its arguments.
	execStart = regexp.MustCompile(`path=(\S+) ; argv\[\]=\S+(.*?) ; ignore_errors=`)
	escaped   = regexp.MustCompile(`\\(?:\n|(.))`)
)

func unquote(value string) string {
	if len(value) >= 2 && value[0] == '\'' && value[len(value)-1] == '\'' {
		return value[1 : len(value)-1]
	}
	if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	return escaped.ReplaceAllString(value, "$1")
}

// readProcess is false if there is none, as for the PID 0 of a service that is down.
func (u *Unit) readProcess(dir string, read func(path string) ([]byte, error)) bool {
	line, lineErr := read(dir + "/cmdline")
	env, envErr := read(dir + "/environ")
	if lineErr != nil || envErr != nil || len(line) == 0 {
		return false
	}
	u.Running, u.Program = true, dir+"/exe"
	u.Args = strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")[1:]
	for variable := range strings.SplitSeq(string(env), "\x00") {
		if name, value, found := strings.Cut(variable, "="); found {
			u.Env[name] = value
		}
	}
	return true
}

// expand does as systemd does: $NAME by itself becomes any number of words, and ${NAME} stays within its word.
func (u *Unit) expand(words []string) (args []string) {
	for _, word := range words {
		if name, isVariable := strings.CutPrefix(word, "$"); isVariable && !strings.HasPrefix(name, "{") {
			args = append(args, strings.Fields(u.Env[name])...)
			continue
		}
		args = append(args, os.Expand(word, func(name string) string { return u.Env[name] }))
	}
	return args
}
