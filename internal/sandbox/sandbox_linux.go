package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"slipway/internal/finding"
	"slipway/internal/lock"
)

const stateVersion = 1

// Sandbox is a set of hosts on one private bridge.
type Sandbox struct {
	Name string
	// Progress hears of slow work. It may be nil.
	Progress func(string)

	cacheDir string
	unlock   func()
	// mu orders the start of the switch and the numbering of hosts.
	mu sync.Mutex
}

// settings is the content of sandbox.json.
type settings struct {
	Version  int  `json:"version"`
	Internet bool `json:"internet,omitempty"`
	// APIPort is the loopback port on the machine that leads to the API servers.
	APIPort int `json:"apiPort,omitempty"`
}

var hostnameLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$`)

func checkName(kind, name string) error {
	if !hostnameLabel.MatchString(name) {
		return finding.Errorf("", "%q cannot name a %s", name, kind).
			Next("use up to 40 lower-case letters, digits and inner hyphens")
	}
	return nil
}

func sandboxesDir(cacheDir string) string { return filepath.Join(cacheDir, "sandboxes") }

// Named returns the sandbox of that name in a cache folder, whether or not it exists.
func Named(cacheDir, name string) (*Sandbox, error) {
	if os.Geteuid() != 0 {
		return nil, finding.Errorf("", "the sandbox needs root, to make namespaces and cgroups").Next("run it with sudo")
	}
	if err := checkName("sandbox", name); err != nil {
		return nil, err
	}
	cacheDir, err := filepath.Abs(cacheDir)
	return &Sandbox{Name: name, cacheDir: cacheDir}, err
}

// List returns the sandboxes that exist in a cache folder.
func List(cacheDir string) ([]*Sandbox, error) {
	names, err := subfolders(sandboxesDir(cacheDir))
	if err != nil {
		return nil, err
	}
	sandboxes := make([]*Sandbox, len(names))
	for i, name := range names {
		if sandboxes[i], err = Named(cacheDir, name); err != nil {
			return nil, err
		}
	}
	return sandboxes, nil
}

// Dir holds everything that the sandbox keeps on disk.
func (s *Sandbox) Dir() string { return filepath.Join(sandboxesDir(s.cacheDir), s.Name) }

// Exists reports whether any of the sandbox is on disk, be it only what a crash left.
func (s *Sandbox) Exists() bool { return exists(s.Dir()) }

// Create makes the sandbox, with no hosts, and locks it. With internet, hosts reach what the machine reaches.
func (s *Sandbox) Create(internet bool) error {
	if internet {
		if err := needProgram(uplinkProgram, "to give the sandbox a way out"); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(sandboxesDir(s.cacheDir), 0o755); err != nil {
		return err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(s.cacheDir, &disk); err == nil && disk.Type == unix.OVERLAYFS_SUPER_MAGIC {
		return finding.Errorf("", "%s is on overlayfs, which cannot hold the hosts' disks", s.cacheDir).
			Next("put the cache on a real file system, or on a volume when this is a container")
	}
	if err := os.Mkdir(s.Dir(), 0o700); errors.Is(err, fs.ErrExist) {
		return finding.Errorf("", "sandbox %q already exists", s.Name).
			Next("remove it with `slipway sandbox down --name %s`, or choose another --name", s.Name)
	} else if err != nil {
		return err
	}
	if err := s.Lock(); err != nil {
		return err
	}
	return s.save(settings{Version: stateVersion, Internet: internet})
}

// Lock keeps other commands from changing the sandbox until Unlock, or the end of this process.
func (s *Sandbox) Lock() error {
	if s.unlock != nil {
		return nil
	}
	_, err := os.Stat(s.Dir())
	if err != nil {
		return s.explainMissing(err)
	}
	s.unlock, err = lock.InCache(context.Background(), filepath.Join(s.Dir(), "lock"), time.Millisecond)
	if errors.As(err, new(lock.Held)) {
		return finding.Errorf("", "another command is changing sandbox %q", s.Name).Next("wait for it, or interrupt it")
	}
	return err
}

// Unlock undoes Lock.
func (s *Sandbox) Unlock() {
	if s.unlock != nil {
		s.unlock()
		s.unlock = nil
	}
}

// Stop cuts the power of every host and of the switch. The disks stay.
func (s *Sandbox) Stop() error {
	// A crash may have left a host's folder without its record, so this goes by the folders.
	names, err := subfolders(s.hostsDir())
	if err != nil {
		return err
	}
	var hosts errgroup.Group
	for _, name := range names {
		hosts.Go((&Host{Name: name, sandbox: s}).initProcess().end)
	}
	return errors.Join(hosts.Wait(), s.switchProcess().end())
}

// Down ends the sandbox's processes and removes its cgroups and its folder, from whatever state it is in.
func (s *Sandbox) Down() error {
	if !s.Exists() {
		return nil
	}
	if err := s.Lock(); err != nil {
		return err
	}
	defer s.Unlock()
	if _, err := s.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.Stop(); err != nil {
		return err
	}
	return os.RemoveAll(s.Dir())
}

func (s *Sandbox) settingsFile() string { return filepath.Join(s.Dir(), "sandbox.json") }

func (s *Sandbox) save(current settings) error { return writeJSON(s.settingsFile(), current) }

func (s *Sandbox) load() (settings, error) {
	var current settings
	if err := readJSON(s.settingsFile(), &current); err != nil {
		return current, err
	}
	if current.Version != stateVersion {
		return current, finding.Errorf("", "%s has format version %d, and this slipway knows only %d",
			s.settingsFile(), current.Version, stateVersion).Next("use the slipway that made this sandbox")
	}
	return current, nil
}

func (s *Sandbox) explainMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) && !s.Exists() {
		return finding.Errorf("", "there is no sandbox %q", s.Name).
			Next("see `slipway sandbox list`, or make one with `slipway sandbox up`")
	}
	return err
}

func (s *Sandbox) report(format string, args ...any) {
	if s.Progress != nil {
		s.Progress(fmt.Sprintf(format, args...))
	}
}
