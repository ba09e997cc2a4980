package shutdown

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"slipway/internal/backup"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/node/capture"
)

// BackupFinding names a last backup that cannot be had. Only BackupChoice.None lifts it.
const BackupFinding = "LastBackup"

// BackupChoice is what the operator says of the last backup.
type BackupChoice struct {
	None bool
	// Folder is empty for that of the fleet's file.
	Folder string
	// Recipients are nil for those of the cluster's Settings, which may name none.
	Recipients []age.Recipient
}

func (c BackupChoice) folder(s *survey.Snapshot) string {
	folder := cmp.Or(c.Folder, filepath.Dir(s.Fleet.File.Name))
	whole, _ := filepath.Abs(folder) // it fails only without a working folder
	return cmp.Or(whole, folder)
}

// planBackup fetches one whenever the cluster can give it. Otherwise it goes by what an earlier run has told the hosts.
func (d *destroy) planBackup(s *survey.Snapshot, plan *engine.Plan) error {
	earlier, settled := earlierBackup(s)
	switch {
	case d.Backup.None:
		d.last = node.LastBackup{Waived: true}
		return nil
	case hasWorkingAPI(s):
		return d.planFetch(s, plan)
	case settled:
		d.last = earlier
		return checkStillThere(s, earlier)
	case s.IsDown():
		return finding.Errorf(BackupFinding, "the cluster is stopped, so it can give no last backup").
			Next("run `slipway start` first; or do without one, with --no-backup")
	case len(s.Serving()) == 0:
		return finding.Errorf(BackupFinding, "the cluster has no control plane, so it can give no last backup").
			Next("%s; or do without one, with --no-backup", finding.From(s.NeedCluster())[0].Remedy)
	}
	return finding.Errorf(BackupFinding, "the cluster does not answer, so it can give no last backup").Quoting(s.Cluster.Silence...).
		Next("see `slipway doctor`; or fetch what one member has with `slipway backup FILE -f %s`, and add --no-backup", s.Fleet.File.Name)
}

// earlierBackup counts only if the cluster has not run since: a host has begun to be destroyed, or every stopped one names it.
func earlierBackup(s *survey.Snapshot) (last node.LastBackup, settled bool) {
	if begun := s.Own().Where((*survey.Host).HalfDestroyed); len(begun) > 0 {
		return begun[0].Facts.Destroying.LastBackup, true
	}
	nodes := kubeletsOf(s)
	if len(s.Serving().Except((*survey.Host).Stopped)) > 0 {
		return last, false
	}
	for _, h := range nodes.Where((*survey.Host).Stopped) {
		noted := h.Facts.Stopped.LastBackup
		if noted == nil || settled && *noted != last {
			return last, false
		}
		last, settled = *noted, noted.Settled()
	}
	return last, settled
}

// checkStillThere keeps the last members' data while the backup that stands for it is missing.
func checkStillThere(s *survey.Snapshot, last node.LastBackup) error {
	if last.Waived || len(s.Own().Workers()) == len(s.Own()) {
		return nil
	}
	if sum, _ := hashOf(last.File); sum == last.SHA256 { // a file that cannot be read has no such sum
		return nil
	}
	return finding.Errorf(BackupFinding, "an earlier run fetched the last backup to %s, and this machine does not have it there", last.File).
		Quoting("its SHA-256 is " + last.SHA256).Next("put it back; or, if you have it elsewhere or need none, add --no-backup")
}

func hashOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

func (d *destroy) planFetch(s *survey.Snapshot, plan *engine.Plan) error {
	recipients := d.Backup.Recipients
	if backups := backupsOf(s); recipients == nil && backups != nil {
		var err error
		if recipients, err = (backup.Keys{Recipients: backups.Recipients}).ForWriting(); err != nil {
			return err
		}
	}
	fleet := filepath.Base(s.Fleet.File.Name)
	name := strings.TrimSuffix(fleet, filepath.Ext(fleet)) + "-last-" + time.Now().UTC().Format(node.SafetyTime) + ".tar.gz"
	secrecy := "it is not encrypted, and whoever can read it has the cluster's keys and Secrets"
	if len(recipients) > 0 {
		name, secrecy = name+".age", "it is encrypted; be sure that you have a recipient's private key"
	}
	path := filepath.Join(d.Backup.folder(s), name)
	if err := backup.CheckTarget(path, false); err != nil {
		return err
	}
	step := engine.NewStep("backup", "fetch a last backup to %s on this machine, and read it back", path)
	step.Changes = []engine.Change{{Text: secrecy}}
	plan.AddOn(s.Cluster.Lead, step.Doing(engine.Call(func(ctx context.Context, r *engine.Run, step engine.Step) (err error) {
		if d.last, err = fetch(ctx, r, step.On, path, recipients); err != nil && ctx.Err() == nil {
			return append(finding.From(err), finding.Warnf(BackupFinding, "there is no last backup, so nothing was stopped or deleted"))
		}
		return err
	}).FetchingBackup()))
	return nil
}

// fetch checks every byte of the file as it lies on the disk.
func fetch(ctx context.Context, r *engine.Run, from *survey.Host, path string, recipients []age.Recipient) (none node.LastBackup, err error) {
	recipients, identities, err := withOwnKey(recipients)
	if err != nil {
		return none, err
	}
	err = backup.ToFile(path, recipients)(func(out io.Writer) error {
		_, err := engine.Download(ctx, r.Session, from, agent.Backup{Choice: capture.Choice{NeedQuorum: true}}, out)
		return err
	})
	if err != nil {
		return none, err
	}
	if _, err := backup.Open(ctx, path, identities); err != nil {
		return none, err
	}
	sum, err := hashOf(path)
	if err != nil {
		return none, err
	}
	return node.LastBackup{File: path, SHA256: sum}, nil
}

// withOwnKey adds a recipient whose key is only in this run's memory, so that the run can open what it has encrypted to others.
func withOwnKey(recipients []age.Recipient) ([]age.Recipient, []age.Identity, error) {
	if len(recipients) == 0 {
		return nil, nil, nil
	}
	// age does not mix recipients that resist quantum computers with ones that do not.
	if _, hybrid := recipients[0].(*age.HybridRecipient); hybrid {
		own, err := age.GenerateHybridIdentity()
		if err != nil {
			return nil, nil, err
		}
		return append(slices.Clone(recipients), own.Recipient()), []age.Identity{own}, nil
	}
	own, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, nil, err
	}
	return append(slices.Clone(recipients), own.Recipient()), []age.Identity{own}, nil
}
