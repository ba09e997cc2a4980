package foreign

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"slipway/internal/condition"
	"slipway/internal/layout"
)

func write(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOnlyTimersThatRenewAreFound(t *testing.T) {
	root := t.TempDir()
	const units = "etc/systemd/system/"
	write(t, root, map[string]string{
		units + "timers.target.wants/k8s-certs-renew.timer": "",
		units + "k8s-certs-renew.service":                   "[Service]\nExecStart=/usr/local/bin/renew.sh\n",
		"usr/local/bin/renew.sh":                            "#!/bin/sh\n/usr/local/bin/kubeadm certs renew all\n",
		units + "disabled.service":                          "[Service]\nExecStart=kubeadm certs renew all\n",
		units + "timers.target.wants/fstrim.timer":          "",
		"usr/lib/systemd/system/fstrim.service":             "[Service]\nExecStart=/sbin/fstrim\n",
		"etc/cron.d/kubeadm":                                "0 3 1 * * root kubeadm certs  renew all\n",
		"etc/cron.d/off":                                    "# 0 3 1 * * root /usr/local/bin/renew.sh\n",
		"etc/cron.d/own":                                    "0 3 1 * * root slipway certs renew all\n",
	})
	want := []condition.Part{
		{Kind: condition.RenewalTimer, Tool: condition.Kubespray, Name: KubesprayTimer},
		{Kind: condition.RenewalTimer, Name: "cron", Path: "/etc/cron.d/kubeadm"},
	}
	if got := Timers(root); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestStaticPodsAreToldApart(t *testing.T) {
	pod := func(name, label, rights string) string {
		const text = "apiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {k8s-app: %q}}\n" +
			"spec: {hostNetwork: true, containers: [{name: main, image: any, securityContext: {%s}}]}\n"
		return fmt.Sprintf(text, name, label, rights)
	}
	l := layout.Layout{Drive: t.TempDir()}
	write(t, l.ManifestsDir(), map[string]string{
		"kube-apiserver.yaml": pod("kube-apiserver", "", ""),
		".hidden.yaml":        pod("hidden", "", ""),
		"README":              "not a pod",
		"exporter.yaml":       pod("exporter", "", ""),
		"kube-vip.yaml":       pod("kube-vip", "", "capabilities: {add: [NET_ADMIN]}"),
		"nginx-proxy.yml":     pod("nginx-proxy", "kube-nginx", ""),
	})
	var got []string
	for _, part := range StaticPods(l, true) {
		got = append(got, fmt.Sprint(part.Name, " ", part.Kind, " ", part.Tool))
	}
	if want := []string{"exporter ForeignPod ", "kube-vip ForeignAddress ", "nginx-proxy ForeignProxy Kubespray"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
