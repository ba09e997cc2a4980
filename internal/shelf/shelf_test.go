package shelf

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

const ours, theirs = "0123456789ab", "ba9876543210"

func writing(text string, failure error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return cmp.Or(err, failure)
	}
}

func TestOnlyTheClustersOwnOldBackupsGo(t *testing.T) {
	s, day := folder(t.TempDir()), func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	kept := []string{"notes.txt", Name(ours, day(1), false) + ".copy", Name(theirs, day(1), true), Name(ours, day(4), true), Name(ours, day(1), false)}
	for _, name := range append([]string{Name(ours, day(2), true), Name(ours, day(3), false)}, kept...) {
		if _, err := Add(t.Context(), s, name, writing("data", nil)); err != nil {
			t.Fatal(err)
		}
	}
	// The newest has the oldest name, as after a clock that was wrong.
	_, err := Thin(t.Context(), s, ours, Name(ours, day(1), false), 2)
	sizes, _ := s.Sizes(t.Context())
	if slices.Sort(kept); err != nil || !slices.Equal(slices.Sorted(maps.Keys(sizes)), kept) {
		t.Errorf("got %v, %v", sizes, err)
	}
	if _, err := Newest(t.Context(), s); err == nil || !strings.Contains(err.Error(), "several clusters") {
		t.Errorf("got %v", err)
	}
}

type forgetful struct{ folder }

func (forgetful) Get(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader("dat")), nil
}

func TestABadBackupDoesNotStay(t *testing.T) {
	s := folder(t.TempDir())
	_, unread := Add(t.Context(), forgetful{s}, "one", writing("data", nil))
	_, unwritten := Add(t.Context(), s, "two", writing("da", errors.New("etcd stopped")))
	if sizes, _ := s.Sizes(t.Context()); unread == nil || unwritten == nil || len(sizes) > 0 {
		t.Errorf("got %v, %v and %v", unread, unwritten, sizes)
	}
}

func TestCredentialsAsPeopleSaveThem(t *testing.T) {
	for text, good := range map[string]bool{
		"[default]\naws_access_key_id = id\naws_secret_access_key = s3cret\n":             true,
		"\ufeff[default]\r\naws_access_key_id=id\r\naws_secret_access_key=\"s3cret\"\r\n": true,
		"AWS_ACCESS_KEY_ID=id\nAWS_SECRET_ACCESS_KEY=s3cret":                              true,
		"id:s3cret":                           false,
		"[other]\naws_access_key_id = s3cret": false,
	} {
		read, err := readCredentials("file", func(string) ([]byte, error) { return []byte(text), nil })
		if (err == nil) != good || err != nil && strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: %v", text, err)
		} else if good {
			if value, _ := read.GetWithContext(nil); value.AccessKeyID != "id" || value.SecretAccessKey != "s3cret" {
				t.Errorf("%q gives other credentials", text)
			}
		}
	}
}

func TestALateBackupIsReported(t *testing.T) {
	now := time.Now()
	history := History{Last: &Good{Time: now.Add(-3 * time.Hour)}, Overdue: now}
	if early, late := history.Findings(now.Add(-time.Minute)), history.Findings(now.Add(time.Minute)); len(early) > 0 || len(late) != 1 || len(History{}.Findings(now)) != 1 {
		t.Errorf("got %v and %v", early, late)
	}
}

func TestASecretIsReadWhole(t *testing.T) {
	for _, secret := range []string{"example#secret42", "a;b", "#first", `ends\`, "a=b:c/+"} {
		text := "[default]\naws_secret_access_key = " + secret + "\naws_access_key_id = id # of the backups\n"
		read, err := readCredentials("file", func(string) ([]byte, error) { return []byte(text), nil })
		if err != nil {
			t.Fatalf("%q: %v", secret, err)
		}
		if value, _ := read.GetWithContext(nil); value.AccessKeyID != "id" || value.SecretAccessKey != secret {
			t.Errorf("%q is read as %q, for %q", secret, value.SecretAccessKey, value.AccessKeyID)
		}
	}
}
