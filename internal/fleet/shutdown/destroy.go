package shutdown

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/identity"
	"slipway/internal/node"
)

// IdentityFinding cannot be ignored.
const IdentityFinding = "ClusterIdentity"

// Destroy is what the operator asks for.
type Destroy struct {
	// ClusterID must be the cluster's. If it is empty, Ask has the operator type it, once the plan has been shown.
	ClusterID string
	Ask       func(id string) string
	Backup    BackupChoice
}

// Destroyed is the result of a destroy.
type Destroyed struct {
	engine.Result
	// ClusterID is empty if no host had anything of a cluster.
	ClusterID string `json:"clusterID,omitempty"`
	// Backup is the last one, on this machine.
	Backup string `json:"backup,omitempty"`
}

// destroy is one run.
type destroy struct {
	Destroy
	cluster identity.Cluster
	// last is settled before the first host is stopped.
	last node.LastBackup
}

// Run fetches a last backup, stops the cluster, and only then deletes anything. Until that, Start takes it back.
func (goal Destroy) Run(ctx context.Context, file *config.File, options engine.Options) (Destroyed, error) {
	d := &destroy{Destroy: goal}
	review := options.Review
	options.Review = func(plan engine.Plan) error {
		if review != nil {
			if err := review(plan); err != nil {
				return err
			}
		}
		if options.DryRun {
			return nil
		}
		return d.confirm()
	}
	result, err := engine.Verb{Command: condition.Destroy, LeavesNoTrace: true, Rescues: true, Plan: d.plan}.Run(ctx, file, options)
	return Destroyed{Result: result, ClusterID: idOf(d.cluster), Backup: d.last.File}, err
}

// idOf is the UID of kube-system. A cluster that is down, and has never told a host that, goes by its CA's pin.
func idOf(cluster identity.Cluster) string {
	if cluster.UID == "" && len(cluster.CAs) > 0 {
		return cluster.CAs[0]
	}
	return cluster.UID
}

func (d *destroy) confirm() error {
	given := d.ClusterID
	if given == "" && d.Ask != nil {
		given = d.Ask(idOf(d.cluster))
	}
	if given == "" {
		return finding.Errorf(IdentityFinding, "the cluster's identity was not given, so nothing was changed").
			Next("type it when asked, or pass it with --cluster-id; --yes does not replace it")
	}
	return d.checkID(given)
}

func (d *destroy) checkID(given string) error {
	if given == idOf(d.cluster) {
		return nil
	}
	return finding.Errorf(IdentityFinding, "%q is not the identity of the cluster on this file's hosts, so nothing was changed", given).
		Next("check that this is the right file; --dry-run without --cluster-id shows its hosts and their cluster's identity")
}

func (d *destroy) plan(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	var plan engine.Plan
	if err := warnOfStrayCopies(ctx, session, s); err != nil {
		return plan, err
	}
	if s.Cluster == nil {
		return plan, refuseHalfBuilt(s)
	}
	d.cluster = s.Cluster.Identity
	if told := s.Own().Where(func(h *survey.Host) bool { return h.Facts.Cluster.UID != "" }); d.cluster.UID == "" && len(told) > 0 {
		d.cluster.UID = told[0].Facts.Cluster.UID
	}
	found := slices.Concat(refuseStrangers(s, d.cluster), refuseTwins(s).Ignoring(session.Ignored), warnOfUnreached(s, "destroyed"))
	if err := session.Judge(found); err != nil {
		return plan, err
	}
	if d.ClusterID != "" {
		if err := d.checkID(d.ClusterID); err != nil {
			return plan, err
		}
	}
	if err := d.planBackup(s, &plan); err != nil {
		return plan, err
	}
	if err := addStops(ctx, session, s, &plan, agent.Stop{UID: d.cluster.UID, LastBackup: &d.last}); err != nil {
		return plan, err
	}
	return plan, d.addDeletions(ctx, session, s, &plan)
}

// addDeletions marks every host before it deletes anything on any. Whichever hosts a later run finds, they then tell it the same.
func (d *destroy) addDeletions(ctx context.Context, session *engine.Session, s *survey.Snapshot, plan *engine.Plan) error {
	hosts := s.Own()
	losses := make([]agent.Losses, len(hosts))
	err := session.Everywhere(hosts, func(h *survey.Host, listen agent.Listener) (err error) {
		losses[slices.Index(hosts, h)], err = engine.Ask(ctx, session, h, agent.PreviewDestroy{Destroy: d.task(s, h)}, listen)
		return err
	})
	if err != nil {
		return err
	}
	step := func(h *survey.Host) engine.Step {
		lost := losses[slices.Index(hosts, h)]
		step := engine.NewStep("destroy", "delete its pods, keys, data, packet rules and links")
		step.Changes = []engine.Change{{Text: "empty " + strings.Join(lost.Folders, ", ")}}
		for _, path := range lost.Files {
			step.Changes = append(step.Changes, engine.Change{Text: "delete " + path})
		}
		return step.Doing(engine.PerformWith(d.task(s, h), d.nameBackup))
	}
	plan.Add(hosts.Except((*survey.Host).HalfDestroyed), engine.AtOnce, func(h *survey.Host) engine.Step {
		task := d.task(s, h)
		task.Order.MarkOnly = true
		return engine.NewStep("mark", "note that it is being destroyed; from here on there is no way back").Doing(engine.PerformWith(task, d.nameBackup))
	})
	plan.Add(hosts.Workers(), engine.AtOnce, step)
	plan.Add(hosts.ControlPlanes(), engine.AtOnce, step)
	plan.Add(hosts.Where((*survey.Host).Etcd), engine.AtOnce, step)
	last := plan.Stages[len(plan.Stages)-1].Steps
	last[0].Deletes = []string{"the cluster " + idOf(d.cluster)}
	return nil
}

func (d *destroy) nameBackup(_ context.Context, _ *engine.Run, task *agent.Destroy) (needed bool, err error) {
	task.Order.LastBackup = d.last
	return true, nil
}

func (d *destroy) task(s *survey.Snapshot, h *survey.Host) agent.Destroy {
	task := agent.Destroy{Config: steps.Documents{Fleet: s.Fleet}.For(h)}
	task.Order.Cluster, task.Order.LastBackup = d.cluster, d.last
	if backups := backupsOf(s); backups != nil && !strings.HasPrefix(backups.To, config.S3Scheme) {
		task.Order.Store = backups.To
	}
	if !d.last.Waived { // this machine may be one of the hosts
		task.Order.Spared = []string{d.Backup.folder(s)}
	}
	return task
}

// backupsOf gives the cluster's own Settings for backups, or the file's if it cannot be asked. They are nil if there are none.
func backupsOf(s *survey.Snapshot) *config.Backups {
	if s.Answers() {
		return s.Cluster.Spec.Settings.Backups
	}
	if settings := s.Fleet.File.Settings; settings != nil {
		return settings.Backups
	}
	return nil
}

// refuseTwins finds the hosts that have the cluster's keys and are none of its nodes. A copy that was restored from its backup has the same identity.
func refuseTwins(s *survey.Snapshot) (found finding.List) {
	if !s.Answers() {
		return nil
	}
	for _, h := range kubeletsOf(s).Where(isNode) {
		if !isNodeHere(s, h) {
			refusal := finding.Errorf("NodeMissing", "it has the cluster's keys, but the cluster has no Node %s at its address", h.Facts.Name).At(h.Place).
				Next("it may belong to a restored copy, so check its line; if it is this cluster's, add --ignore-preflight-errors=NodeMissing")
			found = append(found, survey.About(refusal, h))
		}
	}
	return found
}

func isNodeHere(s *survey.Snapshot, h *survey.Host) bool {
	own := s.Node(h.Facts.Name)
	if own == nil {
		return false
	}
	addresses := survey.Addresses(own)
	isSource := func(source netip.Addr) bool { return slices.Contains(addresses, source.String()) }
	return len(addresses) == 0 || slices.Contains(addresses, h.Facts.Address) || slices.ContainsFunc(h.Facts.Sources, isSource)
}

// refuseHalfBuilt is nil for a fleet of which nothing is left.
func refuseHalfBuilt(s *survey.Snapshot) error {
	hosts := s.All().Where((*survey.Host).Present).Where(hasKeys)
	if len(hosts) == 0 {
		return nil
	}
	refusal := finding.Errorf(survey.HostFinding, "it has keys, but no host is a node of a cluster").Next("run `slipway reset` there")
	return survey.About(refusal, hosts...)
}

func warnOfStrayCopies(ctx context.Context, session *engine.Session, s *survey.Snapshot) error {
	bare := s.All().Where((*survey.Host).Reachable).Except(hasKeys)
	stray, err := engine.AskEach(ctx, session, bare, agent.ListStrayCopies{})
	for _, h := range bare {
		if len(stray[h]) > 0 {
			session.Warn(finding.Warnf("SecretsLeft", "it is in no cluster, so nothing tells whose these copies are, and they stay").
				Quoting(stray[h]...).Next("delete them, unless you need them; each holds a cluster's keys"), h)
		}
	}
	return err
}
