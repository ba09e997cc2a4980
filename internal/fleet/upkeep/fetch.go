package upkeep

import (
	"context"
	"errors"
	"io"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/identity"
)

// UserKubeconfig has a control plane sign for a user.
func UserKubeconfig(ctx context.Context, file *config.File, options engine.Options, user agent.AddUser) ([]byte, error) {
	return engine.Look(ctx, file, options, engine.Visit{ControlPlanesOnly: true}, func(v engine.View) ([]byte, error) {
		if err := v.NeedLead(); err != nil {
			return nil, err
		}
		cluster := v.Snapshot.Cluster
		user.Stored, user.Operator = cluster.Stored, v.Operator
		return engine.Ask(ctx, v.Session, cluster.Lead, user, v.Progress(cluster.Lead))
	})
}

// Backup has a control plane send its archive to this machine. It is never on that host's disk.
// A member without a quorum is asked only when no control plane could send the quorum's data.
func Backup(ctx context.Context, file *config.File, options engine.Options, to backup.Sink, task agent.Backup) (*backup.Manifest, error) {
	return engine.Look(ctx, file, options, engine.Visit{ControlPlanesOnly: true, HostsOnly: true}, func(v engine.View) (*backup.Manifest, error) {
		var d download
		var ofThisMachine error
		fromFirst := func(task agent.Backup) error {
			return v.FirstToAnswer(func(h *survey.Host) error {
				d = download{}
				ofThisMachine = to(func(out io.Writer) error { return d.fetch(ctx, v.Session, h, task, out) })
				return d.ofHost // another host cannot mend this machine's disk
			})
		}
		fromQuorum := task
		fromQuorum.NeedQuorum = true
		err := fromFirst(fromQuorum)
		if err != nil && !task.NeedQuorum && ctx.Err() == nil {
			err = fromFirst(task)
		}
		if err != nil && !task.NeedQuorum && !task.WithoutSnapshot && ctx.Err() == nil {
			if h, query := findSilentMember(ctx, v); h != nil {
				d = download{}
				ofThisMachine = to(func(out io.Writer) error { return d.fetch(ctx, v.Session, h, query, out) })
				err = d.ofHost
			}
		}
		if err != nil {
			return nil, err
		}
		return d.manifest, ofThisMachine
	})
}

// findSilentMember gives the etcd host that is furthest ahead, or nil. A member that has restarted without a quorum serves no client,
// so only its own host can read it.
func findSilentMember(ctx context.Context, v engine.View) (*survey.Host, agent.BackupFor) {
	var (
		query   agent.BackupFor
		cluster identity.Cluster
	)
	hosts := v.Snapshot.EtcdHosts.Where(func(h *survey.Host) bool { return h.Reachable() && len(h.Facts.PeerURLs) > 0 })
	if len(hosts) == 0 {
		return nil, query
	}
	err := v.FirstToAnswer(func(h *survey.Host) (err error) {
		cluster = h.Facts.Cluster
		query.ControlPlane, err = engine.Ask(ctx, v.Session, h, agent.ReadControlPlane{}, v.Progress(h))
		return err
	})
	if err != nil { // the backups that failed have said why
		return nil, query
	}
	hosts = hosts.Where(func(h *survey.Host) bool { return cluster.Same(h.Facts.Cluster) })
	states, _ := engine.AskEach(ctx, v.Session, hosts, agent.ReadMember{}) // one that fails does not run
	var best *survey.Host
	for _, h := range hosts {
		if states[h].Running && states[h].Log.Committed > states[best].Log.Committed {
			best = h
		}
	}
	return best, query
}

// download is one host's try.
type download struct {
	manifest *backup.Manifest
	ofHost   error
}

func (d *download) fetch(ctx context.Context, session *engine.Session, h *survey.Host, task agent.Query[*backup.Manifest], out io.Writer) error {
	manifest, err := engine.Download(ctx, session, h, task, out)
	if _, ofThisMachine := errors.AsType[engine.Unwritten](err); !ofThisMachine {
		d.manifest, d.ofHost = manifest, err
	}
	return err
}
