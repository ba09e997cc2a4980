package outside

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"testing"
	"time"

	"slipway/internal/wait"
)

// Fault answers a request in a site's place. The site's own answer comes from usual.
type Fault func(answer http.ResponseWriter, r *http.Request, usual http.Handler)

// Always is the count of a fault that lasts until the test ends.
const Always = -1

type injected struct {
	pattern *regexp.Regexp
	fault   Fault
	// left is how many more requests it strikes.
	left   int
	struck bool
}

// Inject has a fault strike the next count requests that match a pattern, and fails the test if none does.
// A request is its site and its path, such as "docker.io/v2/library/haproxy/manifests/3.2-alpine".
func (w *World) Inject(t testing.TB, pattern string, count int, fault Fault) {
	added := &injected{pattern: regexp.MustCompile(pattern), fault: fault, left: count}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faults = append(w.faults, added)
	t.Cleanup(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		added.left = 0
		if !added.struck {
			t.Errorf("no request matched %s", pattern)
		}
	})
}

// TakeRequests returns the requests since the last call, in the form that Inject matches.
func (w *World) TakeRequests() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.requests
	w.requests = nil
	return taken
}

func (w *World) withFaults(site string, usual http.Handler) http.Handler {
	return http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		if fault := w.record(site + r.URL.Path); fault != nil {
			fault(answer, r, usual)
			return
		}
		usual.ServeHTTP(answer, r)
	})
}

// record notes a request, and returns the fault that strikes it, if any.
func (w *World) record(request string) Fault {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests = append(w.requests, request)
	for _, each := range w.faults {
		if each.left != 0 && each.pattern.MatchString(request) {
			each.left--
			each.struck = true
			return each.fault
		}
	}
	return nil
}

// Status answers with an error, such as 503.
func Status(code int) Fault {
	return func(answer http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(answer, http.StatusText(code), code)
	}
}

// RateLimit answers 429, and asks the client to wait.
func RateLimit(pause time.Duration) Fault {
	return func(answer http.ResponseWriter, _ *http.Request, _ http.Handler) {
		answer.Header().Set("Retry-After", strconv.Itoa(int(pause.Seconds())))
		http.Error(answer, `{"errors": [{"code": "TOOMANYREQUESTS", "message": "the rate limit is reached"}]}`, http.StatusTooManyRequests)
	}
}

// CutOff sends half of the answer, and then breaks it off.
func CutOff() Fault {
	return func(answer http.ResponseWriter, r *http.Request, usual http.Handler) {
		sendHalf(answer, r, usual)
		panic(http.ErrAbortHandler)
	}
}

// Slow sends half of the answer, and the rest after a pause.
func Slow(pause time.Duration) Fault {
	return func(answer http.ResponseWriter, r *http.Request, usual http.Handler) {
		rest := sendHalf(answer, r, usual)
		if wait.Sleep(r.Context(), pause) == nil {
			_, _ = answer.Write(rest)
		}
	}
}

func sendHalf(answer http.ResponseWriter, r *http.Request, usual http.Handler) (rest []byte) {
	whole := httptest.NewRecorder()
	usual.ServeHTTP(whole, r)
	for key, values := range whole.Header() {
		answer.Header()[key] = values
	}
	answer.WriteHeader(whole.Code)
	_, _ = answer.Write(whole.Body.Next(whole.Body.Len() / 2))
	_ = http.NewResponseController(answer).Flush()
	return whole.Body.Bytes()
}
