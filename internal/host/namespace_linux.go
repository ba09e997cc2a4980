package host

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// InNamespaces calls work on a thread that has entered some of a process's namespaces.
// Files and sockets that it opens and programs that it starts are in there; goroutines that it starts are not.
func InNamespaces(pid int, kinds []string, work func() error) error {
	return OnSpareThread(func() error {
		// All are opened first, because the mount namespace brings another /proc.
		files := make([]*os.File, len(kinds))
		for i, kind := range kinds {
			file, err := os.Open(NamespacePath(pid, kind))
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

// OnSpareThread calls work on a thread that ends afterwards, so that no other code runs in what work left.
func OnSpareThread(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self describes it. Holding it forces the choice of another.
			defer runtime.UnlockOSThread()
			done <- OnSpareThread(work)
			return
		}
		done <- work()
	}()
	return <-done
}

// InNetwork is InNamespaces for the network alone.
func InNetwork(pid int, work func() error) error { return InNamespaces(pid, []string{"net"}, work) }

// Isolate makes a network with nothing but loopback, and a process tree of its own. All in that tree end
// when end is called or this process dies, since their first process only reads a pipe from this one.
func Isolate() (pid int, end func(), err error) {
	first := exec.Command("cat")
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID, Setsid: true}
	pipe, err := first.StdinPipe()
	if err == nil {
		err = first.Start()
	}
	if err != nil {
		return 0, nil, fmt.Errorf("make a private network: %w", err)
	}
	end = func() { _, _ = pipe.Close(), first.Wait() }
	if err := InNetwork(first.Process.Pid, func() error {
		loopback, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return netlink.LinkSetUp(loopback)
	}); err != nil {
		end()
		return 0, nil, err
	}
	return first.Process.Pid, end, nil
}
