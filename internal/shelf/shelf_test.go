package shelf

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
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

type forgetful struct{ Folder }

func (forgetful) Get(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader("dat")), nil
}

func TestABadBackupDoesNotStay(t *testing.T) {
	s := Folder(t.TempDir())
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

func TestOnlyAnAbandonedPartIsSweptAway(t *testing.T) {
	s := Folder(t.TempDir())
	const dead, live, foreign = ".slipway-a.tar.gz.AAAAAAAAAA.tmp", ".slipway-b.tar.gz.AAAAAAAAAA.tmp", ".by-hand.AAAAAAAAAA.tmp"
	for name, age := range map[string]time.Duration{dead: time.Hour, live: time.Second, foreign: time.Hour} {
		must(t, os.WriteFile(s.Place(name), nil, 0o600))
		must(t, os.Chtimes(s.Place(name), time.Time{}, time.Now().Add(-age)))
	}
	must(t, s.Put(t.Context(), "slipway-c.tar.gz", writing("data", nil)))
	wantNames(t, s, foreign, live, "slipway-c.tar.gz")
}

type appendOnly struct{ memory }

func (appendOnly) Delete(context.Context, string) error { return errors.New("access denied") }

func TestAProbeTellsWhatAStoreRefuses(t *testing.T) {
	works := Folder(t.TempDir() + "/new")
	must(t, Probe(t.Context(), works))
	wantNames(t, works)

	must(t, os.WriteFile(works.Place("file"), nil, 0o600))
	for name, s := range map[string]Shelf{"below a file": Folder(works.Place("file/below")), "forgetful": forgetful{works}} {
		if err := Probe(t.Context(), s); err == nil || errors.Is(err, ErrCannotDelete) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := Probe(t.Context(), appendOnly{memory{}}); !errors.Is(err, ErrCannotDelete) {
		t.Errorf("got %v", err)
	}
}
