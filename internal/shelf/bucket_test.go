package shelf

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// singleRequests is a transport in memory that takes each object whole, and knows no uploads in parts.
type singleRequests memory

func (s singleRequests) RoundTrip(r *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: r}
	if r.Method != http.MethodPut || r.URL.RawQuery != "" {
		response.StatusCode = http.StatusBadRequest
		return response, nil
	}
	content, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	s[r.URL.Path] = content
	return response, nil
}

// The client picks its way of uploading by the endpoint's name.
func TestGooglesStoreTakesAStreamOfUnknownSize(t *testing.T) {
	stored := singleRequests{}
	options := minio.Options{Secure: true, Region: "auto", MaxRetries: 1, Transport: stored, Creds: credentials.NewStaticV4("id", "key", "")}
	client, err := minio.New("storage.googleapis.com", &options)
	must(t, err)
	b := bucket{client: client, name: "backups", prefix: "prod/"}

	content := strings.Repeat("x", partSize+1)
	must(t, b.Put(t.Context(), "whole", writing(content, nil)))
	if err := b.Put(t.Context(), "cut", writing("da", errors.New("etcd stopped"))); err == nil {
		t.Error("a backup that was cut off counts as written")
	}
	if len(stored) != 1 || string(stored["/prod/whole"]) != content {
		t.Errorf("the store has %d object(s), and %d bytes of the whole one", len(stored), len(stored["/prod/whole"]))
	}
}
