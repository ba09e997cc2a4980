package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
)

// ownKubeconfig heads a kubeconfig that slipway may renew. kubectl drops it from a file that it changes.
const ownKubeconfig = "# slipway apply keeps this file current, for as long as this line is in it.\n"

func (r *run) renewKubeconfig(_ context.Context, result *Result) (err error) {
	if !r.local {
		result.Kubeconfig, err = r.writeKubeconfig()
	}
	return err
}

// writeKubeconfig returns the first of PATH, PATH.2 and so on that leads to the cluster, or is slipway's own for it, or is free.
func (s *state) writeKubeconfig() (string, error) {
	admin, err := clientcmd.Load(s.cluster.lead.facts.AdminConf)
	if err != nil {
		return "", err
	}
	cluster, _, err := pki.Current(admin)
	if err != nil {
		return "", err
	}
	servers := []string{"https://" + s.endpoint(s.cluster.lead)}
	if shared := (&config.Spec{Cluster: s.goal.wholeCluster}); shared.Cluster.ControlPlaneEndpoint != "" && !s.goal.balanced {
		servers = slices.Insert(servers, 0, shared.ControlPlaneURL())
	}
	for _, h := range controlPlanes(s.present()) {
		servers = append(servers, "https://"+s.endpoint(h))
	}
	cluster.Server = servers[0]
	content, err := clientcmd.Write(*admin)
	if err != nil {
		return "", err
	}

	wanted := cmp.Or(s.localPath(s.fleet.Kubeconfig), strings.TrimSuffix(s.file.Name, filepath.Ext(s.file.Name))+".kubeconfig")
	for path, n := wanted, 2; ; path, n = fmt.Sprint(wanted, ".", n), n+1 {
		_, err := os.Lstat(path)
		switch {
		case err == nil && leadsTo(path, cluster, servers):
		case errors.Is(err, fs.ErrNotExist), err == nil && isOwn(path, cluster, s.cluster.lead.facts.Rotation.FormerCAs):
			err = atomicfile.Write(path, append([]byte(ownKubeconfig), content...), 0o600)
		case err == nil:
			continue
		}
		if err != nil {
			return "", finding.Errorf("", "the fleet is as its file says, but its kubeconfig cannot be written to %s", path).Quoting(err.Error()).
				At(s.file.Place(config.FleetKind, "kubeconfig")).Next("name another place in the Fleet's kubeconfig, and run the same command again")
		}
		return path, nil
	}
}

// leadsTo reports a kubeconfig of this cluster whose server is still one of its own, and whose certificate has not expired.
func leadsTo(path string, wanted *clientcmdapi.Cluster, servers []string) bool {
	read := pki.ReadFile(os.ReadFile)
	kubeconfig, err := read.Kubeconfig(path)
	if err != nil || kubeconfig == nil {
		return false
	}
	cluster, user, err := pki.Current(kubeconfig)
	if err != nil {
		return false
	}
	certs, _ := read.ClientCerts(filepath.Dir(path), user) // it may log in some other way
	return bytes.Equal(cluster.CertificateAuthorityData, wanted.CertificateAuthorityData) && slices.Contains(servers, cluster.Server) &&
		(len(certs) == 0 || pki.CheckDates(certs[0], time.Now()) == nil)
}

// isOwn reports a kubeconfig that slipway wrote for this cluster, and that nobody has changed.
func isOwn(path string, wanted *clientcmdapi.Cluster, formerCAs []string) bool {
	content, _ := os.ReadFile(path) // what cannot be read is not ours
	kubeconfig, err := clientcmd.Load(content)
	if err != nil || !bytes.HasPrefix(content, []byte(ownKubeconfig)) {
		return false
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil {
		return false
	}
	had, _ := pki.ParseCerts(cluster.CertificateAuthorityData) // without a CA it is not ours
	has, _ := pki.ParseCerts(wanted.CertificateAuthorityData)
	return pki.Pinned(had, append(pki.Pins(has), formerCAs...))
}
