package fleet

import (
	"cmp"
	"context"
	"io"
	"slices"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/op/members"
	"slipway/internal/ui"
)

// visit is for a command that changes nothing, and goes on with the hosts that answer. among narrows the hosts that it dials.
// A host that fails is told by its unreachable.
func visit[T any](ctx context.Context, file *config.File, options Options, among func([]*host) []*host, do func(*run) (T, error)) (none T, err error) {
	options.DryRun = true
	r, err := newRun(file, options)
	if err != nil {
		return none, err
	}
	r.hosts = among(r.present())
	_ = r.connect(ctx) // each host keeps its own failure
	each(r.reachable(), atOnce, func(h *host) {
		if h.unreachable = r.look(ctx, h, r.progress(h)); h.unreachable != nil {
			_ = h.conn.Close()
		}
	})
	defer r.disconnect()
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	return do(r)
}

func allHosts(hosts []*host) []*host { return hosts }

// firstToAnswer tries the control planes in turn. If none can, it gives each one's reason.
func (r *run) firstToAnswer(do func(*host) error) error {
	failures := unreachableAmong(r.hosts)
	for _, h := range filter(r.reachable(), func(h *host) bool { return h.facts.Endpoint != nil }) {
		err := do(h)
		if err == nil {
			return nil
		}
		for _, f := range finding.From(err) {
			failures = append(failures, about(f, h))
		}
	}
	if len(failures) == 0 {
		return r.needCluster()
	}
	return failures
}

// EtcdMembers asks any control plane.
func EtcdMembers(ctx context.Context, file *config.File, options Options) (etcd.Health, error) {
	return visit(ctx, file, options, controlPlanes, func(r *run) (health etcd.Health, err error) {
		err = r.firstToAnswer(func(h *host) (err error) {
			health, err = h.etcdHealth(ctx)
			return err
		})
		return health, err
	})
}

// EtcdStatus asks any control plane.
func EtcdStatus(ctx context.Context, file *config.File, options Options) (members.Status, error) {
	return visit(ctx, file, options, controlPlanes, func(r *run) (members.Status, error) { return r.etcdStatus(ctx) })
}

func (r *run) etcdStatus(ctx context.Context) (status members.Status, err error) {
	err = r.firstToAnswer(func(h *host) error { return h.ask(ctx, nil, &status, "etcd", "status", "--output=json") })
	r.adviceForOperator(status.Findings)
	return status, err
}

// Answer is what one host printed.
type Answer[T any] struct {
	Host   string
	Result T
}

// AskControlPlanes runs a command that prints one JSON document. The answers of some may come with the failures of others.
func AskControlPlanes[T any](ctx context.Context, file *config.File, options Options, args ...string) ([]Answer[T], error) {
	return visit(ctx, file, options, controlPlanes, func(r *run) ([]Answer[T], error) {
		hosts := r.reachable()
		answers := make([]Answer[T], len(hosts))
		err := r.everywhere(hosts, func(h *host, listen listener) error {
			answer := &answers[slices.Index(hosts, h)]
			err := h.ask(ctx, listen, &answer.Result, args...)
			if err == nil {
				answer.Host = h.label()
			}
			return err
		})
		failures := unreachableAmong(r.hosts)
		if err != nil {
			failures = append(failures, finding.From(err)...)
		}
		return filter(answers, func(a Answer[T]) bool { return a.Host != "" }), failures.Err()
	})
}

// UserKubeconfig has any control plane sign for a user.
func UserKubeconfig(ctx context.Context, file *config.File, options Options, user task.User) ([]byte, error) {
	return visit(ctx, file, options, controlPlanes, func(r *run) (kubeconfig []byte, err error) {
		if err := r.needLead(ctx); err != nil {
			return nil, err
		}
		request := plain(task.AddUser)
		request.User, request.Stored = user, r.cluster.stored
		err = r.cluster.lead.perform(ctx, request, r.progress(r.cluster.lead), &kubeconfig)
		return kubeconfig, err
	})
}

func (r *run) needLead(ctx context.Context) error {
	if len(r.reachable()) == 0 {
		return unreachableAmong(r.hosts)
	}
	return cmp.Or(r.findLead(ctx), r.needCluster().Err())
}

// Backup has the first control plane that can send its archive to this machine. It is never on that host's disk.
func Backup(ctx context.Context, file *config.File, options Options, to backup.Sink, withoutSnapshot bool) (*backup.Manifest, error) {
	return visit(ctx, file, options, controlPlanes, func(r *run) (manifest *backup.Manifest, err error) {
		request := plain(task.Backup)
		request.WithoutSnapshot = withoutSnapshot
		var ofThisMachine error
		err = r.firstToAnswer(func(h *host) error {
			var ofHost error
			ofThisMachine = to(func(out io.Writer) error {
				ctx, stop := context.WithCancel(ctx)
				defer stop()
				var unwritten error
				err := h.perform(ctx, request, func(event ui.Event) {
					if event.Type != "data" {
						r.progress(h)(event)
					} else if unwritten == nil {
						if _, unwritten = out.Write(event.Data); unwritten != nil {
							stop()
						}
					}
				}, &manifest)
				if unwritten == nil {
					ofHost = err
				}
				return cmp.Or(unwritten, err)
			})
			return ofHost // another host cannot mend this machine's disk
		})
		return manifest, cmp.Or(err, ofThisMachine)
	})
}
