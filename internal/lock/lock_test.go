package lock

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"slipway/internal/kube"
)

func TestASecondRunIsTold(t *testing.T) {
	dir := t.TempDir() + "/state"
	unlock, err := Node(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Node(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "another slipway command") {
		t.Errorf("got %v", err)
	}
	unlock()
	if unlock, err = Node(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	unlock()
}

// leases serves one Lease, from memory.
type leases struct{ stored []byte }

func (s *leases) RoundTrip(r *http.Request) (*http.Response, error) {
	status := http.StatusOK
	switch {
	case r.Method == http.MethodDelete:
		s.stored = nil
	case r.Method != http.MethodGet:
		s.stored, _ = io.ReadAll(r.Body)
	case s.stored == nil:
		status = http.StatusNotFound
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(bytes.NewReader(s.stored)), Request: r}, nil
}

func (s *leases) as(holder string) Lease {
	return Lease{Name: "turn", Holder: holder, Connect: func() (*kube.Client, error) {
		return kube.New(&rest.Config{Host: "http://leases.invalid", Transport: s})
	}}
}

func TestALeaseLastsAsLongAsItsHolderWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &leases{}
		release, err := api.as("cp1").Take(t.Context(), func(other string) { t.Errorf("waiting for %s", other) })
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(3*leaseTerm + time.Second)
		synctest.Wait()
		if err := api.as("cp2").claim(t.Context()); !errors.Is(err, Held{Holder: "cp1"}) {
			t.Errorf("the second got %v", err)
		}
		if release(); api.stored != nil {
			t.Errorf("left %s", api.stored)
		}
	})
}

func TestALeaseThatRanOutStaysWithItsNewHolder(t *testing.T) {
	api := &leases{stored: []byte(`{"spec":{"holderIdentity":"cp1","renewTime":"2020-01-01T00:00:00.000000Z"}}`)}
	if err := errors.Join(api.as("cp2").claim(t.Context()), api.as("cp1").giveUp(t.Context())); err != nil {
		t.Fatal(err)
	}
	if err := api.as("cp1").claim(t.Context()); !errors.Is(err, Held{Holder: "cp2"}) {
		t.Errorf("got %v", err)
	}
}
