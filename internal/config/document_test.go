package config

import "testing"

func TestAParsedDocumentHasWholeNumbers(t *testing.T) {
	if port, set := ParseDocument([]byte("port: 10251")).Int("port"); !set || port != 10251 {
		t.Errorf("got %d, %v", port, set)
	}
}
