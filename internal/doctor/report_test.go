package doctor

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/redact"
)

func unpack(t *testing.T, path string) map[string]string {
	file, err := os.Open(path)
	must(t, err)
	defer func() { _ = file.Close() }()
	if info, _ := file.Stat(); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the report has mode %v", info.Mode())
	}
	zipped, err := gzip.NewReader(file)
	must(t, err)
	files := map[string]string{}
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		content, err := io.ReadAll(archive)
		must(t, err)
		files[strings.TrimPrefix(header.Name, "slipway-report/")] = string(content)
	}
}

func TestReportHoldsNoSecret(t *testing.T) {
	n := controlPlane(t)
	l := n.Spec.Layout
	signer, err := pki.NewKey(config.ECDSAP256)
	must(t, err)
	keyPEM, err := pki.EncodeKey(signer)
	must(t, err)
	key, certificateKey := string(keyPEM), pki.NewCertificateKey()
	keyLine, keyBase64 := strings.Split(key, "\n")[1], base64.StdEncoding.EncodeToString(keyPEM)

	write(t, l.PKIDir()+"/ca.key", key)
	write(t, l.KubeletClientCert(), key)
	write(t, l.Kubeconfig(layout.AdminConf), "users: [{name: a, user: {client-key-data: "+keyBase64+"}}]")
	write(t, l.StateDir()+"/node.json", `"PLANTED-state"`)
	write(t, l.Manifest("mine"), "PLANTED-other-pod")
	write(t, l.Manifest(layout.APIServer), `# PLANTED-comment
{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver, annotations: {note: PLANTED-annotation}}, spec: {containers: [{name: kube-apiserver,
  command: [kube-apiserver, --token-auth-file=/etc/tokens.csv, "--authorization-mode=Node,RBAC", "--oidc-client-secret=PLANTED flag PLANTED", --password, PLANTED-word],
  env: [{name: ANYTHING, value: PLANTED-env}, {name: HTTPS_PROXY, value: "http://me:PLANTED@p@PLANTED@proxy.example:3128"}],
  livenessProbe: {httpGet: {port: 1, httpHeaders: [{name: X, value: PLANTED-header}]}}}]}}`)
	write(t, l.KubeletConfig(), "maxPods: 7 # PLANTED-comment\nstaticPodURLHeader: {X-Key: [PLANTED-url-header]}\n")
	write(t, l.KubeletFlags(), `KUBELET_KUBEADM_ARGS="--node-ip=192.0.2.10 --manifest-url-header=X:PLANTED-kubelet"`)

	logged := []string{
		"env is PLANTED-env", "token abcdef.0123456789abcdef failed", key, "tail of a key:\n" + keyLine, "data " + keyBase64,
		"Authorization: Bearer PLANTED0123456789", "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.PLANTED", "join --certificate-key " + certificateKey,
		`{"password":"PLANTED-json"}`, `err="bad {\"apiKey\": \"PLANTED-quoted\"}"`, "GET /x?access_token=PLANTED-query&a=b", "headers map[X-Key:[PLANTED-url-header]]",
	}
	r := &report{Redactor: redact.New(), files: map[string]string{}}
	r.addFiles(n)
	r.addLog("kubelet", logged, nil)
	path := filepath.Join(t.TempDir(), "report.tar.gz")
	must(t, r.write(path, Result{Version: resultVersion, Findings: finding.List{finding.Errorf("X", "x").Quoting(logged...)}}))

	files := unpack(t, path)
	for name, content := range files {
		for _, secret := range []string{"PLANTED", "0123456789abcdef", keyLine, keyBase64[40:80], certificateKey} {
			if strings.Contains(content, secret) {
				t.Errorf("%s holds %s:\n%s", name, secret, content)
			}
		}
	}
	for name, kept := range map[string][]string{
		"manifests/kube-apiserver.yaml": {"--token-auth-file=/etc/tokens.csv", "--authorization-mode=Node,RBAC", "proxy.example:3128"},
		"kubelet/config.yaml":           {"maxPods: 7"},
		"kubelet/flags.txt":             {"--node-ip=192.0.2.10"},
		"logs/kubelet.log":              {"token abcdef.[hidden] failed"},
	} {
		for _, text := range kept {
			if !strings.Contains(files[name], text) {
				t.Errorf("%s lacks %q:\n%s", name, text, files[name])
			}
		}
	}
	var result Result
	if err := json.Unmarshal([]byte(files["result.json"]), &result); err != nil || result.Version != 1 {
		t.Errorf("result.json: %v, version %d", err, result.Version)
	}
}
