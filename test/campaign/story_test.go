//go:build campaign && linux

package campaign

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// story is what happened, for a person to read. Its folder has each command's output, and stays after a failure.
type story struct {
	t     *testing.T
	dir   string
	began time.Time
	lines []string
	// done names the operations that have begun.
	done []string
	// outputs maps the name of each command's log to its text.
	outputs map[string]string
}

func newStory(t *testing.T) *story {
	dir, err := os.MkdirTemp("", fmt.Sprintf("slipway-campaign-%d-", *seed))
	if err != nil {
		t.Fatal(err)
	}
	s := &story{t: t, dir: dir, outputs: map[string]string{}}
	t.Cleanup(s.end)
	return s
}

func (s *story) begin() {
	s.began = time.Now()
	s.tell("seed %d; the logs are in %s", *seed, s.dir)
}

func (s *story) tell(format string, args ...any) {
	line := time.Now().Format(time.TimeOnly) + " " + fmt.Sprintf(format, args...)
	s.lines = append(s.lines, line)
	fmt.Println(line)
}

func (s *story) heading(number int, name string) {
	s.done = append(s.done, name)
	s.tell("== %d. %s", number, name)
}

// fail fails the campaign, and lets it go on.
func (s *story) fail(format string, args ...any) {
	s.tell("FAILED: "+format, args...)
	s.t.Fail()
}

// abort fails the campaign, and ends it.
func (s *story) abort(format string, args ...any) {
	s.fail(format, args...)
	s.t.FailNow()
}

// record keeps a command's output, and returns the name of its log.
func (s *story) record(verb string, result harness.Result) string {
	name := fmt.Sprintf("%03d-%s.log", len(s.outputs)+1, verb)
	s.outputs[name] = result.String()
	s.write(name, result.String())
	return name
}

func (s *story) write(name, text string) {
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600); err != nil {
		s.t.Error(err)
	}
}

const hostLogs = `journalctl -q -o short-precise; tail -v -n 2000 /var/log/pods/*/*/*.log; true`

func (s *story) keepLogsOf(hosts []*harness.Host) {
	for _, h := range hosts {
		text, err := h.Output("sh", "-c", hostLogs)
		if err != nil {
			text = err.Error()
		}
		s.write(h.Name+".log", text)
	}
}

func (s *story) end() {
	summary := fmt.Sprintf("seed %d, %d operations in %s", *seed, len(s.done), time.Since(s.began).Round(time.Second))
	if !s.t.Failed() {
		fmt.Printf("The campaign passed: %s\n", summary)
		_ = os.RemoveAll(s.dir)
		return
	}
	text := strings.Join(s.lines, "\n") + "\n"
	s.write("story.txt", text)
	again := fmt.Sprintf("make campaign SEED=%d MINUTES=%d OPERATIONS=%s FAULTS=%s", *seed, *minutes, *chosenOperations, *chosenFaults)
	fmt.Printf("\n%s\nThe campaign failed: %s\n  logs:  %s\n  again: %s\n", text, summary, s.dir, again)
}
