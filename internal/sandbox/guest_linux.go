package sandbox

import (
	"context"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	machine "slipway/internal/host"
)

// This file lets a virtual machine take the place of a host that has no power: its files, port and addresses.

// WithDisk calls work with the folder that would be the host's root. Mounts that work makes end with it.
// As with Do, goroutines that it starts see none of this.
func (h *Host) WithDisk(work func(root string) error) error {
	return machine.OnSpareThread(func() error {
		var m mounter
		m.do(func() error { return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNS)) })
		m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		m.do(func() error { return os.Chdir(h.path("")) })
		m.disk()
		m.do(func() error { return work(h.path(rootDir)) })
		return m.err
	})
}

// PlugInTap makes the host's port on the switch a tap device, until Stop. It returns the name of the
// device, and the hardware address for its other end.
func (h *Host) PlugInTap() (string, net.HardwareAddr, error) {
	return h.port(), hardwareAddress(h.Number), h.sandbox.InNetwork(func() error {
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: h.port(), MasterIndex: bridge.Attrs().Index}, Mode: netlink.TUNTAP_MODE_TAP}
		if err := netlink.LinkAdd(tap); err != nil {
			return err
		}
		return netlink.LinkSetUp(tap)
	})
}

// DebianFiles returns a cached folder with the files of a Debian package and of all that it depends on.
// No script of theirs is run; finish may make up for that before the folder is kept.
func (s *Sandbox) DebianFiles(ctx context.Context, name string, finish func(dir string) error) (string, error) {
	return cached(ctx, s.cacheDir, name, debianSuite, func(dir string) error {
		s.report("Unpacking Debian's %s (once)", name)
		if err := bootstrap(ctx, debianSuite, dir, "--variant=extract", "--include="+name); err != nil {
			return err
		}
		return finish(dir)
	})
}
