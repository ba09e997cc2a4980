package sandbox

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func namespacePath(pid int, kind string) string { return fmt.Sprintf("/proc/%d/ns/%s", pid, kind) }

// inNamespaces calls work on a thread that has entered some of a process's namespaces.
// Files and sockets that it opens and programs that it starts are in there; goroutines that it starts are not.
func inNamespaces(pid int, kinds []string, work func() error) error {
	return onSpareThread(func() error {
		// All are opened first, because the mount namespace brings another /proc.
		files := make([]*os.File, len(kinds))
		for i, kind := range kinds {
			file, err := os.Open(namespacePath(pid, kind))
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			files[i] = file
		}
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("unshare: %w", err)
		}
		for _, file := range files {
			if err := unix.Setns(int(file.Fd()), 0); err != nil {
				return fmt.Errorf("entering %s: %w", file.Name(), err)
			}
		}
		return work()
	})
}

// onSpareThread calls work on a thread that ends afterwards, so that no other code runs in what work left.
func onSpareThread(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self describes it. Holding it forces the choice of another.
			defer runtime.UnlockOSThread()
			done <- onSpareThread(work)
			return
		}
		done <- work()
	}()
	return <-done
}

func inNetwork(pid int, work func() error) error { return inNamespaces(pid, []string{"net"}, work) }
