// Package redact keeps secrets out of reports and diffs. It does no I/O.
package redact

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
)

// Hidden stands where a secret was.
const Hidden = "[hidden]"

// secretName matches the name of a flag, field or variable whose value may be a secret.
const secretName = `[\w.-]*(?i:token|secret|passw(?:or)?d|credential|api[_-]?key|access[_-]?key|private[_-]?key|certificate[_-]?key|key[_-]data|authorization)[\w.-]*`

// shapes are the secrets that can be told by their looks. The group, or else the whole match, is hidden.
func shapes() []*regexp.Regexp {
	return []*regexp.Regexp{
		// A key that a log cut short has no end line.
		regexp.MustCompile(`(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?:.*?-----END [A-Z0-9 ]*PRIVATE KEY-----|[\w+/=\s\\]*)`),
		regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/=]+`),                 // PEM in base64, as kubeconfigs hold it
		regexp.MustCompile(`(?m)^(?:[A-Za-z0-9+/]{64}|[A-Za-z0-9+/]{70})$`), // a line of a key whose start is gone
		regexp.MustCompile(`\b[a-z0-9]{6}\.([a-z0-9]{16})\b`),               // a bootstrap token; its ID is public
		regexp.MustCompile(`eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`),               // a JWT
		regexp.MustCompile(`(?i)\b(?:bearer|basic) +([\w.~+/=-]{12,})`),
		regexp.MustCompile(`://([^/\s"]+)@`),
		regexp.MustCompile(`certificate-key +([0-9a-fA-F]{64})`),
		regexp.MustCompile(`AGE-SECRET-KEY-\w+`),
	}
}

var namedValue = regexp.MustCompile(`(` + secretName + `)(\\?"?(?:=|: ?)\\?["']?)([^\s"'\\&]+)`)

// harmless reports a value that a setting about secrets often has, and that is none: a path, a switch, a number.
var harmless = regexp.MustCompile(`^(?:/.*|[A-Za-z]:(?:[/\\].*)?|true|false|null|\[hidden\].*|[\d.hms]{1,8}|[\[{]}?]?|(?:(?:Node|RBAC|Webhook|ABAC|AlwaysAllow),?)+)[,;]?$`)

// Redactor hides secrets by their looks, by the name that they go under, and by having met them before. It is safe for concurrent use.
type Redactor struct {
	shapes []*regexp.Regexp
	mu     sync.Mutex
	met    []string
}

// New returns a Redactor that has met nothing yet.
func New() *Redactor { return &Redactor{shapes: shapes()} }

// Meet has a value hidden wherever it turns up. A short one would hide ordinary words.
func (r *Redactor) Meet(value string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// YAML and logs fold a value at its spaces and escape its quotes, so its pieces count too.
	pieces := strings.FieldsFunc(value, func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(`"'\`, c) })
	for _, text := range append(pieces, value) {
		if len(text) >= 6 && !harmless.MatchString(text) && !slices.Contains(r.met, text) {
			r.met = append(r.met, text)
		}
	}
	slices.SortFunc(r.met, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
}

// ScrubKnown hides the secrets that it has met or can tell by their looks. It suits a sentence, in which no name marks one.
func (r *Redactor) ScrubKnown(text string) string {
	for _, shape := range r.shapes {
		text = shape.ReplaceAllStringFunc(text, func(match string) string {
			groups := shape.FindStringSubmatchIndex(match)
			if len(groups) < 4 {
				return Hidden
			}
			return match[:groups[2]] + Hidden + match[groups[3]:]
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, value := range r.met {
		text = strings.ReplaceAll(text, value, Hidden)
	}
	return text
}

// Scrub also hides the values that go under the name of a secret.
func (r *Redactor) Scrub(text string) string {
	return namedValue.ReplaceAllStringFunc(r.ScrubKnown(text), func(match string) string {
		if parts := namedValue.FindStringSubmatch(match); !harmless.MatchString(parts[3]) {
			return parts[1] + parts[2] + Hidden
		}
		return match
	})
}

var (
	harmlessVariable = regexp.MustCompile(`^(?i:(?:https?|no)_proxy|GO[A-Z]+|TZ|PATH)$`)
	aboutSecrets     = regexp.MustCompile(`^--?` + secretName + `$`)
	// aboutNoSecret keeps a wrong mode or path readable in the error that it causes.
	aboutNoSecret = regexp.MustCompile(`-(?:mode|file|(?:kube)?config|dir|paths|ttl|expiration|version|syncs)$`)
)

func secretFlag(name string) bool {
	return aboutSecrets.MatchString(name) && !aboutNoSecret.MatchString(name)
}

// Strip hides what a pod may hold under any name: its variables, its probes' headers and others' annotations.
func (r *Redactor) Strip(pod *corev1.Pod) {
	hide := func(value *string) {
		if *value != "" {
			r.Meet(*value)
			*value = Hidden
		}
	}
	for key := range pod.Annotations {
		if !strings.HasPrefix(key, "kubeadm.kubernetes.io/") {
			pod.Annotations[key] = Hidden
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for _, c := range containers {
			for i := range c.Env {
				if !harmlessVariable.MatchString(c.Env[i].Name) {
					hide(&c.Env[i].Value)
				}
			}
			for _, words := range [][]string{c.Command, c.Args} {
				for i, word := range words {
					name, value, joined := strings.Cut(word, "=")
					switch {
					case joined && secretFlag(name) && !harmless.MatchString(value):
						hide(&value)
						words[i] = name + "=" + value
					case i > 0 && secretFlag(words[i-1]) && !strings.HasPrefix(word, "-") && !harmless.MatchString(word):
						hide(&words[i])
					}
				}
			}
			for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
				if probe != nil && probe.HTTPGet != nil {
					for i := range probe.HTTPGet.HTTPHeaders {
						hide(&probe.HTTPGet.HTTPHeaders[i].Value)
					}
				}
			}
		}
	}
}

// StripKubeletConfig hides the headers with which a kubelet fetches static pods.
func (r *Redactor) StripKubeletConfig(settings config.Document) {
	if headers, set := settings["staticPodURLHeader"].(map[string]any); set {
		for header := range headers {
			for _, value := range settings.Strings("staticPodURLHeader", header) {
				r.Meet(value)
			}
		}
		settings["staticPodURLHeader"] = Hidden
	}
}

// StripKubeletFlag returns the flag without a value that may be a secret.
func (r *Redactor) StripKubeletFlag(flag config.Arg) config.Arg {
	if flag.Name == "manifest-url-header" || secretFlag("--"+flag.Name) && !harmless.MatchString(flag.Value) {
		r.Meet(flag.Value[strings.LastIndex(flag.Value, ":")+1:])
		flag.Value = Hidden
	}
	return flag
}
