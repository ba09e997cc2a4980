package containerd

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

const (
	ownMark = "# Written by slipway from the cluster's registries. Edits are lost.\n"
	// A mirror that is down would otherwise hold each pull for 30 seconds.
	dialTimeout = "5s"
)

// endpoint is a server's part of a hosts.toml.
type endpoint struct {
	Capabilities []string          `toml:"capabilities,omitempty"`
	CA           string            `toml:"ca,omitempty"`
	OverridePath bool              `toml:"override_path,omitempty"`
	DialTimeout  string            `toml:"dial_timeout,omitempty"`
	Header       map[string]string `toml:"header,inline,omitempty"`
}

// hostsFile also adds the registry's login to those that are wanted.
func hostsFile(v plan.View, spec *config.Spec, dir, name string, wanted logins) (plan.File, error) {
	registry, file := spec.Settings.Registries[name], plan.File{Path: dir + "/" + name + "/hosts.toml", Mode: 0o644}
	refuse := func(field, problem, remedy string) (plan.File, error) {
		return file, finding.Errorf(registryFinding, "the registry %s cannot be set up: %s", name, problem).
			At(spec.Place(config.SettingsKind, "registries["+name+"]"+field)).Next("%s", remedy)
	}
	const place = "put it on this node; in a fleet, list it under files"
	if old, err := v.ReadFile(file.Path); err == nil && !bytes.HasPrefix(old, []byte(ownMark)) {
		return refuse("", "something else has written "+file.Path, "move that file away, or leave this registry out")
	}
	shared := endpoint{CA: registry.CAFile}
	if registry.CAFile != "" {
		// containerd only logs a file that it cannot use, and then pulls from the registry itself.
		if certs, _ := pki.ReadFile(v.ReadFile).Certs(registry.CAFile); len(certs) == 0 {
			return refuse(".caFile", registry.CAFile+" is missing, or holds no PEM certificate", place)
		}
	}
	if registry.CredentialsFile != "" {
		content, err := v.ReadFile(registry.CredentialsFile)
		if err != nil {
			return refuse(".credentialsFile", err.Error(), place)
		}
		login := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
		if !strings.Contains(login, ":") || strings.ContainsFunc(login, unicode.IsControl) {
			return refuse(".credentialsFile", registry.CredentialsFile+" does not hold USER:PASSWORD", "write them on one line, in UTF-8")
		}
		login = base64.StdEncoding.EncodeToString([]byte(login))
		shared.Header = map[string]string{"Authorization": "Basic " + login}
		wanted.add(name, registry, login)
		file.Mode = 0o600
	}
	file.Secret = shared.Header != nil || bytes.Contains(v.Original(file.Path), []byte("Authorization"))
	var err error
	file.Content, err = hostsText(registry.Mirrors, shared)
	return file, err
}

// hostsText writes the mirrors one by one, since their order counts and a map has none.
func hostsText(mirrors []string, shared endpoint) ([]byte, error) {
	text := []byte(ownMark)
	if len(mirrors) == 0 {
		own, err := toml.Marshal(shared)
		// containerd 1 refuses a file without this table.
		return append(append(text, own...), "[host]\n"...), err
	}
	for _, mirror := range mirrors {
		address, err := url.Parse(strings.TrimSuffix(mirror, "/"))
		if err != nil {
			return nil, err
		}
		server := shared
		// containerd adds /v2 to a path, unless it is told that the path is whole.
		server.Capabilities, server.DialTimeout, server.OverridePath = []string{"pull", "resolve"}, dialTimeout, strings.Contains(address.Path, "/v2/")
		settings, err := toml.Marshal(server)
		if err != nil {
			return nil, err
		}
		text = fmt.Appendf(text, "\n[host.%q]\n%s", address.String(), settings)
	}
	return text, nil
}

// planOutdated removes the files of registries that have left the Settings.
func planOutdated(v plan.View, dir string, registries map[string]config.Registry) (changes []plan.Change) {
	entries, _ := os.ReadDir(dir) // most nodes have no such folder
	for _, entry := range entries {
		file := dir + "/" + entry.Name() + "/hosts.toml"
		content, _ := v.ReadFile(file)
		if _, wanted := registries[entry.Name()]; !wanted && bytes.HasPrefix(content, []byte(ownMark)) {
			changes = append(changes, plan.File{Path: file, Remove: true, Secret: true})
		}
	}
	return changes
}
