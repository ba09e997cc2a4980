package host

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Process is a program that runs on a Linux host.
type Process struct {
	// Program is a path that starts the same program, even if its file has been replaced since.
	Program string
	// Args leaves out the program's name.
	Args []string
}

// FindProcess finds the process of a service whose program has the service's name.
func FindProcess(ctx context.Context, name string) (Process, error) {
	found := processesNamed("/proc", name)
	if len(found) > 1 && BootedBySystemd() {
		pid, _ := Systemctl(ctx, "show", name, "--value", "--property=MainPID") // without it, none is chosen
		if main, isAmong := found[strings.TrimSpace(pid)]; isAmong {
			return main, nil
		}
	}
	if len(found) > 1 {
		return Process{}, fmt.Errorf("%d processes are named %s, and none is that of its service", len(found), name)
	}
	for _, only := range found {
		return only, nil
	}
	return Process{}, fmt.Errorf("%s is not running", name)
}

// processesNamed lists processes by their ID. It leaves out those in containers, which may be other clusters' nodes.
func processesNamed(proc, name string) map[string]Process {
	own, _ := os.Readlink(proc + "/self/ns/pid") // a system without it lists no process either
	dirs, _ := filepath.Glob(proc + "/[0-9]*")   // the pattern is valid
	found := map[string]Process{}
	for _, dir := range dirs {
		// A process may end at any moment, and then has no name and no arguments.
		if comm, _ := os.ReadFile(dir + "/comm"); string(comm) != name+"\n" {
			continue
		}
		namespace, _ := os.Readlink(dir + "/ns/pid")
		line, _ := os.ReadFile(dir + "/cmdline")
		if namespace == own && len(line) > 0 {
			args := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
			found[filepath.Base(dir)] = Process{Program: dir + "/exe", Args: args[1:]}
		}
	}
	return found
}
