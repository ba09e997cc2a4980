package task

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/node"
	"slipway/internal/op/apply"
)

func TestARequestFromAnotherBuildIsRefused(t *testing.T) {
	for _, input := range []string{fmt.Sprintf(`{"version":%d,"kind":"harmless"}`, Version+1), "look", ""} {
		if _, err := Serve(t.Context(), strings.NewReader(input), io.Discard, node.Options{}); err == nil || !strings.Contains(err.Error(), "does not understand") {
			t.Errorf("%q gives %v", input, err)
		}
	}
}

func TestAHostDoesOnlyWhatWasApproved(t *testing.T) {
	flag := apply.Difference{Step: "control-plane/apiserver/stop", Change: "write kube-apiserver.yaml"}
	approved := Request{Approved: &apply.Result{Differences: []apply.Difference{flag, {Step: "upload-config"}}}}
	for extra, refused := range map[apply.Difference]bool{
		{Step: "upload-config", Change: "update configmaps/kubeadm-config"}:         false,
		{Step: "control-plane/scheduler/stop", Change: "restart kube-scheduler"}:    false,
		{Step: "control-plane/scheduler/stop", Change: "write kube-scheduler.yaml"}: true,
		{Step: "control-plane/etcd/stop", Change: "restart etcd"}:                   true,
		{Step: "kubelet/service", Change: "restart the kubelet"}:                    true,
	} {
		now := apply.Result{Differences: []apply.Difference{flag, extra}}
		if err := approved.withinApproval(now); (err != nil) != refused || refused && !strings.HasSuffix(err.Error(), ": "+extra.Change) {
			t.Errorf("%v: got %v", extra, err)
		}
		if err := (Request{}).withinApproval(now); err != nil {
			t.Errorf("with no preview: %v", err)
		}
	}
}

func TestARunningNodeKeepsWhatItsLineLeavesOut(t *testing.T) {
	args := func(pairs ...string) (all []config.Arg) {
		for pair := range slices.Chunk(pairs, 2) {
			all = append(all, config.Arg{Name: pair[0], Value: pair[1]})
		}
		return all
	}
	local := node.Local{State: node.State{Node: config.NodeRegistrationOptions{KubeletExtraArgs: args("v", "2", "node-ip", "192.0.2.1")}}}
	for name, c := range map[string]struct {
		host config.FleetHost
		want []config.Arg
	}{
		"nothing said":     {config.FleetHost{}, nil},
		"the same address": {config.FleetHost{NodeIP: "192.0.2.1"}, nil},
		"another address":  {config.FleetHost{NodeIP: "192.0.2.2"}, args("v", "2", "node-ip", "192.0.2.2")},
		"other flags":      {config.FleetHost{KubeletExtraArgs: args("max-pods", "9")}, args("max-pods", "9", "node-ip", "192.0.2.1")},
	} {
		c.host.Role = config.WorkerRole
		if got := (Request{Host: c.host}).runningNode(&config.File{}, local).Registration.KubeletExtraArgs; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
