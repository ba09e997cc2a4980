package node

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/backup"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// backedUp takes a node's credentials into a backup, and leaves its folder empty.
func (n *pkiNode) backedUp() backup.Files {
	files, findings := backup.Collect("/", n.spec.Layout, n.spec.Cluster.CertificatesDir)
	n.must(findings.Err())
	n.must(os.RemoveAll(n.spec.Layout.KubernetesDir()))
	return files
}

// fitted restores the credentials at a place, and names the files that are no longer the backup's.
func (n *pkiNode) fitted(files backup.Files, to backup.Place) (*restoreRun, string, error) {
	spec := *n.spec
	spec.Node.Name, spec.Endpoint.AdvertiseAddress = to.Name, to.Address
	r := &restoreRun{initRun: &initRun{spec: &spec}, files: maps.Clone(files), move: backup.Move{From: backup.Place{Name: "cp1", Address: "192.0.2.10"}, To: to}}
	err := r.fitCredentials(new(plan.Runner).View(""))
	var changed []string
	for _, path := range files.Paths() {
		if !slices.Equal(files[path].Content, r.files[path].Content) {
			changed = append(changed, strings.TrimPrefix(path, spec.Layout.KubernetesDir()+"/"))
		}
	}
	return r, strings.Join(changed, " "), err
}

func TestRestoredCredentialsFollowTheHost(t *testing.T) {
	n := newPKINode(t)
	n.spec.Cluster.ControlPlaneEndpoint, n.spec.Cluster.APIServer.CertSANs = "lb.example:6443", []string{"by-hand.example"}
	n.must(n.make(false))
	n.spec.Cluster.APIServer.CertSANs = nil
	files := n.backedUp()

	if _, changed, err := n.fitted(files, backup.Place{Name: "cp1", Address: "192.0.2.10"}); changed != "" || err != nil {
		t.Errorf("in the same place: %q, %v", changed, err)
	}
	spare := backup.Place{Name: "spare", Address: "192.0.2.20"}
	r, changed, err := n.fitted(files, spare)
	if want := "controller-manager.conf kubelet.conf pki/apiserver.crt pki/etcd/peer.crt pki/etcd/server.crt scheduler.conf"; changed != want || err != nil {
		t.Fatalf("changed %q, want %q: %v", changed, want, err)
	}
	chain, err := pki.ReadFile(r.files.Read).Certs(n.path("apiserver.crt"))
	n.must(err)
	for host, want := range map[string]bool{"spare": true, "192.0.2.20": true, "lb.example": true, "by-hand.example": true, "cp1": false, "192.0.2.10": false} {
		if got := chain[0].VerifyHostname(host) == nil; got != want {
			t.Errorf("valid for %s: %v", host, got)
		}
	}

	// Without the CAs' keys, only what is on the host will do.
	for _, name := range []string{"ca.key", "etcd/ca.key"} {
		delete(files, n.path(name))
	}
	_, _, err = n.fitted(files, spare)
	n.wantRefused(err, "apiserver.crt will not do here")
	for _, path := range r.files.Paths() {
		n.must(n.run(func(plan.View) ([]plan.Change, error) { return []plan.Change{r.file(path)}, nil }))
	}
	again, _, err := n.fitted(files, spare)
	if n.must(err); len(again.outdated(new(plan.Runner).View(""))) > 0 {
		t.Errorf("the host's are not taken: %v", again.outdated(new(plan.Runner).View("")))
	}
}

func TestExpiredCredentialsAreSignedAnew(t *testing.T) {
	n := newPKINode(t)
	usual := n.spec.Cluster.CertificateValidityPeriod
	n.spec.Cluster.CertificateValidityPeriod = &metav1.Duration{Duration: -time.Minute}
	n.must(n.make(false))
	n.spec.Cluster.CertificateValidityPeriod = usual
	r, _, err := n.fitted(n.backedUp(), backup.Place{Name: "cp1", Address: "192.0.2.10"})
	n.must(err)
	inventory := Inventory{Layout: n.spec.Layout, Cluster: n.spec.Cluster}
	for _, credential := range append(inventory.Renewables(), inventory.kubeletCredential()) {
		cert, err := pki.ReadFile(r.files.Read).Leaf(credential)
		n.must(err)
		if err := pki.CheckDates(cert, time.Now()); err != nil {
			t.Errorf("%s: %v", credential.Name, err)
		}
		if credential.Name == layout.SuperAdminConf && !slices.Equal(cert.Subject.Organization, []string{"system:masters"}) {
			t.Errorf("its subject became %s", cert.Subject)
		}
	}
}

func TestANewAddressNeedsAnEndpoint(t *testing.T) {
	n := newPKINode(t)
	r := &restoreRun{initRun: &initRun{spec: n.spec}, move: backup.Move{From: backup.Place{Address: "192.0.2.10"}, To: backup.Place{Address: "192.0.2.20"}}}
	for endpoint, refused := range map[string]bool{"": true, "192.0.2.10:6443": true, "lb.example:6443": false} {
		if n.spec.Cluster.ControlPlaneEndpoint = endpoint; refused != (r.strandsWorkers() != nil) {
			t.Errorf("with the endpoint %q: %v", endpoint, r.strandsWorkers())
		}
	}
}

func TestRestoreRefusesANodeOfAnotherCluster(t *testing.T) {
	n := madePKINode(t)
	r := &restoreRun{initRun: &initRun{spec: n.spec}, files: n.backedUp()}
	want := func(host string, refused bool) {
		t.Helper()
		found := r.ofAnotherCluster(new(plan.Runner).View(""))
		if refused != (found.Err() != nil) || found.Ignoring([]string{"RestoreOtherCluster"}).Err() != nil {
			t.Errorf("%s: got %+v", host, found)
		}
	}
	want("a blank host", false)
	n.must(n.make(false))
	want("a node with another CA", true)

	ca, other := n.path("ca.crt"), n.read("ca.crt")
	for host, content := range map[string][]byte{
		"a node of the same cluster": r.files[ca].Content,
		"a node that trusts both":    slices.Concat(other, r.files[ca].Content),
		"a node with a damaged CA":   []byte("damaged"),
	} {
		n.must(os.WriteFile(ca, content, 0o600))
		want(host, false)
	}

	n.must(os.WriteFile(ca, other, 0o600))
	n.spec.Cluster.CertificatesDir += "-of-the-backup"
	r.files[n.path("ca.crt")] = r.files[ca]
	want("a node with another CA in another folder", true)
	n.remove(layout.KubeletConf)
	want("a host with a CA that is no node", false)
}
