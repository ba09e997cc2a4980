package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"strings"
)

// Pin is a CA's value for --discovery-token-ca-cert-hash: the hash of its public key.
func Pin(ca *x509.Certificate) string {
	sum := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// Pins gives the pin of each CA in a bundle.
func Pins(bundle []*x509.Certificate) []string {
	var pins []string
	for _, ca := range bundle {
		if pin := Pin(ca); !slices.Contains(pins, pin) {
			pins = append(pins, pin)
		}
	}
	return pins
}

// Pinned reports whether any CA in a bundle has one of the pins.
func Pinned(bundle []*x509.Certificate, pins []string) bool {
	have := Pins(bundle)
	return slices.ContainsFunc(pins, func(pin string) bool { return slices.Contains(have, strings.ToLower(pin)) })
}
