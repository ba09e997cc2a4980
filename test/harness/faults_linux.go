package harness

import (
	"context"
	"fmt"
	"time"
)

// Output runs a program and returns its standard output. It never fails the test, so it suits a host that
// may have no power, and any goroutine. It is not for VMs.
func (h *Host) Output(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return h.host.Output(ctx, nil, args...)
}

func (h *Host) script(text string, args ...string) error {
	_, err := h.Output(append([]string{"bash", "-euo", "pipefail", "-c", text, "bash"}, args...)...)
	return err
}

const partitionScript = `nft -f - <<RULES
table inet partition {
  chain arriving { type filter hook prerouting priority -300; iifname "eth0" $1 drop; }
  chain leaving { type filter hook postrouting priority 300; oifname "eth0" $2 drop; }
}
RULES`

// Isolate drops all of the host's traffic, by rules on the host itself. Reconnect or a boot ends that.
func (h *Host) Isolate() error {
	return h.script(partitionScript, "", "")
}

// IsolateFromHosts is Isolate, except that the machine still reaches the host. It drops only IPv4.
func (h *Host) IsolateFromHosts() error {
	return h.script(partitionScript, "ip saddr != "+MachineIP, "ip daddr != "+MachineIP)
}

// Reconnect ends a partition, if there is one.
func (h *Host) Reconnect() error {
	return h.script("nft 'add table inet partition; delete table inet partition'")
}

// SmallDisk is a tmpfs on a host that holds some of its folders. It can be full while the machine's disk is not.
type SmallDisk struct {
	host    *Host
	folders []string
}

const (
	smallDiskPath = "/mnt/small-disk"
	smallDiskSize = "2g"
)

// MoveToSmallDisk moves folders, in which no file may be open. The host must keep its power until Remove.
func (h *Host) MoveToSmallDisk(folders ...string) *SmallDisk {
	h.t.Helper()
	script := fmt.Sprintf(`mkdir -p %[1]s
mount -t tmpfs -o size=%[2]s tmpfs %[1]s
for folder; do
  mkdir -p -m 700 "$folder"
  mkdir -p "$(dirname "%[1]s$folder")"
  cp -a "$folder" "%[1]s$folder"
  mount --bind "%[1]s$folder" "$folder"
done`, smallDiskPath, smallDiskSize)
	must(h.t, h.script(script, folders...))
	return &SmallDisk{host: h, folders: folders}
}

// Fill leaves no room, by shrinking the disk to what it holds. It fails if a file changes its size at that moment.
func (d *SmallDisk) Fill() error {
	// To tmpfs, a size of zero means no limit, so the disk holds at least this file.
	const script = `echo full >"$1/filler"
used=$(df -k --output=used "$1" | tail -n 1 | tr -d ' ')
mount -o "remount,size=${used}k" "$1"
if echo more >"$1/more"; then rm "$1/more"; echo 'it still has room' >&2; exit 1; fi`
	return d.host.script(script, smallDiskPath)
}

// Free gives the room back.
func (d *SmallDisk) Free() error {
	return d.host.script(`mount -o remount,size=$2 "$1"`, smallDiskPath, smallDiskSize)
}

// Remove moves the folders back, with what they hold now. It fails while a file in them is open, and can be called again.
func (d *SmallDisk) Remove() error {
	script := fmt.Sprintf(`for folder; do
  mountpoint -q "$folder" || continue
  umount "$folder"
  rm -rf "$folder"
  cp -a "%[1]s$folder" "$folder"
done
umount %[1]s`, smallDiskPath)
	return d.host.script(script, d.folders...)
}
