package plan_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"slipway/internal/finding"
	"slipway/internal/plan"
	"slipway/internal/redact"
)

func contents(t *testing.T, paths []string) (all []string) {
	for _, path := range paths {
		content, err := os.ReadFile(path)
		all = append(all, fmt.Sprint(string(content), err != nil))
	}
	return all
}

func TestARollbackRestoresExactlyWhatWasWritten(t *testing.T) {
	for seed := range uint64(60) {
		random, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		paths := []string{dir + "/a", dir + "/b", dir + "/c", dir + "/key"}
		for _, path := range paths[:random.IntN(len(paths))] {
			put(t, path, "first")
		}
		want := contents(t, paths)
		for range 1 + random.IntN(6) { // each in a process of its own
			change := file(paths[random.IntN(len(paths))], fmt.Sprint(random.IntN(3)))
			change.Remove = random.IntN(4) == 0
			if err := reopen(t, dir).Run(t.Context(), []plan.Step{{Name: "a", Plan: plan.Always(change)}}); err != nil {
				t.Fatal(err)
			}
		}
		if theirs := random.IntN(2 * len(paths)); theirs < len(paths)-1 {
			put(t, paths[theirs], "theirs")
			want[theirs] = contents(t, paths)[theirs]
		}

		if err := reopen(t, dir).RollbackFiles(); err != nil || !slices.Equal(contents(t, paths), want) {
			t.Errorf("seed %d: got %q, want %q, %v", seed, contents(t, paths), want, err)
		}
	}
}

func TestNoSecretReachesAnyOutput(t *testing.T) {
	places := []string{
		"spec: {containers: [{env: [{name: CLOUD, value: %s}]}]}",
		"spec: {containers: [{env: [{name: HTTPS_PROXY, value: 'http://me:%s@proxy'}]}]}",
		"spec: {containers: [{command: [etcd, --initial-cluster-token=%s]}]}",
		"spec: {containers: [{livenessProbe: {httpGet: {httpHeaders: [{name: X, value: %s}]}}}]}",
		"staticPodURLHeader: {X: [%s]}",
		`data: {config: "apiServer:\n  extraArgs:\n  - {name: oidc-client-secret, value: %s}"}`,
	}
	for seed := range uint64(100) {
		random, path := rand.New(rand.NewPCG(seed, 0)), t.TempDir()+"/manifest"
		secret := fmt.Sprintf("pw%x", random.Uint64())
		text := fmt.Sprintf(places[random.IntN(len(places))], secret) + "\n"
		asJSON, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		var change plan.Change
		switch random.IntN(3) {
		case 0:
			change = file(path, text)
		case 1:
			put(t, path, text)
			change = file(path, "")
		default:
			change = plan.Object{Key: "object", New: asJSON}
		}
		var output strings.Builder
		runner := &plan.Runner{DryRun: true, Report: func(event plan.Event) { fmt.Fprintf(&output, "%#v\n", event) }}
		err = runner.Run(t.Context(), plan.InOrder([]plan.Step{{Name: "write", Plan: plan.Always(change)}, {Name: "fail", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			v.Notef("it has %s", text)
			v.Warn(finding.Warnf("", "it says").Quoting(text).Next("keep %s", text))
			return nil, errors.New("it exits with " + text)
		}}}))
		if fmt.Fprint(&output, runner.Scrub(err)); strings.Contains(output.String(), secret) || strings.Count(output.String(), redact.Hidden) < 5 {
			t.Fatalf("seed %d:\n%s", seed, &output)
		}
	}
}
