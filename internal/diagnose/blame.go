package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/layout"
)

// Kubelet names the one watched program that is no static pod.
const Kubelet = "kubelet"

// setting is something that the user set, and that a component's error may mention.
type setting struct{ name, value, place string }

// blame returns the place of the user's setting that an error is about, or "".
func blame(spec *config.Spec, component, message string, flags []string) string {
	// A patch comes first, since it has the last word.
	suspects := slices.Concat(patchSettings(spec, component, flags), configSettings(spec, component))
	best, highest := "", 0
	for _, s := range suspects {
		if score := s.mentionedIn(message); score > highest {
			best, highest = s.place, score
		}
	}
	if best == "" {
		return patchMentioned(spec, component, message)
	}
	return best
}

// mentionedIn is 0 when the message does not point to the setting, and grows with how plainly it does.
func (s setting) mentionedIn(message string) int {
	score := 0
	switch name := regexp.QuoteMeta(s.name); {
	case s.name == "":
	case hasWord(message, "--?"+name):
		score += 100
	// A plain word such as "port" or "name" turns up in any message.
	case strings.ContainsAny(s.name, "-ABCDEFGHIJKLMNOPQRSTUVWXYZ") && hasWord(message, "(?i:"+name+")"):
		score += 50
	}
	for _, part := range strings.FieldsFunc(s.value, func(r rune) bool { return r == ',' || r == '=' }) {
		part = strings.TrimLeft(part, "-+")
		if len(part) >= 3 && part != "true" && part != "false" && hasWord(message, regexp.QuoteMeta(part)) {
			score += len(part)
		}
	}
	return score
}

func hasWord(text, pattern string) bool {
	found, _ := regexp.MatchString(`(?:^|[^\w-])`+pattern+`(?:$|[^\w-])`, text) // bytes that are not UTF-8 match nothing
	return found
}

func configSettings(spec *config.Spec, component string) []setting {
	cluster := spec.Cluster
	switch component {
	case Kubelet:
		return kubeletSettings(spec)
	case layout.APIServer:
		port := setting{value: fmt.Sprint(spec.Endpoint.BindPort), place: cmp.Or(
			spec.Place(config.InitKind, "localAPIEndpoint.bindPort"), spec.Place(config.JoinKind, "controlPlane.localAPIEndpoint.bindPort"))}
		return append(componentSettings(spec, "apiServer", cluster.APIServer.ControlPlaneComponent), port)
	case layout.ControllerManager:
		return componentSettings(spec, "controllerManager", cluster.ControllerManager)
	case layout.Scheduler:
		return componentSettings(spec, "scheduler", cluster.Scheduler)
	}
	if local := cluster.Etcd.Local; local != nil {
		return componentSettings(spec, "etcd.local", config.ControlPlaneComponent{ExtraArgs: local.ExtraArgs, ExtraEnvs: local.ExtraEnvs})
	}
	return nil
}

func componentSettings(spec *config.Spec, field string, component config.ControlPlaneComponent) []setting {
	place := func(list, name string) string {
		path := field + "." + list + "[" + name + "]"
		return cmp.Or(spec.Place(config.ClusterKind, path), "the cluster's ClusterConfiguration  "+path)
	}
	var settings []setting
	for _, arg := range component.ExtraArgs {
		settings = append(settings, setting{arg.Name, arg.Value, place("extraArgs", arg.Name)})
	}
	for _, volume := range component.ExtraVolumes {
		settings = append(settings, setting{value: volume.HostPath, place: place("extraVolumes", volume.Name)})
	}
	for _, env := range component.ExtraEnvs {
		settings = append(settings, setting{name: env.Name, place: place("extraEnvs", env.Name)})
	}
	return settings
}

func kubeletSettings(spec *config.Spec) []setting {
	var settings []setting
	for _, arg := range spec.Node.KubeletExtraArgs {
		path := "nodeRegistration.kubeletExtraArgs[" + arg.Name + "]"
		settings = append(settings, setting{arg.Name, arg.Value, cmp.Or(spec.Place(config.InitKind, path), spec.Place(config.JoinKind, path), path)})
	}
	for _, arg := range spec.Settings.ClusterKubeletArgs {
		path := "clusterKubeletArgs[" + arg.Name + "]"
		settings = append(settings, setting{arg.Name, arg.Value, cmp.Or(spec.Place(config.SettingsKind, path), "the cluster's Settings  "+path)})
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Kubelet)) {
		place := spec.Place(config.KubeletKind, key)
		if place == "" && !spec.KubeletProvided {
			place = "the cluster's KubeletConfiguration  " + key
		}
		if place != "" && key != "kind" && key != "apiVersion" {
			settings = append(settings, setting{key, words(spec.Kubelet[key]), place})
		}
	}
	return settings
}

// kubeletPlace returns where the user gave the kubelet a flag, or "".
func kubeletPlace(spec *config.Spec, flag string) string {
	for _, s := range kubeletSettings(spec) {
		if s.name == flag {
			return s.place
		}
	}
	return ""
}

// words lists the texts in a value of a generic document, with commas between them.
func words(value any) string {
	var all []string
	switch value := value.(type) {
	case string:
		return value
	case []any:
		for _, item := range value {
			all = append(all, words(item))
		}
	case map[string]any:
		for key, item := range value {
			if _, nested := item.(map[string]any); !nested {
				all = append(all, key, words(item))
			}
		}
	}
	return strings.Join(all, ",")
}

// patchLine is one line of a patch for a component.
type patchLine struct{ text, place string }

func patchLines(spec *config.Spec, component string) []patchLine {
	var lines []patchLine
	for _, file := range slices.Backward(spec.Facts.Patches) {
		name := filepath.Base(file.Name)
		if !strings.HasPrefix(name, component) { // the kubelet's begin with kubeletconfiguration
			continue
		}
		for i, text := range strings.Split(string(file.Data), "\n") {
			lines = append(lines, patchLine{text, fmt.Sprintf("%s:%d", filepath.Join(spec.PatchesDir, name), i+1)})
		}
	}
	return lines
}

var patchKey = regexp.MustCompile(`^\W*(\w+)"?\s*:\s*"?([^"]*)`)

// patchSettings are the manifest's flags that a patch spells out, and the keys of the kubelet's patches.
func patchSettings(spec *config.Spec, component string, flags []string) []setting {
	var settings []setting
	for _, line := range patchLines(spec, component) {
		if key := patchKey.FindStringSubmatch(line.text); key != nil && component == Kubelet {
			settings = append(settings, setting{key[1], key[2], line.place})
		}
		for _, flag := range flags {
			if name, value, _ := strings.Cut(flag, "="); strings.HasPrefix(name, "-") && strings.Contains(line.text, flag) {
				settings = append(settings, setting{strings.TrimLeft(name, "-"), value, line.place})
			}
		}
	}
	return settings
}

// quotedOrPath matches what an error repeats of its input.
var quotedOrPath = regexp.MustCompile(`"([^"\\\s]{3,})\\*"|\s(/[\w./-]{3,})`)

// patchMentioned finds a patch that holds something which the error repeats, such as a path or an image.
func patchMentioned(spec *config.Spec, component, message string) string {
	lines := patchLines(spec, component)
	for _, match := range quotedOrPath.FindAllStringSubmatch(message, -1) {
		for _, line := range lines {
			if repeated := match[1] + match[2]; repeated != component && strings.Contains(line.text, repeated) {
				return line.place
			}
		}
	}
	return ""
}

// blameImage returns the place of whatever chose a component's image.
func blameImage(spec *config.Spec, component, image string) string {
	for _, line := range patchLines(spec, component) {
		if strings.Contains(line.text, image) {
			return line.place
		}
	}
	fields := []string{"imageRepository", "kubernetesVersion"}
	if component == layout.Etcd {
		fields = []string{"etcd.local.imageTag", "etcd.local.imageRepository", "imageRepository"}
	}
	for _, field := range fields {
		if place := spec.Place(config.ClusterKind, field); place != "" {
			return place
		}
	}
	return ""
}
