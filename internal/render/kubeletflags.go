package render

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"slipway/internal/config"
)

// KubeletArgsVariable holds the flags in kubeadm-flags.env.
const KubeletArgsVariable = "KUBELET_KUBEADM_ARGS"

// KubeletArgs lists the kubelet's flags. A worker registers its own taints;
// a control plane gets them through the API.
func KubeletArgs(spec *config.Spec, registerTaints bool) []config.Arg {
	node := spec.Node
	defaults := map[string]string{}
	if !nodeLocalSocket(spec) {
		defaults["container-runtime-endpoint"] = node.CRISocket
	}
	if spec.Release.PodInfraFlag() && !spec.EtcdHost { // its kubelet has no version to keep to
		defaults["pod-infra-container-image"] = spec.Image(config.PauseImage)
	}
	if node.Name != strings.ToLower(spec.Facts.Hostname) {
		defaults["hostname-override"] = node.Name
	}
	if registerTaints && len(node.Taints) > 0 {
		taints := make([]string, len(node.Taints))
		for i, taint := range node.Taints {
			taints[i] = taint.ToString()
		}
		defaults["register-with-taints"] = strings.Join(taints, ",")
	}
	args := under(spec.Settings.ClusterKubeletArgs, node.KubeletExtraArgs)
	if inherited := spec.Facts.Inherited; inherited != nil {
		args = under(inherited.Flags, args)
	}
	return mergeArgs(spec, defaults, args)
}

// under puts before the stronger flags those of the weaker that they do not name.
func under(weaker, stronger []config.Arg) []config.Arg {
	kept := slices.DeleteFunc(slices.Clone(weaker), func(arg config.Arg) bool {
		_, overridden := config.ArgValue(stronger, arg.Name)
		return overridden
	})
	return append(kept, stronger...)
}

// KubeletFlags is kubeadm-flags.env. It is read twice: as a variable's value, which is then split into words.
// Both levels are quoted, so that the kubelet receives each value as the user wrote it.
func KubeletFlags(spec *config.Spec, registerTaints bool) []byte {
	args := KubeletArgs(spec, registerTaints)
	if !spec.Layout.Windows() {
		return flagsVariable(KubeletArgsVariable, args)
	}
	var words []string
	for _, arg := range args {
		words = append(words, powerShellWord(arg))
	}
	// The Windows start script only trims the outer quotes.
	return []byte(KubeletArgsVariable + `="` + strings.Join(words, " ") + "\"\n")
}

// flagsVariable is a line of an environment file.
func flagsVariable(name string, args []config.Arg) []byte {
	var words []string
	for _, arg := range args {
		words = append(words, systemdWord(arg))
	}
	value := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(strings.Join(words, " "))
	return []byte(name + `="` + value + "\"\n")
}

// WithFlagsVariable gives a variable of an environment file these flags, where it is assigned last. All other lines stay.
func WithFlagsVariable(file []byte, name string, args []config.Arg) []byte {
	for _, variable := range slices.Backward(ParseEnvironment(file)) {
		if variable.Name == name {
			return slices.Concat(file[:variable.start], flagsVariable(name, args), file[variable.end:])
		}
	}
	return slices.Concat(flagsVariable(name, args), file)
}

// plain reports whether text means only itself to systemd, sh and PowerShell.
func plain(text, alsoAllowed string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_./:=,@%+-*[]"+alsoAllowed, r)
	})
}

// preQuoted matches a value that its author quoted already, which is the only way to get a space past kubeadm.
var preQuoted = regexp.MustCompile("^(\"[^\"$`\\\\]*\"|'[^'\\\\]*')$")

func unquoted(value string) string {
	if preQuoted.MatchString(value) {
		return value[1 : len(value)-1]
	}
	return value
}

func systemdWord(arg config.Arg) string {
	quote := func(text string) string {
		if plain(text, "") {
			return text
		}
		// Unlike sh, systemd honours a backslash inside single quotes. Outside them the two agree.
		return "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(text) + "'"
	}
	return "--" + quote(arg.Name) + "=" + quote(unquoted(arg.Value))
}

func powerShellWord(arg config.Arg) string {
	word := "--" + arg.Name + "=" + unquoted(arg.Value)
	if plain(word, `\`) {
		return word
	}
	// PowerShell takes typographic single quotes as quotes too.
	return "'" + strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛").Replace(word) + "'"
}
