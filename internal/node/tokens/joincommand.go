package tokens

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/finding"
	"slipway/internal/pki"
)

// JoinCommand is what a new node runs.
type JoinCommand struct {
	Program  string   `json:"-"`
	Endpoint string   `json:"endpoint"`
	Token    string   `json:"token"`
	CAHashes []string `json:"caCertHashes"`
	// ControlPlane makes it a control plane's command. So does a CertificateKey.
	ControlPlane   bool   `json:"-"`
	CertificateKey string `json:"certificateKey,omitempty"`
}

// The line is run through shells and also split at spaces, so no word may need quoting.
var plainEndpoint = regexp.MustCompile(`^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]+$`)

// NewJoinCommand takes the address and the CA from a kubeconfig whose paths are absolute.
func NewJoinCommand(program string, kubeconfig *clientcmdapi.Config, token string) (JoinCommand, error) {
	unfit := func(why string) (JoinCommand, error) {
		return JoinCommand{}, finding.Errorf("", "the kubeconfig cannot give a join command: %s", why).
			Next("use a control plane's admin.conf")
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil {
		return unfit(err.Error())
	}
	caPEM, err := pki.ReadFile(os.ReadFile).Embedded("", cluster.CertificateAuthorityData, cluster.CertificateAuthority)
	if err != nil {
		return unfit(err.Error())
	}
	bundle, err := pki.ParseCerts(caPEM)
	if err != nil {
		return unfit("it names no CA")
	}
	server, err := url.Parse("https://" + strings.TrimPrefix(cluster.Server, "https://"))
	if err != nil {
		return unfit(err.Error())
	}
	endpoint := net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443"))
	if !plainEndpoint.MatchString(endpoint) || strings.Trim(server.Path, "/") != "" {
		return unfit(fmt.Sprintf("its server %q is not https://host:port", cluster.Server))
	}
	return JoinCommand{Program: program, Endpoint: endpoint, Token: token, CAHashes: pki.Pins(bundle)}, nil
}

// String is one line, for sh or PowerShell.
func (c JoinCommand) String() string {
	words := []string{c.Program, "join", c.Endpoint, "--token", c.Token}
	for _, hash := range c.CAHashes {
		words = append(words, "--discovery-token-ca-cert-hash", hash)
	}
	if c.ControlPlane || c.CertificateKey != "" {
		words = append(words, "--control-plane")
	}
	if c.CertificateKey != "" {
		words = append(words, "--certificate-key", c.CertificateKey)
	}
	return strings.Join(words, " ")
}
