// Package encryption reads and changes the API server's encryption config, as far as it concerns Secrets.
package encryption

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"reflect"
	"slices"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"
)

const secrets = "secrets"

// Provider is one way to store Secrets, with at most one key.
type Provider = apiserverv1.ProviderConfiguration

// Identity stores them in the clear.
func Identity() Provider { return Provider{Identity: &apiserverv1.IdentityConfiguration{}} }

// NewKey has a name that no key had before: etcd's values tell their key only by that.
func NewKey() Provider {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // it never fails
	name := "slipway-" + strings.ToLower(rand.Text()[:10])
	return Provider{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: []apiserverv1.Key{{Name: name, Secret: base64.StdEncoding.EncodeToString(secret)}}}}
}

// Wrote reports whether a value in etcd is as the provider stores it.
func Wrote(p Provider, value []byte) bool {
	name, keys := KeysOf(p)
	if keys == nil {
		return !bytes.HasPrefix(value, []byte("k8s:enc:"))
	}
	return bytes.HasPrefix(value, []byte("k8s:enc:"+name+":v1:"+keys[0].Name+":"))
}

// Config is an encryption config.
type Config struct {
	file apiserverv1.EncryptionConfiguration
}

// Parse takes nil for a cluster with no config.
func Parse(content []byte) (Config, error) {
	var c Config
	if yaml.Unmarshal(content, &c.file) != nil { // its error may quote a key
		return c, errors.New("it is not an encryption config")
	}
	c.file.APIVersion, c.file.Kind = apiserverv1.SchemeGroupVersion.String(), "EncryptionConfiguration"
	return c, nil
}

// Providers are those of Secrets, of which the first one writes.
func (c Config) Providers() (providers []Provider) {
	for _, entry := range c.file.Resources {
		if slices.ContainsFunc(entry.Resources, func(name string) bool { return name == secrets || name == "*." || name == "*.*" }) {
			for _, provider := range entry.Providers {
				providers = append(providers, byKey(provider)...)
			}
		}
	}
	if providers == nil {
		return []Provider{Identity()}
	}
	return providers
}

func byKey(p Provider) (single []Provider) {
	_, keys := KeysOf(p)
	for _, key := range keys {
		switch one := []apiserverv1.Key{key}; {
		case p.Secretbox != nil:
			single = append(single, Provider{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: one}})
		case p.AESCBC != nil:
			single = append(single, Provider{AESCBC: &apiserverv1.AESConfiguration{Keys: one}})
		case p.AESGCM != nil:
			single = append(single, Provider{AESGCM: &apiserverv1.AESConfiguration{Keys: one}})
		}
	}
	if single == nil {
		return []Provider{p}
	}
	return single
}

// Encrypts reports whether Secrets have a key, to write or only to read with.
func (c Config) Encrypts() bool { return slices.ContainsFunc(c.Providers(), hasKey) }

// Keyless reports a config without which the API server would read everything just as well.
func (c Config) Keyless() bool {
	return !slices.ContainsFunc(c.file.Resources, func(entry apiserverv1.ResourceConfiguration) bool {
		return slices.ContainsFunc(entry.Providers, hasKey)
	})
}

func hasKey(p Provider) bool { return p.Identity == nil }

// With gives Secrets these providers, in an entry of their own. Every other resource keeps what it has.
func (c Config) With(providers ...Provider) []byte {
	var distinct []Provider
	for _, p := range providers {
		if !slices.ContainsFunc(distinct, func(other Provider) bool { return reflect.DeepEqual(p, other) }) {
			distinct = append(distinct, p)
		}
	}
	file := c.file
	file.Resources = []apiserverv1.ResourceConfiguration{{Resources: []string{secrets}, Providers: distinct}}
	for _, entry := range c.file.Resources {
		if entry.Resources = slices.DeleteFunc(slices.Clone(entry.Resources), func(name string) bool { return name == secrets }); len(entry.Resources) > 0 {
			file.Resources = append(file.Resources, entry)
		}
	}
	content, _ := yaml.Marshal(file) // it always encodes
	return content
}

// UsesKMS reports a config whose keys are with a plugin.
func UsesKMS(content []byte) bool {
	var settings apiserverv1.EncryptionConfiguration
	_ = yaml.Unmarshal(content, &settings) // a damaged one names no plugin
	return slices.ContainsFunc(settings.Resources, func(entry apiserverv1.ResourceConfiguration) bool {
		return slices.ContainsFunc(entry.Providers, func(p Provider) bool { return p.KMS != nil })
	})
}
