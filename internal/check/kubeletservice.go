package check

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/release"
	"slipway/internal/render"
)

// unitDirs are where systemd looks, the weakest first.
var unitDirs = []string{"/lib/systemd/system", "/usr/lib/systemd/system", "/usr/local/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system"}

// kubeletUnitFiles are the unit and its drop-ins, in the order in which systemd reads them. A file hides a weaker one of the same name.
func (m *machine) kubeletUnitFiles() (files []string) {
	dropIns := map[string]string{}
	for _, dir := range unitDirs {
		if unit := dir + "/kubelet.service"; m.exists(unit) {
			files = []string{unit}
		}
		for _, file := range m.dropIns(dir + "/kubelet.service.d") {
			dropIns[path.Base(file)] = file
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	return files
}

// placed is a text, with the file that gives it.
type placed struct{ text, file string }

// kubeletUnit is what the unit's files say of the kubelet's command line.
type kubeletUnit struct {
	command          placed
	variables        map[string]placed
	environmentFiles []string
}

var (
	unitComment = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)
	variableUse = regexp.MustCompile(`^\$(\w+)$`)
)

func (m *machine) kubeletUnit() kubeletUnit {
	unit := kubeletUnit{variables: map[string]placed{}}
	for _, file := range m.kubeletUnitFiles() {
		text := strings.ReplaceAll(m.text(file), "\r\n", "\n")
		text = strings.ReplaceAll(unitComment.ReplaceAllString(text, ""), "\\\n", " ")
		for line := range strings.Lines(text) {
			key, value, _ := strings.Cut(line, "=")
			unit.set(strings.TrimSpace(key), placed{strings.TrimSpace(value), file})
		}
	}
	return unit
}

// set takes one line of a unit. An empty value clears a list.
func (u *kubeletUnit) set(key string, value placed) {
	switch {
	case key == "ExecStart":
		u.command = value
	case key == "EnvironmentFile" && value.text == "":
		u.environmentFiles = nil
	case key == "EnvironmentFile":
		u.environmentFiles = append(u.environmentFiles, strings.TrimPrefix(value.text, "-"))
	case key == "Environment" && value.text == "":
		clear(u.variables)
	case key == "Environment":
		for _, word := range render.SplitWords(value.text) {
			name, text, _ := strings.Cut(word, "=")
			u.variables[name] = placed{text, value.file}
		}
	}
}

// bareKubeletUnit reports the unit of the kubelet's own package, when no drop-in gives it any arguments.
func (m *machine) bareKubeletUnit() bool {
	command := m.kubeletUnit().command
	return strings.HasSuffix(command.text, "/bin/kubelet") && path.Base(command.file) == "kubelet.service"
}

// serviceFlags are the flags that the kubelet's service adds to those of the config, each with its file.
func (m *machine) serviceFlags() (flags []setting) {
	unit := m.kubeletUnit()
	words := render.SplitWords(unit.command.text)
	if len(words) < 2 || path.Base(words[0]) != "kubelet" {
		// The usual unit stands in for one that is yet to be installed, or that starts a script.
		words = []string{"kubelet", "$KUBELET_EXTRA_ARGS"}
		unit.environmentFiles = append(unit.environmentFiles, "/etc/default/kubelet", "/etc/sysconfig/kubelet")
	}
	for _, file := range unit.environmentFiles {
		for _, variable := range render.ParseEnvironment([]byte(m.text(file))) {
			unit.variables[variable.Name] = placed{variable.Value, file}
		}
	}
	delete(unit.variables, render.KubeletArgsVariable)

	add := func(words []string, file string) {
		for _, arg := range render.ParseArgs(words) {
			if !strings.ContainsAny(arg.Name, "$%") && !strings.Contains(arg.Value, "${") { // only systemd can fill these in
				flags = append(flags, setting{arg, file})
			}
		}
	}
	var literal []string
	for _, word := range words[1:] {
		if use := variableUse.FindStringSubmatch(word); use != nil {
			add(literal, unit.command.file)
			add(render.SplitWords(unit.variables[use[1]].text), unit.variables[use[1]].file)
			literal = nil
		} else {
			literal = append(literal, word)
		}
	}
	add(literal, unit.command.file)
	return flags
}

// refusedServiceFlags reports the service's flags on which a release's kubelet would exit.
func (m *machine) refusedServiceFlags(r release.Release) finding.List {
	flags := m.serviceFlags()
	return append(options{release: r, component: release.Kubelet}.flags(flags), kubeletLabels(flags)...)
}
