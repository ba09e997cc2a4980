package containerd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"slipway/internal/finding"
	"slipway/internal/plan"
)

// PluginFolder is where slipway and the pod networks put CNI plugins.
const PluginFolder = "/opt/cni/bin"

const runcType = "io.containerd.runc.v2"

// podConfig is the part of a config that decides whether pods can run.
type podConfig struct {
	Version         int                   `toml:"version"`
	DisabledPlugins []string              `toml:"disabled_plugins"`
	Plugins         map[string]podSection `toml:"plugins"`
}

type podSection struct {
	CNI struct {
		BinDir  string   `toml:"bin_dir"`
		BinDirs []string `toml:"bin_dirs"`
	} `toml:"cni"`
	Containerd struct {
		DefaultRuntime string             `toml:"default_runtime_name"`
		Runtimes       map[string]handler `toml:"runtimes"`
	} `toml:"containerd"`
}

type handler struct {
	Type    string `toml:"runtime_type"`
	Options struct {
		SystemdCgroup bool `toml:"SystemdCgroup"`
	} `toml:"options"`
}

// plugin is the one that runs pods, in this version of the format.
func (c podConfig) plugin() string {
	if c.Version >= 3 {
		return "io.containerd.cri.v1.runtime"
	}
	return mainConfig{Version: c.Version}.plugin()
}

// podSettings is what a main config says itself, and what containerd makes of it.
type podSettings struct{ written, effective podConfig }

func (d Daemon) podSettings(ctx context.Context, text []byte) (s podSettings, err error) {
	if err := toml.Unmarshal(orEmptyConfig(text), &s.written); err != nil {
		return s, err
	}
	dump, err := d.Dump(ctx, text)
	if err != nil {
		return s, err
	}
	err = toml.Unmarshal(orEmptyConfig(dump), &s.effective)
	return s, err
}

// sections has the one that counts first. The first releases of containerd 2 dump an older config's section where it was.
func (s podSettings) sections() (unmoved, current podSection) {
	return s.effective.Plugins[s.written.plugin()], s.effective.Plugins[s.effective.plugin()]
}

func (s podSettings) table(names ...string) []string {
	return append([]string{"plugins", s.written.plugin()}, names...)
}

func isCRI(plugin string) bool {
	return plugin == "cri" || strings.HasSuffix(plugin, ".cri") || strings.HasPrefix(plugin, "io.containerd.cri.")
}

// enableCRI is for Docker's package, which disables it.
func enableCRI(s podSettings) []setting {
	if !slices.ContainsFunc(s.effective.DisabledPlugins, isCRI) {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(s.written.DisabledPlugins), isCRI)
	return []setting{{key: "disabled_plugins", value: tomlList(others)}}
}

// useSystemdDriver passes over a default runtime that is not of runc's kind, which has no such option.
func useSystemdDriver(s podSettings) []setting {
	unmoved, current := s.sections()
	name := cmp.Or(unmoved.Containerd.DefaultRuntime, current.Containerd.DefaultRuntime, "runc")
	now := cmp.Or(unmoved.Containerd.Runtimes[name], current.Containerd.Runtimes[name])
	runtimeType := cmp.Or(now.Type, runcType)
	if now.Options.SystemdCgroup || !strings.HasPrefix(runtimeType, "io.containerd.runc.") {
		return nil
	}
	// containerd 1 forgets the type of a runtime of which a config sets anything else.
	return []setting{
		{s.table("containerd", "runtimes", name), "runtime_type", strconv.Quote(runtimeType)},
		{s.table("containerd", "runtimes", name, "options"), "SystemdCgroup", "true"},
	}
}

// usePluginFolder is for Debian's package, which looks in /usr/lib/cni. A folder that the operator has filled stays.
func usePluginFolder(s podSettings) []setting {
	unmoved, current := s.sections()
	folders := current.CNI.BinDirs
	if single := cmp.Or(unmoved.CNI.BinDir, current.CNI.BinDir); single != "" {
		folders = []string{single}
	}
	if len(folders) == 0 || slices.ContainsFunc(folders, servesPodNetworks) {
		return nil
	}
	if listed := s.written.Plugins[s.written.plugin()].CNI.BinDirs; len(listed) > 0 {
		return []setting{{s.table("cni"), "bin_dirs", tomlList(append([]string{PluginFolder}, listed...))}}
	}
	return []setting{{s.table("cni"), "bin_dir", strconv.Quote(PluginFolder)}}
}

// servesPodNetworks is false for a distribution's folder even if it has plugins, since no pod network adds its own there.
func servesPodNetworks(folder string) bool {
	plugins, _ := os.ReadDir(folder) // a missing folder has none
	return path.Clean(folder) == PluginFolder || len(plugins) > 0 && !strings.HasPrefix(folder, "/usr/lib")
}

// need is one thing without which no pod runs. lacks gives the settings that bring it about, or none if it is so.
type need struct {
	purpose string
	lacks   func(podSettings) []setting
}

// PlanForPods edits the main config so that a kubelet can run pods. Only CRI's settings change, which no other client of containerd uses.
// With systemdDriver false, the cgroup driver stays as it is.
func (d Daemon) PlanForPods(ctx context.Context, v plan.View, systemdDriver bool) (Edit, error) {
	if strings.Contains(d.Config, "$") {
		return Edit{}, finding.Errorf(configFinding, "containerd does not run, and its unit does not tell which config it reads").
			Next("run `systemctl start containerd`, and then the same command again")
	}
	old, err := v.ReadFile(d.Config)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Edit{}, err
	}
	// CRI goes first: containerd 1 dumps none of the settings of a plugin that is disabled.
	needs := []need{{"enable CRI", enableCRI}, {"take CNI plugins from " + PluginFolder, usePluginFolder}}
	if systemdDriver {
		needs = append(needs, need{"use the systemd cgroup driver", useSystemdDriver})
	}
	text := old
	now, err := d.podSettings(ctx, text)
	if err != nil {
		return Edit{}, d.unfit("correct the file", err.Error())
	}
	var purposes []string
	for _, need := range needs {
		lacking := need.lacks(now)
		if lacking == nil {
			continue
		}
		if text, now, err = d.withSettings(ctx, text, lacking); err != nil {
			return Edit{}, d.unfit("correct the file", err.Error())
		}
		if need.lacks(now) != nil {
			return Edit{}, d.overridden(text, need.purpose, lacking)
		}
		purposes = append(purposes, need.purpose)
	}
	edit, err := d.planWrite(ctx, v, old, text)
	edit.Purposes = purposes
	return edit, err
}

// withSettings returns the edited text, and what containerd makes of it.
func (d Daemon) withSettings(ctx context.Context, text []byte, settings []setting) (edited []byte, then podSettings, err error) {
	for _, s := range settings {
		if text, err = withSetting(text, s); err != nil {
			return nil, then, err
		}
	}
	then, err = d.podSettings(ctx, text)
	return text, then, err
}

func (d Daemon) overridden(text []byte, purpose string, lacking []setting) error {
	var lines []string
	for _, s := range lacking {
		lines = append(lines, s.String())
	}
	return d.unfit("in the import that has settings for CRI, set "+strings.Join(lines, " and "),
		"it has to "+purpose+", and its imports override that", strings.Join(d.imports(text), " "))
}

func (d Daemon) unfit(remedy string, evidence ...string) error {
	return finding.Errorf(configFinding, "containerd's config cannot be made fit for pods").Quoting(evidence...).At(d.Config).
		Next("%s; then run the same command again", remedy)
}
