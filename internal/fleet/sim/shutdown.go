package sim

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	realbackup "slipway/internal/backup"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/shutdown"
	"slipway/internal/node"
	"slipway/internal/op/power"
)

const (
	stopVerb    = "stop"
	startVerb   = "start"
	destroyVerb = "destroy"
)

// down is what stop and destroy have done to a host. A reset ends it.
type down struct {
	stopped *node.StopRecord
	// through is the last part that does not run.
	through    power.Part
	destroying *node.DestroyRecord
}

// takenDown is node.TakenDown.
func (m *machine) takenDown() []condition.Present {
	switch {
	case m.destroying != nil:
		return []condition.Present{condition.IsBeingDestroyed()}
	case m.stopped != nil:
		return []condition.Present{condition.IsStopped()}
	}
	return nil
}

// wholeArchive passes the checks of a real one. What it stands for is in session.archive.
var wholeArchive = sync.OnceValue(func() []byte {
	var archive bytes.Buffer
	manifest := &realbackup.Manifest{Etcd: realbackup.Etcd{External: []string{"https://modelled"}}}
	err := realbackup.Save(context.Background(), func(fill func(io.Writer) error) error { return fill(&archive) }, manifest, nil)
	return must(archive.Bytes(), err)
})

// destroying also has the file ask for what its profile gave the old cluster. A new one would get that only if all its hosts are fit.
func destroying(noBackup bool) func(*operator) command {
	return func(o *operator) command {
		o.file.byProfile = false
		return command{verb: destroyVerb, noBackup: noBackup}
	}
}

func runDestroy(ctx context.Context, c command, file *config.File, options engine.Options) (report, error) {
	goal := shutdown.Destroy{Ask: func(id string) string { return id }, Backup: shutdown.BackupChoice{None: c.noBackup}}
	result, err := goal.Run(ctx, file, options)
	return reportOf(result.Result, err)
}

// doesOnPurpose is does for a step that is meant to cost the cluster its API and its quorum.
func (t *task) doesOnPurpose(change func()) step {
	return func() error {
		change()
		t.w.settle()
		return nil
	}
}

// stillRunning names a host that the command has seen, and that has not stopped a part.
func (t *task) stillRunning(part power.Part) string {
	for _, m := range t.w.machines {
		if m != t.m && m.up() && (m.joined() && m.through < min(part, power.API) || m.runsEtcd() && part == power.Etcd) && t.w.session.asked(m, agent.Look{}) && m.uid == t.m.uid {
			return m.name
		}
	}
	return ""
}

func (t *task) stop(asked agent.Stop) error {
	m := t.m
	if err := t.openHost(node.NoJournal, asked.Effects().Command); err != nil {
		return err
	}
	if other := t.stillRunning(asked.Through - 1); other != "" && asked.Through >= power.API {
		t.w.fail("%q on %s takes the API or etcd away while %s still runs what needs it", t.what, m.name, other)
	}
	return t.run(t.doesOnPurpose(func() {
		if asked.UID != "" {
			m.uid = asked.UID
		}
		m.stopped = &node.StopRecord{LastBackup: asked.LastBackup}
	}), t.doesOnPurpose(func() {
		m.through = max(m.through, asked.Through)
	}), t.doesOnPurpose(func() {
		if m.through == power.Etcd || m.through == power.API && !m.hasEtcd {
			m.stopped = &node.StopRecord{LastBackup: asked.LastBackup, Down: true}
		}
	}))
}

func (t *task) listExpired() []string {
	if t.m.expired {
		return []string{"kubelet.conf"}
	}
	return nil
}

func (t *task) start(asked agent.Start) error {
	m := t.m
	if m.stopped == nil {
		return nil
	}
	if err := t.openHost(node.NoJournal, condition.Start); err != nil {
		return err
	}
	renew := func() error {
		id, _, _ := strings.Cut(asked.Token, ".")
		if server := t.w.serverFor(m); m.expired && !m.hasServer && !m.etcdHost && (server == nil || !server.view().has(secretsPath+"bootstrap-token-"+id)) {
			return finding.Errorf("BootstrapToken", "the API server cannot be used with the token").Next("see `slipway doctor`")
		}
		m.expired = false
		return nil
	}
	return t.run(renew, t.doesOnPurpose(func() { m.stopped = &node.StopRecord{} }), t.doesOnPurpose(func() {
		m.down, m.podsBackAt = down{}, time.Now().Add(restartTime)
		m.restartKubelet()
	}))
}

func (t *task) previewDestroy(asked agent.Destroy) error {
	if !asked.Order.Cluster.Same(t.facts().Cluster) {
		return finding.Errorf("FleetHost", "it is not a host of the cluster that is to be destroyed").Next("check its address in the file")
	}
	return nil
}

func (t *task) destroy(asked agent.Destroy) error {
	m := t.m
	if err := t.previewDestroy(asked); err != nil {
		return err
	}
	if other := t.stillRunning(power.Etcd); other != "" {
		t.w.fail("%q on %s begins while %s still runs", t.what, m.name, other)
	}
	fetched := t.w.fetched
	if m.data != nil && !asked.Order.LastBackup.Waived && (fetched == nil || fetched.uid != m.data.uid) {
		t.w.fail("%q on %s deletes etcd's data, of which the operator has no last backup", t.what, m.name)
	}
	mark := t.doesOnPurpose(func() {
		m.destroying = &node.DestroyRecord{Cluster: asked.Order.Cluster, LastBackup: asked.Order.LastBackup}
	})
	if asked.Order.MarkOnly {
		return t.run(mark)
	}
	return t.run(mark, t.doesOnPurpose(func() {
		t.deleteData()
		m.files, m.unfinished, m.standing = files{}, nil, node.NoJournal
		m.rules, m.copies, m.stopped = nil, nil, nil
	}), t.doesOnPurpose(func() {
		m.down = down{}
	}))
}

// untrueOfShutdown is for stop, start and destroy. A host that a fault has switched off may be as it likes.
func (o *operator) untrueOfShutdown(c command, said report) string {
	for _, name := range o.file.present() {
		m := o.w.named(name)
		switch {
		case m.off:
		case c.verb == stopVerb && (m.joined() || m.etcdHost) && (m.stopped == nil || m.serves() || m.runsEtcd() || m.through < power.API):
			return name + " still runs"
		case c.verb == startVerb && m.stopped != nil:
			return name + " is still stopped"
		case c.verb == destroyVerb && (m.hasKubeletConf || m.data != nil || m.destroying != nil):
			return name + " still has keys or data"
		}
	}
	if c.verb == startVerb && len(said.steps) > 0 && o.calm() && !slices.ContainsFunc(o.w.machines, (*machine).serves) {
		return "no API server answers"
	}
	return ""
}

// stopForAYear has every host lose its power, and every certificate expire.
func stopForAYear(o *operator) {
	after(stopVerb)(o)
	for _, name := range o.file.present() {
		m := o.w.named(name)
		o.w.powerOff(m)
		o.w.powerOn(m, 0)
		m.expired = true
	}
}
