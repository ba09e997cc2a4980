package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"slipway/internal/atomicfile"
)

// sbom is a CycloneDX document. It has no time and no serial number, so that the same binary gives the same bytes.
type sbom struct {
	Format      string `json:"bomFormat"`
	SpecVersion string `json:"specVersion"`
	Version     int    `json:"version"`
	Metadata    struct {
		Component component `json:"component"`
	} `json:"metadata"`
	Components   []component  `json:"components"`
	Dependencies []dependency `json:"dependencies"`
}

type component struct {
	Ref        string     `json:"bom-ref"`
	Type       string     `json:"type"`
	Name       string     `json:"name"`
	Version    string     `json:"version"`
	PackageURL string     `json:"purl,omitempty"`
	Hashes     []hash     `json:"hashes,omitempty"`
	Properties []property `json:"properties,omitempty"`
}

type hash struct {
	Algorithm string `json:"alg"`
	Content   string `json:"content"`
}

type property struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type dependency struct {
	Ref       string   `json:"ref"`
	DependsOn []string `json:"dependsOn"`
}

// writeSBOM goes by what Go recorded in the binary. go.mod also has the modules of tests and of other platforms.
func writeSBOM(binary, version string) error {
	build, err := buildinfo.ReadFile(binary)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(content)
	program := component{
		Ref:     filepath.Base(binary),
		Type:    "application",
		Name:    build.Main.Path,
		Version: version,
		Hashes:  []hash{{"SHA-256", hex.EncodeToString(sum[:])}},
	}
	for _, setting := range build.Settings {
		if setting.Value != "" {
			program.Properties = append(program.Properties, property{"go:build:" + setting.Key, setting.Value})
		}
	}
	encoded, err := json.MarshalIndent(describe(program, build), "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(binary+".cdx.json", append(encoded, '\n'), 0o644)
}

func describe(program component, build *debug.BuildInfo) sbom {
	document := sbom{Format: "CycloneDX", SpecVersion: "1.6", Version: 1}
	document.Metadata.Component = program
	// Scanners know the standard library by this name, and Go's release by its numbers.
	standard := &debug.Module{Path: "stdlib", Version: strings.TrimPrefix(build.GoVersion, "go")}
	linked := dependency{Ref: program.Ref}
	for _, module := range append([]*debug.Module{standard}, build.Deps...) {
		library := libraryOf(module)
		document.Components = append(document.Components, library)
		linked.DependsOn = append(linked.DependsOn, library.Ref)
	}
	document.Dependencies = []dependency{linked}
	return document
}

func libraryOf(module *debug.Module) component {
	if module.Replace != nil {
		module = module.Replace
	}
	url := "pkg:golang/" + module.Path + "@" + strings.ReplaceAll(module.Version, "+", "%2B")
	library := component{Ref: url, Type: "library", Name: module.Path, Version: module.Version, PackageURL: url}
	// go.sum's hash is of a list of files and not of one, so it does not go among the hashes.
	if module.Sum != "" {
		library.Properties = []property{{"go:sum", module.Sum}}
	}
	return library
}
