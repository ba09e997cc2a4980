package check

import (
	"io/fs"
	"testing"

	"slipway/internal/userfile"
)

func TestFlagFiles(t *testing.T) {
	const admission = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n- name: PodSecurity\n  path: "
	for _, c := range []struct {
		flag, text string
		want       []string
	}{
		{"audit-policy-file", "apiVersion: audit.k8s.io/v1beta1\nkind: Policy\n", []string{"error ComponentFile ... /srv/extra/config.yaml ... audit.k8s.io/v1 "}},
		{"audit-policy-file", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None, verb: []}]", []string{"warning ComponentFile ... rules[0].verb"}},
		{"admission-control-config-file", admission + "pods.yaml", []string{"error ComponentFile ... PodSecurity: /extra/pods.yaml"}},
		{"admission-control-config-file", admission + "missing.yaml", []string{"error ComponentFile ... /srv/extra/missing.yaml"}},
		{"admission-control-config-file", admission + "/srv/extra/pods.yaml", []string{"error ComponentFile ... no volume mounts"}},
		{"token-auth-file", "", []string{"error ComponentFile ... not a plain file"}},
		{"service-account-signing-endpoint", "", nil},
		{"admission-control-config-file", admission + "coming.yaml", nil},
	} {
		cluster := "apiServer:\n  extraArgs: [{name: " + c.flag + ", value: /extra/config.yaml}]\n  extraVolumes: [{name: extra, hostPath: /srv/extra, mountPath: /extra}]"
		read := func(path string) ([]byte, error) {
			if c.text == "" {
				return nil, userfile.ErrNotPlain
			}
			if content, exists := map[string]string{"/srv/extra/config.yaml": c.text, "/srv/extra/pods.yaml": "# none yet"}[path]; exists {
				return []byte(content), nil
			}
			return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
		coming := func(path string) bool { return path == "/srv/extra/coming.yaml" }
		expect(t, FlagFiles(initSpec(t, initFile(cluster, ""), testFacts()), read, coming), c.want...)
	}
}
