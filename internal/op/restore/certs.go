package restore

import (
	"crypto/x509"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/finding"
	"slipway/internal/node/creds"
	"slipway/internal/node/kubelet"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// fitCredentials replaces, in memory, each certificate of the backup that has expired or is for the old place.
// One that this host already has will do, if it fits: that is how an external CA's get here.
func (r *run) fitCredentials(v plan.View) error {
	inventory := creds.InventoryOf(r.spec)
	held := pki.ReadFile(r.files.Read)
	for _, credential := range append(inventory.Renewables(), pki.KubeletCredential(inventory.Layout)) {
		if _, there := r.files[credential.Path]; !there {
			continue
		}
		ca, err := held.Authority(inventory.Dir(), credential.Signer)
		if err != nil {
			return err
		}
		if err := pki.CheckDates(ca.Cert(), time.Now()); err != nil {
			return finding.Errorf(pki.Finding, "the backup's CA %q cannot be used: %v", ca.Cert().Subject.CommonName, err).
				Next("check this machine's clock; if it is right, use a later backup")
		}
		old, err := held.Leaf(credential)
		if err != nil {
			return err
		}
		f := fitting{run: r, v: v, Renewable: credential, ca: ca, old: old}
		if credential.InKubeconfig() {
			err = f.kubeconfig()
		} else {
			err = f.certificate()
		}
		if err != nil {
			return err
		}
	}
	// The kubelet wants a link there, which it makes itself.
	delete(r.files, kubelet.RotatingCert(r.spec))
	return nil
}

// fitting is the work on one certificate. old is nil for a kubeconfig whose user has none.
type fitting struct {
	*run
	pki.Renewable
	v   plan.View
	ca  pki.Authority
	old *x509.Certificate
}

// profile is what the old certificate said, names that were added by hand included, but for the new place.
func (f fitting) profile() pki.Profile {
	if f.Reader == pki.Kubelet {
		return pki.NodeClient(f.move.To.Name)
	}
	old, from := f.old, f.move.From
	c, known := pki.CertificateNamed(f.Name)
	if !f.move.Moved() || !known || len(c.Profile(f.spec).Hosts()) == 0 {
		return pki.Profile{CommonName: old.Subject.CommonName, Organizations: old.Subject.Organization, DNSNames: old.DNSNames, IPs: old.IPAddresses, Usages: old.ExtKeyUsage}
	}
	p := c.Profile(f.spec)
	hosts := append(p.Hosts(), from.Name, from.Address)
	p.DNSNames = append(p.DNSNames, slices.DeleteFunc(slices.Clone(old.DNSNames), func(name string) bool { return slices.Contains(hosts, name) })...)
	p.IPs = append(p.IPs, slices.DeleteFunc(slices.Clone(old.IPAddresses), func(ip net.IP) bool { return slices.Contains(hosts, ip.String()) })...)
	return p
}

// faults says why a certificate will not do for this host.
func (f fitting) faults(cert *x509.Certificate) []string {
	p := f.profile()
	faults := p.Lacks(cert)
	if err := pki.CheckDates(cert, time.Now()); err != nil {
		faults = append(faults, err.Error())
	}
	if len(p.Hosts()) == 0 && cert.Subject.CommonName != p.CommonName {
		faults = append(faults, "it is not for "+p.CommonName)
	}
	return faults
}

func (f fitting) accepts(chain []*x509.Certificate) bool {
	return chain != nil && f.ca.Signed(chain) && len(f.faults(chain[0])) == 0
}

// mustReplace explains that the backup's certificate is left behind, or that nothing can take its place.
func (f fitting) mustReplace() error {
	why := strings.Join(f.faults(f.old), "; ")
	if f.ca.External() {
		return finding.Errorf("ExternalCA", "the backup's %s will not do here, and the CA's key is not in the backup: %s", f.Path, why).
			Next("have the CA sign a new one (`%s certs generate-csr` makes the requests), put it at that path with its key, and run the same command again", f.Program)
	}
	f.v.Notef("%s is signed anew: %s", f.Path, why)
	return nil
}

func (f fitting) certificate() error {
	if len(f.faults(f.old)) == 0 {
		return nil
	}
	onHost := pki.ReadFile(f.v.ReadFile)
	chain, _ := onHost.Certs(f.Path) // a damaged file is replaced
	if key, _ := onHost.Key(f.KeyPath); key != nil && f.accepts(chain) && pki.Owns(key, chain[0].PublicKey) {
		for _, path := range []string{f.Path, f.KeyPath} {
			content, err := f.v.ReadFile(path)
			if err != nil {
				return err
			}
			f.files.Replace(path, content)
		}
		return nil
	}
	if err := f.mustReplace(); err != nil {
		return err
	}
	// The key stays, so that a run that is killed between the two files finds a pair.
	key, err := pki.ReadFile(f.files.Read).Key(f.KeyPath)
	if err != nil || key == nil {
		return finding.Errorf(pki.Finding, "the backup has no usable key at %s", f.KeyPath).Next("use another backup")
	}
	cert, err := f.ca.Issue(f.profile(), key.Public(), time.Now(), f.spec.Cluster.CertificateValidityPeriod.Duration)
	if err == nil {
		f.files.Replace(f.Path, pki.EncodeCerts(cert))
	}
	return err
}

func (f fitting) kubeconfig() error {
	kubeconfig, err := pki.ReadFile(f.files.Read).Kubeconfig(f.Path)
	if err != nil {
		return err
	}
	before := kubeconfig.DeepCopy()
	cluster, user, err := pki.Current(kubeconfig)
	if err != nil {
		return err
	}
	cluster.Server = f.move.Addresses(cluster.Server)
	if f.old != nil {
		if err := f.fitUser(user); err != nil {
			return err
		}
	}
	if f.Reader == pki.Kubelet && f.move.From.Name != f.move.To.Name {
		kubeconfig = pki.NewKubeconfig(f.spec.Cluster.ClusterName, cluster, f.profile().CommonName, user)
	}
	if reflect.DeepEqual(before, kubeconfig) {
		return nil
	}
	content, err := clientcmd.Write(*kubeconfig)
	f.files.Replace(f.Path, content)
	return err
}

// fitUser leaves a kubelet the certificate that it has rotated since.
func (f fitting) fitUser(user *clientcmdapi.AuthInfo) (err error) {
	dir, fits := filepath.Dir(f.Path), len(f.faults(f.old)) == 0
	if fits && f.Reader != pki.Kubelet {
		return nil
	}
	if present := f.userOnHost(); present != nil {
		*user = *present
		return nil
	}
	var cert, key []byte
	if held := pki.ReadFile(f.files.Read); fits {
		if cert, err = held.Embedded(dir, user.ClientCertificateData, user.ClientCertificate); err == nil {
			key, err = held.Embedded(dir, user.ClientKeyData, user.ClientKey)
		}
	} else if err = f.mustReplace(); err == nil {
		cert, key, err = f.ca.Credentials(f.profile(), f.spec.KeyAlgorithm(), time.Now(), f.spec.Cluster.CertificateValidityPeriod.Duration)
	}
	*user = clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key}
	return err
}

// userOnHost is nil unless this host has the kubeconfig, with a certificate that fits.
func (f fitting) userOnHost() *clientcmdapi.AuthInfo {
	onHost := pki.ReadFile(f.v.ReadFile)
	kubeconfig, _ := onHost.Kubeconfig(f.Path) // a damaged file is replaced
	if kubeconfig == nil {
		return nil
	}
	_, user, err := pki.Current(kubeconfig)
	if err != nil {
		return nil
	}
	if chain, _ := onHost.ClientCerts(filepath.Dir(f.Path), user); !f.accepts(chain) {
		return nil
	}
	return user
}
