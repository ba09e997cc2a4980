package agent

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/foreign"
	"slipway/internal/op/etcdhost"
	"slipway/internal/op/takeover"
)

// addEtcdService passes over an etcd that a control plane runs for some other purpose. Any other host cannot tell.
func (f *Facts) addEtcdService(ctx context.Context, l layout.Layout) {
	service := etcdservice.Read(ctx, l)
	if service != nil && (f.Endpoint == nil || service.Serves(f.EtcdServers)) {
		f.EtcdService = service
		part := condition.Part{Kind: condition.EtcdService, Name: etcdservice.Unit + ".service"}
		if service.Settings["trusted-ca-file"] == foreign.KubesprayEtcdCA {
			part.Tool = condition.Kubespray
		}
		f.Parts = append(f.Parts, part)
	}
}

// isOfTheService reports the ports and the data that a new member would need to itself.
func isOfTheService(f finding.Finding) bool {
	return slices.Contains([]string{"Port-2379", "Port-2380", "Port-2381"}, f.Name) || strings.HasPrefix(f.Name, "DirAvailable-")
}

// TakeOverEtcd turns the host's etcd service into a static pod. While no API server answers it needs only the Config.
type TakeOverEtcd struct{ Member }

// Effects implements Change. The host's API server may have no other member to dial.
func (TakeOverEtcd) Effects() Effects {
	return Effects{Command: condition.TakeOver, StopsMember: true, StopsAPIServer: true}
}

func (t TakeOverEtcd) carryOut(ctx context.Context, e env) error {
	_, err := t.run(ctx, e, nil)
	return err
}

func (t TakeOverEtcd) run(ctx context.Context, e env, coming *config.Spec) (takeover.Result, error) {
	file := t.file()
	file.EtcdPlace = &config.EtcdPlace{}
	if file.Cluster != nil {
		file.Cluster.KubernetesVersion = "" // the running one: versions are Upgrade's
	}
	return takeover.Run(ctx, file, takeover.Options{Options: e.Options, Ignored: e.ignored, Stored: t.Stored, Coming: coming})
}

// PreviewTakeOver makes a takeover's checks, and gives an event for each change.
type PreviewTakeOver struct{ Task TakeOverEtcd }

func (t PreviewTakeOver) answer(ctx context.Context, e env) (takeover.Result, error) {
	if !t.Task.Host.Etcd() {
		return t.Task.run(ctx, e.dryRun(), nil)
	}
	goal, err := t.Task.goal(ctx, e)
	if err != nil {
		return takeover.Result{}, err
	}
	return t.Task.run(ctx, e.dryRun(), goal.Spec)
}

// PrepareTakeOver starts an etcd host's kubelet. On any host it then makes the checks again, and gets the image. It stops nothing.
type PrepareTakeOver struct{ Task TakeOverEtcd }

// Effects implements Change.
func (PrepareTakeOver) Effects() Effects { return Effects{Command: condition.TakeOver, Checks: true} }

func (t PrepareTakeOver) carryOut(ctx context.Context, e env) error {
	if t.Task.Host.Etcd() {
		goal, err := t.Task.goal(ctx, e)
		if err != nil {
			return err
		}
		if err := etcdhost.Prepare(ctx, goal, e.Options); err != nil {
			return err
		}
	}
	e.Phase = node.Preflight
	return t.Task.carryOut(ctx, e)
}

// ReadServiceCA asks a host for the CA of its etcd service, with its key.
type ReadServiceCA struct{}

func (ReadServiceCA) answer(ctx context.Context, _ env) (takeover.CA, error) {
	return takeover.ReadCA(ctx)
}

// ShareEtcdCA gives a control plane the CA of the etcd hosts, and a client certificate from it. It restarts nothing.
type ShareEtcdCA struct {
	CA     takeover.CA
	Stored config.Stored
}

// Effects implements Change.
func (ShareEtcdCA) Effects() Effects { return Effects{Command: condition.TakeOver} }

func (t ShareEtcdCA) carryOut(ctx context.Context, e env) error {
	return takeover.ShareCA(ctx, t.CA, t.Stored, e.Options)
}
