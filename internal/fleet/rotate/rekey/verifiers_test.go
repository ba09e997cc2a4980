package rekey

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/rotation"
)

func serve(t *testing.T, handler http.HandlerFunc) *kube.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestSignsOfOutsideVerifiers(t *testing.T) {
	for _, c := range []struct {
		arg     config.Arg
		subject string
		want    string
	}{
		{subject: "system:serviceaccounts"},
		{subject: "system:serviceaccounts", arg: config.Arg{Name: "service-account-issuer", Value: "https://kubernetes.default.svc"}},
		{subject: "system:serviceaccounts", arg: config.Arg{Name: "service-account-issuer", Value: "https://id.example.com"}, want: "id.example.com"},
		{subject: "system:serviceaccounts", arg: config.Arg{Name: "service-account-jwks-uri", Value: "https://example.com/keys"}, want: "jwks-uri"},
		{subject: "system:unauthenticated", want: "ClusterRoleBinding open"},
	} {
		api := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"items": [{"metadata": {"name": "open"}, "roleRef": {"name": "`+discoveryRole+`"}, "subjects": [{"name": "`+c.subject+`"}]}]}`)
		})
		signs, err := OutsideVerifiers(t.Context(), api, []config.Arg{c.arg})
		if got := strings.Join(signs, "\n"); err != nil || !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestVerifiersGetAnHourFromThePublication(t *testing.T) {
	began := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	var (
		now    time.Time
		record []byte
	)
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", now.Format(http.TimeFormat))
		if r.Method == http.MethodPatch {
			record, _ = io.ReadAll(r.Body)
		}
		if record == nil {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write(record)
	})
	for _, c := range []struct {
		id    string
		after time.Duration
		until string
	}{
		{"first", 0, "T13:00:00Z"},
		{"first", 59 * time.Minute, "T13:00:00Z"},
		{"first", time.Hour, ""},
		{"second", 2 * time.Hour, "T15:00:00Z"},
	} {
		now = began.Add(c.after)
		err := Cluster{API: api, Keys: rotation.Rotation{ID: c.id}}.CheckVerifiers(t.Context())
		if (err == nil) != (c.until == "") || err != nil && !strings.Contains(err.Error(), c.until) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
