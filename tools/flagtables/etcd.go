//go:build linux

package main

import (
	"io"
	"maps"
	"path/filepath"
	"strings"
)

func surveyEtcd(dirs []string) ([]survey, error) {
	// etcd still accepts these flags of version 2, and ignores them without a word.
	flags := map[string]string{}
	for name := range strings.FieldsSeq("cluster-active-size cluster-remove-delay cluster-sync-interval config force max-result-buffer " +
		"max-retry-attempts peer-heartbeat-interval peer-election-timeout retry-interval snapshot v vv") {
		flags[name] = ""
	}
	gates := map[string]string{}
	binaries := make([]binary, len(dirs))
	for i, dir := range dirs {
		b, err := open(filepath.Join(dir, "etcd"))
		if err != nil {
			return nil, err
		}
		binaries[i] = b
		help, err := b.says("--help")
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(b.file)
		if err != nil {
			return nil, err
		}
		// etcd's help is written by hand and leaves flags out. Their twins in the config file are struct tags.
		maps.Copy(flags, matches(`--([a-z][a-z0-9-]+)`, help))
		maps.Copy(flags, matches(`json:"([a-z0-9]+(?:-[a-z0-9]+)+)[",]`, string(content)))
		maps.Copy(flags, matches(`--([a-z][a-z0-9-]+)`, string(content)))
		maps.Copy(gates, gatesInHelp(help))
	}
	surveys := make([]survey, len(dirs))
	for i, b := range binaries {
		var err error
		if surveys[i], err = probeEtcd(b, flags, gates); err != nil {
			return nil, err
		}
	}
	return surveys, nil
}

func probeEtcd(b binary, flags, candidates map[string]string) (survey, error) {
	version, err := b.version()
	if err != nil {
		return survey{}, err
	}
	s := survey{version, map[entry]string{}}
	for name := range flags {
		kind, err := etcdFlagType(b, name)
		if err != nil {
			return survey{}, err
		}
		if kind != "" {
			s.cells[entry{"flag", name, "etcd"}] = kind
		}
	}
	if s.cells[entry{"flag", "feature-gates", "etcd"}] == "" {
		return s, nil
	}
	gates, err := probeGates(b, candidates, "--version")
	for name, state := range gates {
		s.cells[entry{"gate", name, "etcd"}] = state
	}
	return s, err
}

// etcdFlagType tells a flag's type by the first sample that it takes. It is empty for an unknown flag.
func etcdFlagType(b binary, name string) (string, error) {
	if name == "help" {
		return "", nil
	}
	for _, sample := range []struct{ value, kind string }{{"x", "text"}, {"1s", "duration"}, {"true", "bool"}, {"0.5", "float"}, {"-2", "int"}, {"2", "uint"}} {
		out, err := b.says("--"+name+"="+sample.value, "--version")
		if err != nil || strings.Contains(out, "flag provided but not defined") {
			return "", err
		}
		if strings.Contains(out, "etcd Version") {
			return sample.kind, nil
		}
	}
	return "text", nil
}
