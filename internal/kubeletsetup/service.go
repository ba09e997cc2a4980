package kubeletsetup

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/render"
)

// Service is what the files of the kubelet's systemd unit say of its next start.
type Service struct {
	// Files are the unit and its drop-ins, in the order in which systemd reads them.
	Files            []string
	EnvironmentFiles []string
	// Command is the text of ExecStart, and CommandFile the file that has it.
	Command, CommandFile string
	// Understood reports that the unit starts the kubelet itself, and that Flags are all that it gives it.
	Understood bool
	Flags      []Flag
	// Variables are those in the command line, in its order.
	Variables []Variable
}

// Flag is one of a kubelet's, with the place that gives it.
type Flag struct {
	config.Arg
	File string
	// Variable is empty for a flag that stands in the command line itself.
	Variable string
}

// Variable is one that holds flags. File is empty for one that nothing sets.
type Variable struct{ Name, Value, File string }

// unitDirs are where systemd looks, the weakest first.
var unitDirs = []string{"/lib/systemd/system", "/usr/lib/systemd/system", "/usr/local/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system"}

var (
	unitComment = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)
	variableUse = regexp.MustCompile(`^\$(\w+)$`)
)

// ReadService needs no systemd, and so can tell what files that are yet to be written will mean.
func ReadService(d Disk) Service {
	s := Service{Files: unitFiles(d)}
	variables := map[string]Variable{}
	for _, file := range s.Files {
		text := strings.ReplaceAll(string(d.content(file)), "\r\n", "\n")
		text = strings.ReplaceAll(unitComment.ReplaceAllString(text, ""), "\\\n", " ")
		for line := range strings.Lines(text) {
			key, value, _ := strings.Cut(line, "=")
			s.set(strings.TrimSpace(key), strings.TrimSpace(value), file, variables)
		}
	}
	words := render.SplitWords(s.Command)
	s.Understood = len(words) > 1 && path.Base(words[0]) == "kubelet"
	if !s.Understood {
		// The usual unit stands in for one that is yet to be installed, or that starts a script.
		words = []string{"kubelet", "$KUBELET_EXTRA_ARGS"}
		s.EnvironmentFiles = append(s.EnvironmentFiles, "/etc/default/kubelet", "/etc/sysconfig/kubelet")
	}
	for _, file := range s.EnvironmentFiles {
		for _, assigned := range render.ParseEnvironment(d.content(file)) {
			variables[assigned.Name] = Variable{assigned.Name, assigned.Value, file}
		}
	}
	s.expand(words[1:], variables)
	return s
}

// unitFiles lets a file hide a weaker one of the same name.
func unitFiles(d Disk) (files []string) {
	dropIns := map[string]string{}
	for _, dir := range unitDirs {
		unit := dir + "/kubelet.service"
		if _, err := d.Read(unit); err == nil {
			files = []string{unit}
		}
		entries, _ := d.List(unit + ".d") // most of these folders do not exist
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), ".conf") {
				dropIns[entry.Name()] = unit + ".d/" + entry.Name()
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	return files
}

// set takes one line of a unit. An empty value clears a list.
func (s *Service) set(key, value, file string, variables map[string]Variable) {
	switch {
	case key == "ExecStart":
		s.Command, s.CommandFile = value, file
	case key == "EnvironmentFile" && value == "":
		s.EnvironmentFiles = nil
	case key == "EnvironmentFile":
		s.EnvironmentFiles = append(s.EnvironmentFiles, strings.TrimPrefix(value, "-"))
	case key == "Environment" && value == "":
		clear(variables)
	case key == "Environment":
		for _, word := range render.SplitWords(value) {
			name, text, _ := strings.Cut(word, "=")
			variables[name] = Variable{name, text, file}
		}
	}
}

func (s *Service) expand(words []string, variables map[string]Variable) {
	var literal []string
	for _, word := range words {
		use := variableUse.FindStringSubmatch(word)
		if use == nil {
			s.Understood = s.Understood && !strings.Contains(word, "$")
			literal = append(literal, word)
			continue
		}
		s.add(literal, s.CommandFile, "")
		literal = nil
		variable := variables[use[1]]
		variable.Name = use[1]
		s.Variables = append(s.Variables, variable)
		s.add(render.SplitWords(variable.Value), variable.File, variable.Name)
	}
	s.add(literal, s.CommandFile, "")
}

func (s *Service) add(words []string, file, variable string) {
	for _, arg := range render.ParseArgs(words) {
		if !strings.ContainsAny(arg.Name, "$%") && !strings.Contains(arg.Value, "${") { // only systemd can fill these in
			s.Flags = append(s.Flags, Flag{arg, file, variable})
		}
	}
}

// Args are the Flags without their places, and with their names as FlagName spells them.
func (s Service) Args() []config.Arg {
	var args []config.Arg
	for _, flag := range s.Flags {
		args = append(args, config.Arg{Name: FlagName(flag.Name), Value: flag.Value})
	}
	return args
}

// reads reports whether the command line has the flags of a kubeadm-flags.env.
func (s Service) reads(flagsFile string) bool {
	isUsed := slices.ContainsFunc(s.Variables, func(v Variable) bool { return v.Name == render.KubeletArgsVariable })
	return isUsed && slices.Contains(s.EnvironmentFiles, flagsFile)
}

// FlagName spells a name with dashes. The kubelet takes underscores too.
func FlagName(name string) string { return strings.ReplaceAll(name, "_", "-") }
