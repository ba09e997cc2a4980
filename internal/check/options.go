package check

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/release"
	"slipway/internal/render"
)

// options judges one component's flags and gates by its table.
type options struct {
	release   release.Release
	component string
	// versionAssumed says that the real version is not known.
	versionAssumed bool
	// emulating says that the component acts as an older minor, in which a gate may not be locked yet.
	emulating bool
}

func (o options) String() string { return o.component + " " + o.release.ComponentMinor(o.component) }

func (o options) flags(flags []setting) finding.List {
	o.emulating = slices.ContainsFunc(flags, func(flag setting) bool { return flag.Name == render.EmulationFlag })
	var found finding.List
	for _, flag := range flags {
		value := unquote(flag.Value)
		switch support := o.release.Supports(o.component, release.Flag, flag.Name); {
		case flag.Name == "", strings.HasPrefix(flag.Name, "-"): // config has reported it
		case support.Lacks:
			found = append(found, o.lacks(release.Flag, flag.Name, support).At(flag.place))
		case strings.Contains(value, "$("): // the kubelet fills it in from the pod's environment
		case flag.Name == "feature-gates":
			found = append(found, o.gateList(value, flag.place)...)
		default:
			if wanted := misfit(support.Type, value); wanted != "" {
				found = append(found, finding.Errorf(config.Invalid, "%s cannot read --%s=%q", o.component, flag.Name, value).At(flag.place).Next("give it %s", wanted))
			}
			found = append(found, o.choice(flag.Name, value, flag.place)...)
		}
	}
	return found
}

// choice checks each item of a flag that takes them from a list.
func (o options) choice(flag, items, place string) (found finding.List) {
	var choices []string
	for _, name := range o.release.Options(o.component, release.Value) {
		if value, ofFlag := strings.CutPrefix(name, flag+"="); ofFlag {
			choices = append(choices, value)
		}
	}
	for item := range strings.SplitSeq(items, ",") {
		if flag == "controllers" {
			item = strings.TrimPrefix(strings.TrimPrefix(item, "-"), "*")
		}
		if choices == nil || item == "" || slices.Contains(choices, item) {
			continue
		}
		f := finding.Errorf(config.Invalid, "%s has no %q among the values of --%s", o, item, flag).At(place)
		const few = 8
		switch support, closest := o.release.Supports(o.component, release.Value, flag+"="+item), finding.Closest(item, choices); {
		case support.RemovedIn != "":
			f = f.Next("remove it: it was removed in %s", support.RemovedIn)
		case support.AddedIn != "":
			f = f.Next("remove it until the cluster runs %s", support.AddedIn)
		case closest != "":
			f = f.Next("did you mean %q?", closest)
		case len(choices) <= few:
			f = f.Next("use one of %s", strings.Join(choices, ", "))
		default:
			f = f.Next("remove it; '%s --help' lists what there is", o.component)
		}
		if o.versionAssumed {
			f.Severity = finding.Warning
		}
		found = append(found, f)
	}
	return found
}

// unquote drops the quotes that authors put around a value to get it through the kubelet's environment file.
func unquote(value string) string {
	if len(value) >= 2 && (value[0] == '"' || value[0] == '\'') && value[0] == value[len(value)-1] {
		return value[1 : len(value)-1]
	}
	return value
}

// misfit describes a flag's type, unless the value is of that type.
func misfit(flagType, value string) (wanted string) {
	var err error
	switch flagType {
	case "bool":
		_, err = strconv.ParseBool(value)
		wanted = "true or false"
	case "int":
		_, err = strconv.ParseInt(value, 0, 64)
		wanted = "a whole number"
	case "int32":
		_, err = strconv.ParseInt(value, 0, 32)
		wanted = "a whole number up to 2147483647"
	case "uint":
		_, err = strconv.ParseUint(value, 0, 64)
		wanted = "a whole number, 0 or more"
	case "float", "float32":
		_, err = strconv.ParseFloat(value, 64)
		wanted = "a number"
	case "duration":
		_, err = time.ParseDuration(value)
		wanted = "a duration with a unit no larger than hours, such as 90s or 48h"
	case "quantity":
		_, err = resource.ParseQuantity(value)
		wanted = "a quantity such as 512Ki"
	case "ip":
		if value != "" && net.ParseIP(strings.TrimSpace(value)) == nil {
			return "an IP address"
		}
	}
	if err == nil {
		return ""
	}
	return wanted
}

func (o options) gateList(list, place string) finding.List {
	var found finding.List
	for pair := range strings.SplitSeq(list, ",") {
		if pair == "" {
			continue
		}
		name, text, _ := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); o.component != release.Kubelet && o.component != layout.Etcd {
			name = strings.TrimPrefix(name, "kube:")
		}
		if value, err := strconv.ParseBool(strings.TrimSpace(text)); err == nil {
			found = append(found, o.gate(name, value, place)...)
		} else {
			found = append(found, finding.Errorf(config.Invalid, "%s cannot read %q in --feature-gates", o.component, pair).At(place).
				Next("write each gate as Name=true or Name=false, with commas between them"))
		}
	}
	return found
}

func (o options) gate(name string, value bool, place string) finding.List {
	switch support := o.release.Supports(o.component, release.FeatureGate, name); {
	case support.Lacks:
		return finding.List{o.lacks(release.FeatureGate, name, support).At(place)}
	case support.LockedTo != "" && support.LockedTo != strconv.FormatBool(value) && !o.emulating:
		f := finding.Errorf(config.Invalid, "%s has the feature gate %s locked to %s", o, name, support.LockedTo).At(place).Next("remove it")
		if o.versionAssumed {
			f.Severity = finding.Warning
		}
		return finding.List{f}
	}
	return nil
}

func (o options) lacks(kind release.OptionKind, name string, support release.Support) finding.Finding {
	what, spell := "feature gate", "%s"
	if kind == release.Flag {
		what, spell = "flag", "--%s"
	}
	f := finding.Errorf(config.Invalid, "%s has no %s %s", o, what, fmt.Sprintf(spell, name))
	if kind == release.FeatureGate && release.IsKubeadmGate(name) {
		return f.Next("it is one of kubeadm's own gates: move it to the ClusterConfiguration's featureGates")
	}
	if o.versionAssumed && support.RemovedIn != "" {
		f.Severity = finding.Warning
	}
	switch closest := finding.Closest(name, o.release.Options(o.component, kind)); {
	case support.RemovedIn != "":
		f.Summary += ": it was removed in " + support.RemovedIn
		if len(support.Others) > 0 {
			return f.Next("remove it here; only %s still have it", strings.Join(support.Others, ", "))
		}
		return f.Next("remove it; the release notes of %s say what took its place", support.RemovedIn)
	case support.AddedIn != "":
		f.Summary += ": it was added in " + support.AddedIn
		return f.Next("remove it until the cluster runs %s", support.AddedIn)
	case len(support.Others) > 0:
		f.Summary += ": it belongs to " + strings.Join(support.Others, ", ")
		return f.Next("move it to %s", homeOf(support.Others))
	case closest != "":
		return f.Next("did you mean %s?", closest)
	case support.TableOf != "":
		f.Severity, f.Summary = finding.Warning, f.Summary+" as of "+support.TableOf
		return f.Next("unless a later patch release added it, remove it: %s exits on an unknown %s", o.component, what)
	}
	return f.Next("remove it; '%s --help' lists what there is", o.component)
}

// homeOf names the fields that take the components' flags.
func homeOf(components []string) string {
	fields := make([]string, len(components))
	for i, component := range components {
		switch component {
		case release.Kubelet:
			fields[i] = kubeletArgsField
		case release.KubeProxy:
			fields[i] = "its field in the " + config.KubeProxyKind
		default:
			_, fields[i] = extraArgs(&config.ClusterConfiguration{}, component)
		}
	}
	return strings.Join(fields, " or ")
}

func kubeletLabels(flags []setting) finding.List {
	var found finding.List
	for _, flag := range flags {
		if strings.ReplaceAll(flag.Name, "_", "-") != "node-labels" {
			continue
		}
		for pair := range strings.SplitSeq(unquote(flag.Value), ",") {
			if f, refused := refusedLabel(pair); pair != "" && refused {
				found = append(found, f.At(flag.place))
			}
		}
	}
	return found
}

func refusedLabel(pair string) (finding.Finding, bool) {
	key, value, _ := strings.Cut(pair, "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	namespace, _, namespaced := strings.Cut(key, "/")
	reserved := namespaced && (strings.HasSuffix("."+namespace, ".kubernetes.io") || strings.HasSuffix("."+namespace, ".k8s.io"))
	problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
	switch {
	case reserved && !kubeletapis.IsKubeletLabel(key):
		return finding.Errorf(config.Invalid, "a kubelet may not give itself the label %s, and exits at start", key).
			Next("remove it, and once the node has joined run 'kubectl label node NAME %s=%s'; or use a label under node.kubernetes.io/ or your own domain", key, value), true
	case len(problems) > 0:
		return finding.Errorf(config.Invalid, "the kubelet cannot read the label %q", pair).Quoting(problems...).
			Next("write each label as key=value, with commas between them; the value may be empty"), true
	}
	return finding.Finding{}, false
}
