package config

import (
	"bytes"
	"slices"
	"strings"

	"slipway/internal/layout"
	"slipway/internal/release"
	"slipway/internal/usertext"
)

// The placeholders in printed defaults.
const (
	exampleNode    = "node"
	exampleAddress = "1.2.3.4"
	exampleToken   = "abcdef.0123456789abcdef"
)

// Defaults returns one kind's defaults as YAML, with placeholders for what has none.
func Defaults(kind string, facts Facts, rel release.Release) ([]byte, error) {
	var empty File
	s := Spec{Release: rel, Cluster: empty.defaultedCluster()}
	switch kind {
	case InitKind:
		c := empty.defaultedInit()
		c.BootstrapTokens[0].Token, c.LocalAPIEndpoint.AdvertiseAddress = exampleToken, exampleAddress
		c.NodeRegistration.Name, c.NodeRegistration.CRISocket, c.NodeRegistration.Taints = exampleNode, facts.criSocket(), nil
		return Marshal(c)
	case JoinKind:
		token := &BootstrapTokenDiscovery{Token: exampleToken, APIServerEndpoint: "kube-apiserver:6443", UnsafeSkipCAVerification: true}
		c := (&File{Join: &JoinConfiguration{Discovery: Discovery{BootstrapToken: token}}}).defaultedJoin(facts.Layout)
		c.NodeRegistration.setHostDefaults(facts)
		return Marshal(c)
	case ResetKind:
		c := empty.defaultedReset(facts.Layout)
		c.CRISocket = facts.criSocket()
		return Marshal(c)
	case UpgradeKind:
		c := empty.defaultedUpgrade()
		if !rel.PlanEtcdUpgradeOption() {
			c.Plan.EtcdUpgrade = nil
		}
		return Marshal(c)
	case KubeletKind:
		return Marshal(s.defaultedKubelet(nil))
	case KubeProxyKind:
		return Marshal(s.defaultedKubeProxy(nil))
	}
	s.Cluster.KubernetesVersion = rel.KubeadmMinor() + ".0"
	return Marshal(s.Cluster)
}

// Migrate returns the file in v1beta4 with the defaults spelt out. What depends on the host, and tokens
// that were not given, stay unset, so that the result is right wherever the original was.
// Documents that have no newer version are kept as they were written.
func (f *File) Migrate(l layout.Layout) ([]byte, error) {
	var converted []any
	init, upgrade := f.defaultedInit(), f.defaultedUpgrade()
	if f.Fleet != nil { // these defaults are refused beside one
		init.BootstrapTokens, upgrade.Node = nil, UpgradeNodeConfiguration{}
	}
	if f.Init != nil || f.Cluster != nil {
		converted = append(converted, init, f.defaultedCluster())
	}
	if f.Join != nil {
		converted = append(converted, f.defaultedJoin(l))
	}
	if f.Reset != nil {
		converted = append(converted, f.defaultedReset(l))
	}
	if f.Upgrade != nil {
		converted = append(converted, upgrade)
	}
	var documents [][]byte
	for _, doc := range converted {
		data, err := Marshal(doc)
		if err != nil {
			return nil, err
		}
		documents = append(documents, data)
	}
	for _, text := range slices.Compact(slices.Clone(f.verbatim)) {
		if usertext.IsSeparator(text) {
			text = text[len("---"):]
		}
		documents = append(documents, []byte(strings.TrimLeft(strings.TrimSuffix(strings.TrimLeft(text, " \t"), "\n"), "\n")+"\n"))
	}
	return JoinDocuments(documents), nil
}

// JoinDocuments puts YAML documents, each ending in a newline, into one file.
func JoinDocuments(documents [][]byte) []byte { return bytes.Join(documents, []byte("---\n")) }
