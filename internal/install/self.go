package install

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/bundle"
	"slipway/internal/host"
	"slipway/internal/layout"
)

const selfVersion = 1

// ownCopy describes the slipway that slipway put on the PATH. One that a package or a person put there is never replaced.
type ownCopy struct {
	Version int `json:"version"`
	// From is the program that it is a copy of. A fleet names each build after its checksum.
	From     string    `json:"from"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
}

func (i *installer) ownCopyPath() string {
	return i.root + layout.Layout{}.StateDir() + "/own-copy.json"
}

// OffPath reports whether PutOnPath has anything to do.
func OffPath() bool {
	_, stale := new(installer).selfPath()
	return stale
}

// PutOnPath gives the host a copy of this slipway.
func PutOnPath() error {
	i := new(installer)
	if path, stale := i.selfPath(); stale {
		return i.copySelf(path)
	}
	return nil
}

func (i *installer) selfPath() (path string, stale bool) {
	if path = i.find(bundle.Slipway); path == "" {
		return i.writable(localPrograms) + bundle.Slipway, true
	}
	var own ownCopy
	record, _ := os.ReadFile(i.ownCopyPath()) // without one, it is not ours
	info, err := os.Stat(i.root + path)
	if err != nil || json.Unmarshal(record, &own) != nil || own.Version != selfVersion || own.Size != info.Size() || !own.Modified.Equal(info.ModTime()) {
		return path, false
	}
	self, _ := os.Executable() // it cannot fail on Linux
	return path, self != own.From && self != path || i.lacksLink(path)
}

// sudoPath is on the PATH that sudo sets. RHEL's has nothing of /usr/local, so `sudo slipway` needs a link here.
const sudoPath = "/usr/bin/" + bundle.Slipway

func (i *installer) lacksLink(own string) bool {
	_, err := os.Lstat(i.root + sudoPath)
	return errors.Is(err, fs.ErrNotExist) && own == localPrograms+bundle.Slipway && host.MayWrite(i.root+"/usr/bin") == nil
}

func (i *installer) copySelf(to string) error {
	from, _ := os.Executable() // it cannot fail on Linux
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	atomicfile.Sweep(i.root + to)
	if err := atomicfile.Copy(i.root+to, self, 0o755); err != nil {
		return err
	}
	if i.lacksLink(to) {
		if err := os.Symlink("../local/bin/"+bundle.Slipway, i.root+sudoPath); err != nil {
			return err
		}
	}
	info, err := os.Stat(i.root + to)
	if err != nil {
		return err
	}
	record, _ := json.Marshal(ownCopy{selfVersion, from, info.Size(), info.ModTime()}) // it always encodes
	return atomicfile.Write(i.ownCopyPath(), record, 0o600)
}
