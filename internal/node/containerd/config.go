package containerd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const defaultHostsFolder = "/etc/containerd/certs.d"

// mainConfig is the part of config.toml that is about registries.
type mainConfig struct {
	Version int `toml:"version"`
	Plugins map[string]struct {
		Registry struct {
			ConfigPath string              `toml:"config_path"`
			Mirrors    map[string]struct{} `toml:"mirrors"`
		} `toml:"registry"`
	} `toml:"plugins"`
}

// plugin is the one that has the registry section, which moved with each version of the format.
func (c mainConfig) plugin() string {
	switch {
	case c.Version >= 3:
		return "io.containerd.cri.v1.images"
	case c.Version == 2:
		return "io.containerd.grpc.v1.cri"
	}
	return "cri"
}

// withHostsFolder returns the folder in which containerd looks for hosts.toml, and the config that makes it so.
// It must be one folder: containerd 2's default is a list, which its pulls take for one name, and so skip every mirror.
// The text is edited, so that the operator's comments stay.
func withHostsFolder(old []byte) (dir string, next []byte, err error) {
	if len(bytes.TrimSpace(old)) == 0 {
		old = []byte("version = 2\n")
	}
	var settings mainConfig
	if err := toml.Unmarshal(old, &settings); err != nil {
		return defaultHostsFolder, nil, err
	}
	plugin := settings.plugin()
	registry := settings.Plugins[plugin].Registry
	dir, _, isList := strings.Cut(registry.ConfigPath, ":")
	if dir != "" && !isList {
		return strings.TrimSuffix(dir, "/"), old, nil
	}
	if dir = cmp.Or(dir, defaultHostsFolder); len(registry.Mirrors) > 0 {
		return dir, nil, errors.New("it lists mirrors of its own, and does not start with both kinds")
	}
	next = setConfigPath(old, plugin, dir)
	var edited mainConfig
	if toml.Unmarshal(next, &edited) != nil || edited.Plugins[plugin].Registry.ConfigPath != dir {
		return dir, nil, errors.New("its registry section is written in a way that slipway cannot edit")
	}
	return dir, next, nil
}

var (
	tableHeader = regexp.MustCompile(`(?m)^[ \t]*\[`)
	configPath  = regexp.MustCompile(`(?m)^([ \t]*)config_path[ \t]*=[^\r\n]*`)
)

func setConfigPath(text []byte, plugin, dir string) []byte {
	setting := fmt.Sprintf("config_path = %q", dir)
	header := regexp.MustCompile(`(?m)^[ \t]*\[plugins\.["']?` + regexp.QuoteMeta(plugin) + `["']?\.registry\][^\n]*\n?`).FindIndex(text)
	if header == nil {
		return fmt.Appendf(slices.Clone(text), "\n[plugins.%q.registry]\n  %s\n", plugin, setting)
	}
	before, section := text[:header[1]], text[header[1]:]
	line, end := configPath.FindSubmatchIndex(section), tableHeader.FindIndex(section)
	if line == nil || end != nil && end[0] < line[0] {
		return fmt.Appendf(nil, "%s\n  %s\n%s", bytes.TrimSuffix(before, []byte("\n")), setting, section)
	}
	return slices.Concat(before, section[:line[3]], []byte(setting), section[line[1]:])
}
