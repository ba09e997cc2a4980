//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"time"
)

const (
	nobody   = 65534
	patience = 2 * time.Minute
)

// binary is a program under study. It is run through its descriptor, since nobody may not reach its folder.
type binary struct{ file *os.File }

func open(path string) (binary, error) {
	file, err := os.Open(path)
	return binary{file}, err
}

func (b binary) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/proc/self/fd/3", args...)
	cmd.ExtraFiles, cmd.Dir, cmd.Env = []*os.File{b.file}, "/", []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd
}

// says returns what the program prints. Most probes are meant to fail, so the exit status is no error.
func (b binary) says(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	out, err := b.command(ctx, args...).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); err == nil || ok && exit.Exited() {
		return string(out), nil
	}
	return "", fmt.Errorf("%s: %w: %s", b.file.Name(), err, out)
}

func (b binary) version() (string, error) {
	out, err := b.says("--version")
	if err != nil {
		return "", err
	}
	if version := regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(out); version != "" {
		return version, nil
	}
	return "", fmt.Errorf("%s prints no version: %s", b.file.Name(), out)
}

// matches maps a pattern's first group to its last, over every match.
func matches(pattern, text string) map[string]string {
	found := map[string]string{}
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found[m[1]] = m[len(m)-1]
	}
	return found
}

func gatesInHelp(help string) map[string]string {
	return matches(`\b([A-Z]\w+)=true\|false \(`, help)
}

// probeGates returns the state of those candidates that a program knows: "open", or the value that a gate is locked to.
// A program names one unknown gate at a time, but all the locked ones together.
func probeGates(b binary, candidates map[string]string, stop ...string) (map[string]string, error) {
	gates := map[string]string{}
	for name := range candidates {
		gates[name] = "open"
	}
	for _, value := range []string{"true", "false"} {
		for settled := false; !settled; {
			arg := "--feature-gates="
			for name := range gates {
				arg += name + "=" + value + ","
			}
			out, err := b.says(append([]string{arg[:len(arg)-1]}, stop...)...)
			if err != nil {
				return nil, err
			}
			before := len(gates)
			for name := range matches(`unrecognized feature gate: (\w+)`, out) {
				delete(gates, name)
			}
			for name, locked := range matches(`cannot set feature gate (\w+) to \w+, feature is locked to (\w+)`, out) {
				gates[name] = locked
			}
			settled = len(gates) == before
		}
	}
	return gates, nil
}
