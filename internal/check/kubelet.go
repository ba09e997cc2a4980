package check

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/config"
	"slipway/internal/render"
)

// kubeletSettings is what the kubelet will run with. A flag wins over the config file.
type kubeletSettings struct {
	document config.Document
	args     []config.Arg
	// spec is nil for a kubelet that is already installed.
	spec *config.Spec
}

// plannedKubeletConfig goes without the patches when one does not apply, which Config reports.
func plannedKubeletConfig(spec *config.Spec) config.Document {
	if rendered, err := render.KubeletConfig(spec); err == nil {
		return config.ParseDocument(rendered)
	}
	return spec.Kubelet
}

// plannedKubelet has the files that a run will write.
func (m *machine) plannedKubelet(spec *config.Spec) *kubeletSettings {
	kubelet := m.kubeletWith(plannedKubeletConfig(spec), render.KubeletArgs(spec, false))
	kubelet.spec = spec
	return kubelet
}

// installedKubelet has the files that the kubelet really reads.
func (m *machine) installedKubelet(facts config.Facts) *kubeletSettings {
	l, file := facts.Layout, facts.Layout.KubeletConfig()
	if facts.Kubelet.OtherConfig {
		file = facts.Kubelet.ConfigFile
	}
	var flags []config.Arg
	if !facts.Kubelet.OtherFlags {
		flags = render.ParseKubeletFlagsOn(l, []byte(m.text(l.KubeletFlags())))
	}
	return m.kubeletWith(config.ParseDocument([]byte(m.text(file))), flags)
}

// kubeletWith adds what the operator gave the kubelet behind our back: in its service's files, and in its drop-in folder.
func (m *machine) kubeletWith(document config.Document, args []config.Arg) *kubeletSettings {
	kubelet := &kubeletSettings{document: config.Document{}, args: slices.Clone(args)}
	maps.Copy(kubelet.document, document)
	for _, flag := range m.serviceFlags() {
		kubelet.args = append(kubelet.args, flag.Arg)
	}
	kubelet.args = append(kubelet.args, flagsIn(m.text("/etc/conf.d/kubelet"))...)
	for i, arg := range kubelet.args {
		kubelet.args[i].Name = strings.ReplaceAll(arg.Name, "_", "-") // the kubelet takes either
	}
	if dir := kubelet.text("config-dir", ""); dir != "" {
		for _, file := range m.dropIns(dir) {
			maps.Copy(kubelet.document, config.ParseDocument([]byte(m.text(file))))
		}
	}
	return kubelet
}

func (m *machine) dropIns(dir string) []string {
	var files []string
	entries, _ := m.readDir(dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".conf") {
			files = append(files, dir+"/"+entry.Name())
		}
	}
	return files
}

var flagPattern = regexp.MustCompile(`--([a-z][\w-]*)(?:=["']?([^\s"']*)|[ \t]+([^\s"'$\\-][^\s"']*))?`)

// flagsIn picks the flags out of OpenRC's settings, which are a shell script.
func flagsIn(text string) []config.Arg {
	var args []config.Arg
	for line := range strings.Lines(text) {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		for _, match := range flagPattern.FindAllStringSubmatch(line, -1) {
			args = append(args, config.Arg{Name: match[1], Value: match[2] + match[3]})
		}
	}
	return args
}

// lookup returns a setting by its flag or else its field, and whether either is there.
func (k *kubeletSettings) lookup(flag, field string) (string, bool) {
	if value, set := config.ArgValue(k.args, flag); set {
		return value, true
	}
	if value, set := k.document.Bool(field); set {
		return strconv.FormatBool(value), true
	}
	if value, set := k.document.Int(field); set {
		return strconv.FormatInt(value, 10), true
	}
	_, set := k.document.Get(field)
	return k.document.String(field), set
}

func (k *kubeletSettings) text(flag, field string) string {
	value, _ := k.lookup(flag, field)
	return value
}

// place is where the user's file makes a setting, or "".
func (k *kubeletSettings) place(flag, field string) string {
	if k.spec == nil {
		return ""
	}
	if _, set := config.ArgValue(k.args, flag); set {
		return kubeletArgPlace(k.spec.Source, flag)
	}
	return k.spec.Place(config.KubeletKind, field)
}

func kubeletArgPlace(file *config.File, flag string) string {
	for _, kind := range []string{config.InitKind, config.JoinKind} {
		if place := file.Place(kind, kubeletArgsField+"["+flag+"]"); place != "" {
			return place
		}
	}
	return file.Place(config.SettingsKind, "clusterKubeletArgs["+flag+"]")
}

func (k *kubeletSettings) port() int {
	if port, err := strconv.Atoi(k.text("port", "port")); err == nil && port > 0 {
		return port
	}
	return 10250
}

// diskEviction is the hard threshold for the node's file system, such as "10%". Setting any threshold drops the defaults.
func (k *kubeletSettings) diskEviction() string {
	const signal = "nodefs.available"
	if list, set := config.ArgValue(k.args, "eviction-hard"); set {
		_, rest, _ := strings.Cut(list, signal+"<")
		threshold, _, _ := strings.Cut(rest, ",")
		return threshold
	}
	if _, set := k.document.Get("evictionHard"); set {
		return k.document.String("evictionHard", signal)
	}
	return "10%"
}
