// Package leaks finds known secrets in a program's output, as they are or inside base64.
package leaks

import (
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Secrets is safe for concurrent use.
type Secrets struct {
	mu sync.Mutex
	// labels maps each spelling of a secret to what it is.
	labels map[string]string
}

// Add marks a secret. It must be too long to appear by chance.
func (s *Secrets) Add(label, secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.labels == nil {
		s.labels = map[string]string{}
	}
	s.labels[secret] = label
	// base64 works on three bytes at a time, so what it makes of a secret depends on where that starts.
	for skipped := range 3 {
		rest := secret[skipped:]
		whole := rest[:len(rest)-len(rest)%3]
		s.labels[base64.StdEncoding.EncodeToString([]byte(whole))] = label
	}
}

var (
	privateKey    = regexp.MustCompile(`PRIVATE KEY-----\n([A-Za-z0-9+/=\n]+)-----END`)
	embeddedKey   = regexp.MustCompile(`client-key-data: (\S+)`)
	encryptionKey = regexp.MustCompile(`\bsecret"?: "?([A-Za-z0-9+/=]{20,})`)
	signedToken   = regexp.MustCompile(`eyJ[\w-]+\.[\w-]+\.([\w-]{40})`)
)

// AddFrom marks the private keys, encryption keys and service accounts' tokens in some files' text, and counts them.
func (s *Secrets) AddFrom(place, text string) int {
	count := 0
	for _, match := range privateKey.FindAllStringSubmatch(text, -1) {
		s.Add("a private key of "+place, privateLine(strings.Fields(match[1])))
		count++
	}
	for _, match := range embeddedKey.FindAllStringSubmatch(text, -1) {
		if decoded, err := base64.StdEncoding.DecodeString(match[1]); err == nil {
			count += s.AddFrom("a kubeconfig of "+place, string(decoded))
		}
	}
	for _, match := range encryptionKey.FindAllStringSubmatch(text, -1) {
		s.Add("an encryption key of "+place, match[1])
		count++
	}
	for _, match := range signedToken.FindAllStringSubmatch(text, -1) {
		s.Add("a service account's token of "+place, match[1])
		count++
	}
	return count
}

// privateLine picks a line of PEM that no certificate has. An elliptic key begins with its private part,
// and the longer kinds begin with their public one.
func privateLine(lines []string) string {
	if len(lines) <= 4 {
		return lines[0]
	}
	return lines[len(lines)/2]
}

// In says which secrets the text holds.
func (s *Secrets) In(text string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[string]bool{}
	for spelling, label := range s.labels {
		if strings.Contains(text, spelling) {
			found[label] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}
