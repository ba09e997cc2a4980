package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/wait"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one line of /proc/PID/cgroup.
type hierarchy struct {
	// controllers is such as "cpu,cpuacct" or "name=systemd", and empty for cgroup v2.
	controllers string
	path        string
}

func parseHierarchies(membership string) []hierarchy {
	var hierarchies []hierarchy
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			hierarchies = append(hierarchies, hierarchy{controllers: fields[1], path: fields[2]})
		}
	}
	return hierarchies
}

// folder is where a cgroup v1 machine mounts the hierarchy, below cgroupRoot.
func (h hierarchy) folder() string {
	if h.controllers == "" {
		return "unified"
	}
	return strings.TrimPrefix(h.controllers, "name=")
}

func isCgroupV2(root string) bool { return exists(filepath.Join(root, "cgroup.controllers")) }

// cgroups are the new cgroups of one process, one in each hierarchy.
type cgroups struct {
	dirs []string
	// scope is set when the machine's systemd owns the tree, and must be asked to make the cgroup.
	scope string
}

func planCgroups(name string) (cgroups, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return cgroups{}, err
	}
	return placeCgroups(cgroupRoot, parseHierarchies(string(membership)), host.BootedBySystemd(), name)
}

// placeCgroups stays as close below the caller's own cgroups as it can, and changes no cgroup that exists.
func placeCgroups(root string, own []hierarchy, systemd bool, name string) (cgroups, error) {
	if !isCgroupV2(root) {
		var groups cgroups
		for _, h := range own {
			if parent := filepath.Join(root, h.folder(), h.path); exists(parent) {
				groups.dirs = append(groups.dirs, filepath.Join(parent, name))
			}
		}
		if len(groups.dirs) == 0 {
			return groups, finding.Errorf("", "no cgroup hierarchy is mounted at %s", root).Next("mount cgroups there")
		}
		return groups, nil
	}
	if systemd {
		scope := name + ".scope"
		return cgroups{dirs: []string{filepath.Join(root, "machine.slice", scope)}, scope: scope}, nil
	}
	// A v2 cgroup that holds processes cannot hand controllers down, so the place is usually further up.
	parent := "/"
	if i := slices.IndexFunc(own, func(h hierarchy) bool { return h.controllers == "" }); i >= 0 {
		parent = path.Join("/", own[i].path)
	}
	for ; !delegatesToKubelet(filepath.Join(root, parent)); parent = path.Dir(parent) {
		if parent == "/" {
			return cgroups{}, finding.Errorf("", "no cgroup above this process hands down the controllers that a kubelet needs").
				Next("enable cpu, cpuset, memory and pids in %s/cgroup.subtree_control", root)
		}
	}
	return cgroups{dirs: []string{filepath.Join(root, parent, name)}}, nil
}

func delegatesToKubelet(dir string) bool {
	content, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	enabled := strings.Fields(string(content))
	return !slices.ContainsFunc([]string{"cpu", "cpuset", "memory", "pids"}, func(needed string) bool {
		return !slices.Contains(enabled, needed)
	})
}

// create makes the cgroups with the process in them.
func (c cgroups) create(ctx context.Context, pid int) error {
	if c.scope != "" {
		return c.createScope(ctx, pid)
	}
	for _, dir := range c.dirs {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		favour(dir)
		// A v1 cpuset takes no process until it has processors and memory.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited, err := os.ReadFile(filepath.Join(filepath.Dir(dir), file))
			if err != nil || isCgroupV2(dir) {
				continue
			}
			if err := os.WriteFile(filepath.Join(dir, file), inherited, 0); err != nil {
				return err
			}
		}
	}
	return joinCgroups(c.dirs, pid)
}

// favour gives a new cgroup ten times the usual CPU weight: a build on the machine would otherwise starve
// etcd and the kubelets into timeouts. Only one hierarchy has such a file, so failures are expected.
func favour(dir string) {
	for file, weight := range map[string]string{"cpu.shares": "10240", "cpu.weight": "1000"} {
		_ = os.WriteFile(filepath.Join(dir, file), []byte(weight), 0)
	}
}

func (c cgroups) createScope(ctx context.Context, pid int) error {
	// The scope of the last boot keeps its name until systemd notices that it is empty.
	err := wait.Every(20*time.Millisecond).Until(ctx, 5*time.Second, func(context.Context) error {
		return run(exec.CommandContext(ctx, "busctl", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
			"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", c.scope, "fail", "4",
			"PIDs", "au", "1", strconv.Itoa(pid), "Delegate", "b", "true", "Slice", "s", "machine.slice",
			"CollectMode", "s", "inactive-or-failed", "0"))
	})
	if err != nil {
		return err
	}
	return wait.Every(20*time.Millisecond).Until(ctx, 30*time.Second, func(context.Context) error {
		if !slices.Contains(members(c.dirs[0]), pid) {
			return fmt.Errorf("systemd did not move process %d into %s", pid, c.scope)
		}
		return nil
	})
}

func joinCgroups(dirs []string, pid int) error {
	for _, dir := range dirs {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

func members(dir string) []int {
	content, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(content)) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// removeCgroups kills the members of whole cgroup trees and removes them. It fails until the last one has died.
func removeCgroups(dirs []string) error {
	var failure error
	for _, dir := range dirs {
		children, err := subfolders(dir)
		for i, child := range children {
			children[i] = filepath.Join(dir, child)
		}
		// runc freezes a container while it updates it, and under v1 a frozen process cannot die.
		if state := filepath.Join(dir, "freezer.state"); exists(state) {
			_ = os.WriteFile(state, []byte("THAWED"), 0)
		}
		for _, pid := range members(dir) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if err = errors.Join(err, removeCgroups(children)); err == nil {
			err = os.Remove(dir)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	return failure
}
