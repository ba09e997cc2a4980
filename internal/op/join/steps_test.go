package join

import (
	"os"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

func TestAKubeletIsBootstrappedOnlyOnceItHasItsCertificate(t *testing.T) {
	n := nodetest.WithPKI(t)
	cert := n.Path("kubelet-client-current.pem")
	user := &clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: cert}
	kubeletConf := pki.NewKubeconfig("kubernetes", &clientcmdapi.Cluster{Server: "https://192.0.2.10:6443"}, "kubelet", user)
	n.Must(clientcmd.WriteToFile(*kubeletConf, n.Path(layout.KubeletConf)))
	flags := plan.File{Path: n.Spec.Layout.KubeletFlags(), Content: []byte("flags"), Mode: 0o644}
	n.Must(n.Run(func(plan.View) ([]plan.Change, error) { return []plan.Change{flags}, nil }))

	if bootstrapped(n.Runner.View(""), n.Spec) {
		t.Error("kubelet.conf alone counts, so the kubelet would keep a token that may be revoked")
	}
	n.Must(os.WriteFile(cert, n.Read("apiserver-kubelet-client.crt"), 0o600))
	if !bootstrapped(n.Runner.View(""), n.Spec) {
		t.Error("the certificate does not count")
	}
}

func TestAControlPlaneTriesTheStoreOfBackups(t *testing.T) {
	n := nodetest.WithPKI(t)
	cluster, err := etcd.ConfigReader("/registry", func([]string) (etcd.Values, error) { return nil, nil })
	n.Must(err)
	j := &run{api: func() (*kube.Client, error) { return cluster, nil }}
	for folder, want := range map[string]string{t.TempDir(): "", n.Path("ca.crt") + "/below": "BackupStore"} {
		n.Spec.Settings.Backups = &config.Backups{To: folder}
		_, err := j.planStoreCheck(t.Context(), n.Runner.View(""), n.Spec)
		got := ""
		if err != nil {
			got = finding.From(err)[0].Name
		}
		if got != want || want == "" && err != nil {
			t.Errorf("%s: got %v, want %q", folder, err, want)
		}
	}
}
