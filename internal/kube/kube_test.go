package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway/internal/plan"
)

func serving(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func refuse(w http.ResponseWriter, code int, reason metav1.StatusReason) {
	w.WriteHeader(code)
	_, _ = io.WriteString(w, `{"kind":"Status","message":"the server's words","reason":"`+string(reason)+`"}`)
}

func TestApplySendsOnlyOurFieldsToTheVersionThatWasRead(t *testing.T) {
	const stored = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a","namespace":"kube-system","resourceVersion":"7"},"data":{"ours":"1","theirs":"x"}}`
	var writes []string
	client := serving(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			body, _ := io.ReadAll(r.Body)
			writes = append(writes, r.Method+" "+r.URL.Path+" "+string(body))
		}
		_, _ = io.WriteString(w, stored)
	})
	runner := &plan.Runner{Store: Store{Connect: func() (*Client, error) { return client, nil }, Timeout: time.Minute}}
	for _, value := range []string{"1", "2"} {
		err := runner.Run(t.Context(), []plan.Step{{Name: "a", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return Apply(ctx, v, &corev1.ConfigMap{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
				ObjectMeta: metav1.ObjectMeta{Name: "a", Namespace: "kube-system"}, Data: map[string]string{"ours": value},
			})
		}}})
		if err != nil {
			t.Fatal(err)
		}
	}
	want := `PATCH /api/v1/namespaces/kube-system/configmaps/a {"data":{"ours":"2"},"metadata":{"resourceVersion":"7"}}`
	if len(writes) != 1 || writes[0] != want {
		t.Errorf("wrote %q, want only %q", writes, want)
	}
}

func TestSaveOutlastsAStartingServerAndReportsALostRace(t *testing.T) {
	answers := []metav1.StatusReason{metav1.StatusReasonForbidden, metav1.StatusReasonNotFound, metav1.StatusReasonAlreadyExists}
	client := serving(t, func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusConflict, answers[0])
		answers = answers[1:]
	})
	store := Store{Connect: func() (*Client, error) { return client, nil }, Timeout: time.Minute}
	if err := store.Save(t.Context(), string(Secrets.System().Named("a")), nil, []byte("{}")); !errors.Is(err, plan.ErrStale) {
		t.Errorf("got %v", err)
	}
}

func TestRetryEndsWithTheLastRealError(t *testing.T) {
	calls := 0
	err := Retry(t.Context(), 300*time.Millisecond, func(ctx context.Context) error {
		if calls++; calls == 1 {
			return apierrors.NewServiceUnavailable("the server's words")
		}
		<-ctx.Done()
		return ctx.Err()
	})
	if err == nil || !strings.Contains(err.Error(), "the server's words") {
		t.Errorf("got %v", err)
	}
}

func TestListFollowsPages(t *testing.T) {
	client := serving(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("continue") == "" {
			_, _ = io.WriteString(w, `{"metadata":{"continue":"next"},"items":[{"metadata":{"name":"`+r.URL.Query().Get("labelSelector")+`"}}]}`)
			return
		}
		_, _ = io.WriteString(w, `{"items":[{"metadata":{"name":"second"}}]}`)
	})
	nodes, err := List[corev1.Node](t.Context(), client, Nodes.Labelled("a=b&c"))
	if err != nil || len(nodes) != 2 || nodes[0].Name != "a=b&c" || nodes[1].Name != "second" {
		t.Errorf("got %v, %v", nodes, err)
	}
}

func TestADeleteHitsOnlyTheVersionThatWasRead(t *testing.T) {
	var options metav1.DeleteOptions
	client := serving(t, func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewDecoder(r.Body).Decode(&options)
		refuse(w, http.StatusConflict, metav1.StatusReasonConflict)
	})
	err := client.Store(time.Minute).Save(t.Context(), string(Secrets.System().Named("a")), []byte(`{"metadata":{"resourceVersion":"7"}}`), nil)
	if !errors.Is(err, plan.ErrStale) || options.Preconditions == nil || *options.Preconditions.ResourceVersion != "7" {
		t.Errorf("got %v for %+v", err, options)
	}
}
