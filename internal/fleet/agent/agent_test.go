package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"slipway/internal/config"
	"slipway/internal/node"
	"slipway/internal/op/apply"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

func TestARequestFromAnotherBuildIsRefused(t *testing.T) {
	for _, input := range []string{`{"build":"v2","kind":"Look"}`, `{"version":2,"kind":"look"}`, "look", ""} {
		if _, err := Serve(t.Context(), "v1", strings.NewReader(input), io.Discard, node.Options{}); err == nil || !strings.Contains(err.Error(), "not the operator's build") {
			t.Errorf("%q gives %v", input, err)
		}
	}
}

func TestAHostDoesOnlyWhatWasApproved(t *testing.T) {
	flag := apply.Difference{Step: "control-plane/apiserver/stop", Change: "write kube-apiserver.yaml"}
	approved := Configure{Approved: &apply.Result{Differences: []apply.Difference{flag, {Step: "upload-config"}}}}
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
		if err := (Configure{}).withinApproval(now); err != nil {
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
		if got := (Config{Host: c.host}).runningNode(&config.File{}, local).Registration.KubeletExtraArgs; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

// script answers every run in the same way, and keeps the task that it was sent.
type script struct {
	output  string
	failure error
	task    Task
}

func (s *script) Run(_ context.Context, command remote.Command) (err error) {
	if s.task, _, err = Decode(command.Stdin); err != nil {
		return err
	}
	_, _ = io.Copy(command.Stdout, iotest.OneByteReader(strings.NewReader(s.output)))
	return s.failure
}

func TestHowAHostsAnswerIsRead(t *testing.T) {
	const (
		progress = `{"type":"progress","message":"one"}{"type":"step"}` + "\n"
		swap     = `{"type":"finding","finding":{"severity":"error","summary":"swap is on"}}`
		result   = `{"type":"result","result":{"Name":"a"}}`
	)
	status := errors.New("status 1")
	for name, c := range map[string]struct {
		host script
		want string
	}{
		"events":                    {script{output: progress + result}, `[one] "a" <nil>`},
		"its own account":           {script{output: progress + swap, failure: status}, `[one] "" swap is on`},
		"cut off":                   {script{output: progress + `{"type":"res`, failure: status}, `[one] "" status 1`},
		"a result before a failure": {script{output: result, failure: status}, `[] "" status 1`},
		"text":                      {script{output: "Removed the member.\n"}, `[] "" the task Look gave no result`},
	} {
		var heard []string
		facts, err := Ask(t.Context(), Client{Conn: &c.host}, Look{Wait: true}, func(event ui.Event) { heard = append(heard, event.Message) })
		if got := fmt.Sprintf("%v %q %v", heard, facts.Name, err); got != c.want || !c.host.task.(Look).Wait {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestEveryChangeHasARowInTheTableOfConditions(t *testing.T) {
	for name, kind := range kinds() {
		task, err := kind.decode([]byte("{}"))
		if err != nil || KindOf(task) != name {
			t.Errorf("%s is read as a %T: %v", name, task, err)
		}
		if change, changes := task.(Change); changes && change.Effects().Command == "" {
			t.Errorf("%s has none", name)
		}
	}
}
