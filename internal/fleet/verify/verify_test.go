package verify

import (
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/node/pull"
	"slipway/internal/node/timer"
)

func TestOnlyAnImageFromARegistryIsPulledAgain(t *testing.T) {
	sum := "sha256:" + strings.Repeat("a", 64)
	pulled := pulledImages{}
	add := func(image, id string, secrets ...corev1.LocalObjectReference) {
		running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
		pulled.add(corev1.Pod{
			Spec:   corev1.PodSpec{NodeName: "w1", Containers: []corev1.Container{{Image: image}}, ImagePullSecrets: secrets},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{ImageID: id, State: running}}},
		})
	}
	add("registry.k8s.io/kube-proxy:v1", sum)
	add("ghcr.io/flannel-io/flannel:v1", "docker.io/library/import-2026-01-01@"+sum)
	add("me/private", "docker.io/me/private@"+sum, corev1.LocalObjectReference{Name: "login"})
	add("nginx", "docker.io/library/nginx@"+sum)
	want := map[string]candidate{config.DockerHub: {"docker.io/library/nginx@" + sum, running}}
	if !maps.Equal(pulled["w1"], want) {
		t.Errorf("got %v, want %v", pulled["w1"], want)
	}
}

func TestAPullFailsOnlyIfItShouldHaveWorked(t *testing.T) {
	registries := map[string]config.Registry{
		"login.example":    {CredentialsFile: "/login"},
		"mirrored.example": {Mirrors: []string{"https://mirror.example"}},
	}
	silent := func(host string) pull.Trial {
		return pull.Trial{Outcome: pull.Failed, Says: `Head "https://` + host + `/v2/": i/o timeout`}
	}
	absent, denied := pull.Trial{Outcome: pull.Absent}, pull.Trial{Outcome: pull.Denied}
	for _, c := range []struct {
		registry string
		origin   origin
		trial    pull.Trial
		want     finding.Severity
	}{
		{"plain.example", named, absent, finding.Error},
		{"plain.example", named, pull.Trial{Outcome: pull.Imported}, finding.Warning},
		{"plain.example", running, silent("plain.example"), finding.Error},
		{"plain.example", running, absent, finding.Warning},
		{"plain.example", running, denied, finding.Warning},
		{"login.example", running, denied, finding.Error},
		{"login.example", withSecret, denied, finding.Warning},
		{"login.example", madeUp, absent, finding.Warning},
		{"login.example", madeUp, silent("login.example"), finding.Error},
		{"mirrored.example", madeUp, silent("mirrored.example"), finding.Warning},
		{"mirrored.example", madeUp, silent("mirror.example"), finding.Error},
		{"mirrored.example", running, silent("mirrored.example"), finding.Error},
	} {
		if got := judgePull(candidate{c.registry + "/a:1", c.origin}, c.trial, registries); got.Severity != c.want {
			t.Errorf("%+v gives the %s %q", c, got.Severity, got.Summary)
		}
	}
}

func TestAServiceThatIsMissingOrHasFailedFailsTheCheck(t *testing.T) {
	services := agent.Services{Proofs: []timer.Proof{{Service: timer.BackupUnit}}}
	if found := judgeServices(services, []string{timer.BackupUnit}); found != nil {
		t.Error(found)
	}
	services.Failed = finding.List{finding.Warnf(timer.Finding, "it has failed")}
	if found := judgeServices(services, []string{timer.BackupUnit, timer.ApproverUnit}); len(found.With(finding.Error)) != 2 {
		t.Errorf("want two errors, got %v", found)
	}
}

func TestMistakenFlagsAreRefused(t *testing.T) {
	for _, goal := range []Goal{
		{Skip: []string{"backups"}},
		{Skip: []string{"hosts"}},
		{Skip: []string{"registries"}, Pull: []string{"busybox"}},
		{Pull: []string{"https://example.com/a"}},
		{Pull: []string{""}},
		{Image: "two words"},
	} {
		if goal.check() == nil {
			t.Errorf("%+v is accepted", goal)
		}
	}
}
