package pull

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
)

// tryTimeout covers the runtime's five tries at a registry whose packets are dropped.
const tryTimeout = 4 * time.Minute

// Outcome is what became of a pull.
type Outcome string

// The outcomes. With Absent and Denied, a registry has answered.
const (
	Pulled Outcome = "pulled"
	Absent Outcome = "absent"
	Denied Outcome = "denied"
	Failed Outcome = "failed"
	// Imported means that nothing was tried: the host has the image from an archive, and a pull could replace it.
	Imported Outcome = "imported"
)

// Trial is the result of Try.
type Trial struct {
	Outcome Outcome
	// Says is the runtime's error.
	Says string
}

// CRI has no codes for these, so they go by the words of containerd and CRI-O.
var (
	denied = regexp.MustCompile(`(?i)401 Unauthorized|403 Forbidden|access denied|authorization failed|unauthorized:|denied:`)
	absent = regexp.MustCompile(`(?i): not found|404 Not Found|manifest unknown|name unknown`)
	// urlQuery may be a signature that lets anybody download.
	urlQuery = regexp.MustCompile(`(://[^\s"?]+)\?[^\s"]*`)
)

// Try pulls an image in a way that moves no tag. One that the host has is asked for by its digest, which downloads no layer.
// Borrow any other first.
func Try(ctx context.Context, runtime Runtime, image string) Trial {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	held, err := runtime.Image(ctx, image)
	if err != nil {
		return Trial{Failed, err.Error()}
	}
	if held != nil && !strings.Contains(image, "@") {
		image = digestOf(image, held.Digests)
	}
	if image == "" {
		return Trial{Outcome: Imported}
	}
	err = runtime.Pull(ctx, image)
	if err == nil {
		return Trial{Outcome: Pulled}
	}
	says := urlQuery.ReplaceAllString(err.Error(), "$1")
	switch {
	case denied.MatchString(says):
		return Trial{Denied, says}
	case absent.MatchString(says):
		return Trial{Absent, says}
	}
	return Trial{Failed, says}
}

func digestOf(image string, digests []string) string {
	for _, digest := range digests {
		if SameRepository(image, digest) {
			return digest
		}
	}
	return ""
}

// SameRepository compares two images' names without their tags and digests.
func SameRepository(one, other string) bool {
	a, errOne := name.ParseReference(one)
	b, errOther := name.ParseReference(other)
	return errOne == nil && errOther == nil && a.Context().Name() == b.Context().Name()
}
