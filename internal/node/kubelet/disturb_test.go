package kubelet

import (
	"testing"

	"slipway/internal/config"
	"slipway/internal/layout"
)

func TestWhichRestartsKeepPods(t *testing.T) {
	type files struct{ config, flags string }
	var l layout.Layout
	settings := func(f files) map[string]string {
		return settingsIn(new(config.Spec), func(file string) ([]byte, error) {
			if file == l.KubeletFlags() {
				return []byte(`KUBELET_KUBEADM_ARGS="` + f.flags + `"`), nil
			}
			return []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n" + f.config), nil
		})
	}
	const pods = 20
	for name, c := range map[string]struct {
		before, after files
		keeps         bool
	}{
		"nothing":                    {keeps: true},
		"more logs":                  {after: files{"logging: {verbosity: 4}", "--v=4"}, keeps: true},
		"serving certificates":       {after: files{config: "serverTLSBootstrap: true"}, keeps: true},
		"room for more pods":         {before: files{config: "maxPods: 10"}, after: files{config: "maxPods: 15"}, keeps: true},
		"a limit that the pods meet": {after: files{flags: "--max-pods=20"}, keeps: true},
		"a limit that they do not":   {after: files{config: "maxPods: 19"}},
		"a flag's limit wins":        {after: files{"maxPods: 50", "--max-pods=19"}},
		"a second family":            {before: files{flags: "--node-ip=192.0.2.1"}, after: files{flags: "--node-ip=192.0.2.1,2001:db8::1"}, keeps: true},
		"a family that goes":         {before: files{flags: "--node-ip=192.0.2.1,2001:db8::1"}, after: files{flags: "--node-ip=192.0.2.1"}, keeps: true},
		"another first address":      {before: files{flags: "--node-ip=192.0.2.1"}, after: files{flags: "--node-ip=192.0.2.2,2001:db8::1"}},
		"a reservation":              {after: files{config: "systemReserved: {memory: 1Gi}"}},
		"one that goes":              {before: files{flags: "--kube-reserved=cpu=1"}},
		"an eviction threshold":      {after: files{config: "evictionHard: {memory.available: 2Gi}"}},
		"a gate":                     {after: files{config: "featureGates: {NodeSwap: false}"}},
		"a field that is unknown":    {after: files{config: "somethingNew: 1"}},
		"another spelling":           {before: files{config: "evictionPressureTransitionPeriod: 1m"}, after: files{config: "evictionPressureTransitionPeriod: 60s"}, keeps: true},
	} {
		if got := keepsPods(settings(c.before), settings(c.after), pods); got != c.keeps {
			t.Errorf("%s: keeps pods is %t", name, got)
		}
	}
}
