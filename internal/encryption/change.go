package encryption

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"
)

// CheckChange says why one encryption config cannot take the place of another, or returns nil.
// shared is set when other API servers run the old one meanwhile.
func CheckChange(old, next []byte, shared bool) error {
	before, after := encryptionKeys(old), encryptionKeys(next)
	for _, resource := range slices.Sorted(maps.Keys(before)) {
		had, gets := before[resource], after[resource]
		if gets == nil {
			gets = after["*."]
		}
		if gets == nil {
			gets = after["*.*"]
		}
		if gets == nil {
			gets = []encryptionKey{{provider: "identity"}}
		}
		if !slices.Contains(gets, had[0]) {
			return fmt.Errorf("%s are now written with %s, which the new file lacks, so they could not be read again", resource, had[0])
		}
		if shared && !slices.Contains(had, gets[0]) {
			return fmt.Errorf("%s would be written with %s, which the other API servers cannot read yet", resource, gets[0])
		}
	}
	return nil
}

type encryptionKey struct {
	provider string
	key      apiserverv1.Key
}

// String leaves the secret out.
func (k encryptionKey) String() string { return strings.TrimSpace(k.provider + " " + k.key.Name) }

// encryptionKeys lists each resource's keys, of which the first one writes.
func encryptionKeys(content []byte) map[string][]encryptionKey {
	var settings apiserverv1.EncryptionConfiguration
	_ = yaml.Unmarshal(content, &settings) // FlagFiles reports a file that does not parse
	byResource := map[string][]encryptionKey{}
	for _, entry := range settings.Resources {
		for _, provider := range entry.Providers {
			name, keys := KeysOf(provider)
			if keys == nil {
				keys = []apiserverv1.Key{{}}
			}
			for _, resource := range entry.Resources {
				for _, key := range keys {
					byResource[resource] = append(byResource[resource], encryptionKey{name, key})
				}
			}
		}
	}
	return byResource
}

// KeysOf names a provider and gives its keys.
func KeysOf(provider apiserverv1.ProviderConfiguration) (name string, keys []apiserverv1.Key) {
	switch {
	case provider.AESGCM != nil:
		return "aesgcm", provider.AESGCM.Keys
	case provider.AESCBC != nil:
		return "aescbc", provider.AESCBC.Keys
	case provider.Secretbox != nil:
		return "secretbox", provider.Secretbox.Keys
	case provider.KMS != nil:
		return "kms " + provider.KMS.Name, nil
	case provider.Identity != nil:
		return "identity", nil
	}
	return "", nil
}
