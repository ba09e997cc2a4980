package serverfile

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"slipway/internal/config"
	"slipway/internal/release"
)

func serverOf(t *testing.T, version string, flags ...config.Arg) Server {
	r, err := release.For(release.Keys{ControlPlane: version})
	if err != nil {
		t.Fatal(err)
	}
	flags = append(flags, config.Arg{Name: "service-account-issuer", Value: "https://kubernetes.default.svc.cluster.local"})
	return Server{Release: r, Flags: flags, Read: func(path string) ([]byte, error) {
		content, exists := map[string]string{"/extra/comment.yaml": "# none yet\n", "/extra/empty.yaml": "", "/extra/hook.conf": "kind: Config"}[path]
		if !exists {
			return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
		return []byte(content), nil
	}}
}

func TestVerdictsAreTheServers(t *testing.T) {
	cases, err := txtar.ParseFile("testdata/cases.txtar")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range cases.Files {
		words := strings.Fields(file.Name)
		for i, version := range []string{"v1.31.4", "v1.33.4", "v1.34.3"} {
			passedOver, err := serverOf(t, version).Judge(words[0], "/extra/config.yaml", file.Data)
			got, said := "accept", fmt.Sprint(err, passedOver)
			if err != nil {
				got = "exit"
			} else if passedOver != nil {
				got = "warn"
			}
			if got != words[1+i] || got != "accept" && !strings.Contains(said, strings.Join(words[4:], " ")) || strings.Contains(said, "c2VjcmV0") {
				t.Errorf("%s: %s gives %s: %s", file.Name, version, got, said)
			}
		}
	}
}

func TestFlagsDecideWhatIsRead(t *testing.T) {
	const admission = "{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration, plugins: [{name: %s, path: missing.yaml}]}"
	for _, c := range []struct {
		other      config.Arg
		flag, text string
		exits      bool
	}{
		{config.Arg{Name: "enable-admission-plugins", Value: "NodeRestriction,EventRateLimit"}, "admission-control-config-file", fmt.Sprintf(admission, "EventRateLimit"), true},
		{config.Arg{Name: "disable-admission-plugins", Value: "PodSecurity"}, "admission-control-config-file", fmt.Sprintf(admission, "PodSecurity"), false},
		{config.Arg{Name: "anonymous-auth", Value: "true"}, "authentication-config", "{apiVersion: apiserver.config.k8s.io/v1, kind: AuthenticationConfiguration, anonymous: {}}", true},
	} {
		// A file that starts with a brace would be read as JSON.
		if _, err := serverOf(t, "v1.34.3", c.other).Judge(c.flag, "/extra/config.yaml", []byte("---\n"+c.text)); (err != nil) != c.exits {
			t.Errorf("with --%s: got %v", c.other.Name, err)
		}
	}
}
