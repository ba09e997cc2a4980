package ranges

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey/surveytest"
)

var (
	onlyIPv4  = config.Networking{PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/16"}
	dualStack = config.Networking{PodSubnet: "10.244.0.0/16,fd00:244::/56", ServiceSubnet: "10.96.0.0/16,fd00:96::/112"}
	dualPods  = config.Networking{PodSubnet: dualStack.PodSubnet, ServiceSubnet: onlyIPv4.ServiceSubnet}
)

func fleetWith(stored config.Networking, note *config.PodRangeChange) surveytest.Fleet {
	f := surveytest.Built("c1 w1")
	f.Cluster.Spec.Cluster.Networking, f.Cluster.Spec.Settings.PodRangeChange = stored, note
	return f
}

func TestWhichFamilyComesOrGoes(t *testing.T) {
	adding := &config.PodRangeChange{From: onlyIPv4.PodSubnet, To: dualStack.PodSubnet}
	removing := &config.PodRangeChange{From: dualStack.PodSubnet, To: onlyIPv4.PodSubnet}
	for name, c := range map[string]struct {
		stored, wanted  config.Networking
		note            *config.PodRangeChange
		gained, dropped config.Family
	}{
		"none":                  {stored: dualStack, wanted: dualStack},
		"pods alone have it":    {stored: dualPods, wanted: dualPods},
		"adding":                {stored: onlyIPv4, wanted: dualStack, gained: config.IPv6},
		"adding, half way":      {stored: dualPods, note: adding, wanted: dualStack, gained: config.IPv6},
		"adding, taken back":    {stored: dualPods, note: adding, wanted: onlyIPv4, dropped: config.IPv6},
		"removing":              {stored: dualStack, wanted: onlyIPv4, dropped: config.IPv6},
		"removing, half way":    {stored: onlyIPv4, note: removing, wanted: onlyIPv4, dropped: config.IPv6},
		"removing, taken back":  {stored: onlyIPv4, note: removing, wanted: dualStack, gained: config.IPv6},
		"pods have it already":  {stored: dualPods, wanted: dualStack},
		"only Services lose it": {stored: dualStack, wanted: dualPods},
	} {
		got := ChooseFamilies(fleetWith(c.stored, c.note).Snapshot, c.wanted, RemakeNodes)
		if got.Gained != c.gained || got.Dropped != c.dropped {
			t.Errorf("%s: %q comes, and %q goes", name, got.Gained, got.Dropped)
		}
	}
}

func TestThePrimaryFamilyStays(t *testing.T) {
	for want, wanted := range map[string]config.Networking{
		"serviceSubnet cannot begin with IPv6": {PodSubnet: "fd00:244::/56", ServiceSubnet: "fd00:96::/112"},
		"podSubnet cannot begin with IPv6":     {PodSubnet: "fd00:244::/56,10.244.0.0/16", ServiceSubnet: dualStack.ServiceSubnet},
	} {
		if got := fmt.Sprint(CheckPrimaryFamily(fleetWith(dualStack, nil).Snapshot, wanted)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}

func TestServicesGetAFamilyLast(t *testing.T) {
	settings := config.Settings{ExtraServiceSubnets: []string{"10.112.0.0/16", "fd00:97::/112"}}
	for stage, held := range map[PodStage]bool{RemakeNodes: true, RestartPods: true, Settle: false, InPlace: false} {
		documents := steps.Documents{Cluster: &config.ClusterConfiguration{Networking: dualStack}, Settings: &settings}
		ChooseFamilies(fleetWith(onlyIPv4, nil).Snapshot, dualStack, stage).HoldBack(&documents, settings)
		want, extras := dualStack, settings.ExtraServiceSubnets
		if held {
			want, extras = dualPods, extras[:1]
		}
		if documents.Cluster.Networking != want || !slices.Equal(documents.Settings.ExtraServiceSubnets, extras) {
			t.Errorf("stage %d has %+v and %s", stage, documents.Cluster.Networking, documents.Settings.ExtraServiceSubnets)
		}
	}
}

func TestHostPortsUseAFamily(t *testing.T) {
	pod := func(name, hostIP string, hostNetwork bool) (made corev1.Pod) {
		made.Namespace, made.Name, made.Spec.HostNetwork = "default", name, hostNetwork
		made.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{HostIP: hostIP, HostPort: 80}}}}
		return made
	}
	pods := []corev1.Pod{pod("any", "", false), pod("four", "192.0.2.1", false), pod("six", "2001:db8::1", false), pod("host", "2001:db8::1", true)}
	if got := hostPortsIn(config.IPv6, pods); !slices.Equal(got, []string{"default/six ([2001:db8::1]:80)"}) {
		t.Errorf("got %q", got)
	}
}
