package adopt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/node/files"
)

func TestEachFileGoesBackToTheHostsThatHaveIt(t *testing.T) {
	file := func(path, content string) files.File { return files.File{Path: path, Content: []byte(content)} }
	everywhere, credentials := file("/motd", "all"), file("/s3.ini", "secret")
	big := config.KubeletFields{"maxPods": 200}
	d := draft{folder: "./f.files", description: agent.Description{Files: files.Set{file("/audit.yaml", "named"), credentials}}}
	for _, role := range []config.Role{config.ControlPlaneRole, config.ControlPlaneRole, config.WorkerRole, config.WorkerRole, config.WorkerRole} {
		d.fleet.Hosts = append(d.fleet.Hosts, config.FleetHost{Role: role})
	}
	d.listFiles([]agent.Placed{
		{Files: files.Set{everywhere, credentials}},
		{Files: files.Set{everywhere, credentials}},
		{Files: files.Set{everywhere, file("/gpu", "a")}, Kubelet: big},
		{Files: files.Set{everywhere, file("/gpu", "a")}, Kubelet: big},
		{Files: files.Set{everywhere, file("/gpu", "b")}},
	})
	var got []string
	for i, listed := range d.fleet.Files {
		got = append(got, fmt.Sprintf("%s=%s for %q", listed.Source, d.sources[i].Content, string(listed.Role)+listed.Pool))
	}
	want := []string{
		`./f.files/audit.yaml=named for "control-plane"`, `./f.files/motd=all for ""`, `./f.files/s3.ini=secret for "control-plane"`,
		`./f.files/pool-1/gpu=a for "pool-1"`, `./f.files/pool-2/gpu=b for "pool-2"`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if hosts := d.fleet.Hosts; hosts[0].Pool != "" || hosts[3].Pool != "pool-1" || hosts[4].Pool != "pool-2" || d.fleet.Pools["pool-1"].Kubelet == nil {
		t.Errorf("got %+v in %+v", hosts, d.fleet.Pools)
	}
}

func TestAHostThatIsDialledAtASecondAddressStaysAtItsOwn(t *testing.T) {
	f := surveytest.Built("c1 w1")
	d := draft{hosts: f.Hosts}
	for _, h := range f.Hosts {
		d.fleet.Hosts = append(d.fleet.Hosts, h.FleetHost)
	}
	f.Host("c1").Facts.Address, f.Host("c1").Facts.Wanted = "192.0.2.99", f.Host("c1").Address
	d.keepAddresses()
	if hosts := d.fleet.Hosts; hosts[0].NodeIP != "192.0.2.99" || hosts[1].NodeIP != "" {
		t.Errorf("got %+v", hosts)
	}
}

func TestATrialGoesOn(t *testing.T) {
	d := draft{cluster: &survey.Cluster{Spec: &config.Spec{Settings: config.Settings{Trial: &config.Trial{KubernetesVersion: "v1.34.3"}}}}}
	d.description.Cluster.KubernetesVersion = "v1.33.4"
	content, err := d.text()
	text := string(content)
	if err != nil || !strings.Contains(text, "reversible: true") || !strings.Contains(text, "kubernetesVersion: v1.34.3") || strings.Contains(text, "trial") {
		t.Errorf("got %v, and\n%s", err, text)
	}
}

func TestSecretsStayOutOfGit(t *testing.T) {
	d := draft{folder: "./f.files", cluster: &survey.Cluster{Spec: &config.Spec{}}}
	d.fleet.Hosts = []config.FleetHost{{Role: config.ControlPlaneRole}}
	d.description.Credentials = []string{"/own.key", "/placed.key"}
	d.description.Files = files.Set{
		{Path: "/audit.yaml", Mode: 0o600, Content: []byte("kind: Policy\n")},
		{Path: "/etc/tokens [1].csv", Mode: 0o600, Content: []byte("hunter22,robot,1001\n")},
		{Path: "/encryption.yaml", Mode: 0o644, Content: []byte("kind: EncryptionConfiguration\nkeys: [{secret: aHVudGVyMjI=}]\n")},
	}
	d.listFiles([]agent.Placed{{Files: files.Set{{Path: "/placed.key", Mode: 0o600, Content: []byte("a key")}}}})
	dir := t.TempDir()
	adoption, err := d.write(filepath.Join(dir, "f.yaml"))
	if err != nil || len(adoption.Files) != 4 || len(adoption.Ignored) != 3 || !slices.Equal(adoption.Credentials, []string{"/own.key"}) {
		t.Errorf("got %+v and %v", adoption, err)
	}
	ignored, err := os.ReadFile(filepath.Join(dir, "f.files", ".gitignore"))
	if want := "\n/etc/tokens\\ \\[1].csv\n/encryption.yaml\n/placed.key\n"; err != nil || !strings.HasSuffix(string(ignored), want) {
		t.Errorf("git ignores %q, %v", ignored, err)
	}
}
