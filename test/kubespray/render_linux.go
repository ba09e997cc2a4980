package kubespray

import (
	"slices"
	"strings"
	"text/template"

	"slipway/test/harness"
)

const (
	token          = "kspray.0123456789abcdef"
	certificateKey = "6b75626573707261792d666978747572652d63657274696669636174652d6b79"
	coreDNSTag     = "v1.12.0"
)

// values are what the templates in the folder files may use.
type values struct {
	*Cluster
	Host, First *harness.Host
	// Member is the number in the name of the host's etcd member, or 0.
	Member int

	Version, DNSAddress, CoreDNSTag, HAProxyImage, Upstream, Token, CertificateKey string
}

// render fills in one of the templates for a host.
func (c *Cluster) render(h *harness.Host, name string) string {
	c.t.Helper()
	functions := template.FuncMap{"number": func(index int) int { return index + 1 }}
	parsed, err := template.New(name).Funcs(functions).ParseFS(sources, "files/"+name)
	if err != nil {
		c.t.Fatal(err)
	}
	var text strings.Builder
	err = parsed.Execute(&text, values{
		Cluster: c, Host: h, First: c.ControlPlanes[0], Member: slices.Index(c.Etcd, h) + 1,
		Version: Version, DNSAddress: DNSAddress, CoreDNSTag: coreDNSTag, HAProxyImage: harness.HAProxyImage,
		Upstream: harness.MachineIP, Token: token, CertificateKey: certificateKey,
	})
	if err != nil {
		c.t.Fatal(err)
	}
	return text.String()
}

// put writes the template that is named as the path's last part.
func (c *Cluster) put(h *harness.Host, path, mode string) {
	c.t.Helper()
	name := path[strings.LastIndex(path, "/")+1:]
	h.StartWithInput(c.render(h, name), "install", "-D", "--mode="+mode, "/dev/stdin", path).Succeed()
}

// start runs one of the templates as a script on each host.
func (c *Cluster) start(script string, hosts ...*harness.Host) []*harness.Process {
	c.t.Helper()
	var running []*harness.Process
	for _, h := range hosts {
		running = append(running, h.Start("bash", "-euo", "pipefail", "-c", c.render(h, script)))
	}
	return running
}

// run is start, and waits until all have succeeded.
func (c *Cluster) run(script string, hosts ...*harness.Host) {
	c.t.Helper()
	succeed(c.start(script, hosts...))
}

func succeed(running []*harness.Process) {
	for _, process := range running {
		process.Succeed()
	}
}
