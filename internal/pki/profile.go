package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// Profile is what a certificate says about its holder.
type Profile struct {
	CommonName    string
	Organizations []string
	DNSNames      []string
	IPs           []net.IP
	Usages        []x509.ExtKeyUsage
}

// Client is the profile of a user with its groups.
func Client(name string, groups ...string) Profile {
	return Profile{CommonName: name, Organizations: groups, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
}

// NodeClient is the profile of a node's kubelet.
func NodeClient(node string) Profile { return Client("system:node:"+node, "system:nodes") }

// serving adds names and addresses, leaving out empty ones and repeats.
func (p Profile) serving(hosts ...string) Profile {
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip == nil && host != "" {
			p.DNSNames = append(p.DNSNames, host)
		} else if ip != nil && !slices.ContainsFunc(p.IPs, ip.Equal) {
			p.IPs = append(p.IPs, ip)
		}
	}
	p.DNSNames = sortedSet(p.DNSNames)
	return p
}

func (p Profile) subject() pkix.Name {
	return pkix.Name{CommonName: p.CommonName, Organization: sortedSet(p.Organizations)}
}

// Hosts lists the profile's names, then its addresses.
func (p Profile) Hosts() []string { return hosts(p.DNSNames, p.IPs) }

// Lacks says what a certificate cannot do that the profile needs. A wildcard covers a name.
func (p Profile) Lacks(cert *x509.Certificate) []string {
	var lacks []string
	if missing := slices.DeleteFunc(p.Hosts(), func(host string) bool {
		return slices.Contains(cert.DNSNames, host) || cert.VerifyHostname(host) == nil
	}); len(missing) > 0 {
		lacks = append(lacks, "it is not valid for "+strings.Join(missing, ", "))
	}
	anyUsage := len(cert.ExtKeyUsage) == 0 || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny)
	for _, usage := range p.Usages {
		if !anyUsage && !slices.Contains(cert.ExtKeyUsage, usage) {
			lacks = append(lacks, fmt.Sprintf("it lacks the usage %v", usage))
		}
	}
	return lacks
}

// Differences is Lacks, and every other way in which a certificate says something else than the profile.
func (p Profile) Differences(cert *x509.Certificate) []string {
	differences := p.Lacks(cert)
	wanted := p.Hosts()
	if extra := slices.DeleteFunc(hosts(cert.DNSNames, cert.IPAddresses), func(host string) bool {
		return slices.Contains(wanted, host)
	}); len(extra) > 0 {
		differences = append(differences, "it is also valid for "+strings.Join(extra, ", "))
	}
	want := p.subject()
	if cert.Subject.CommonName != want.CommonName || !slices.Equal(sortedSet(cert.Subject.Organization), want.Organization) {
		differences = append(differences, fmt.Sprintf("its subject is %s, not %s", cert.Subject, want))
	}
	return differences
}

// CheckDates returns an error when a certificate is not valid at a given time.
func CheckDates(cert *x509.Certificate, now time.Time) error {
	switch {
	case now.After(cert.NotAfter):
		return fmt.Errorf("it expired at %s", cert.NotAfter.UTC().Format(time.RFC3339))
	case now.Before(cert.NotBefore):
		return fmt.Errorf("it is not valid before %s, and this machine's clock says %s",
			cert.NotBefore.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return nil
}

func hosts(names []string, ips []net.IP) []string {
	all := slices.Clone(names)
	for _, ip := range ips {
		all = append(all, ip.String())
	}
	return all
}

func sortedSet(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
