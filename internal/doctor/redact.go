package doctor

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const hidden = "[hidden]"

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
var harmless = regexp.MustCompile(`^(?:/.*|[A-Za-z]:[/\\].*|true|false|null|\[hidden\].*|[\d.hms]{1,8}|[\[{]}?]?|(?:(?:Node|RBAC|Webhook|ABAC|AlwaysAllow),?)+)[,;]?$`)

// redactor hides secrets by their looks, by the name that they go under, and by having met them before.
type redactor struct {
	shapes []*regexp.Regexp
	met    []string
}

func newRedactor() *redactor { return &redactor{shapes: shapes()} }

// meet has a value hidden wherever it turns up. A short one would hide ordinary words.
func (r *redactor) meet(value string) {
	if len(value) >= 6 && !harmless.MatchString(value) {
		r.met = append(r.met, value)
		slices.SortFunc(r.met, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	}
}

func (r *redactor) scrub(text string) string {
	for _, shape := range r.shapes {
		text = shape.ReplaceAllStringFunc(text, func(match string) string {
			groups := shape.FindStringSubmatchIndex(match)
			if len(groups) < 4 {
				return hidden
			}
			return match[:groups[2]] + hidden + match[groups[3]:]
		})
	}
	for _, value := range r.met {
		text = strings.ReplaceAll(text, value, hidden)
	}
	return namedValue.ReplaceAllStringFunc(text, func(match string) string {
		if parts := namedValue.FindStringSubmatch(match); !harmless.MatchString(parts[3]) {
			return parts[1] + parts[2] + hidden
		}
		return match
	})
}

var (
	harmlessVariable = regexp.MustCompile(`^(?i:(?:https?|no)_proxy|GO[A-Z]+|TZ|PATH)$`)
	secretFlag       = regexp.MustCompile(`^--?` + secretName + `$`)
)

// strip hides what a pod may hold under any name: its variables, its probes' headers and others' annotations.
func (r *redactor) strip(pod *corev1.Pod) {
	hide := func(value *string) {
		if *value != "" {
			r.meet(*value)
			*value = hidden
		}
	}
	for key := range pod.Annotations {
		if !strings.HasPrefix(key, "kubeadm.kubernetes.io/") {
			pod.Annotations[key] = hidden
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
					case joined && secretFlag.MatchString(name) && !harmless.MatchString(value):
						hide(&value)
						words[i] = name + "=" + value
					case i > 0 && secretFlag.MatchString(words[i-1]) && !strings.HasPrefix(word, "-") && !harmless.MatchString(word):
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
