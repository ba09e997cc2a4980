package takeover

import (
	"context"
	"slices"
	"strings"
	"sync"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/provision"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/install"
	"slipway/internal/node/etcdservice"
	nodetakeover "slipway/internal/op/takeover"
	"slipway/internal/podimages"
)

// preview is what one host says of its takeover.
type preview struct {
	image   string
	changes []engine.Change
	// install brings what the host needs of its bundle. It may be empty.
	install engine.Step
}

func (p planner) previewAll(ctx context.Context, session *engine.Session, hosts survey.Hosts) (map[*survey.Host]preview, error) {
	var mu sync.Mutex
	previews := map[*survey.Host]preview{}
	return previews, session.Everywhere(hosts, func(h *survey.Host, listen agent.Listener) error {
		own, err := p.preview(ctx, session, h, listen)
		mu.Lock()
		defer mu.Unlock()
		previews[h] = own
		return err
	})
}

func (p planner) preview(ctx context.Context, session *engine.Session, h *survey.Host, listen agent.Listener) (own preview, err error) {
	if h.Etcd() && !h.Facts.EtcdHost {
		if own.install, err = p.checkNewEtcdHost(ctx, session, h, listen); err != nil {
			return own, err
		}
	}
	result, err := engine.Ask(ctx, session, h, agent.PreviewTakeOver{Task: p.task(h)}, engine.Collect(&own.changes, listen))
	if err != nil {
		return own, err
	}
	for i, change := range own.changes {
		if strings.HasSuffix(change.Text, ".crt") { // PEM tells a reader nothing
			own.changes[i].Diff = ""
		}
	}
	own.image = podimages.FullName(result.Image)
	supply := p.goal.Supply(h)
	switch {
	case supply.Bundle == nil || !supply.Bundle.Gives(own.image, true):
		return own, p.findImage(ctx, session, h, own.image)
	case !own.install.Empty(): // the whole bundle has it
	case slices.Contains(supply.Bundle.ExtraImages(), own.image):
		own.install = engine.NewStep(steps.ActionImages, "load the extra images of %s", supply.Name).Doing(p.goal.Install(h, install.ExtraImages))
	default:
		own.install = p.goal.ImagesStep(h)
	}
	return own, nil
}

// checkNewEtcdHost gives the step that installs a kubelet and a runtime, which Kubespray gives no host that runs only etcd.
func (p planner) checkNewEtcdHost(ctx context.Context, session *engine.Session, h *survey.Host, listen agent.Listener) (engine.Step, error) {
	query := agent.Preflight{Newcomer: p.task(h).Newcomer, RunsEtcd: true}
	if h.Bundle == "" && h.Facts.Kubelet == "" {
		return engine.Step{}, finding.Errorf(etcdservice.Finding, "etcd's pod needs a kubelet, and there is no bundle to install one from").At(h.Place).
			Next("name one in bundle, and run `slipway bundle create -f FILE`; or install a kubelet and a runtime there; %s", keepExternal)
	}
	if h.Bundle == "" {
		_, err := engine.Ask(ctx, session, h, query, listen)
		return engine.Step{}, err
	}
	from, want := p.goal.Supply(h).Bundle, p.goal.Want(h)
	trial, err := provision.Preview(from, want)
	if err != nil {
		return engine.Step{}, err
	}
	query.Install = &trial
	step := engine.NewStep("install", "install a kubelet and a runtime from %s", h.Bundle)
	fitness, err := engine.Ask(ctx, session, h, query, engine.Collect(&step.Changes, listen))
	want.KeepCgroupDriver = fitness.KeepCgroupDriver
	return step.Doing(engine.Install(from, agent.Install{Want: want, NoPods: true})), err
}

// findImage refuses a host that neither has the image nor reaches its registry.
func (p planner) findImage(ctx context.Context, session *engine.Session, h *survey.Host, image string) error {
	query := agent.FindImages{Images: []podimages.Use{{Name: image}}, Registries: p.Cluster.Spec.Settings.Registries, CRISocket: p.goal.Want(h).CRISocket}
	lacking, err := engine.Ask(ctx, session, h, query, nil)
	if err != nil || len(lacking) == 0 {
		return err
	}
	return nodetakeover.NoImage(image, lacking[0].Says...).At(p.Fleet.File.Place(config.ClusterKind, "etcd.local.imageTag"))
}
