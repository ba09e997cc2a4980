package cis

import (
	"context"
	"fmt"

	"slipway/internal/config"
	"slipway/internal/host"
)

// etcdHost has the checks of etcd, and of the kubelet's files. That kubelet serves nobody, which stands in for the checks of who it lets in.
func (c *checks) etcdHost(ctx context.Context, spec *config.Spec) {
	l := spec.Layout
	c.etcdFiles(l)
	c.certificates(spec)
	c.components(l)
	c.private("4.1", 1, "the kubelet's service", profile, host.KubeletUnitFiles(ctx)...)
	running, err := findKubelet(ctx)
	c.private("4.1", 9, "the kubelet's config", profile, append([]string{l.KubeletConfig()}, running.files...)...)

	const title = "the kubelet takes no requests"
	if err != nil {
		c.add("4.2.1", title, "it cannot be told: "+err.Error(), "see that the kubelet runs, and run this again")
		return
	}
	value, name, _ := running.value(kubeletSetting{"enable-server", "enableServer", "true", "true"})
	fault := equals("false").fault(name, value)
	if answer := running.askAnonymously(ctx); answer != 0 {
		fault = fmt.Sprintf("it answers an anonymous request with %d", answer)
	}
	c.add("4.2.1", title, fault, "take back what was changed by hand, and restart the kubelet")
}
