package redact

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
)

func TestScrubHidesSecretsByShapeAndName(t *testing.T) {
	const begin, end = "-----BEGIN EC PRIVATE KEY-----\n", "-----END EC PRIVATE KEY-----"
	for text, want := range map[string]string{
		"a " + begin + "MHcCAQ\n" + end + " b":               "a [hidden] b",
		"cut short: " + begin + "MHcCAQ":                     "cut short: [hidden]",
		"line\n" + strings.Repeat("Ab1+", 16):                "line\n[hidden]",
		"client-key-data: LS0tLS1CRUdJTiBSU0E=":              "client-key-data: [hidden]",
		"join with abcdef.0123456789abcdef now":              "join with abcdef.[hidden] now",
		"got eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.c2ln":       "got [hidden]",
		"sent Bearer 0123456789abcdef":                       "sent Bearer [hidden]",
		"HTTPS_PROXY=http://ada:p@ss@proxy:3128":             "HTTPS_PROXY=http://[hidden]@proxy:3128",
		"--certificate-key " + strings.Repeat("0f", 32):      "--certificate-key [hidden]",
		"AGE-SECRET-KEY-1ABC":                                "[hidden]",
		"+    - --oidc-client-secret=letmein":                "+    - --oidc-client-secret=[hidden]",
		`{"password": "letmein", "user": "ada"}`:             `{"password": "[hidden]", "user": "ada"}`,
		"https://vault.example/v1?api_key=letmein&version=2": "https://vault.example/v1?api_key=[hidden]&version=2",
	} {
		r := New()
		if got := r.Scrub(text); got != want || r.Scrub(got) != got {
			t.Errorf("%q became %q, and then %q; want %q", text, got, r.Scrub(got), want)
		}
	}
}

func TestScrubLeavesOrdinarySettings(t *testing.T) {
	for _, text := range []string{
		"--enable-bootstrap-token-auth=true", "--authorization-mode=Node,RBAC", "--token-auth-file=/etc/tokens.csv",
		"--service-account-max-token-expiration=24h", "--tls-private-key-file=C:\\pki\\a.key", "authorization:\n  mode: Webhook",
		"sha256:" + strings.Repeat("0f", 32), "https://192.0.2.10:6443",
	} {
		if got := New().Scrub(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestWhatIsStrippedStaysHiddenElsewhere(t *testing.T) {
	pod := func(note, variable, joined, apart, header string) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"kubeadm.kubernetes.io/etcd": "kept", "note": note}},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{
				Command:       []string{"etcd", "--name=cp1", "--auth-token=" + joined, "--password", apart},
				Env:           []corev1.EnvVar{{Name: "NO_PROXY", Value: "example.test"}, {Name: "CLOUD", Value: variable}},
				LivenessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{HTTPHeaders: []corev1.HTTPHeader{{Name: "X", Value: header}}}}},
			}}},
		}
	}
	r, stripped := New(), pod("anything", "first-one", "first-one-longer", "third-one", "fourth-one")
	if r.Strip(stripped); !reflect.DeepEqual(stripped, pod(Hidden, Hidden, Hidden, Hidden, Hidden)) {
		t.Errorf("got %v", stripped)
	}
	settings := config.Document{"staticPodURLHeader": map[string]any{"X": []any{"fifth-one"}}}
	r.StripKubeletConfig(settings)
	if flag := r.StripKubeletFlag(config.Arg{Name: "manifest-url-header", Value: "X:sixth-one"}); flag.Value != Hidden || settings["staticPodURLHeader"] != Hidden {
		t.Errorf("got %v and %v", flag, settings)
	}
	got := finding.Errorf("Name", "first-one first-one-longer").Quoting("third-one fourth-one").At("fifth-one").Next("sixth-one at example.test").Rewrite(r.Scrub)
	if want := finding.Errorf("Name", "[hidden] [hidden]").Quoting("[hidden] [hidden]").At(Hidden).Next("[hidden] at example.test"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAValueStaysHiddenWhenYAMLRespellsIt(t *testing.T) {
	r := New()
	r.Meet("first-line\nquoted'secret")
	if got, want := r.Scrub("+  first-line\n+  quoted''secret"), "+  [hidden]\n+  [hidden]''[hidden]"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestAWrongModeOrPathStaysReadable(t *testing.T) {
	r := New()
	r.MeetText("command: [--authorization-mode=Nonesuch, --token-auth-file=tokens.csv, --client-secret=hunter22]")
	if got := r.ScrubKnown("Nonesuch tokens.csv hunter22"); got != "Nonesuch tokens.csv "+Hidden {
		t.Errorf("got %q", got)
	}
}
