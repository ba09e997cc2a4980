package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"slipway/internal/finding"
)

func securitySpec(t *testing.T, running *Spec, cluster, settings string) *Spec {
	t.Helper()
	text := "apiVersion: slipway/v1alpha1\nkind: Settings\n" + settings
	if cluster != "" {
		text += "\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n" + cluster
	}
	file, found := Load("f", []byte(text))
	spec, more := file.InitSpec(Facts{Offline: true})
	if running != nil {
		spec, more = file.ChangeSpec(running, running.Facts, NodeDocument{})
	}
	if err := append(found, more...).Err(); err != nil {
		t.Fatal(err)
	}
	return spec
}

func TestTheProfileComesAndGoes(t *testing.T) {
	const own = "apiServer: {extraArgs: [{name: audit-log-path, value: /log/audit}, {name: profiling, value: 'true'}]}"
	flag := func(s *Spec, name string) string {
		value, _ := ArgValue(s.Cluster.APIServer.ExtraArgs, name)
		return value
	}
	plain := securitySpec(t, nil, own, "")
	hard := securitySpec(t, plain, "", "profile: hardened")
	if serves, _ := hard.Kubelet.Bool(servingField); !serves || flag(hard, "profiling") != "true" || len(hard.Cluster.APIServer.ExtraVolumes) != 1 || !hard.Cluster.OwnsEncryption() {
		t.Errorf("hardened, it has %+v", hard.Cluster.APIServer)
	}
	if flag(hard, KubeletCAFlag) != "" || flag(securitySpec(t, nil, "", "profile: hardened"), KubeletCAFlag) == "" {
		t.Error("kubelets are verified from the start in a new cluster, and in no other")
	}
	if back := securitySpec(t, hard, "", "profile: default"); !reflect.DeepEqual(back.Cluster, plain.Cluster) || !reflect.DeepEqual(back.Kubelet, plain.Kubelet) {
		t.Errorf("it is left with %+v", back.Cluster.APIServer)
	}
	encrypted := securitySpec(t, hard, "", "profile: hardened\nreached: {secretsEncrypted: true}")
	if !securitySpec(t, encrypted, "", "profile: default").Cluster.OwnsEncryption() {
		t.Error("the flag goes while Secrets still need it")
	}
}

func TestBackupSettingsAreChecked(t *testing.T) {
	const s3 = "schedule: daily, to: 's3://b/p', credentialsFile: /s3"
	for settings, want := range map[string]string{
		"schedule: daily, to: /var/backups":      "",
		s3 + ", unencrypted: true":               "",
		s3:                                       "add recipients",
		s3 + ", recipients: [AGE-SECRET-KEY-1X]": "never the private key",
		s3 + ", unencrypted: true, endpoint: 'https://u:s3cret@host'": "no login",
		"schedule: daily, to: backups":                                "whole path",
		`schedule: "daily\n[Service]", to: /b`:                        "calendar expression",
	} {
		file, _ := Load("f", []byte("apiVersion: slipway/v1alpha1\nkind: Settings\nbackups: {"+settings+"}"))
		_, found := file.InitSpec(Facts{Offline: true})
		errs := found.With(finding.Error)
		if got := fmt.Sprintf("%#v", errs); want == "" && len(errs) > 0 || !strings.Contains(got, want) || strings.Contains(got, "s3cret") || strings.Contains(got, "SECRET-KEY") {
			t.Errorf("%s: %s", settings, got)
		}
	}
}
