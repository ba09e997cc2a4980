package rotation

import (
	"bytes"
	"cmp"
	"reflect"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/pki"
)

func newCA(t *testing.T) Key {
	key, err := pki.NewKey(config.ECDSAP256)
	if err != nil {
		t.Fatal(err)
	}
	ca, err := pki.NewAuthority("kubernetes", key, time.Now(), time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	return Key{Public: pki.EncodeCerts(ca.Cert()), Private: []byte("private")}
}

func TestBundleHasTheSignerFirstAndKeepsOthers(t *testing.T) {
	old, next, other := newCA(t), newCA(t), newCA(t)
	forth, back := Pair{Old: old, New: next}, Pair{Old: next, New: old}
	of := func(keys ...Key) (bundle []byte) {
		for _, key := range keys {
			bundle = append(bundle, key.Public...)
		}
		return bundle
	}
	for name, c := range map[string]struct{ got, want []byte }{
		"trust":                     {forth.Bundle(Trust, of(old, other)), of(old, next, other)},
		"trust again":               {forth.Bundle(Trust, of(old, next)), of(old, next)},
		"switch":                    {forth.Bundle(Switch, of(old, next, other)), of(next, old, other)},
		"drop":                      {forth.Bundle(Drop, of(next, old, other)), of(next, other)},
		"back from a switch":        {back.Bundle(Trust, of(next, old)), of(next, old)},
		"back with no switch":       {back.Bundle(Trust, of(old, next)), of(old, next)},
		"back with no trust either": {back.Bundle(Trust, of(old)), of(old, next)},
	} {
		if !bytes.Equal(c.got, c.want) {
			t.Errorf("%s gives another bundle", name)
		}
	}
}

func TestAWorkerGetsNoSecret(t *testing.T) {
	key := encryption.NewKey()
	whole := Rotation{Pairs: map[Subject]Pair{CA: {newCA(t), newCA(t)}, Encryption: {New: Key{Provider: &key}}}}
	if sent := string((Progress{Rotation: whole.WithoutSecrets()}).Encode()); strings.Contains(sent, `"private"`) || strings.Contains(sent, `"provider"`) || !strings.Contains(sent, `"public"`) {
		t.Errorf("a worker gets %s", sent)
	}
}

func TestEachStageOfEncryptionReadsWhatTheOneBeforeWrote(t *testing.T) {
	const theirs = `{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [
  {resources: [configmaps, secrets], providers: [{aescbc: {keys: [{name: a, secret: YQ==}, {name: b, secret: Yg==}]}}]}]}`
	for _, start := range []string{"", theirs} {
		for _, next := range []encryption.Provider{encryption.NewKey(), encryption.Identity()} {
			content := []byte(start)
			for _, stage := range []Stage{Trust, Switch, Drop} {
				settings, err := encryption.Parse(content)
				changed := settings.With(Pair{New: Key{Provider: &next}}.Providers(stage, settings.Providers())...)
				if err := cmp.Or(err, encryption.CheckChange(content, changed, true)); err != nil {
					t.Errorf("stage %d from %q: %v", stage, start, err)
				}
				content = changed
			}
			if end, _ := encryption.Parse(content); !reflect.DeepEqual(end.Providers()[0], next) || end.Encrypts() == (next.Identity != nil) || end.Keyless() && start != "" {
				t.Errorf("it ends with:\n%s", content)
			}
		}
	}
}
