package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
)

// tinyTests note that they ran. $TROUBLE picks what goes wrong.
const tinyTests = `package tiny

import (
	"os"
	"testing"
)

func ran(t *testing.T) {
	log, _ := os.OpenFile(os.Getenv("RAN"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	log.WriteString(t.Name()[4:] + " ")
}

func TestMain(m *testing.M) {
	if m.Run() != 0 || os.Getenv("TROUBLE") == "main" {
		os.Exit(1)
	}
}

func TestA(t *testing.T) { ran(t); t.Run("sub", func(*testing.T) {}) }

func TestAB(t *testing.T) {
	ran(t)
	switch os.Getenv("TROUBLE") {
	case "failure":
		t.Fail()
	case "skip":
		t.Skip()
	case "skipped subtest":
		t.Run("sub", func(t *testing.T) { t.Skip() })
	case "death":
		self, _ := os.FindProcess(os.Getpid())
		self.Kill()
		select {}
	}
}

func TestC(t *testing.T) { ran(t) }
`

// tinyModule is a checkout with one commit.
type tinyModule struct {
	t                     *testing.T
	checkout, folder, log string
}

func newTinyModule(t *testing.T) tinyModule {
	m := tinyModule{t: t, checkout: t.TempDir(), folder: t.TempDir(), log: filepath.Join(t.TempDir(), "ran")}
	t.Setenv("RAN", m.log)
	m.write("go.mod", "module tiny\n\ngo 1.24\n")
	m.write("tiny_test.go", tinyTests)
	m.git("init", "--quiet")
	m.commit()
	return m
}

func (m tinyModule) write(name, content string) {
	if err := atomicfile.Write(filepath.Join(m.checkout, name), []byte(content), 0o644); err != nil {
		m.t.Fatal(err)
	}
}

func (m tinyModule) git(args ...string) {
	git := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	git.Dir, git.Env = m.checkout, []string{"GIT_CONFIG_NOSYSTEM=1"}
	if output, err := git.CombinedOutput(); err != nil {
		m.t.Fatalf("%v: %s", err, output)
	}
}

func (m tinyModule) commit() {
	m.git("add", "--all")
	m.git("commit", "--quiet", "--allow-empty", "--message=change")
}

// attempt is a run, and what it should do.
type attempt struct {
	trouble, flags string
	afresh         bool
	runs           string
	fails          bool
}

func (m tinyModule) want(a attempt) (output string) {
	m.t.Helper()
	m.t.Setenv("TROUBLE", a.trouble)
	_ = os.Remove(m.log)
	var out strings.Builder
	args := strings.Fields("-count=1 -v -vet=off " + a.flags + " ./...")
	err := run{checkout: m.checkout, folder: m.folder, afresh: a.afresh, request: parseRequest(args), out: &out}.all()
	ran, _ := os.ReadFile(m.log)
	if strings.TrimSpace(string(ran)) != a.runs || errors.Is(err, errFailed) != a.fails || (err != nil) != a.fails {
		m.t.Fatalf("%+v ran %q, and ended with %v:\n%s", a, ran, err, &out)
	}
	return out.String()
}

func TestOnlyWholePassesAreRemembered(t *testing.T) {
	m := newTinyModule(t)
	m.want(attempt{trouble: "main", runs: "A AB C", fails: true})
	m.want(attempt{flags: "-run TestA$/sub", runs: "A"})
	m.want(attempt{flags: "-skip TestA/sub", runs: "A AB C"})
	m.want(attempt{trouble: "death", runs: "A AB", fails: true})
	output := m.want(attempt{trouble: "failure", runs: "AB C", fails: true})
	if !strings.Contains(output, "passing over TestA in tiny") || !strings.Contains(output, "--- FAIL: TestAB") {
		t.Errorf("it printed:\n%s", output)
	}
	m.want(attempt{trouble: "skip", runs: "AB"})
	m.want(attempt{trouble: "skipped subtest", runs: "AB"})
	m.want(attempt{flags: "-run TestAB -timeout 5m", runs: "AB"})
	m.want(attempt{runs: ""})
	m.want(attempt{afresh: true, flags: "-run TestC", runs: "C"})
	m.want(attempt{runs: "A AB"})
}

func TestAPassCountsInOneStateOnly(t *testing.T) {
	m := newTinyModule(t)
	seen := map[string]string{}
	state := func(flags ...string) string {
		state, err := run{checkout: m.checkout, request: parseRequest(flags)}.state()
		if err != nil {
			t.Fatal(err)
		}
		return state
	}
	wantNew := func(change, state string) {
		if earlier, known := seen[state]; known {
			t.Errorf("%s is taken for %s", change, earlier)
		}
		seen[state] = change
	}
	wantNew("the first commit", state())
	m.want(attempt{runs: "A AB C"})
	wantNew("other tags", state("-tags", "long"))
	m.write("new", "1")
	wantNew("a new file", state())
	m.want(attempt{runs: "A AB C"})
	m.write("new", "2")
	wantNew("a change to a new file", state())
	m.git("clean", "--force")
	m.want(attempt{runs: ""})
	m.write("tiny_test.go", tinyTests+"// 1\n")
	wantNew("an edit", state())
	m.write("tiny_test.go", tinyTests+"// 2\n")
	wantNew("a second edit", state())
	m.commit()
	wantNew("a second commit", state())
	t.Setenv("SLIPWAY_TEST_VERSION", "0.0.1")
	wantNew("another Kubernetes", state())
}
