package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/patch"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/usertext"
)

// Config finds what the components themselves would refuse: flags and gates that they lack, values of the wrong type,
// labels that a kubelet may not set, patches that do not apply, and files that no volume mounts.
// It is for the node itself, whose kubelet may have settings from its service too.
func Config(spec *config.Spec) finding.List { return thisMachine().config(spec) }

func (m *machine) config(spec *config.Spec) finding.List {
	return append(components(spec), kubeletClashes(m.plannedKubelet(spec))...)
}

// OfflineConfig is Config for any machine. It does no I/O.
// kubeletArgs stand in for the node's where settings may clash, since a fleet's host has its own.
func OfflineConfig(spec *config.Spec, kubeletArgs []config.Arg) finding.List {
	host := *spec
	host.Node.KubeletExtraArgs = kubeletArgs
	kubelet := &kubeletSettings{document: plannedKubeletConfig(spec), args: render.KubeletArgs(&host, false), spec: spec}
	clashes := kubeletClashes(kubelet)
	if kubelet.text("config-dir", "") != "" { // its files may settle the clash
		clashes = clashes.Ignoring([]string{ClashCheck})
	}
	return append(components(spec), clashes...)
}

func components(spec *config.Spec) finding.List {
	found := kubeletLabels(kubeletFlags(spec.Source, render.KubeletArgs(spec, false)))
	if _, err := render.KubeletConfig(spec); err != nil {
		found = append(found, finding.From(err)...)
	}
	for _, component := range spec.Components() {
		if pod, err := inspect(spec, component); err != nil {
			found = append(found, finding.From(err)...)
		} else {
			found = slices.Concat(found, pod.mounts(spec.Release), pod.clashes(spec))
		}
	}
	return slices.Concat(Unsupported(spec, spec.Release), found, patchResults(spec))
}

// Unsupported reports those of a node's flags and gates, patches included, that a release would refuse.
// An upgrade passes its target, with the kubelet's key set to the version that the kubelets will have.
func Unsupported(spec *config.Spec, target release.Release) finding.List {
	at := *spec
	at.Release = target
	spec = &at
	var found finding.List
	for _, component := range spec.Components() {
		if pod, err := inspect(spec, component); err == nil && !pod.foreign {
			found = append(found, options{release: target, component: component}.flags(pod.usersFlags())...)
		}
	}
	kubelet := options{release: target, component: release.Kubelet}
	found = append(found, kubelet.flags(kubeletFlags(spec.Source, render.KubeletArgs(spec, false)))...)
	found = append(found, kubelet.documentGates(plannedKubeletConfig(spec), func(gate string) string {
		return cmp.Or(patchPlace(spec, patch.KubeletConfiguration, gate), place(spec.Source, config.KubeletKind, "featureGates["+gate+"]"))
	})...)
	found = append(found, kubelet.choice("tls-cipher-suites", strings.Join(plannedKubeletConfig(spec).Strings("tlsCipherSuites"), ","),
		cmp.Or(patchPlace(spec, patch.KubeletConfiguration, "tlsCipherSuites"), place(spec.Source, config.KubeletKind, "tlsCipherSuites")))...)
	// kube-proxy's config is not a joining node's business.
	if joining := spec.Source != nil && spec.Source.Join != nil && !spec.KubeProxyProvided; !joining && !spec.Cluster.Proxy.Disabled {
		found = append(found, options{release: target, component: release.KubeProxy}.documentGates(spec.KubeProxy, func(gate string) string {
			return place(spec.Source, config.KubeProxyKind, "featureGates["+gate+"]")
		})...)
	}
	return found
}

// JoinConfig is Config for a join whose cluster is not known yet. Without a kubelet's version,
// what depends on the version is only a warning.
func JoinConfig(file *config.File, join config.JoinConfiguration, kubeletVersion string) finding.List {
	return kubeletArgs(file, config.JoinKind, kubeletArgsField, join.NodeRegistration.KubeletExtraArgs, kubeletVersion)
}

func kubeletArgs(file *config.File, kind, field string, args []config.Arg, kubeletVersion string) finding.List {
	flags := make([]setting, len(args))
	for i, arg := range args {
		flags[i] = setting{arg, argPlace(file, kind, field, args, arg)}
	}
	r, err := release.For(release.Keys{Kubeadm: release.Reference, Kubelet: kubeletVersion})
	if err != nil {
		return kubeletLabels(flags)
	}
	kubelet := options{release: r, component: release.Kubelet, versionAssumed: kubeletVersion == ""}
	return append(kubelet.flags(flags), kubeletLabels(flags)...)
}

const kubeletArgsField = "nodeRegistration.kubeletExtraArgs"

// setting is a flag or a gate, with the place that sets it.
type setting struct {
	config.Arg
	place string
}

// place falls back on the bare field, for a config that came from the cluster.
func place(file *config.File, kind, field string) string {
	return cmp.Or(file.Place(kind, field), kind+"  "+field)
}

// argPlace goes by position only where a name is repeated.
func argPlace(file *config.File, kind, field string, list []config.Arg, arg config.Arg) string {
	if slices.ContainsFunc(list, func(other config.Arg) bool { return other.Name == arg.Name && other != arg }) {
		return place(file, kind, fmt.Sprintf("%s[%d]", field, slices.Index(list, arg)))
	}
	return place(file, kind, field+"["+arg.Name+"]")
}

func kubeletFlags(file *config.File, args []config.Arg) []setting {
	flags := make([]setting, len(args))
	for i, arg := range args {
		flags[i] = setting{arg, cmp.Or(kubeletArgPlace(file, arg.Name), kubeletArgsField+"["+arg.Name+"]")}
	}
	return flags
}

// patchPlace is the last line of a target's patches that holds some text, or "".
func patchPlace(spec *config.Spec, target, text string) string {
	for _, file := range slices.Backward(patch.For(spec.Facts.Patches, target)) {
		content := usertext.Decode(file.Data)
		if at := strings.LastIndex(content, text); at >= 0 {
			return fmt.Sprintf("%s:%d", file.Name, 1+strings.Count(content[:at], "\n"))
		}
	}
	return ""
}

func (o options) documentGates(document config.Document, placeOf func(gate string) string) finding.List {
	var found finding.List
	gates := document.FeatureGates()
	for _, name := range slices.Sorted(maps.Keys(gates)) {
		found = append(found, o.gate(name, gates[name], placeOf(name))...)
	}
	return found
}

// inspectedPod is a static pod as it will run, and where each of its flags comes from.
type inspectedPod struct {
	component string
	container corev1.Container
	volumes   []corev1.Volume
	// flags that are kubeadm's defaults have no place.
	flags []setting
	// foreign says that a patch swaps the program or its version, so that no table describes it.
	foreign bool
}

func inspect(spec *config.Spec, component string) (inspectedPod, error) {
	pod, err := render.StaticPod(spec, component)
	if err != nil {
		return inspectedPod{}, err
	}
	bare := *spec
	bare.Facts.Patches = nil
	unpatched, err := render.StaticPod(&bare, component)
	if err != nil {
		return inspectedPod{}, err
	}
	result := inspectedPod{component: component, container: render.MainContainer(pod), volumes: pod.Spec.Volumes}
	result.foreign = programOf(result.container) != programOf(render.MainContainer(unpatched))
	extra, field := extraArgs(&spec.Cluster, component)
	before := render.Flags(unpatched)
	for _, arg := range render.Flags(pod) {
		flag := setting{Arg: arg}
		if _, isExtra := config.ArgValue(extra, arg.Name); !slices.Contains(before, arg) {
			flag.place = cmp.Or(patchPlace(spec, component, "--"+arg.Name+"="+arg.Value), patchPlace(spec, component, arg.Name), "a patch of "+component)
		} else if isExtra {
			flag.place = argPlace(spec.Source, config.ClusterKind, field, extra, arg)
		}
		result.flags = append(result.flags, flag)
	}
	return result, nil
}

func (p inspectedPod) usersFlags() []setting {
	return slices.DeleteFunc(slices.Clone(p.flags), func(flag setting) bool { return flag.place == "" })
}

func (p inspectedPod) args() (args []config.Arg) {
	for _, flag := range p.flags {
		args = append(args, flag.Arg)
	}
	return args
}
