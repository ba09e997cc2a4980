package takeover

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/fleet/upgrade"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/etcdservice"
)

// kubesprays has three control planes, each with the etcd service that Kubespray leaves.
func kubesprays() surveytest.Fleet {
	f := surveytest.Built("c1 c2 c3 w1")
	external := &config.ExternalEtcd{}
	f.Cluster.Spec.Cluster.Etcd.External = external
	for i, h := range f.Hosts.ControlPlanes() {
		clients, peers := "https://"+h.Address+":2379", "https://"+h.Address+":2380"
		env := map[string]string{
			"ETCD_NAME": fmt.Sprint("etcd", i+1), "ETCD_DATA_DIR": "/var/lib/etcd",
			"ETCD_ADVERTISE_CLIENT_URLS": clients, "ETCD_LISTEN_CLIENT_URLS": clients + ",https://127.0.0.1:2379",
			"ETCD_INITIAL_ADVERTISE_PEER_URLS": peers, "ETCD_LISTEN_PEER_URLS": peers,
			"ETCD_INITIAL_CLUSTER_STATE": "existing", "ETCD_INITIAL_CLUSTER_TOKEN": "k8s_etcd",
			"ETCD_TRUSTED_CA_FILE": "/etc/ssl/etcd/ssl/ca.pem", "ETCD_PEER_TRUSTED_CA_FILE": "/etc/ssl/etcd/ssl/ca.pem",
			"ETCD_ELECTION_TIMEOUT": "5000", "ETCD_HEARTBEAT_INTERVAL": "250", "ETCD_AUTO_COMPACTION_RETENTION": "8",
			"ETCD_SNAPSHOT_COUNT": "100000", "ETCD_QUOTA_BACKEND_BYTES": "2147483648", "ETCD_MAX_WALS": "5",
			"ETCD_ENABLE_V2": "true", "ETCD_PROXY": "off", "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK": "True",
			"ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL": "5s", "ETCD_UNSUPPORTED_ARCH": "arm64", "ETCD_CIPHER_SUITES": "",
			"ETCDCTL_KEY": "/etc/ssl/etcd/ssl/admin-key.pem",
		}
		h.Facts.EtcdService = etcdservice.Describe(host.Unit{Running: true, Env: env})
		h.Facts.EtcdService.Version = "3.5.26"
		external.Endpoints = append(external.Endpoints, clients)
	}
	return f
}

func TestTheFileKeepsTheVersionAndTheTuning(t *testing.T) {
	f := kubesprays()
	local, found := Local(f.Hosts, f.Cluster.Spec.Cluster)
	if local == nil {
		t.Fatal(found)
	}
	want := []config.Arg{
		{Name: "auto-compaction-retention", Value: "8"}, {Name: "election-timeout", Value: "5000"},
		{Name: "heartbeat-interval", Value: "250"}, {Name: "snapshot-count", Value: "100000"},
	}
	if local.ImageTag != "3.5.26-0" || local.DataDir != "/var/lib/etcd" || !slices.Equal(local.ExtraArgs, want) {
		t.Errorf("got %+v", local)
	}
	if len(found) != 2 || !slices.Equal(found[0].Evidence, []string{"--enable-v2: etcd 3.6 no longer has it, so an upgrade would fail"}) {
		t.Fatalf("got the findings %+v", found)
	}
	if !strings.Contains(found[1].Summary, "imageTag keeps etcd at 3.5.26") {
		t.Errorf("the tag's hold is not named: %s", found[1].Summary)
	}
}

func TestWhatDoesNotComeAlongIsNamed(t *testing.T) {
	for setting, value := range map[string]string{
		"quota-backend-bytes":                 "8000000000", // on one member only
		"experimental-compaction-batch-limit": "100",
		"log-outputs":                         "systemd/journal",
		"listen-metrics-urls":                 "http://192.0.2.11:2381",
		"auth-token":                          "jwt,priv-key=/etc/jwt.key",
	} {
		f := kubesprays()
		f.Host("c1").Facts.EtcdService.Settings[setting] = value
		local, found := Local(f.Hosts, f.Cluster.Spec.Cluster)
		if _, carried := config.ArgValue(local.ExtraArgs, setting); carried || !strings.Contains(strings.Join(found[0].Evidence, "\n"), "--"+setting+":") {
			t.Errorf("%s: got %v, and %q", setting, local.ExtraArgs, found[0].Evidence)
		}
	}
}

func TestMembersAtSeveralPatchReleasesGetTheNewest(t *testing.T) {
	f := kubesprays()
	f.Host("c2").Facts.EtcdService.Version = "3.5.27"
	local, found := Local(f.Hosts, f.Cluster.Spec.Cluster)
	if local.ImageTag != "3.5.27-0" || !strings.Contains(found.Error(), "c1, c3: etcd moves to 3.5.27") {
		t.Errorf("got %s, and %v", local.ImageTag, found)
	}
}

func TestAnEtcdThatNoPodCanReplaceIsRefused(t *testing.T) {
	for says, change := range map[string]func(*etcdservice.Service){
		"is not etcd itself":             func(s *etcdservice.Service) { s.Problem = "its program is not etcd itself" },
		"cannot answer a pod's probes":   func(s *etcdservice.Service) { s.Version = "3.4.30" },
		"its etcd is at 3.6.5":           func(s *etcdservice.Service) { s.Version = "3.6.5" },
		"has its data in /data":          func(s *etcdservice.Service) { s.DataDir = "/data" },
		"whole path of its data":         func(s *etcdservice.Service) { s.DataDir = "etcd2.etcd" },
		"outside its data folder":        func(s *etcdservice.Service) { s.WALDir = "/var/lib/etcd-wal" },
		"would advertise https://":       func(s *etcdservice.Service) { s.PeerURLs = []string{"https://10.0.0.2:2380"} },
		"takes its settings from a file": func(s *etcdservice.Service) { s.Settings["config-file"] = "/etc/etcd.yaml" },
		"would refuse the new":           func(s *etcdservice.Service) { s.Settings["peer-cert-allowed-cn"] = "etcd" },
		"leaves its cluster":             func(s *etcdservice.Service) { s.Settings["force-new-cluster"] = "1" },
		"has no CA":                      func(s *etcdservice.Service) { delete(s.Settings, "peer-trusted-ca-file") },
	} {
		f := kubesprays()
		change(f.Host("c2").Facts.EtcdService)
		local, found := Local(f.Hosts, f.Cluster.Spec.Cluster)
		if local != nil || found.Err() == nil || !strings.HasPrefix(found[0].Summary, "c2: ") || !strings.Contains(found[0].Summary, says) {
			t.Errorf("%s: got %v", says, found)
		}
	}
}

func TestEveryMemberMustBeOnAListedHost(t *testing.T) {
	f := kubesprays()
	f.Host("c3").Facts.EtcdService, f.Host("c3").Facts.PeerURLs = nil, nil
	_, found := Local(f.Hosts, f.Cluster.Spec.Cluster)
	for _, says := range []string{"has a member at https://192.0.2.13:2379", "c3: it runs no member of etcd"} {
		if !strings.Contains(found.Error(), says) {
			t.Errorf("%q is not in %v", says, found)
		}
	}

	f.Host("c3").Facts.PeerURLs = f.Member("c3").PeerURLs // it was taken over
	if found := append(check(f.Hosts), checkMembers(f.Snapshot)...); len(found) > 0 {
		t.Errorf("a takeover that is half done is refused: %v", found)
	}
	f.CutOff("c2")
	if found := checkMembers(f.Snapshot); len(found) > 0 {
		t.Errorf("the member of a dead host is refused: %v", found)
	}
	f.Cluster.Etcd = append(f.Cluster.Etcd, etcd.MemberHealth{Member: etcd.Member{PeerURLs: []string{"https://192.0.2.21:2380"}}})
	if found := checkMembers(f.Snapshot); !strings.Contains(found.Error(), "a member at 192.0.2.21") {
		t.Errorf("got %v", found)
	}
}

func TestATakeoverThatWasCutOffGoesFirstAndAlone(t *testing.T) {
	f := kubesprays()
	f.Host("c2").Facts.Unfinished = []node.Operation{node.TakeOver}
	plan, err := Plan(t.Context(), nil, f.Snapshot, &upgrade.Planner{Documents: steps.Documents{Fleet: f.Fleet}})
	if all := plan.Steps(); err != nil || len(all) != 1 || all[0].Host != "c2" || !plan.Partial {
		t.Errorf("got %+v, %v", all, err)
	}
}

func TestAFileThatKeepsEtcdExternalTakesNothingOver(t *testing.T) {
	f := kubesprays()
	if plan, err := Plan(t.Context(), nil, f.Snapshot, &upgrade.Planner{Cluster: f.Cluster.Spec.Cluster}); err != nil || !plan.Empty() {
		t.Errorf("got %+v, %v", plan.Steps(), err)
	}
}

func TestMembersApartFromTheControlPlanesMustBeThreeOrFive(t *testing.T) {
	f := kubesprays()
	for _, h := range f.Hosts.ControlPlanes() {
		h.Role = config.EtcdRole
	}
	if local, found := Local(f.Hosts, f.Cluster.Spec.Cluster); local == nil {
		t.Errorf("three etcd hosts are refused: %v", found)
	}
	f.Host("c3").Role = config.ControlPlaneRole
	if _, found := Local(f.Hosts, f.Cluster.Spec.Cluster); !strings.Contains(found.Error(), "2 of etcd's 3 members") {
		t.Errorf("got %v", found)
	}
}
