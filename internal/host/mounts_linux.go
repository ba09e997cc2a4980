package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"slipway/internal/finding"
)

const stillMounted = "StillMounted"

// UnmountBelow unmounts everything under dir, deepest first, but not dir itself. The flags are those of
// ResetConfiguration's unmountFlags. It returns nil only when the kernel lists no mount there any more.
func UnmountBelow(dir string, flags ...string) error {
	bits, err := unmountBits(flags)
	if err != nil {
		return err
	}
	target, err := resolveFolder(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// One pass uncovers mounts for the next, and MNT_EXPIRE only marks a mount on its first call.
	refusals := map[string]error{}
	for idlePasses := 0; ; idlePasses++ {
		mounts, err := mountinfo.GetMounts(nil)
		if err != nil {
			return fmt.Errorf("list the mounts below %s: %w", dir, err)
		}
		points := reachableBelow(mounts, target)
		if len(points) == 0 {
			return nil
		}
		if idlePasses > 2 {
			return unmountFailure(dir, points, refusals)
		}
		for _, point := range points {
			if refusals[point] = unix.Unmount(point, bits); refusals[point] == nil {
				idlePasses = 0
			}
		}
	}
}

func unmountFailure(dir string, points []string, refusals map[string]error) error {
	failure := finding.Errorf(stillMounted, "cannot unmount every volume below %s, and deleting there would erase their data", dir)
	for _, point := range points {
		failure = failure.Quoting(fmt.Sprintf("%s: %v", point, cmp.Or(refusals[point], errors.New("mounted again"))))
	}
	return failure.Next("stop what uses them (`fuser -vm PATH`), or set unmountFlags: [MNT_DETACH] in a ResetConfiguration, then run the same command again")
}

func unmountBits(flags []string) (bits int, err error) {
	known := map[string]int{
		"MNT_FORCE": unix.MNT_FORCE, "MNT_DETACH": unix.MNT_DETACH,
		"MNT_EXPIRE": unix.MNT_EXPIRE, "UMOUNT_NOFOLLOW": unix.UMOUNT_NOFOLLOW,
	}
	for _, flag := range flags {
		bit, ok := known[flag]
		if !ok {
			return 0, fmt.Errorf("unknown unmount flag %q: the flags are %s", flag, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
		bits |= bit
	}
	if bits&unix.MNT_EXPIRE != 0 && bits&(unix.MNT_FORCE|unix.MNT_DETACH) != 0 {
		return 0, errors.New("the unmount flag MNT_EXPIRE cannot be used with MNT_FORCE or MNT_DETACH")
	}
	return bits, nil
}

// reachableBelow lists mount points deepest first. It leaves out those that another mount covers:
// their paths now lead into that other volume, where a link could point anywhere.
func reachableBelow(mounts []*mountinfo.Info, dir string) []string {
	byID, children := map[int]*mountinfo.Info{}, map[int][]*mountinfo.Info{}
	for _, m := range mounts {
		if m.ID != m.Parent {
			byID[m.ID] = m
			children[m.Parent] = append(children[m.Parent], m)
		}
	}
	covered := func(m *mountinfo.Info) bool {
		for known := true; known; m, known = byID[m.Parent] {
			if slices.ContainsFunc(children[m.Parent], func(sibling *mountinfo.Info) bool { return isBelow(m.Mountpoint, sibling.Mountpoint) }) {
				return true
			}
		}
		return false
	}
	var points []string
	for _, m := range mounts {
		if isBelow(m.Mountpoint, dir) && !covered(m) {
			points = append(points, m.Mountpoint)
		}
	}
	slices.SortStableFunc(points, func(a, b string) int { return len(b) - len(a) })
	return points
}

// isBelow is false for everything under "/": a mount stacked on the root covers nothing for a running
// process, and in a chroot the root's own mount can be listed beside the others.
func isBelow(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && dir != "/" && strings.HasPrefix(rest, "/")
}
