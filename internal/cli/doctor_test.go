package cli

import (
	"strings"
	"testing"

	"slipway/internal/etcd"
)

// To a monitor, status 1 would mean a node with warnings.
func TestDoctorsWrongCommandLineIsNotExamined(t *testing.T) {
	for args, says := range map[string]string{"--nope": "--nope", "extra": "extra", "-o xml": "xml", "--rootfs testdata/missing": "--rootfs"} {
		var stdout, stderr strings.Builder
		status := Run(t.Context(), strings.Fields("slipway doctor "+args), strings.NewReader(""), &stdout, &stderr)
		if status != 3 || stdout.Len() > 0 || !strings.Contains(stderr.String(), says) {
			t.Errorf("doctor %s: status %d, output %q, errors %q", args, status, &stdout, &stderr)
		}
	}
}

func TestFormatMembers(t *testing.T) {
	member := func(id etcd.ID, name string) etcd.Member {
		return etcd.Member{ID: id, Name: name, PeerURLs: []string{"https://p:2380"}, Learner: name == ""}
	}
	got := formatMembers(etcd.Health{
		{Member: member(0xa1, "cp1"), Leader: true, Version: "3.6.5", Alarms: []string{"NOSPACE"}},
		{Member: member(0xb2, "cp2"), Problem: "connection refused"},
		{Member: member(0xc3, ""), Problem: "never started"},
	})
	const want = `NAME   ID   ROLE      STATE       VERSION   PEER URLS
cp1    a1   leader    NOSPACE     3.6.5     https://p:2380
cp2    b2   voter     down        -         https://p:2380
-      c3   learner   unstarted   -         https://p:2380
`
	if got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
