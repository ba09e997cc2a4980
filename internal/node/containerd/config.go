package containerd

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const defaultHostsFolder = "/etc/containerd/certs.d"

// mainConfig is the part of config.toml that is about registries.
type mainConfig struct {
	Version int      `toml:"version"`
	Imports []string `toml:"imports"`
	Plugins map[string]struct {
		Registry registrySection `toml:"registry"`
	} `toml:"plugins"`
}

type registrySection struct {
	ConfigPath string              `toml:"config_path"`
	Mirrors    map[string]struct{} `toml:"mirrors"`
	Configs    map[string]struct {
		TLS  *struct{}                                 `toml:"tls"`
		Auth struct{ Auth, Username, Password string } `toml:"auth"`
	} `toml:"configs"`
}

// orEmptyConfig stands in for a file that is missing, without which containerd runs too.
func orEmptyConfig(text []byte) []byte {
	if len(bytes.TrimSpace(text)) == 0 {
		return []byte("version = 2\n")
	}
	return text
}

func parseConfig(text []byte) (settings mainConfig, err error) {
	err = toml.Unmarshal(orEmptyConfig(text), &settings)
	return settings, err
}

func (c mainConfig) registry() registrySection { return c.Plugins[c.plugin()].Registry }

// folder is where slipway puts the hosts.toml files, and whether containerd looks there as it is.
// It must be one folder: containerd 2's default is a list, which its pulls take for one name, and so skip every mirror.
func (r registrySection) folder() (dir string, inUse bool) {
	dir, _, isList := strings.Cut(r.ConfigPath, ":")
	return strings.TrimSuffix(cmp.Or(dir, defaultHostsFolder), "/"), dir != "" && !isList
}

// oldSettings names what makes containerd drop its CRI plugin once it has a config_path too.
func (r registrySection) oldSettings() (names []string) {
	for host := range r.Mirrors {
		names = append(names, fmt.Sprintf("registry.mirrors.%q", host))
	}
	for host, settings := range r.Configs {
		if settings.TLS != nil {
			names = append(names, fmt.Sprintf("registry.configs.%q.tls", host))
		}
	}
	slices.Sort(names)
	return names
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

// withHostsFolder makes a main config name the folder.
func withHostsFolder(old []byte, dir string) ([]byte, error) {
	settings, err := parseConfig(old)
	if err != nil {
		return nil, err
	}
	return withSetting(old, setting{[]string{"plugins", settings.plugin(), "registry"}, "config_path", strconv.Quote(dir)})
}
