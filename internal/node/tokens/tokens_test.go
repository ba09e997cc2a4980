package tokens

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

func TestTokensKeepTheirExpiryUntilTheConfigChanges(t *testing.T) {
	n, store := nodetest.NewFiles(t), nodetest.Secrets{}
	n.Runner.Store = store
	token := config.BootstrapToken{Token: "abcdef.0123456789abcdef", TTL: &metav1.Duration{Duration: time.Hour}, Usages: []string{"signing"}}
	earlier, err := json.Marshal(Secret(token, time.Now().Add(-time.Minute)))
	n.Must(err)
	store[string(Path("abcdef"))] = earlier
	step := func(v plan.View) ([]plan.Change, error) {
		return Plan(t.Context(), v, []config.BootstrapToken{token})
	}
	n.WantChanged(n.Run(step), "")

	token.TTL.Duration = 0
	n.Must(n.Run(step))
	secret := store.Secret(Path("abcdef"))
	if got, err := From(&secret); err != nil || got.Expires != nil || !slices.Equal(got.Usages, token.Usages) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestJoinCommandNeedsNoQuoting(t *testing.T) {
	ca := nodetest.WithPKI(t).Read("ca.crt")
	for server, endpoint := range map[string]string{
		"https://lb.example": "lb.example:443", "https://[fd00::1]:6443/": "[fd00::1]:6443", "192.0.2.10:6443": "192.0.2.10:6443",
		"https://a;b:6443": "", "https://a$(b):6443": "", "https://proxy.example/clusters/1": "", "http://plain:80": "",
	} {
		join, err := NewJoinCommand("kubeadm", pki.NewKubeconfig("c", &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: ca}, "u", nil), "T")
		if (err != nil) != (endpoint == "") || err == nil && !strings.HasPrefix(join.String(), "kubeadm join "+endpoint+" --token T --discovery-token-ca-cert-hash sha256:") {
			t.Errorf("%s gives %q, %v", server, join, err)
		}
	}
}
