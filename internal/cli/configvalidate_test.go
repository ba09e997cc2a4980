package cli_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"slipway/internal/cli"
	"slipway/internal/config"
)

func runConfig(t *testing.T, program string, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	t.Setenv("KUBELET_VERSION", "v1.34.3")
	t.Setenv(config.KubeadmVersionEnv, "")
	var out, errs bytes.Buffer
	status = cli.Run(t.Context(), append([]string{program, "config"}, args...), strings.NewReader(""), &out, &errs)
	return status, out.String(), errs.String()
}

func TestEveryExampleGetsItsVerdict(t *testing.T) {
	t.Chdir("../config/testdata/configs")
	table, err := os.ReadFile("expected.tsv")
	if err != nil {
		t.Fatal(err)
	}
	rows := strings.Split(strings.TrimSpace(string(table)), "\n")[1:]
	if files, _ := filepath.Glob("*.yaml"); len(files) != len(rows) {
		t.Fatalf("%d files, but %d verdicts", len(files), len(rows))
	}
	for _, row := range rows {
		fields := strings.Split(row, "\t")
		file, want, mention := fields[0], fields[1], fields[2]
		for _, program := range []string{"slipway", "kubeadm"} {
			t.Run(program+"/"+file, func(t *testing.T) {
				status, stdout, stderr := runConfig(t, program, "validate", "--config", file)
				got := "something else"
				switch {
				case status == 1 && stdout == "" && strings.Count(stderr, "error: ") == 1:
					got = "reject"
				case status == 0 && stdout == "ok\n" && strings.HasPrefix(stderr, "warning: "):
					got = "warn"
				case status == 0 && stdout == "ok\n" && stderr == "":
					got = "accept"
				}
				if got != want {
					t.Fatalf("got %s, want %s: status %d\n%s%s", got, want, status, stdout, stderr)
				}
				// The file's name gives its mistake away, so it does not count as a mention.
				if said := strings.ReplaceAll(stderr, file, ""); want != "accept" && (!strings.Contains(said, mention) || !strings.Contains(said, "next:")) {
					t.Errorf("want %q and a remedy in:\n%s", mention, stderr)
				}
				if want == "reject" && !regexp.MustCompile(regexp.QuoteMeta(file)+`:\d+ `).MatchString(stderr) {
					t.Errorf("no line in:\n%s", stderr)
				}
				if strings.Contains(stderr, "0000111122223333") {
					t.Errorf("a token's secret is in:\n%s", stderr)
				}
			})
		}
	}
}
