package backup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/layout"
)

const apiServerWithFiles = `
kind: Pod
metadata: {name: kube-apiserver}
spec:
  containers:
  - name: kube-apiserver
    command:
    - kube-apiserver
    - --encryption-provider-config=/inside/keys.yaml
    - --admission-control-config-file
    - /inside/admission.yaml
    - --tls-sni-cert-key=/inside/sni.crt,/inside/deeper/sni.key:example.test
    - --token-auth-file=/inside/huge.csv
    - --audit-log-path=/audit.log
    - --oidc-ca-file=/unmounted/ca.crt
    volumeMounts:
    - {name: deeper, mountPath: /inside/deeper}
    - {name: settings, mountPath: /inside}
    - {name: log, mountPath: /audit.log}
    - {name: zone, mountPath: /etc/localtime}
  volumes:
  - {name: settings, hostPath: {path: /srv/settings}}
  - {name: deeper, hostPath: {path: /srv/other}}
  - {name: log, hostPath: {path: /srv/audit.log}}
  - {name: zone, hostPath: {path: /etc/localtime}}
`

func TestCollectFollowsWhatFlagsName(t *testing.T) {
	wanted := map[string]string{
		"/etc/kubernetes/manifests/kube-apiserver.yaml": apiServerWithFiles,
		"/etc/kubernetes/manifests/haproxy.yaml": `{kind: Pod, metadata: {name: haproxy}, spec: {volumes: [{name: c, hostPath: {path: /etc/haproxy.cfg}}],
			containers: [{name: main, volumeMounts: [{name: c, mountPath: /usr/local/etc/haproxy.cfg}]}]}}`,
		"/etc/haproxy.cfg":                   "global",
		"/etc/kubernetes/kubelet.conf":       "users: [{user: {client-key: /var/lib/kubelet/pki/current.pem}}]",
		"/var/lib/kubelet/pki/current.pem":   "pem",
		"/var/lib/kubelet/config.yaml":       "resolvConf: /run/resolv.conf",
		"/var/lib/kubelet/kubeadm-flags.env": `KUBELET_KUBEADM_ARGS="--image-credential-provider-config=/etc/providers.yaml"`,
		"/etc/providers.yaml":                "kind: CredentialProviderConfig",
		"/pki/etcd/ca.key":                   "key",
		"/srv/settings/keys.yaml":            "resources: [{providers: [{kms: {endpoint: 'unix:///run/kms.sock'}}]}]",
		"/srv/settings/admission.yaml":       "plugins: [{path: webhook.yaml}]",
		"/srv/settings/webhook.yaml":         "{key: /inside/webhook.key, again: admission.yaml}",
		"/srv/settings/webhook.key":          "key",
		"/srv/settings/sni.crt":              "cert",
		"/srv/other/sni.key":                 "key",
	}
	root := t.TempDir()
	for _, files := range []map[string]string{wanted, {
		"/etc/kubernetes/manifests/kube-apiserver.yaml.bak": apiServerWithFiles,
		"/etc/kubernetes/manifests/.hidden":                 "",
		"/srv/settings/huge.csv":                            strings.Repeat("x", largestFile+1),
		"/srv/settings/unnamed":                             "",
		"/srv/audit.log":                                    "",
		"/unmounted/ca.crt":                                 "",
		"/etc/localtime":                                    "",
		"/run/resolv.conf":                                  "",
	}} {
		for path, content := range files {
			ok(t, os.MkdirAll(filepath.Dir(root+path), 0o700))
			ok(t, os.WriteFile(root+path, []byte(content), 0o600))
		}
	}
	ok(t, os.Rename(root+"/pki/etcd", root+"/elsewhere"))
	ok(t, os.Symlink("../elsewhere", root+"/pki/etcd"))

	files, findings := Collect(root, layout.Layout{}, "/pki")
	got := map[string]string{}
	for path, file := range files {
		got[path] = string(file.Content)
		if file.Mode != 0o600 || file.FolderMode != 0o700 {
			t.Errorf("%s has mode %v in %v", path, file.Mode, file.FolderMode)
		}
	}
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Error(diff)
	}
	ok(t, findings.Err())
	for _, warning := range []string{"KMS plugin", "huge.csv is left out", "kube-apiserver.yaml.bak is left out"} {
		if !strings.Contains(findings.Error(), warning) {
			t.Errorf("no warning says %q: %v", warning, findings)
		}
	}
}
