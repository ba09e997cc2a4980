package fleet

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/kube"
	"slipway/internal/node"
)

// leadPatience is how long one control plane gets to answer before the next is tried.
const leadPatience = 5 * time.Second

// survey looks at every host, and then at the cluster that they are in.
func (r *run) survey(ctx context.Context) error {
	r.cluster, r.goal = nil, goal{}
	if err := r.everywhere(r.reachable(), func(h *host, listen listener) error { return r.look(ctx, h, listen) }); err != nil {
		return err
	}
	if err := r.findLead(ctx); err != nil || r.cluster == nil || r.cluster.lead == nil {
		return err
	}
	return r.readCluster(ctx)
}

// findLead leaves the cluster nil if no host is a node, and without a lead if no API server answers.
func (r *run) findLead(ctx context.Context) error {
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
			return nil
		}
		r.cluster.silence = append(r.cluster.silence, h.label()+": "+err.Error())
	}
	return ctx.Err()
}

func (r *run) look(ctx context.Context, h *host, listen listener) error {
	request := task.Request{Version: task.FirstVersion, Kind: task.Look, Host: h.FleetHost, DryRun: r.DryRun}
	h.facts = task.Facts{}
	return h.perform(ctx, request, listen, &h.facts)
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
	stored, err := node.StoredPatiently(ctx, api, patience)
	if err != nil {
		return err
	}
	r.cluster.lead, r.cluster.api, r.cluster.stored = h, api, stored
	return nil
}

// makeLead follows a control plane that this run has made, or rebooted.
func (r *run) makeLead(ctx context.Context, h *host) error {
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
	if err := kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
		nodes, err := kube.ListNodes(ctx, c.api)
		c.setNodes(nodes)
		return err
	}); err != nil {
		return fmt.Errorf("cannot list the nodes: %w", err)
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
	health, err := c.lead.etcdHealth(ctx)
	if err != nil {
		return nil, about(finding.From(err)[0], c.lead)
	}
	return health, nil
}

func (h *host) etcdHealth(ctx context.Context) (etcd.Health, error) {
	var answer struct {
		Members etcd.Health `json:"members"`
	}
	if err := h.ask(ctx, nil, &answer, "etcd", "members", "--output=json"); err != nil {
		return nil, etcd.Unreachable(err)
	}
	return answer.Members, nil
}
