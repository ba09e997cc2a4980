package reset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/identity"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/member"
	"slipway/internal/plan"
	"slipway/internal/readers"
)

// RemainsFinding names what a destroy could not remove.
const RemainsFinding = "Remains"

// Destruction is a reset for a host whose whole cluster ends. It asks no etcd and no API, and leaves no key, rule or link.
type Destruction struct {
	// Cluster is the one that the operator has named. A host of any other refuses.
	Cluster    identity.Cluster
	LastBackup node.LastBackup
	// Store is the Settings' folder of backups, or "". Spared are other folders that must not be emptied.
	Store  string
	Spared []string
	// MarkOnly writes the record, and deletes nothing yet.
	MarkOnly bool
}

// destruction is one host's.
type destruction struct {
	*run
	Destruction
	record node.DestroyRecord
}

func (d Destruction) begin(ctx context.Context, file *config.File, options node.Options) (*destruction, error) {
	l := host.Layout()
	options.Command = condition.Destroy
	record, err := node.Destroying(l)
	if err != nil {
		return nil, err
	}
	if record == nil {
		record = &node.DestroyRecord{Cluster: node.Identity(l), CRISocket: node.Registration(l).CRISocket, Folders: []string{node.CertificatesDir(l)}}
		if dir := etcdDataOnDisk(plan.Disk(), l); dir != "" {
			record.Folders = append(record.Folders, dir)
		}
		if hasFormerEtcdKeys(l) {
			record.Folders = append(record.Folders, formerEtcdKeys)
		}
	}
	if !d.Cluster.Same(record.Cluster) {
		return nil, finding.Errorf("FleetHost", "it is not a host of the cluster that is to be destroyed").Next("check its address in the file")
	}
	record.Cluster, record.LastBackup = d.Cluster, d.LastBackup

	r := &run{Options: Options{Options: options, Leaving: &Leaving{BackupFolder: d.Store}}}
	file.Reset = cmp.Or(file.Reset, &config.ResetConfiguration{})
	file.Reset.CRISocket = cmp.Or(record.CRISocket, file.Reset.CRISocket)
	if r.facts, err = node.Facts(ctx, node.Need{Program: r.Program, Runtime: true}, file.Reset.CRISocket, ""); err != nil {
		return nil, err
	}
	var findings finding.List
	r.reset, findings = file.ResetConfig(r.facts)
	if err := findings.Err(); err != nil {
		return nil, err
	}
	begun := &destruction{run: r, Destruction: d, record: *record}
	return begun, begun.checkFolders()
}

// folders are emptied whole.
func (d *destruction) folders() []string {
	l := d.facts.Layout
	return append(slices.Clone(d.record.Folders), l.KubernetesDir(), l.KubeletDir())
}

// checkFolders refuses a mistaken folder, and backups that would go with the cluster's files.
func (d *destruction) checkFolders() error {
	for _, dir := range d.record.Folders {
		if _, err := d.planEmpty(dir); err != nil {
			return err
		}
	}
	_, stores, err := d.backups()
	if err != nil {
		return err
	}
	spared := slices.Clone(d.Spared)
	for _, store := range stores {
		spared = append(spared, store.Path)
	}
	for _, dir := range append(d.folders(), d.facts.Layout.StateDir()) {
		for _, kept := range spared {
			if host.Exists(kept) && readers.Below(resolved(kept), resolved(dir)) {
				return finding.Errorf(RemainsFinding, "%s is for backups that must stay, but it lies in %s, which is emptied", kept, dir).
					Next("move the backups to another folder, and name that")
			}
		}
	}
	return nil
}

func resolved(path string) string {
	target, _ := filepath.EvalSymlinks(path) // a path that is missing leads nowhere else
	return cmp.Or(target, path)
}

// Preview makes the checks of Run. It gives the folders that would be emptied, and the files elsewhere that would be deleted.
func (d Destruction) Preview(ctx context.Context, file *config.File, options node.Options) (folders, files []string, err error) {
	begun, err := d.begin(ctx, file, options)
	if err != nil {
		return nil, nil, err
	}
	all := begun.folders()
	for _, dir := range all {
		if !slices.ContainsFunc(all, func(other string) bool { return other != dir && readers.Below(dir, other) }) {
			folders = append(folders, dir)
		}
	}
	files, err = begun.keysElsewhere()
	return folders, files, err
}

// Run can be repeated. Its record comes first and goes last, so that a host which has lost its keys still knows whose it was.
func (d Destruction) Run(ctx context.Context, file *config.File, options node.Options, ignored []string) (err error) {
	if !d.LastBackup.Settled() {
		return errors.New("no last backup was fetched, and none was waived")
	}
	r, err := d.begin(ctx, file, options)
	if err != nil {
		return err
	}
	n, err := node.OpenHost(ctx, r.Options.Options, node.Reset, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	mark := plan.Step{Name: "destroy/mark", Plan: plan.Always(r.record.File(r.facts.Layout))}
	if d.MarkOnly {
		return n.Complete(ctx, []plan.Step{mark})
	}
	return n.Complete(ctx, plan.InOrder([]plan.Step{
		mark,
		{Name: "destroy/stand-in", Plan: r.planStandInNetwork},
		{Name: "destroy/stop", Plan: r.planStop},
		{Name: "destroy/no-stand-in", Plan: plan.Always(plan.File{Path: standInNetwork, Remove: true, Quiet: true})},
		{Name: "destroy/secrets", Plan: r.planSecrets},
		{Name: "destroy/pod-network", Plan: planPodNetwork},
		{Name: "destroy/network-policy", Plan: addon.PlanNoEnforcerRules},
		{Name: "destroy/rules", Plan: planNoRules},
		{Name: "destroy/etcd", Plan: r.planNoMember},
		{Name: "destroy/files", Plan: r.planFiles},
		{Name: "destroy/firewall", Plan: planFirewall},
		{Name: "destroy/rest", Plan: r.planRest},
		{Name: "destroy/proof", Wait: func(ctx context.Context, v plan.View) error { return v.Judge(r.prove(ctx, v).Ignoring(ignored)) }},
		{Name: "destroy/end", Plan: planNoRecords},
	}))
}

// standInNetwork sorts before any real config.
const standInNetwork = "/etc/cni/net.d/00-slipway-destroy.conflist"

// planStandInNetwork is for a host that has booted since its stop, and so has no pod network.
// Without one the runtime keeps every sandbox, and with it the containers' environments, which may hold Secrets.
func (d *destruction) planStandInNetwork(ctx context.Context, _ plan.View) ([]plan.Change, error) {
	var status cri.Status
	err := cri.With(d.reset.CRISocket, func(runtime *cri.Runtime) (err error) {
		status, err = runtime.Status(ctx)
		return err
	})
	if err != nil || status.Network.Ready { // the proof reports a runtime that does not answer
		return nil, ctx.Err()
	}
	const content = `{"cniVersion": "1.0.0", "name": "slipway-destroy", "plugins": [{"type": "loopback"}]}`
	return []plan.Change{plan.File{Path: standInNetwork, Content: []byte(content), Mode: 0o644, Quiet: true}}, nil
}

// planNoRecords ends what a stop or a destroy has left on a host that is no node any more.
func planNoRecords(_ context.Context, v plan.View) (changes []plan.Change, err error) {
	if v.Exists(node.KubeletHold) {
		reload := plan.Action{Do: func(ctx context.Context) error {
			_, _ = host.Systemctl(ctx, "daemon-reload") // without its record the drop-in does nothing, loaded or not
			return ctx.Err()
		}}
		changes = append(changes, plan.File{Path: node.KubeletHold, Remove: true}, reload)
	}
	return append(changes, plan.File{Path: node.DestroyPath(host.Layout()), Remove: true, Quiet: true}), nil
}

// planNoMember also finds a log that has a folder of its own. The rest of the data goes with the record's folders.
func (d *destruction) planNoMember(_ context.Context, v plan.View) ([]plan.Change, error) {
	local, _ := etcd.ReadLocal(v.ReadFile, d.facts.Layout) // a damaged manifest names no such folder
	if local == nil {
		return nil, nil
	}
	deleteData := func(context.Context) error { return member.DeleteData(*local) }
	return []plan.Change{plan.Action{Name: "delete the etcd member's data", Irreversible: true, Do: deleteData}}, nil
}

// planRest deletes what a reset leaves.
func (d *destruction) planRest(context.Context, plan.View) ([]plan.Change, error) {
	doomed, err := d.doomedPaths()
	if err != nil || len(doomed) == 0 {
		return nil, err
	}
	return []plan.Change{plan.Action{Name: "delete " + strings.Join(doomed, ", "), Irreversible: true, Do: func(context.Context) error {
		for _, path := range doomed {
			if err := removeTree(path); err != nil {
				return err
			}
		}
		return nil
	}}}, nil
}

// removeTree follows no link, and stops at a mount point.
func removeTree(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		if err := host.EmptyDir(path); err != nil {
			return err
		}
	}
	err := os.Remove(path)
	if err == nil || os.IsNotExist(err) || isEmptyFolder(path) { // a folder that is a mount point stays
		return nil
	}
	return fmt.Errorf("cannot delete %s: %w", path, err)
}

func isEmptyFolder(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}
