package inplace

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	yaml "go.yaml.in/yaml/v3"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kubeletsetup"
	"slipway/internal/node/kubelet"
	"slipway/internal/patch"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const socketField = "containerRuntimeEndpoint"

// comparison holds the three configs of a node.
type comparison struct {
	// actual is what the kubelet reads, wanted what slipway would write, and unasked what kubeadm once wrote.
	actual, wanted, unasked config.Document
	// patched are the fields that the node's patches name. They are asked for whatever their value.
	patched []config.Field
}

func editConfig(v plan.View, spec *config.Spec, changed []changedField, edited contents) ([]changedField, error) {
	file := spec.KubeletConfigFile()
	c, err := compare(v, spec)
	if err != nil {
		return nil, err
	}
	edits, changed := c.edits(changed)
	for _, difference := range c.unaskedDifferences(edits) {
		v.InPreview().Warn(finding.Warnf(kubelet.OverrideFinding, "the kubelet reads %s, which differs from the cluster's config", file).
			Quoting(difference).Next("to give the kubelet the cluster's value, set it in a pool or in a patch"))
	}
	if len(edits) == 0 {
		return changed, nil
	}
	if file == "" {
		return nil, refusal("the kubelet is started without --config, so it cannot be given %s", edits[0].Key()).
			Next("set it as a flag, in kubeletExtraArgs; or start the kubelet with a config file")
	}
	if service := kubeletsetup.ReadService(kubeletsetup.Through(v.ReadFile)); service.Understood && kubeletsetup.ConfigFile(service.Args()) != file {
		return nil, refusal("the kubelet runs with %s, and its service would not start it with that file", file).At(service.CommandFile).
			Next("restart the kubelet, or mend its service; then run the same command again")
	}
	content, err := v.ReadFile(file)
	if err == nil {
		edited[file], err = withFields(content, edits)
	}
	return changed, err
}

func compare(v plan.View, spec *config.Spec) (c comparison, err error) {
	if file := spec.KubeletConfigFile(); file != "" {
		if c.actual, err = kubeletsetup.ReadConfig(kubeletsetup.Through(v.ReadFile), file); err != nil {
			return c, refusal("the kubelet's config cannot be read").Quoting(err.Error()).At(file).Next("mend it, and run the same command again")
		}
	}
	rendered, err := render.KubeletConfig(spec)
	if err != nil {
		return c, err
	}
	c.wanted = config.ParseDocument(rendered)
	written, _ := v.ReadFile(spec.Layout.KubeletConfig()) // without it, kubeadm's defaults stand in
	if c.unasked = config.ParseDocument(written); c.unasked == nil {
		plain, findings := config.StoredSpec(spec.Facts, config.Stored{Cluster: string(spec.StoredCluster())}, spec.Node, spec.OwnEndpoint())
		if plain == nil {
			return c, findings
		}
		c.unasked = plain.Kubelet
	}
	// A node's runtime never changes. Its socket is asked for only when it leaves the flags and would be lost.
	if spec.Facts.Kubelet.OtherFlags || c.actual.String(socketField) != "" {
		c.wanted = c.wanted.WithField(c.actual.Field(socketField))
		c.unasked = c.unasked.WithField(c.actual.Field(socketField))
	}
	for _, file := range patch.For(spec.Facts.Patches, patch.KubeletConfiguration) {
		c.patched = append(c.patched, config.ParseDocument(file.Data).Fields()...)
	}
	return c, nil
}

// edits gives the fields to write, and the record's entries for afterwards.
func (c comparison) edits(before []changedField) (edits []config.Field, after []changedField) {
	paths := map[string][]string{}
	for _, field := range slices.Concat(c.wanted.Fields(), c.unasked.Fields(), c.patched) {
		paths[field.Key()] = field.Path
	}
	for _, entry := range before {
		paths[entry.Was.Key()] = entry.Was.Path
	}
	actual, wanted, unasked := c.actual.Meaning(), c.wanted.Meaning(), c.unasked.Meaning()
	for _, key := range slices.Sorted(maps.Keys(paths)) {
		entry := changedField{Was: c.actual.Field(paths[key]...), Unasked: unasked[key]}
		at := slices.IndexFunc(before, func(other changedField) bool { return other.Was.Key() == key })
		// Where the other tool has written the field since, that value is the one to come back to.
		isOurs := at >= 0 && actual[key] == before[at].Set
		if at >= 0 {
			entry.Unasked = before[at].Unasked
		}
		if isOurs {
			entry.Was = before[at].Was
		}
		asked := wanted[key] != entry.Unasked || slices.ContainsFunc(c.patched, func(field config.Field) bool { return field.Key() == key })
		switch {
		case !asked && isOurs:
			edits = append(edits, entry.Was)
		case asked && wanted[key] != actual[key]:
			edits = append(edits, c.wanted.Field(paths[key]...))
			fallthrough
		case asked && at >= 0:
			entry.Set = wanted[key]
			after = append(after, entry)
		}
	}
	return edits, after
}

// unaskedDifferences words the fields that both configs set, and that stay different. The resolver is each host's own.
func (c comparison) unaskedDifferences(edits []config.Field) (differences []string) {
	next := c.actual
	for _, field := range edits {
		next = next.WithField(field)
	}
	actual, wanted := next.Meaning(), c.wanted.Meaning()
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if actual[key] != "" && actual[key] != wanted[key] && key != "resolvConf" && !strings.HasPrefix(key, "staticPodURLHeader") {
			differences = append(differences, fmt.Sprintf("%s is %s, not %s", key, actual[key], wanted[key]))
		}
	}
	return differences
}

// withFields edits a YAML file so that its order and its comments stay, unless that would change another meaning, as an anchor can.
func withFields(content []byte, fields []config.Field) ([]byte, error) {
	var file yaml.Node
	if err := yaml.Unmarshal(content, &file); err != nil {
		return nil, err
	}
	wanted := config.ParseDocument(content)
	for _, field := range fields {
		wanted = wanted.WithField(field)
		if err := copyField(file.Content[0], wanted, field.Path); err != nil {
			return nil, err
		}
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if encoder.Encode(&file) != nil || !maps.Equal(config.ParseDocument(text.Bytes()).Meaning(), wanted.Meaning()) {
		return config.Marshal(wanted)
	}
	return text.Bytes(), nil
}

// copyField makes a mapping have at a path what the document has there.
func copyField(mapping *yaml.Node, from config.Document, path []string) error {
	at := len(mapping.Content)
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == path[0] {
			at = i
		}
	}
	value, isSet := from.Get(path[0])
	exists := at < len(mapping.Content)
	inner, isMapping := value.(map[string]any)
	switch {
	case !isSet && exists:
		mapping.Content = slices.Delete(mapping.Content, at, at+2)
		return nil
	case !isSet:
		return nil
	case !exists:
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: path[0]}, new(yaml.Node))
	case isMapping && len(path) > 1 && mapping.Content[at+1].Kind == yaml.MappingNode:
		return copyField(mapping.Content[at+1], inner, path[1:])
	}
	return mapping.Content[at+1].Encode(value)
}
