package restore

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
	"slipway/internal/node/creds"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// backedUp takes a node's credentials into a backup, and leaves its folder empty.
func backedUp(n *nodetest.Files) backup.Files {
	files, findings := backup.Collect("/", n.Spec.Layout, n.Spec.Cluster.CertificatesDir)
	n.Must(findings.Err())
	n.Must(os.RemoveAll(n.Spec.Layout.KubernetesDir()))
	return files
}

// fitted restores the credentials at a place, and names the files that are no longer the backup's.
func fitted(n *nodetest.Files, files backup.Files, to backup.Place) (*run, string, error) {
	spec := *n.Spec
	spec.Node.Name, spec.Endpoint.AdvertiseAddress = to.Name, to.Address
	r := &run{spec: &spec, files: maps.Clone(files), move: backup.Move{From: backup.Place{Name: "cp1", Address: "192.0.2.10"}, To: to}}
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
	n := nodetest.NewFiles(t)
	n.Spec.Cluster.ControlPlaneEndpoint, n.Spec.Cluster.APIServer.CertSANs = "lb.example:6443", []string{"by-hand.example"}
	n.Must(n.Make(false))
	n.Spec.Cluster.APIServer.CertSANs = nil
	files := backedUp(n)

	if _, changed, err := fitted(n, files, backup.Place{Name: "cp1", Address: "192.0.2.10"}); changed != "" || err != nil {
		t.Errorf("in the same place: %q, %v", changed, err)
	}
	spare := backup.Place{Name: "spare", Address: "192.0.2.20"}
	r, changed, err := fitted(n, files, spare)
	if want := "controller-manager.conf kubelet.conf pki/apiserver.crt pki/etcd/peer.crt pki/etcd/server.crt scheduler.conf"; changed != want || err != nil {
		t.Fatalf("changed %q, want %q: %v", changed, want, err)
	}
	chain, err := pki.ReadFile(r.files.Read).Certs(n.Path("apiserver.crt"))
	n.Must(err)
	for host, want := range map[string]bool{"spare": true, "192.0.2.20": true, "lb.example": true, "by-hand.example": true, "cp1": false, "192.0.2.10": false} {
		if got := chain[0].VerifyHostname(host) == nil; got != want {
			t.Errorf("valid for %s: %v", host, got)
		}
	}

	// Without the CAs' keys, only what is on the host will do.
	for _, name := range []string{"ca.key", "etcd/ca.key"} {
		delete(files, n.Path(name))
	}
	_, _, err = fitted(n, files, spare)
	n.WantRefused(err, "apiserver.crt will not do here")
	for _, path := range r.files.Paths() {
		n.Must(n.Run(func(plan.View) ([]plan.Change, error) { return []plan.Change{r.file(path)}, nil }))
	}
	again, _, err := fitted(n, files, spare)
	if n.Must(err); len(again.outdated(new(plan.Runner).View(""))) > 0 {
		t.Errorf("the host's are not taken: %v", again.outdated(new(plan.Runner).View("")))
	}
}

func TestExpiredCredentialsAreSignedAnew(t *testing.T) {
	n := nodetest.NewFiles(t)
	usual := n.Spec.Cluster.CertificateValidityPeriod
	n.Spec.Cluster.CertificateValidityPeriod = &metav1.Duration{Duration: -time.Minute}
	n.Must(n.Make(false))
	n.Spec.Cluster.CertificateValidityPeriod = usual
	r, _, err := fitted(n, backedUp(n), backup.Place{Name: "cp1", Address: "192.0.2.10"})
	n.Must(err)
	inventory := creds.Inventory{Layout: n.Spec.Layout, Cluster: n.Spec.Cluster}
	for _, credential := range append(inventory.Renewables(), pki.KubeletCredential(inventory.Layout)) {
		cert, err := pki.ReadFile(r.files.Read).Leaf(credential)
		n.Must(err)
		if err := pki.CheckDates(cert, time.Now()); err != nil {
			t.Errorf("%s: %v", credential.Name, err)
		}
		if credential.Name == layout.SuperAdminConf && !slices.Equal(cert.Subject.Organization, []string{"system:masters"}) {
			t.Errorf("its subject became %s", cert.Subject)
		}
	}
}

func TestANewAddressNeedsAnEndpoint(t *testing.T) {
	n := nodetest.NewFiles(t)
	r := &run{spec: n.Spec, move: backup.Move{From: backup.Place{Address: "192.0.2.10"}, To: backup.Place{Address: "192.0.2.20"}}}
	for endpoint, refused := range map[string]bool{"": true, "192.0.2.10:6443": true, "lb.example:6443": false} {
		if n.Spec.Cluster.ControlPlaneEndpoint = endpoint; refused != (r.strandsWorkers() != nil) {
			t.Errorf("with the endpoint %q: %v", endpoint, r.strandsWorkers())
		}
	}
}

func TestRestoreRefusesANodeOfAnotherCluster(t *testing.T) {
	n := nodetest.WithPKI(t)
	r := &run{spec: n.Spec, files: backedUp(n)}
	want := func(host string, refused bool) {
		t.Helper()
		found := r.ofAnotherCluster(new(plan.Runner).View(""))
		if refused != (found.Err() != nil) || found.Ignoring([]string{"RestoreOtherCluster"}).Err() != nil {
			t.Errorf("%s: got %+v", host, found)
		}
	}
	want("a blank host", false)
	n.Must(n.Make(false))
	want("a node with another CA", true)

	ca, other := n.Path("ca.crt"), n.Read("ca.crt")
	for host, content := range map[string][]byte{
		"a node of the same cluster": r.files[ca].Content,
		"a node that trusts both":    slices.Concat(other, r.files[ca].Content),
		"a node with a damaged CA":   []byte("damaged"),
	} {
		n.Must(os.WriteFile(ca, content, 0o600))
		want(host, false)
	}

	n.Must(os.WriteFile(ca, other, 0o600))
	n.Spec.Cluster.CertificatesDir += "-of-the-backup"
	r.files[n.Path("ca.crt")] = r.files[ca]
	want("a node with another CA in another folder", true)
	n.Remove(layout.KubeletConf)
	want("a host with a CA that is no node", false)
}

func TestAMovedKubeletKeepsTheLinesAddedToItsFlags(t *testing.T) {
	const added = "# for the registry\nHTTPS_PROXY=http://proxy.example.com\n"
	n := nodetest.NewFiles(t)
	l := n.Spec.Layout
	r := &run{spec: n.Spec, files: backup.Files{}}
	r.files.Replace(l.KubeletConfig(), []byte("kind: KubeletConfiguration\n"))
	r.files.Replace(l.KubeletFlags(), []byte("KUBELET_KUBEADM_ARGS=\"--hostname-override=old\"\n"+added))
	n.Must(r.fitKubelet(false))
	if got := string(r.files[l.KubeletFlags()].Content); !strings.HasSuffix(got, added) || strings.Contains(got, "=old") {
		t.Errorf("got %q", got)
	}
}
