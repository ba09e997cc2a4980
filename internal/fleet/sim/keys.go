package sim

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/pki"
	"slipway/internal/rotation"
)

// key numbers the keys of one subject, in the order in which they were made.
type key int

const (
	// noKey stands for Secrets in the clear.
	noKey key = iota
	firstKey
	mostKeys = 64
)

// keySet has a bit for each key.
type keySet uint64

func setOf(keys ...key) keySet {
	var set keySet
	for _, k := range keys {
		set |= 1 << k
	}
	return set
}

func (s keySet) has(k key) bool { return s&setOf(k) != 0 }

func (s keySet) list() []key {
	var keys []key
	for k := range key(mostKeys) {
		if s.has(k) {
			keys = append(keys, k)
		}
	}
	return keys
}

// keyring is the key with which a program signs or encrypts, and the keys that it accepts.
type keyring struct {
	uses    key
	accepts keySet
}

func only(k key) keyring { return keyring{uses: k, accepts: setOf(k)} }

// trusts reports that each side accepts the other.
func (r keyring) trusts(other keyring) bool {
	return r.accepts.has(other.uses) && other.accepts.has(r.uses)
}

// at is the keyring as a stage of a rotation leaves it.
func (r keyring) at(stage rotation.Stage, old, next key) keyring {
	switch {
	case stage >= rotation.Drop:
		return only(next)
	case stage >= rotation.Switch:
		r.uses = next
	}
	r.accepts |= setOf(old, next)
	return r
}

// keyrings are a control plane's, in the order of rotation.Subjects.
type keyrings [5]keyring

const (
	clusterCA = iota
	etcdCA
	frontProxyCA
	serviceAccountKey
	encryptionKey
)

func indexOf(subject rotation.Subject) int { return slices.Index(rotation.Subjects(), subject) }

// memo keeps the results of pure functions for all runs. YAML and certificates would otherwise take most of the time.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]V
}

func (m *memo[K, V]) get(key K, compute func() V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	result, known := m.results[key]
	if known {
		return result
	}
	if m.results == nil {
		m.results = map[K]V{}
	}
	result = compute()
	m.results[key] = result
	return result
}

// must is for what can only fail by a mistake in the simulator.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// authority is a key in the form in which the fleet handles it.
type authority struct {
	rotation.Key
	pin string
}

var authorities memo[key, authority]

func (k key) authority() authority {
	return authorities.get(k, func() authority {
		const validity = 100 * 365 * 24 * time.Hour
		private := must(pki.NewKey(config.ECDSAP256))
		ca := must(pki.NewAuthority("kubernetes", private, time.Unix(0, 0), validity))
		return authority{rotation.Key{Public: pki.EncodeCerts(ca.Cert()), Private: must(pki.EncodeKey(private))}, pki.Pin(ca.Cert())}
	})
}

// real is the key as a rotation carries it.
func (k key) real(subject rotation.Subject) rotation.Key {
	if subject != rotation.Encryption {
		return k.authority().Key
	}
	if k == noKey {
		return rotation.Key{Provider: new(encryption.Identity())}
	}
	secretbox := &apiserverv1.SecretboxConfiguration{Keys: []apiserverv1.Key{{Name: strconv.Itoa(int(k)), Secret: "c2VjcmV0"}}}
	return rotation.Key{Provider: &encryption.Provider{Secretbox: secretbox}}
}

// keyOf undoes real.
func keyOf(carried rotation.Key) key {
	if carried.Provider != nil && carried.Provider.Secretbox != nil {
		return key(must(strconv.Atoi(carried.Provider.Secretbox.Keys[0].Name)))
	}
	if len(carried.Public) == 0 {
		return noKey
	}
	return keysIn(carried.Public).list()[0]
}

var bundles memo[string, keySet]

// keysIn reads a file of CAs.
func keysIn(bundle []byte) keySet {
	return bundles.get(string(bundle), func() keySet {
		var set keySet
		for k := firstKey; k < mostKeys; k++ {
			if bytes.Contains(bundle, k.authority().Public) {
				set |= setOf(k)
			}
		}
		return set
	})
}

// ordered lists the accepted keys, with the one in use first.
func (r keyring) ordered() []key {
	if !r.accepts.has(r.uses) {
		return r.accepts.list()
	}
	return append([]key{r.uses}, (r.accepts &^ setOf(r.uses)).list()...)
}

func (r keyring) pins() []string {
	var pins []string
	for _, k := range r.ordered() {
		pins = append(pins, k.authority().pin)
	}
	return pins
}

const tokenPrefix = "signed-by-"

var kubeconfigs memo[keyring, []byte]

// kubeconfig has the real CAs. A token that names the signing CA stands in for a client certificate.
func (r keyring) kubeconfig() []byte {
	return kubeconfigs.get(r, func() []byte {
		var bundle []byte
		for _, k := range r.ordered() {
			bundle = append(bundle, k.authority().Public...)
		}
		cluster := &clientcmdapi.Cluster{Server: "https://" + config.BalancerEndpoint, CertificateAuthorityData: bundle}
		return must(clientcmd.Write(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{"sim": cluster},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{"sim": {Token: fmt.Sprint(tokenPrefix, int(r.uses))}},
			Contexts:       map[string]*clientcmdapi.Context{"sim": {Cluster: "sim", AuthInfo: "sim"}},
			CurrentContext: "sim",
		}))
	})
}

var credentials memo[string, keyring]

// keyringIn undoes kubeconfig. It is zero for a text that is none.
func keyringIn(kubeconfig []byte) keyring {
	return credentials.get(string(kubeconfig), func() keyring {
		loaded, err := clientcmd.Load(kubeconfig)
		if err != nil {
			return keyring{}
		}
		cluster, user, err := pki.Current(loaded)
		if err != nil {
			return keyring{}
		}
		signer, _ := strconv.Atoi(strings.TrimPrefix(user.Token, tokenPrefix)) // any other token is signed by no key
		return keyring{uses: key(signer), accepts: keysIn(cluster.CertificateAuthorityData)}
	})
}
