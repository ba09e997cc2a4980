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
	const s3 = "schedule: daily, to: 's3://bucket/p', credentialsFile: /s3"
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

func TestABucketIsNoServer(t *testing.T) {
	store := S3{Endpoint: "https://store.example.com:9000"}
	for place, want := range map[string]string{
		"s3://backups":                                 "backups ",
		"s3://backups.example.org/a/b/":                "backups.example.org a/b",
		"s3://tenant:backups/a":                        "tenant:backups a",
		"s3://other.example.com:9000/etcd":             "server's address",
		"s3://store.example.com/etcd":                  "server's address",
		"s3://192.0.2.1/etcd":                          "server's address",
		"s3://backups.s3.eu-west-1.amazonaws.com/etcd": "server's address",
		"s3://id:s3cret@backups/etcd":                  "bucket's name",
		"s3://https://store.example.com/etcd":          "bucket's name",
		"s3://backups/etcd?region=eu":                  "options",
	} {
		bucket, prefix, err := store.SplitBucket(place)
		got := bucket + " " + prefix
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%s gives %q, want %q", place, got, want)
		}
	}
}

func TestTheShapeOfASchedule(t *testing.T) {
	for schedule, want := range map[string]bool{
		"hourly": true, "Daily UTC": true, "weekly Pacific/Auckland": true, "03:00": true, "00/6:00": true, "*:0/15": true, "*:*:0/20": true,
		"*-*-* 03:00:00 Etc/GMT+3": true, "Mon..Fri 22:30": true, "Sat,Sun *-*-1..7 4:00": true, "Wed, 17:48": true, "*-02~03": true, "monday": true,
		"": false, "0 */6 * * *": false, "0 3 * * mon": false, "@daily": false, "@every 6h": false, "6h": false, "every hour": false, "daily 03:00": false,
	} {
		if calendar.MatchString(schedule) != want {
			t.Errorf("%q: want %v", schedule, want)
		}
	}
}
