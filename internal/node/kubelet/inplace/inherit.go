package inplace

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/kubeletsetup"
	"slipway/internal/layout"
	"slipway/internal/node/kubelet"
	"slipway/internal/render"
)

var (
	// slipwaysFields and slipwaysFlags are those that slipway chooses for a kubelet that reads the usual files.
	slipwaysFields = strings.Fields(`apiVersion kind containerRuntimeEndpoint staticPodPath`)
	slipwaysFlags  = strings.Fields(`bootstrap-kubeconfig kubeconfig config cert-dir root-dir container-runtime-endpoint
		pod-infra-container-image pod-manifest-path hostname-override register-with-taints`)
	// hostsFields and hostsFlags are true of one host alone.
	hostsFields = strings.Fields(`providerID registerWithTaints tlsCertFile tlsPrivateKeyFile staticPodURL staticPodURLHeader`)
	hostsFlags  = strings.Fields(`address healthz-bind-address node-ip provider-id node-labels config-dir tls-cert-file tls-private-key-file`)
)

// ForPeers leaves out of a kubelet's Settings what is true of its own host alone.
func ForPeers(own *config.Inherited) *config.Inherited {
	if own == nil {
		return nil
	}
	shared := new(config.Inherited)
	shared.Flags = slices.DeleteFunc(slices.Clone(own.Flags), func(flag config.Arg) bool { return slices.Contains(hostsFlags, flag.Name) })
	for _, field := range own.Fields {
		key, text := field.Key(), strings.Trim(field.Value, `"`)
		address, _ := netip.ParseAddr(text) // most fields are none
		switch {
		case slices.Contains(hostsFields, field.Path[0]):
		case address.IsGlobalUnicast() && (key == "address" || key == "healthzBindAddress"):
			shared.OwnAddress = shared.OwnAddress || key == "address"
		case key == "resolvConf" && (field.Value == "" || text == "/etc/resolv.conf" || text == render.ResolvedConf):
			// Which of these two is right depends on the host.
		default:
			shared.Fields = append(shared.Fields, field)
		}
	}
	return shared
}

// Settings is what a kubelet with the usual files needs, beside the cluster's config, to run as this one does.
// What slipway has changed is left out, since the config asks for that. It is nil for an ordinary kubelet.
func Settings(read func(string) ([]byte, error), l layout.Layout, files config.KubeletFiles, flags []config.Arg) (*config.Inherited, error) {
	if files == (config.KubeletFiles{}) {
		return nil, nil
	}
	changed, err := readRecord(read, l)
	if err != nil {
		return nil, err
	}
	inherited := new(config.Inherited)
	if files.OtherFlags {
		inherited.Flags = inheritedFlags(flags, changed.Flags)
	}
	if files.ConfigFile == "" {
		return inherited, nil
	}
	actual, err := kubeletsetup.ReadConfig(kubeletsetup.Through(read), files.ConfigFile)
	if err != nil {
		return nil, err
	}
	written, _ := read(l.KubeletConfig()) // without it, every field counts as the other tool's
	inherited.Fields = inheritedFields(actual, config.ParseDocument(written), changed.Fields)
	return inherited, nil
}

func inheritedFields(actual, written config.Document, changed []changedField) (fields []config.InheritedField) {
	now, unasked := actual.Meaning(), written.Meaning()
	for _, entry := range slices.Backward(changed) {
		unasked[entry.Was.Key()] = entry.Unasked
		if now[entry.Was.Key()] == entry.Set {
			actual = actual.WithField(entry.Was)
		}
	}
	paths := map[string][]string{}
	for _, field := range slices.Concat(actual.Fields(), written.Fields()) {
		paths[field.Key()] = field.Path
	}
	theirs := actual.Meaning()
	for _, key := range slices.Sorted(maps.Keys(paths)) {
		if theirs[key] != unasked[key] && !slices.Contains(slipwaysFields, key) {
			fields = append(fields, config.InheritedField{Field: actual.Field(paths[key]...), Over: unasked[key]})
		}
	}
	return fields
}

func inheritedFlags(flags []config.Arg, changed []changedFlag) (inherited []config.Arg) {
	values := kubelet.ValuesByName(flags)
	for _, entry := range changed {
		if slices.Equal(values[entry.Name], entry.Set) {
			values[entry.Name] = entry.Was
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if slices.Contains(slipwaysFlags, name) {
			continue
		}
		for _, value := range values[name] {
			inherited = append(inherited, config.Arg{Name: name, Value: value})
		}
	}
	return inherited
}
