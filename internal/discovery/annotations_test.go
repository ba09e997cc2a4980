package discovery

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/pki"
)

func TestAnnotationsAreReadByWhoeverMay(t *testing.T) {
	const anonymous, holder = "", "Bearer " + testToken
	for name, test := range map[string]struct {
		status map[string]int
		want   string
		fails  bool
	}{
		"kubeadm's roles":  {status: map[string]int{anonymous: http.StatusOK, holder: http.StatusForbidden}, want: "b"},
		"anonymous is off": {status: map[string]int{anonymous: http.StatusUnauthorized, holder: http.StatusOK}, want: "b"},
		"shown to neither": {status: map[string]int{anonymous: http.StatusUnauthorized, holder: http.StatusForbidden}},
		"a failing server": {status: map[string]int{anonymous: http.StatusInternalServerError}, fails: true},
	} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(test.status[r.Header.Get("Authorization")])
			_, _ = w.Write([]byte(`{"metadata":{"annotations":{"a":"b"}}}`))
		}))
		options := Options{}
		if test.fails {
			options.Timeout = 200 * time.Millisecond
		}
		ca := pki.EncodeCerts(server.Certificate())
		found := withToken(&clientcmdapi.Cluster{Server: announced, CertificateAuthorityData: ca}, testToken)
		annotations, err := Annotations(t.Context(), found, server.URL, options)
		server.Close()
		if annotations["a"] != test.want || (err != nil) != test.fails {
			t.Errorf("%s: got %v, %v", name, annotations, err)
		}
	}
}
