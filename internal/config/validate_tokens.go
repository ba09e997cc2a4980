package config

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	tokenutil "k8s.io/cluster-bootstrap/token/util"
)

// token never shows the value: a token with one mistake is still mostly a secret.
func (r report) token(path, token string) {
	const form = "a token is 6 characters, a dot and 16 more, all lower-case letters or digits; `token generate` prints one"
	id, secret, dotted := strings.Cut(token, ".")
	switch {
	case tokenutil.IsValidBootstrapToken(token):
	case token == "":
		r.fail(path, "is missing", "run `token create --print-join-command` on a control-plane node to get one")
	case !dotted:
		r.fail(path, "is not a bootstrap token: it has no dot", form)
	case len(id) != 6 || len(secret) != 16:
		r.fail(path, fmt.Sprintf("is not a bootstrap token: its parts have %d and %d characters", len(id), len(secret)), form)
	default:
		r.fail(path, "is not a bootstrap token: it has a character that is not allowed", form)
	}
}

func (t *BootstrapToken) authenticates() bool { return slices.Contains(t.Usages, "authentication") }

func (r report) tokens(tokens []BootstrapToken) {
	first := map[string]string{}
	for i, token := range tokens {
		path := item("bootstrapTokens", i)
		if token.Token != "" {
			r.token(path+".token", token.Token)
			id, _, _ := strings.Cut(token.Token, ".")
			if other, repeated := first[id]; repeated {
				r.fail(path+".token", "has the same first part as "+other+", and would replace it", "give each token its own first six characters")
			}
			first[id] = path
		}
		if token.TTL != nil && token.Expires != nil {
			r.fail(path+".expires", "is set together with ttl", "keep one of the two")
		}
		if token.TTL != nil && token.TTL.Duration < 0 {
			r.fail(path+".ttl", is(token.TTL.Duration.String(), "which is negative"), "give it a length such as 24h, or 0s for a token that never expires")
		}
		for j, usage := range token.Usages {
			oneOf(r, item(path+".usages", j), usage, "signing", "authentication")
		}
		if len(token.Groups) > 0 && !token.authenticates() {
			r.fail(path+".groups", "is set on a token that cannot authenticate", "add authentication to usages, or remove the groups")
		}
		for j, group := range token.Groups {
			if tokenutil.ValidateBootstrapGroupName(group) != nil {
				r.fail(item(path+".groups", j), is(group, "which a token cannot be in"), "use a lower-case name that starts with system:bootstrappers:")
			}
		}
	}
}

func isHex32(text string) bool {
	raw, err := hex.DecodeString(text)
	return err == nil && len(raw) == 32
}

func (r report) certificateKey(path, key string) {
	if key != "" && !isHex32(key) {
		r.fail(path, fmt.Sprintf("is not 64 hexadecimal digits (it has %d characters)", len(key)),
			"use the key that `init phase upload-certs --upload-certs` or `certs certificate-key` prints")
	}
}
