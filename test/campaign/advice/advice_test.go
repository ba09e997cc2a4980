package advice

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/finding"
	"slipway/internal/ui"
)

func TestParse(t *testing.T) {
	for remedy, want := range map[string][]Step{
		"run the same command again to carry on":         {{Action: Again}},
		"free some space and run the same command again": {{Action: Mend}, {Action: Again}},
		"restart its kubelet, which registers it again":  {{Action: RestartKubelet}},
		"see `slipway doctor -f fleet.yaml`; then run the same command again": {
			{Action: Doctor}, {Action: Again},
		},
		"start it again; if it is gone for good, mark it `state: absent`": {
			{Action: Mend}, {Action: MarkAbsent, IfGone: true},
		},
		"if it replaces that one, mark it `state: absent`, apply, and take the mark away; otherwise give it another name": {
			{Action: Rejoin},
		},
		"run `slipway reset` on each of those hosts, which deletes its etcd data, or shut them down": {
			{Action: RunOnHosts, Args: []string{"reset"}},
		},
		"to keep its data and bring back only this control plane, pass --keep-etcd with the address of one of them\n" +
			"to go back to the backup's data, run `slipway reset` on each of those hosts, which deletes its etcd data, or shut them down": {
			{Action: RunOnHosts, Args: []string{"reset"}},
		},
		"run `slipway apply -f fleet.yaml` first, or leave it out with --hosts or --pool": {
			{Action: RunOnFleet, Args: []string{"apply"}},
		},
		"finish it with `slipway etcd recover`": {
			{Action: RunOnFleet, Args: []string{"etcd", "recover"}},
		},
		"if that machine is gone for good, run `slipway etcd remove-member cp2` on a working control plane": {
			{Action: RunOnServer, Args: []string{"etcd", "remove-member", "cp2"}, IfGone: true},
		},
		"if its certificates have expired, run `slipway certs renew all --restart`; then run the same command again": {
			{Action: Again},
		},
	} {
		got, err := Parse(remedy)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", remedy, err, diff)
		}
	}
}

func TestParseRefusesWhatNobodyCanFollow(t *testing.T) {
	for _, remedy := range []string{
		"",
		"finish that first",
		"read the kubelet's log",
		"a dead member goes with `slipway etcd remove-member`",
		"run `slipway etcd remove-member NAME`",
		"run the same command again with --ignore-preflight-errors=EtcdQuorum",
		"correct the line; or run `slipway reset` there",
	} {
		if steps, err := Parse(remedy); err == nil {
			t.Errorf("%q gives %v", remedy, steps)
		}
	}
}

func TestFindingsAreReadAsSlipwayPrintsThem(t *testing.T) {
	want := finding.List{
		finding.Warnf("Trial", "a trial is on"),
		finding.Errorf("", "cp2: it is down").Next("start it again"),
	}
	for _, asJSON := range []bool{true, false} {
		var stdout, stderr strings.Builder
		printer := ui.New(strings.NewReader(""), &stdout, &stderr)
		printer.JSON = asJSON
		printer.Progress("join", "working")
		printer.Findings(want...)
		if asJSON {
			stderr.Reset()
		}
		if diff := cmp.Diff(want, Findings(stdout.String(), stderr.String())); diff != "" {
			t.Errorf("with JSON %t:\n%s", asJSON, diff)
		}
	}
	report := "{\n\"findings\": [{\"name\": \"Trial\", \"severity\": \"warning\", \"summary\": \"a trial is on\"}]\n}"
	if diff := cmp.Diff(want[:1], Findings(report, "")); diff != "" {
		t.Errorf("from a report:\n%s", diff)
	}
}
