package containerd

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"

	"slipway/internal/config"
	"slipway/internal/plan"
)

// Before 2.3, containerd may not show a hosts.toml's login to a registry's token service. It takes that one only from its main config.
const (
	loginsBegin = "# Logins that slipway has written from the cluster's registries. Edits are lost.\n"
	loginsEnd   = "# End of slipway's logins.\n"
	// headerServesTokens is the version of the config format that came with containerd 2.3.
	headerServesTokens = 4
)

var ownLogins = regexp.MustCompile(`(?s)\n` + regexp.QuoteMeta(loginsBegin) + `.*` + regexp.QuoteMeta(loginsEnd))

// logins has USER:PASSWORD in base64, by the host that is to get it.
type logins map[string]string

// add gives a registry's login to its mirrors, or with none to the registry itself.
func (l logins) add(name string, registry config.Registry, login string) {
	for _, mirror := range registry.Mirrors {
		address, _ := url.Parse(mirror) // config has checked it
		l[address.Host] = login
	}
	switch {
	case len(registry.Mirrors) > 0:
	case name == config.DockerHub:
		l["registry-1.docker.io"] = login
	default:
		l[name] = login
	}
}

// missingIn lists the logins that a config lacks, or has otherwise.
func (l logins) missingIn(settings mainConfig) logins {
	missing := maps.Clone(l)
	maps.DeleteFunc(missing, func(host, login string) bool {
		auth := settings.registry().Configs[host].Auth
		return auth.Auth == login || base64.StdEncoding.EncodeToString([]byte(auth.Username+":"+auth.Password)) == login
	})
	return missing
}

func (l logins) hosts() []string { return slices.Sorted(maps.Keys(l)) }

func withoutLogins(text []byte) []byte { return ownLogins.ReplaceAll(text, nil) }

// withLogins adds to a main config the logins that the operator has not put there.
func withLogins(text []byte, wanted logins) ([]byte, error) {
	settings, err := parseConfig(text)
	missing := wanted.missingIn(settings)
	if err != nil || len(missing) == 0 {
		return text, err
	}
	text = append(slices.Clone(orEmptyConfig(text)), "\n"+loginsBegin...)
	for _, host := range missing.hosts() {
		text = fmt.Appendf(text, "[plugins.%q.registry.configs.%q.auth]\n  auth = %q\n", settings.plugin(), host, missing[host])
	}
	text = append(text, loginsEnd...)
	if _, err := parseConfig(text); err != nil {
		return nil, fmt.Errorf("it has another login for one of %v", missing.hosts())
	}
	return text, nil
}

// PlanNoLogins takes every password that slipway has given containerd off the disk. It owes no restart, since it is for a host that is reset.
func PlanNoLogins(ctx context.Context, v plan.View) []plan.File {
	return FindDaemon(ctx).planNoLogins(ctx, v)
}

func (d Daemon) planNoLogins(ctx context.Context, v plan.View) (files []plan.File) {
	old, _ := v.ReadFile(d.Config) // containerd runs without one
	next := withoutLogins(old)
	for _, change := range d.planNoRegistries(ctx, v, next) {
		file, _ := change.(plan.File)
		if content, _ := v.ReadFile(file.Path); bytes.Contains(content, []byte("Authorization")) {
			files = append(files, file)
		}
	}
	if !bytes.Equal(old, next) {
		files = append(files, plan.File{Path: d.Config, Content: next, Mode: 0o600, Secret: true})
	}
	return files
}
