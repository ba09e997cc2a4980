package cli_test

import (
	"bytes"
	"cmp"
	"fmt"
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
	var out, errs bytes.Buffer
	status = cli.Run(t.Context(), append([]string{program, "config"}, args...), strings.NewReader(""), &out, &errs)
	return status, out.String(), errs.String()
}

func verdict(status int, stdout, stderr string) string {
	switch {
	case status == 1 && stdout == "" && strings.Contains(stderr, "error: "):
		return "reject"
	case status == 0 && stdout == "ok\n" && strings.HasPrefix(stderr, "warning: "):
		return "warn"
	case status == 0 && stdout == "ok\n" && stderr == "":
		return "accept"
	}
	return "something else"
}

// readTable returns the rows of a tab-separated file, without its heading.
func readTable(t *testing.T, path string) [][]string {
	t.Helper()
	table, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var rows [][]string
	for line := range strings.Lines(string(table)) {
		rows = append(rows, strings.Split(strings.TrimSpace(line), "\t"))
	}
	return rows[1:]
}

// oneDocument writes a row of verdicts.tsv as a file.
func oneDocument(t *testing.T, kind, fields string) string {
	t.Helper()
	apiVersion := cmp.Or(map[string]string{
		config.KubeletKind: config.KubeletAPIVersion, config.KubeProxyKind: config.KubeProxyAPIVersion, config.SettingsKind: config.SettingsAPIVersion,
	}[kind], config.V1beta4)
	path := filepath.Join(t.TempDir(), "c.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, "---\n{apiVersion: %s, kind: %s, %s}\n", apiVersion, kind, fields), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEachKindOfMistakeGetsItsVerdict(t *testing.T) {
	t.Setenv(config.KubeadmVersionEnv, "v1.34.3") // the release whose verdicts the table records
	t.Setenv("PATH", "")                          // saves starting a kubelet for each row
	for _, row := range readTable(t, "testdata/verdicts.tsv") {
		want, kind, fields, mention := row[0], row[2], row[3], row[4]
		status, stdout, stderr := runConfig(t, "slipway", "validate", "--config", oneDocument(t, kind, fields))
		if verdict(status, stdout, stderr) != want || want != "accept" && !strings.Contains(stderr, mention) {
			t.Errorf("%s %s: want %s with %q, got status %d\n%s", kind, fields, want, mention, status, stderr)
		}
		if n := strings.Count(stderr, "next:"); n != strings.Count(stderr, "c.yaml:2 ") || n != strings.Count("\n"+stderr, "\nerror: ")+strings.Count("\n"+stderr, "\nwarning: ") {
			t.Errorf("%s %s: a finding lacks its line or its remedy:\n%s", kind, fields, stderr)
		}
	}
}

func TestEveryExampleGetsItsVerdict(t *testing.T) {
	t.Setenv("KUBELET_VERSION", "v1.34.3")
	t.Setenv(config.KubeadmVersionEnv, "")
	t.Chdir("../config/testdata/configs")
	rows := readTable(t, "expected.tsv")
	if files, _ := filepath.Glob("*.yaml"); len(files) != len(rows) {
		t.Fatalf("%d files, but %d verdicts", len(files), len(rows))
	}
	for _, fields := range rows {
		file, want, mention := fields[0], fields[1], fields[2]
		for _, program := range []string{"slipway", "kubeadm"} {
			t.Run(program+"/"+file, func(t *testing.T) {
				status, stdout, stderr := runConfig(t, program, "validate", "--config", file)
				if verdict(status, stdout, stderr) != want || strings.Count(stderr, "error: ") > 1 {
					t.Fatalf("want %s, got status %d\n%s%s", want, status, stdout, stderr)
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
