package cli

import (
	"archive/tar"
	"compress/gzip"
	"io"
	"os"
	"regexp"
	"testing"

	"slipway/internal/cis"
	"slipway/internal/finding"
	"slipway/internal/fleet/status"
)

func TestAFleetsReportShowsEachCheck(t *testing.T) {
	path := t.TempDir() + "/report.tar.gz"
	err := writeFleetReport(path, status.Examination{
		Hosts: []status.HostHealth{
			{Host: "cp1", CIS: []cis.Check{{Number: "1.2.2", Passed: true}, {Number: "4.2.1", Passed: true}}},
			{Host: "w1", CIS: []cis.Check{{Number: "4.2.1", Found: "--anonymous-auth is true"}}},
			{Host: "silent"},
		},
		Findings: finding.List{finding.Errorf("Kubelet", "it quotes abcdef.0123456789abcdef")},
	})
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	archive := tar.NewReader(unzipped)
	for _, want := range []string{`"host": "w1"(?s:.*)--anonymous-auth is true`, `on 2 of 3 hosts:\n1.2.2 +pass +1 of 1 *\n4.2.1 +FAIL +1 of 2`} {
		if _, err := archive.Next(); err != nil {
			t.Fatal(err)
		}
		content, _ := io.ReadAll(archive)
		if !regexp.MustCompile(want).Match(content) || regexp.MustCompile("0123456789abcdef").Match(content) {
			t.Errorf("want %s and no token in:\n%s", want, content)
		}
	}
}
