package fleet

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/ui"
)

const (
	// leadPatience is how long one control plane gets to answer before the next is tried.
	leadPatience = 5 * time.Second
	// apiPatience outlasts a restart of the lead's API server, and an election in etcd.
	apiPatience = time.Minute
)

// survey looks at every host, and then at the cluster that they are in.
func (r *run) survey(ctx context.Context) error {
	r.cluster, r.goal = nil, goal{}
	if err := r.everywhere(r.reachable(), func(h *host, listen listener) error { return r.look(ctx, h, listen) }); err != nil {
		return err
	}
	// An absent host may have been put to other use, so it speaks only when no other does.
	nodes := filter(r.hosts, func(h *host) bool { return h.facts.Joined && (!h.absent() || h.ControlPlane()) })
	if len(nodes) == 0 {
		return nil
	}
	nodes = inFront(inFront(nodes, (*host).ControlPlane), func(h *host) bool { return !h.absent() })
	r.cluster = &cluster{ca: nodes[0].facts.CA}
	for _, h := range r.serving() {
		err := r.follow(ctx, h, leadPatience)
		if err == nil {
			return r.readCluster(ctx)
		}
		r.cluster.silence = append(r.cluster.silence, h.label()+": "+err.Error())
	}
	return ctx.Err()
}

func (r *run) look(ctx context.Context, h *host, listen listener) error {
	request := task.Request{Version: task.Version, Kind: task.Look, Host: h.FleetHost, DryRun: r.DryRun}
	h.facts = task.Facts{}
	return h.ask(ctx, request, listen, &h.facts)
}

// follow makes a control plane the lead. Its API server is dialled through SSH, which may be the only way in.
func (r *run) follow(ctx context.Context, h *host, patience time.Duration) error {
	admin, err := clientcmd.RESTConfigFromKubeConfig(h.facts.AdminConf)
	if err != nil {
		return err
	}
	admin.Host, admin.Dial = "https://"+r.endpoint(h), h.conn.DialContext
	admin.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	api, err := kube.New(admin)
	if err != nil {
		return err
	}
	var stored config.Stored
	if err := kube.Retry(ctx, patience, func(ctx context.Context) (err error) {
		stored, err = node.Stored(ctx, api)
		return err
	}); err != nil {
		return err
	}
	r.cluster.lead, r.cluster.api, r.cluster.stored = h, api, stored
	return nil
}

// adopt makes a lead of a control plane that this run has made.
func (r *run) adopt(ctx context.Context, h *host) error {
	if err := r.look(ctx, h, r.progress(h)); err != nil {
		return err
	}
	if r.cluster == nil {
		r.cluster = &cluster{ca: h.facts.CA}
	}
	return r.follow(ctx, h, apiPatience)
}

func (r *run) readCluster(ctx context.Context) (err error) {
	c := r.cluster
	var findings finding.List
	if c.spec, findings = config.StoredSpec(config.Facts{Offline: true}, c.stored, config.NodeRegistrationOptions{}, nil); c.spec == nil {
		return findings
	}
	if c.nodes, err = list[corev1.Node](ctx, c.api, kube.Nodes); err != nil {
		return err
	}
	tokens, err := c.ownTokens(ctx)
	if err != nil {
		return err
	}
	c.tokens = len(tokens) > 0
	if !c.spec.ExternalEtcd() {
		c.etcd, err = c.etcdHealth(ctx)
	}
	return err
}

func (c *cluster) etcdHealth(ctx context.Context) (etcd.Health, error) {
	answer, err := document[struct {
		Members etcd.Health `json:"members"`
	}](ctx, c.lead, "etcd", "members")
	if err != nil {
		return nil, about(etcd.Unreachable(err), c.lead)
	}
	return answer.Members, nil
}

func list[T any](ctx context.Context, api *kube.Client, collection kube.Path) (items []T, err error) {
	if err = kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
		items, err = kube.List[T](ctx, api, collection)
		return err
	}); err != nil {
		return nil, fmt.Errorf("cannot list %s: %w", collection, err)
	}
	return items, nil
}

// preview has each host check itself and say what it would change.
func (r *run) preview(ctx context.Context) error {
	r.objectChanges = nil
	for _, h := range r.hosts {
		h.settings, h.balancer, h.restarts = nil, nil, nil
	}
	if r.goal.partial {
		return nil
	}
	configured := r.configured()
	err := r.everywhere(slices.Concat(r.newcomers(), configured), func(h *host, listen listener) error {
		if slices.Contains(configured, h) {
			return r.previewMember(ctx, h, listen)
		}
		if h.facts.Began(task.Init) || h.facts.Began(task.Join) {
			return nil // only that task can tell its own files and ports from a stranger's
		}
		request := r.request(h, task.Preflight)
		request.DryRun, request.First, request.Cluster = true, h == r.founder(), &r.goal.wholeCluster
		return h.ask(ctx, request, listen, nil)
	})
	if err != nil {
		return err
	}
	// A new version is judged by the stored config, so new settings must be there first.
	if upgrades := r.toUpgrade(); len(upgrades) > 0 && len(upgrades[0].settings) == 0 {
		if err := r.everywhere(upgrades[:1], func(h *host, listen listener) error {
			request := r.request(h, task.Upgrade)
			request.DryRun, request.First = true, true
			return h.ask(ctx, request, collect(new([]Change), listen), nil)
		}); err != nil {
			return err
		}
	}
	return r.previewManifests(ctx)
}

func (r *run) previewMember(ctx context.Context, h *host, listen listener) error {
	request := r.request(h, task.Configure)
	request.DryRun = true
	var result node.ApplyResult
	if err := h.ask(ctx, request, collect(&h.settings, listen), &result); err != nil {
		return err
	}
	h.restarts = result.Restarts
	if !r.goal.balanced || !r.wasBalanced() || h.absent() {
		return nil
	}
	step := r.balancerStep(h, controlPlanes(r.present()))
	_, err := h.command(ctx, collect(&h.balancer, listen), nil, append(step.balancerArgs(), "--dry-run")...)
	return err
}

// collect keeps a dry run's changes for the plan, and passes on only its warnings.
func collect(changes *[]Change, listen listener) listener {
	return func(event ui.Event) {
		switch event.Type {
		case "change":
			*changes = append(*changes, Change{event.Message, event.Diff})
		case "finding":
			listen(event)
		}
	}
}
