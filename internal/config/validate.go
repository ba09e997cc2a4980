package config

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/internal/finding"
	"slipway/internal/release"
)

// This file holds the checks of single values that several documents share.

const dnsNameRule = "use lower-case letters, digits, dashes and dots, with a letter or digit at each end"

func isDNSName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func isIP(text string) bool {
	addr, err := netip.ParseAddr(text)
	return err == nil && addr.Zone() == ""
}

var dottedNumbers = regexp.MustCompile(`^\d+(\.\d+){3}$`)

// isHost refuses a mistyped IPv4 address, which would otherwise pass as a name.
func isHost(text string) bool {
	return isIP(text) || isDNSName(text) && !dottedNumbers.MatchString(text)
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// oneOf passes an empty value, which means the default.
func oneOf[T ~string](r report, path string, value T, allowed ...T) {
	if value == "" || slices.Contains(allowed, value) {
		return
	}
	names := make([]string, len(allowed))
	for i, name := range allowed {
		names[i] = string(name)
	}
	remedy := "use one of " + strings.Join(names, ", ")
	if near := finding.Closest(string(value), names); near != "" {
		remedy = fmt.Sprintf("did you mean %q? The choices are %s", near, strings.Join(names, ", "))
	}
	r.fail(path, is(string(value), "which is not one of its choices"), remedy)
}

var absolutePath = regexp.MustCompile(`^([A-Za-z]:)?[/\\]`)

// absolute passes an empty value, and Windows paths on any machine.
func (r report) absolute(path, value string) {
	if value != "" && !absolutePath.MatchString(value) {
		r.fail(path, is(value, "which is not an absolute path"), "write the whole path from /; ~ and variables are not expanded")
	}
}

func (r report) pullPolicy(path string, policy corev1.PullPolicy) {
	oneOf(r, path, policy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
}

func (r report) versionOrLabel(path, version string) bool {
	if _, err := release.Normalize(version); err == nil || version == "" || release.IsLabel(version) {
		return true
	}
	r.fail(path, is(version, "which is not a version"), "write all three numbers, as in "+release.Reference)
	return false
}

// hostPort checks host[:port].
func (r report) hostPort(path, value string, needsPort bool) {
	host, port := SplitEndpoint(value)
	scheme, rest, isURL := strings.Cut(value, "://")
	switch {
	case isURL:
		rest, _, _ = strings.Cut(rest, "/")
		r.fail(path, is(value, "but must be host:port and not a URL"), fmt.Sprintf("drop %s, and write %s", quote(scheme+"://"), quote(rest)))
	case !isHost(host):
		r.fail(path, is(value, "whose host is neither an IP address nor a DNS name"),
			"write host:port with a lower-case name; an IPv6 address goes in brackets only with a port, as in [2001:db8::1]:6443")
	case port == "" && needsPort:
		r.fail(path, is(value, "which has no port"), fmt.Sprintf("add the API server's port, usually :%d", DefaultBindPort))
	case port != "" && !isPort(port):
		r.fail(path, is(value, "whose port is not a number from 1 to 65535"), fmt.Sprintf("write host:port, as in api.example.com:%d", DefaultBindPort))
	}
}

func (r report) timeouts(t Timeouts) {
	for _, timeout := range []struct {
		key   string
		value *metav1.Duration
	}{
		{"controlPlaneComponentHealthCheck", t.ControlPlaneComponentHealthCheck}, {"kubeletHealthCheck", t.KubeletHealthCheck},
		{"kubernetesAPICall", t.KubernetesAPICall}, {"etcdAPICall", t.EtcdAPICall}, {"tlsBootstrap", t.TLSBootstrap},
		{"discovery", t.Discovery}, {"upgradeManifests", t.UpgradeManifests},
	} {
		path, value := field("timeouts", timeout.key), timeout.value.Duration
		const remedy = "give it a length such as 4m, or remove it"
		if value < 0 {
			r.fail(path, is(value.String(), "which is negative"), remedy)
		} else if value == 0 {
			r.warn(path, "is zero, which does not mean that there is no limit", remedy)
		}
	}
}

// args checks the form of extra arguments. Values are never shown, since some flags carry secrets.
func (r report) args(path string, args []Arg) {
	for i, arg := range args {
		bare := strings.TrimLeft(arg.Name, "-\u2013\u2014")
		end := strings.IndexAny(bare, "=: \t\n")
		switch {
		case bare == "":
			r.fail(item(path, i), "has no name", "give the flag's name without its dashes")
		case end >= 0:
			r.fail(item(path, i), fmt.Sprintf("has more than the flag's name: %s goes on", quote(bare[:end+1])),
				"put the name alone in name, and the rest in value")
		case bare != arg.Name:
			r.fail(item(path, clipped(arg.Name)), "starts with dashes, and two more are added, so the component would not know the flag",
				"write the name as "+quote(bare))
		}
	}
}

func (r report) balancerImage(path, image string) {
	if image != "" && !IsImageName(image) {
		r.fail(path, is(image, "which is not an image's name"), "write one such as "+DefaultBalancerImage)
	}
}
