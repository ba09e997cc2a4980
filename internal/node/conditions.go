package node

import (
	"os"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// ConversionPath is on each control plane while the cluster is moved over from Kubespray. It lies in the kubelet's folder, which a reset empties.
func ConversionPath(l layout.Layout) string { return l.KubeletDir() + "/.slipway-conversion" }

// Conditions are those that a control plane can tell from its own disk. A worker knows only that it was taken down, or is being moved.
func Conditions(l layout.Layout) ([]condition.Present, error) {
	present := TakenDown(l)
	if Recovering(l) || Rejoining(l) {
		present = append(present, condition.Recovering())
	}
	if host.Exists(ConversionPath(l)) {
		present = append(present, condition.Converting())
	}
	if record, _ := Moving(l); record != nil { // a fleet reports a record that cannot be read
		present = append(present, condition.ChangingAddresses("this host "+record.String()))
	} else if Regrouping(l) {
		present = append(present, condition.ChangingAddresses("this host's etcd member has not finished finding the others at their new addresses"))
	}
	server := Manifest(plan.Disk(), l, layout.APIServer)
	if server == nil {
		return present, nil
	}
	if render.Emulated(server) != "" {
		present = append(present, condition.OnTrial(render.ImageTag(server)))
	}
	if ChangesPodRanges(l) {
		present = append(present, condition.ChangingRanges("the pod range"))
	}
	progress, err := rotation.Read(os.ReadFile, CertificatesDir(l))
	return append(present, progress.Conditions()...), err
}

// ChangesPodRanges reports a control plane whose controller manager gives out no ranges, since the Nodes are being made anew.
func ChangesPodRanges(l layout.Layout) bool {
	return render.ChangesPodRanges(Manifest(plan.Disk(), l, layout.ControllerManager))
}

var commands = map[Operation]condition.Command{
	NoJournal: condition.Prepare,
	Init:      condition.Init,
	Join:      condition.Join,
	Restore:   condition.Restore,
	Apply:     condition.Configure,
	Convert:   condition.Convert,
	Upgrade:   condition.Upgrade,
	Renew:     condition.Renew,
	Rotate:    condition.RotateNode,
	TakeOver:  condition.TakeOver,
	Reset:     condition.Reset,
	Rejoin:    condition.Recover,
}

// command is the run's row in the table of conditions.
func (o Options) command(operation Operation) condition.Command {
	switch {
	case o.Command != "":
		return o.Command
	case o.Phase != "" && (operation == Init || operation == Join): // callers of kubeadm change a live node by phases
		return condition.Configure
	}
	return commands[operation]
}

// judgeConditions only warns in a dry run.
func (o Options) judgeConditions(l layout.Layout, operation Operation) error {
	command := o.command(operation)
	present, unread := Conditions(l)
	found := condition.Check(command, present...)
	// A record that cannot be read may be that of a rotation.
	if unread != nil && condition.Check(command, condition.Rotating("", "")).Err() != nil {
		found = append(found, finding.From(unread)...)
	}
	if o.DryRun {
		found = found.Ignoring([]string{"all"})
	}
	return (&plan.Runner{Report: o.Report}).View(Preflight).Judge(found)
}
