//go:build e2e && long && linux

package differential

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/rest"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/ranges"
	"slipway/internal/servicecidr"
	"slipway/test/harness"
)

// rangesCluster is an API server whose Service range can change, and the controller of ServiceCIDRs.
type rangesCluster struct {
	*cluster
	t       *testing.T
	version string
	bundle  *bundle.Bundle
	stored  *config.Spec
}

// TestServiceRanges holds slipway's idea of ServiceCIDRs to the oldest release that has them, and to the newest.
func TestServiceRanges(t *testing.T) {
	const dual, single, gate = "10.96.0.0/12,fd00:2::/108", "10.96.0.0/12", "DisableAllocatorDualWrite=true"
	for _, version := range []string{"1.33.4", harness.DefaultVersion()} {
		t.Run(version, func(t *testing.T) {
			b, err := bundle.Ensure(t.Context(), bundle.Options{Version: "v" + version, Source: bundle.Packages})
			must(t, err)
			c := &rangesCluster{cluster: startClusterOf(t, b, "service-cidr-controller"), t: t, version: version, bundle: b}
			c.stored = c.spec(dual, "")

			// IPv6 stays while something uses it.
			c.makeService("six", `"ipFamilies": ["IPv6"], "clusterIP": "fd00:2::9"`)
			c.makeService("headless", `"ipFamilies": ["IPv6"], "clusterIP": "None", "selector": {"a": "b"}`)
			c.makeService("external", `"clusterIP": "None"`)
			c.wantRefusal(c.spec(single, ""), "2 Service(s)", "default/six (fd00:2::9)", "default/headless (headless, with IPv6)", "serviceSubnet: "+dual)
			c.deleteServices("six", "headless")

			// A Service that comes just before the deletion gets its range back, and so does the old file.
			racing := c.look(c.spec(single, "")).Through(c.beforeDeletion(func() { c.makeService("late", `"ipFamilyPolicy": "RequireDualStack"`) }))
			if err := racing.Open(t.Context()); err == nil || !strings.Contains(fmt.Sprint(finding.From(err)[0].Evidence), "default/late") {
				t.Fatalf("the late Service is not named: %v", err)
			}
			c.makeService("later", `"ipFamilies": ["IPv6"]`)
			c.change(c.spec(dual, ""), "")
			c.wantCIDRs("kubernetes=" + dual)
			c.deleteServices("late", "later")

			c.change(c.spec(single, ""), "")
			c.wantCIDRs("kubernetes=" + single)
			c.change(c.spec(dual, ""), "fd00:2::/108")
			c.wantCIDRs("kubernetes=" + dual)
			c.makeService("again", `"ipFamilies": ["IPv6"], "clusterIP": "fd00:2::11"`)

			c.change(c.spec(dual, gate), "")
			c.change(c.spec("10.96.0.0/24,fd00:2::/108", gate), "")
			c.change(c.spec("10.96.0.0/16,fd00:2::/108", gate), "10.96.128.0/17")
			c.wantCIDRs("kubernetes=10.96.0.0/16,fd00:2::/108")
			c.makeService("low", `"clusterIP": "10.96.0.77"`)
			c.makeService("high", `"clusterIP": "10.96.200.77"`)
			c.makeService("any", `"type": "ClusterIP"`)
		})
	}
}

func (c *rangesCluster) spec(subnet, gates string) *config.Spec {
	const text = "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v%s, networking: {serviceSubnet: %q}, " +
		"apiServer: {extraArgs: [{name: feature-gates, value: %q}]}}"
	stored := config.Stored{Cluster: "---\n" + fmt.Sprintf(text, c.version, subnet, gates)}
	spec, found := config.StoredSpec(config.Facts{Program: "slipway", Offline: true}, stored, config.NodeRegistrationOptions{}, nil)
	must(c.t, found.Err())
	return spec
}

func (c *rangesCluster) look(wanted *config.Spec) *servicecidr.Change {
	c.t.Helper()
	change, err := servicecidr.Look(c.t.Context(), c.api, c.stored, wanted)
	must(c.t, err)
	return change
}

func (c *rangesCluster) wantRefusal(wanted *config.Spec, parts ...string) {
	c.t.Helper()
	found, err := c.look(wanted).Judge(c.t.Context(), nil)
	must(c.t, err)
	if len(found) != 1 {
		c.t.Fatalf("want one refusal, got %v", found)
	}
	said := fmt.Sprint(found[0].Summary, found[0].Evidence, found[0].Remedy)
	for _, part := range parts {
		if !strings.Contains(said, part) {
			c.t.Errorf("%q is missing from: %s", part, said)
		}
	}
}

// change does what apply does. newParts is what it must ask to have proved.
func (c *rangesCluster) change(wanted *config.Spec, newParts string) {
	c.t.Helper()
	change := c.look(wanted)
	found, err := change.Judge(c.t.Context(), nil)
	must(c.t, err)
	must(c.t, found.Err())
	must(c.t, change.Open(c.t.Context()))

	gates, _ := config.ArgValue(wanted.Cluster.APIServer.ExtraArgs, "feature-gates")
	must(c.t, c.server.restart(c.bundle, "--service-cluster-ip-range="+wanted.Cluster.Networking.ServiceSubnet, "--feature-gates="+gates))
	c.stored = wanted

	var proved ranges.List
	must(c.t, c.look(wanted).Settle(c.t.Context(), func(_ context.Context, parts ranges.List) error {
		proved = parts
		return nil
	}))
	if proved.String() != newParts {
		c.t.Errorf("it has proved %q, want %q", proved, newParts)
	}
	if left := c.look(wanted); !left.Empty() {
		c.t.Errorf("this is left to do: %s %s", left.Opening(), left.Settling())
	}
}

// wantCIDRs takes NAME=RANGES for each that is not being deleted.
func (c *rangesCluster) wantCIDRs(want ...string) {
	c.t.Helper()
	all, err := kube.FindAll[networkingv1.ServiceCIDR](c.t.Context(), c.api, servicecidr.Collection)
	must(c.t, err)
	var got []string
	for _, cidr := range all {
		if cidr.DeletionTimestamp == nil {
			got = append(got, cidr.Name+"="+strings.Join(cidr.Spec.CIDRs, ","))
		}
	}
	if !slices.Equal(got, want) {
		c.t.Errorf("the ServiceCIDRs are %s, want %s", got, want)
	}
}

func (c *rangesCluster) makeService(name, fields string) {
	c.t.Helper()
	body := fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {%s, "ports": [{"port": 80}]}}`, name, fields)
	_, err := c.server.request(http.MethodPost, string(kube.Services.In(corev1.NamespaceDefault)), body)
	must(c.t, err)
}

func (c *rangesCluster) deleteServices(names ...string) {
	for _, name := range names {
		must(c.t, c.api.Discard(c.t.Context(), kube.Services.In(corev1.NamespaceDefault).Named(name)))
	}
}

// intercepted does something before each deletion.
type intercepted struct {
	http.RoundTripper
	before func()
}

func (i intercepted) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodDelete {
		i.before()
	}
	return i.RoundTripper.RoundTrip(request)
}

func (c *rangesCluster) beforeDeletion(do func()) *kube.Client {
	api, err := kube.New(&rest.Config{Host: "https://" + apiAddress, BearerToken: c.server.token, Transport: intercepted{c.server.transport, do}})
	must(c.t, err)
	return api
}
