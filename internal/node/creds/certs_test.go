package creds_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

func TestPKIIsMadeOnce(t *testing.T) {
	n := nodetest.WithPKI(t)
	if len(n.Changed) != 27 {
		t.Errorf("made %v", n.Changed)
	}
	n.WantChanged(n.Make(false), "")
	n.Forget()
	n.WantChanged(n.Make(false), "")
	n.WantChanged(n.Make(true), "")
}

func TestRunThatStoppedAfterAKeyKeepsIt(t *testing.T) {
	n := nodetest.WithPKI(t)
	n.Remove("ca.crt", "etcd/peer.crt", "sa.pub")
	n.WantChanged(n.Make(false), "ca.crt peer.crt sa.pub")

	n.Forget()
	n.Remove("ca.crt")
	n.WantRefused(n.Make(false), "ca.crt")
}

func TestCorrectedConfigReissuesOnlyOurOwn(t *testing.T) {
	n := nodetest.WithPKI(t)
	n.Spec.Cluster.ControlPlaneEndpoint = "lb.example"
	n.WantChanged(n.Make(false), "apiserver.crt admin.conf super-admin.conf")

	n.Forget()
	n.Spec.Endpoint.AdvertiseAddress = "192.0.2.99"
	n.WantChanged(n.Make(false), "")
	if len(n.Warned) != 6 || !strings.Contains(n.Warned[0].Summary, "192.0.2.99") {
		t.Errorf("warned %v", n.Warned)
	}
	n.WantChanged(n.Make(true), "apiserver.crt server.crt peer.crt kubelet.conf controller-manager.conf scheduler.conf")
	v := n.Runner.View("")
	if !v.Owed(layout.Scheduler) || !v.Owed(pki.Kubelet) || v.Owed(layout.APIServer) {
		t.Error("only the readers of kubeconfigs are owed a restart")
	}
	n.WantChanged(n.Make(true), "")
}

func TestReplacedCA(t *testing.T) {
	n, other := nodetest.WithPKI(t), nodetest.WithPKI(t)
	replace := func(base string) {
		for _, name := range []string{base + ".crt", base + ".key"} {
			n.Must(os.WriteFile(n.Path(name), other.Read(name), 0o600))
		}
	}
	replace("ca")
	n.WantChanged(n.Make(false), "apiserver.crt apiserver-kubelet-client.crt admin.conf super-admin.conf kubelet.conf controller-manager.conf scheduler.conf")
	if !n.Runner.View("").Owed(layout.APIServer) {
		t.Error("the API server keeps the old CA")
	}
	n.Forget()
	replace("etcd/ca")
	n.WantRefused(n.Make(false), "was not signed by")
}

func TestForeignFilesThatCannotWorkAreRefusedAndKept(t *testing.T) {
	for name, spoil := range map[string]func(n *nodetest.Files){
		"its key is not in": func(n *nodetest.Files) { n.Must(os.WriteFile(n.Path("apiserver.key"), n.Read("sa.key"), 0o600)) },
		"is damaged":        func(n *nodetest.Files) { n.Must(os.WriteFile(n.Path("apiserver.key"), []byte("oops"), 0o600)) },
		"is not the key of": func(n *nodetest.Files) { n.Must(os.WriteFile(n.Path("ca.key"), n.Read("sa.key"), 0o600)) },
		"sa.key":            func(n *nodetest.Files) { n.Remove("sa.key") },
		"trusts another CA": func(n *nodetest.Files) {
			n.Must(os.WriteFile(n.Path("admin.conf"), nodetest.WithPKI(t).Read("admin.conf"), 0o600))
		},
	} {
		n := nodetest.WithPKI(t)
		n.Forget()
		spoil(n)
		n.WantRefused(n.Make(false), name)
		n.WantChanged(nil, "")
	}
}

func TestExternalCAs(t *testing.T) {
	for key, leaf := range map[string]string{"ca.key": "scheduler.conf", "front-proxy-ca.key": "front-proxy-client.crt", "etcd/ca.key": "etcd/peer.crt"} {
		n := nodetest.WithPKI(t)
		n.Remove(key)
		n.WantChanged(n.Make(false), "")
		n.Remove(leaf)
		n.WantRefused(n.Make(false), "must come from the external CA")
		n.WantChanged(nil, "")
	}
}

func TestRequestsNeverReplaceAKey(t *testing.T) {
	n := nodetest.NewFiles(t)
	requests := func(v plan.View) ([]plan.Change, error) {
		return creds.PlanRequests(v, n.Spec, n.Spec.Layout.KubernetesDir())
	}
	n.Must(n.Run(requests))
	kubeconfig, err := clientcmd.Load(n.Read("kubelet.conf"))
	if err != nil || len(n.Changed) != 24 || len(kubeconfig.AuthInfos["system:node:cp1"].ClientKeyData) == 0 {
		t.Errorf("wrote %v, %v", n.Changed, err)
	}
	n.Remove("apiserver.key", "apiserver.csr")
	n.WantRefused(n.Run(requests), "never overwritten")
	if _, err := os.Stat(n.Path("apiserver.key")); !errors.Is(err, os.ErrNotExist) {
		t.Error("a refused run wrote a key")
	}
}
