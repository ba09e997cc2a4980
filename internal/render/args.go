package render

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
)

// mergeArgs lets the user's arguments, which may repeat a name, replace the defaults of that name.
func mergeArgs(spec *config.Spec, defaults map[string]string, extra []config.Arg) []config.Arg {
	var args []config.Arg
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		if _, overridden := config.ArgValue(extra, name); !overridden {
			args = append(args, config.Arg{Name: name, Value: defaults[name]})
		}
	}
	args = append(args, extra...)
	if !spec.Release.ExtraArgsKeepOrder() {
		slices.SortFunc(args, func(a, b config.Arg) int {
			return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Value, b.Value))
		})
	}
	return args
}

func argOr(args []config.Arg, name, fallback string) string {
	if value, ok := config.ArgValue(args, name); ok {
		return value
	}
	return fallback
}

func command(program string, args []config.Arg) []string {
	words := []string{program}
	for _, arg := range args {
		words = append(words, "--"+arg.Name+"="+arg.Value)
	}
	return words
}

// ParseArgs reads --name=value, --name value and a bare --name, which is "true".
func ParseArgs(words []string) []config.Arg {
	var args []config.Arg
	for i, word := range words {
		if !strings.HasPrefix(word, "-") {
			continue
		}
		name, value, found := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if !found {
			value = "true"
			if i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		args = append(args, config.Arg{Name: name, Value: value})
	}
	return args
}

// mergeEnv keeps the last variable of each name and sorts them.
func mergeEnv(lists ...[]corev1.EnvVar) []corev1.EnvVar {
	byName := map[string]corev1.EnvVar{}
	for _, variable := range slices.Concat(lists...) {
		byName[variable.Name] = *variable.DeepCopy()
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b corev1.EnvVar) int { return strings.Compare(a.Name, b.Name) })
}
