package cis

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

func TestTheRunningKubeletIsJudged(t *testing.T) {
	dir := t.TempDir()
	const closed = "authentication: {anonymous: {enabled: false}, x509: {clientCAFile: /ca.crt}}\nauthorization: {mode: Webhook}\nrotateCertificates: true\n"
	if err := errors.Join(
		os.WriteFile(dir+"/config.yaml", []byte(closed), 0o600),
		os.MkdirAll(dir+"/d/more", 0o700),
		os.WriteFile(dir+"/d/more/open.conf", []byte("authentication: {anonymous: {enabled: true}}"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		flags         string
		answer        int
		failed, names string
	}{
		{"--config=DIR/config.yaml", 401, "", ""},
		{"--config DIR/config.yaml --anonymous-auth=False", 401, "", ""},
		{"--config=DIR/config.yaml --anonymous-auth=true --authorization-mode=AlwaysAllow", 200, "4.2.1 4.2.2", "--anonymous-auth is true"},
		{"--anonymous_auth --config=DIR/config.yaml", 403, "4.2.1", "/etc/default/kubelet"},
		{"--config=DIR/config.yaml --config-dir=DIR/d", 403, "4.2.1", "open.conf"},
		{"--config=DIR/config.yaml", 200, "4.2.1 4.2.2", "restart the kubelet"},
		{"", 200, "4.2.1 4.2.2 4.2.3 4.2.10", "authentication.anonymous.enabled is true"},
		{"--config=DIR/gone.yaml", 401, "4.2.1 4.2.2 4.2.3 4.2.6 4.2.10", "cannot be told"},
	} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(c.answer) }))
		port := server.URL[strings.LastIndex(server.URL, ":")+1:]
		kubelet, err := readKubelet(strings.Fields(strings.ReplaceAll(c.flags, "DIR", dir) + " --port=" + port))
		var all checks
		all.kubeletSettings(t.Context(), kubelet, err)
		server.Close()
		var failed, said []string
		for _, check := range all {
			if !check.Passed {
				failed, said = append(failed, check.Number), append(said, check.Found, check.Remedy)
			}
		}
		if strings.Join(failed, " ") != c.failed || !strings.Contains(strings.Join(said, "\n"), c.names) {
			t.Errorf("%q: %v fail: %q", c.flags, failed, said)
		}
	}
}
