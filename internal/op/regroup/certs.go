package regroup

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func caFile() string {
	ca, _ := pki.CertificateNamed(pki.EtcdCA)
	return ca.CertPath(node.CertificatesDir(host.Layout()))
}

// readCA refuses a CA that cannot sign.
func readCA(read pki.ReadFile) (pki.Authority, error) {
	dir := node.CertificatesDir(host.Layout())
	ca, err := read.Authority(dir, pki.EtcdCA)
	if err != nil {
		return ca, err
	}
	if ca.External() {
		named, _ := pki.CertificateNamed(pki.EtcdCA)
		return ca, finding.Errorf("ExternalCA", "its etcd member needs certificates for the new addresses, and the key of etcd's CA is not here").
			Next("put it at %s for this run", named.KeyPath(dir))
	}
	if err := pki.CheckDates(ca.Cert(), time.Now()); err != nil {
		return ca, finding.Errorf(pki.Finding, "the CA %s cannot be used: %v", caFile(), err).
			Next("check this machine's clock; if it is right, run `slipway certs renew all` there")
	}
	return ca, nil
}

// filesOf are the paths on the host of the member's credentials. prefix is "peer-", or "" for those that clients see.
func filesOf(pod *corev1.Pod, prefix string) etcd.Files {
	onHost := func(flag string) string {
		inside := render.FlagValue(pod, prefix+flag)
		return cmp.Or(render.HostPath(pod, render.MainContainer(pod), inside), inside)
	}
	return etcd.Files{CA: onHost("trusted-ca-file"), Cert: onHost("cert-file"), Key: onHost("key-file")}
}

// asPeer talks to the member with its own peer certificate, which is the one that this operation keeps valid.
func asPeer(pod *corev1.Pod) (etcd.One, error) {
	credentials, err := filesOf(pod, "peer-").Load(os.ReadFile)
	return etcd.One{Local: etcd.LocalOf(pod), Credentials: credentials}, err
}

func (r *run) planCertificates(_ context.Context, v plan.View) ([]plan.Change, error) {
	return certificatesAt(v, r.pod, r.Move)
}

// certificatesAt signs the member's two certificates again, where they lack the new address or have expired.
// The keys stay, so that a run which is cut off leaves a pair.
func certificatesAt(v plan.View, pod *corev1.Pod, move Move) (changes []plan.Change, err error) {
	to, err := netip.ParseAddr(move.To)
	if err != nil {
		return nil, err
	}
	read := pki.ReadFile(v.ReadFile)
	for _, prefix := range []string{"", "peer-"} {
		files := filesOf(pod, prefix)
		chain, err := read.Certs(files.Cert)
		if err != nil {
			return nil, err
		}
		if chain == nil {
			return nil, finding.Errorf(pki.Finding, "etcd's --%scert-file %q is missing", prefix, files.Cert).Next("put it back, and run the same command again")
		}
		old := chain[0]
		if old.VerifyHostname(move.To) == nil && pki.CheckDates(old, time.Now()) == nil {
			continue
		}
		ca, err := readCA(read)
		if err != nil {
			return nil, err
		}
		addresses := []netip.Addr{to}
		if prefix != "" { // a peer also checks the address that a connection comes from
			ofOtherFamily := func(source netip.Addr) bool { return source.Is4() != to.Is4() }
			addresses = append(addresses, slices.DeleteFunc(host.SourceAddresses(to), ofOtherFamily)...)
		}
		profile := pki.Profile{CommonName: old.Subject.CommonName, Organizations: old.Subject.Organization, DNSNames: old.DNSNames, Usages: old.ExtKeyUsage}
		profile.IPs = movedIPs(old.IPAddresses, move.From, addresses)
		cert, err := ca.Issue(profile, old.PublicKey, time.Now(), pki.Life(old))
		if err != nil {
			return nil, err
		}
		changes = append(changes, creds.CertFile(files.Cert, pki.EncodeCerts(cert)))
	}
	return changes, nil
}

// movedIPs drops the old address once the host has lost it, since another member may have it by now.
func movedIPs(old []net.IP, from string, addresses []netip.Addr) []net.IP {
	ips := slices.DeleteFunc(slices.Clone(old), func(ip net.IP) bool { return ip.String() == from && !host.HasAddress(from) })
	for _, address := range addresses {
		if ip := net.IP(address.AsSlice()); !slices.ContainsFunc(ips, ip.Equal) {
			ips = append(ips, ip)
		}
	}
	return ips
}
