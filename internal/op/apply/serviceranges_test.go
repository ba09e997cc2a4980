package apply

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/node/staticpod"
	"slipway/internal/render"
)

const (
	smallServices = "networking: {serviceSubnet: 10.96.0.0/24}\n"
	widerServices = "networking: {serviceSubnet: 10.96.0.0/16}\n"
)

func TestTheServiceFlagChangesOnlyWithServiceSubnet(t *testing.T) {
	pinned := apiServerArgs(serviceRangeFlag, "10.96.0.0/24")
	for name, test := range map[string]struct{ stored, file, says string }{
		"together":            {smallServices, widerServices, ""},
		"the flag alone":      {smallServices, smallServices + apiServerArgs(serviceRangeFlag, "10.96.0.0/16"), "cannot change from 10.96.0.0/24"},
		"the flag stays":      {smallServices + pinned, widerServices + pinned, "and not the new networking.serviceSubnet"},
		"an override is gone": {widerServices + pinned, widerServices, "cannot change from 10.96.0.0/24"},
	} {
		t.Run(name, func(t *testing.T) {
			c, v := changeCase{stored: test.stored, file: clusterDocument + test.file}.resolved(t)
			for _, component := range c.running.Components() {
				pod, err := render.StaticPod(c.running, component)
				if err != nil {
					t.Fatal(err)
				}
				file, _ := staticpod.File(c.running.Layout, pod)
				putTestFile(t, file.Path, file.Content)
			}
			refused := c.refuseFlags(v)
			if (len(refused) == 0) != (test.says == "") || !strings.Contains(refused.Error(), test.says) {
				t.Errorf("want %q, got %q", test.says, refused.Error())
			}
		})
	}
}

func TestNoProxyFollowsOnAControlPlaneThatIsBehind(t *testing.T) {
	c, _ := changeCase{stored: widerServices}.resolved(t)
	c.shared.Facts.ProxyEnv = []corev1.EnvVar{{Name: "NO_PROXY", Value: "10.96.0.0/24"}}
	if c.extendNoProxy(); c.shared.Facts.ProxyEnv[0].Value != "10.96.0.0/24" {
		t.Errorf("with no change of the range it became %s", c.shared.Facts.ProxyEnv)
	}
	c.history.Earlier = []earlierConfig{{Needs: nodeNeeds{ServiceSubnet: "10.96.0.0/24"}}}
	if c.extendNoProxy(); c.shared.Facts.ProxyEnv[0].Value != "10.96.0.0/24,10.96.0.0/16" {
		t.Errorf("it became %s", c.shared.Facts.ProxyEnv)
	}
}
