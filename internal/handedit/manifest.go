package handedit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/redact"
	"slipway/internal/render"
)

// The first key of a path that is no field of a pod.
const flagKey = "--"

// withheld stands for a secret in a patch that is shown.
const withheld = "COPY IT FROM THE MANIFEST"

// itemKey is the field by which a strategic patch tells a list's items apart, or "" for a list that it replaces.
func itemKey(list string) string {
	switch list {
	case "containers", "initContainers", "volumes", "env":
		return "name"
	case "volumeMounts":
		return "mountPath"
	}
	return ""
}

// Manifest compares a static pod with its renderings, of which the first is the one to come.
func Manifest(file *corev1.Pod, renderings []*corev1.Pod) (Edits, error) {
	next := renderings[0]
	var all []settings
	for _, pod := range append([]*corev1.Pod{file}, renderings...) {
		leaves, err := podSettings(pod, next.Name)
		if err != nil {
			return Edits{}, err
		}
		all = append(all, leaves)
	}
	k := keeper{file: file, next: next, podPatch: tree{}}
	var edits Edits
	found := unexplained(all[0], all[1:], func(have, want setting) bool { return have.text() == want.text() })
	for _, e := range found {
		path := e.have.path
		if path[0] == flagKey {
			edits.Changes = append(edits.Changes, e.describe(flagKey+path[1], true))
			k.keepFlag(path[1])
			continue
		}
		whole := len(path) > 1 && itemKey(path[len(path)-2]) != ""
		edits.Changes = append(edits.Changes, e.describe(strings.TrimPrefix(e.have.key(), "spec.containers."+next.Name+"."), !whole))
		if !k.keepAsExtraVolume(e, found) {
			k.keepInPatch(e.have)
		}
	}
	return edits, k.finish(&edits)
}

func podSettings(pod *corev1.Pod, component string) (settings, error) {
	leaves := settings{}
	flags := map[string][]string{}
	for _, flag := range render.Flags(pod) {
		flags[flag.Name] = append(flags[flag.Name], flag.Value)
	}
	for name, values := range flags {
		switch {
		case component == layout.Etcd && (name == "initial-cluster" || name == "initial-cluster-state"): // read only at a member's first start
		case len(values) == 1:
			leaves.set(values[0], flagKey, name)
		default:
			leaves.set(values, flagKey, name)
		}
	}
	pod = pod.DeepCopy()
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil { // a type that is left out means the empty one
			volume.HostPath.Type = cmp.Or(volume.HostPath.Type, new(corev1.HostPathUnset))
		}
	}
	document, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return nil, err
	}
	spec, _ := document["spec"].(tree)
	leaves.add(document["metadata"], "metadata")
	leaves.addFields(spec, component, "spec")
	return leaves, nil
}

// addFields goes into the component's own container, and takes any other item of a named list whole.
func (s settings) addFields(fields tree, component string, path ...string) {
	for name, value := range fields {
		here := append(slices.Clip(path), name)
		items, _ := value.([]any)
		if itemKey(name) == "" {
			s.add(value, here...)
			continue
		}
		for _, item := range items {
			item, _ := item.(tree)
			id, _ := item[itemKey(name)].(string)
			if name != "containers" || id != component {
				s.set(item, append(here, id)...)
				continue
			}
			delete(item, "command") // compared flag by flag
			delete(item, "args")
			s.addFields(item, component, append(here, id)...)
		}
	}
}

// keeper gathers the config that keeps a manifest's edits.
type keeper struct {
	file, next *corev1.Pod
	args       []config.Arg
	// secretArgs go in a patch, since every node and every token can read the stored config.
	secretArgs []config.Arg
	volumes    []config.HostPathMount
	// dropped are positions in the command of the manifest to come.
	dropped  []int
	podPatch tree
}

func (k *keeper) keepFlag(name string) {
	kept := slices.DeleteFunc(render.Flags(k.file), func(flag config.Arg) bool { return flag.Name != name })
	secret := slices.ContainsFunc(kept, redact.IsSecretFlag)
	if secret {
		k.secretArgs = append(k.secretArgs, kept...)
	} else {
		k.args = append(k.args, kept...)
	}
	for i, word := range render.MainContainer(k.next).Command {
		if (len(kept) == 0 || secret) && strings.HasPrefix(word, flagKey+name+"=") {
			k.dropped = append(k.dropped, i)
		}
	}
}

// keepAsExtraVolume takes a host folder that was added together with its mount.
func (k *keeper) keepAsExtraVolume(e edit, all []edit) bool {
	item, _ := e.have.value.(tree)
	name, _ := item["name"].(string)
	added := func(list string) bool {
		return slices.ContainsFunc(all, func(other edit) bool {
			item, _ := other.have.value.(tree)
			return item["name"] == name && other.want.value == nil && slices.Contains(other.have.path, list)
		})
	}
	isMount := slices.Contains(e.have.path, "volumeMounts")
	if k.next.Name == layout.Etcd || !isMount && !slices.Contains(e.have.path, "volumes") || !added("volumes") || !added("volumeMounts") {
		return false
	}
	volume := k.file.Spec.Volumes[slices.IndexFunc(k.file.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })]
	mounts := slices.DeleteFunc(slices.Clone(render.MainContainer(k.file).VolumeMounts), func(m corev1.VolumeMount) bool { return m.Name != name })
	if volume.HostPath == nil || len(mounts) != 1 || mounts[0].SubPath != "" || mounts[0].MountPropagation != nil {
		return false
	}
	if isMount {
		k.volumes = append(k.volumes, config.HostPathMount{
			Name: name, HostPath: volume.HostPath.Path, MountPath: mounts[0].MountPath, ReadOnly: mounts[0].ReadOnly,
			PathType: *cmp.Or(volume.HostPath.Type, new(corev1.HostPathUnset)),
		})
	}
	return true
}

func (k *keeper) keepInPatch(s setting) {
	value, last := s.value, len(s.path)-1
	if last > 0 && itemKey(s.path[last-1]) != "" {
		item, present := value.(tree)
		if !present {
			item = tree{"$patch": "delete"}
		}
		value = item
	}
	put(k.podPatch, s.path, value)
}

// withoutEnvValues keeps what may be a password off the screen.
func withoutEnvValues(list string, fields tree) tree {
	if _, literal := fields["value"]; literal && list == "env" {
		fields["value"] = withheld
	}
	for name, value := range fields {
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		for _, item := range items {
			if below, isMap := item.(tree); isMap {
				withoutEnvValues(name, below)
			}
		}
	}
	return fields
}

// withLists turns the maps that stand for named lists back into lists.
func withLists(fields tree) tree {
	for name, value := range fields {
		below, isMap := value.(tree)
		if !isMap {
			continue
		}
		if itemKey(name) == "" {
			withLists(below)
			continue
		}
		var items []any
		for _, id := range slices.Sorted(maps.Keys(below)) {
			item := withLists(below[id].(tree))
			item[itemKey(name)] = id
			items = append(items, item)
		}
		fields[name] = items
	}
	return fields
}

func (k *keeper) finish(edits *Edits) error {
	component := k.next.Name
	edits.Patches = map[string]string{}
	container := slices.IndexFunc(k.next.Spec.Containers, func(c corev1.Container) bool { return c.Name == component })
	for _, i := range slices.Backward(slices.Sorted(slices.Values(k.dropped))) {
		// The test makes the patch fail, not remove another flag, once the flag has moved.
		path := fmt.Sprintf("/spec/containers/%d/command/%d", container, i)
		edits.Patches[component+"-dropped+json.yaml"] += fmt.Sprintf("- {op: test, path: %s, value: %q}\n- {op: remove, path: %[1]s}\n",
			path, render.MainContainer(k.next).Command[i])
	}
	edits.WholePatches = maps.Clone(edits.Patches)
	for _, flag := range k.secretArgs {
		const add = "- {op: add, path: /spec/containers/%d/command/-, value: %q}\n"
		name := component + "-flags+json.yaml"
		edits.WholePatches[name] += fmt.Sprintf(add, container, flagKey+flag.Name+"="+flag.Value)
		edits.Patches[name] += fmt.Sprintf(add, container, flagKey+flag.Name+"="+withheld)
	}
	if len(k.podPatch) > 0 {
		whole, wholeErr := yaml.Marshal(withLists(k.podPatch))
		shown, err := yaml.Marshal(withoutEnvValues("", k.podPatch))
		if err := cmp.Or(wholeErr, err); err != nil {
			return err
		}
		edits.WholePatches[component+"-kept.yaml"], edits.Patches[component+"-kept.yaml"] = string(whole), string(shown)
	}
	edits.Extras = config.ControlPlaneComponent{ExtraArgs: k.args, ExtraVolumes: k.volumes}
	if k.args == nil && k.volumes == nil {
		return nil
	}
	section := map[string][]string{
		layout.Etcd: {"etcd", "local"}, layout.APIServer: {"apiServer"}, layout.ControllerManager: {"controllerManager"}, layout.Scheduler: {"scheduler"},
	}[component]
	cluster := tree{}
	put(cluster, section, edits.Extras)
	text, err := yaml.Marshal(cluster)
	edits.Cluster = string(text)
	return err
}
