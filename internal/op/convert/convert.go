// Package convert is one node's share in moving a cluster over from Kubespray: its kubelet, its local proxy, and the mark
// that a control plane keeps meanwhile.
package convert

import (
	"context"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/foreign"
	"slipway/internal/plan"
)

// mark is the content of node.ConversionPath.
const mark = `{"version":1,"from":"kubespray"}` + "\n"

// Begin marks a control plane as being converted, and stops Kubespray's timer, which would restart it at any moment.
func Begin(ctx context.Context, options node.Options) error {
	changes := []plan.Change{plan.File{Path: node.ConversionPath(host.Layout()), Content: []byte(mark), Mode: 0o644, Quiet: true}}
	if slices.ContainsFunc(foreign.Timers("/"), func(p condition.Part) bool { return p.Tool == condition.Kubespray }) {
		changes = append(changes, plan.Action{Name: "turn " + foreign.KubesprayTimer + " off", Do: func(ctx context.Context) error {
			_, err := host.Systemctl(ctx, "disable", "--now", foreign.KubesprayTimer)
			return err
		}})
	}
	return carryOut(ctx, options, plan.Step{Name: "begin", Plan: plan.Always(changes...)})
}

// End takes the mark away.
func End(ctx context.Context, options node.Options) error {
	removal := plan.File{Path: node.ConversionPath(host.Layout()), Remove: true, Quiet: true}
	return carryOut(ctx, options, plan.Step{Name: "end", Plan: plan.Always(removal)})
}

// carryOut is for steps that have nothing to roll back.
func carryOut(ctx context.Context, options node.Options, steps ...plan.Step) (err error) {
	options.Command = condition.Convert
	n, err := node.Open(ctx, options, node.NoJournal)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	return n.Complete(ctx, plan.InOrder(steps))
}

// planKeep copies files, as they were before this operation, to a folder that no later one thins out.
func planKeep(v plan.View, l layout.Layout, files map[string]string) []plan.Change {
	dir := l.StateDir() + "/kubespray"
	copies := map[string][]byte{}
	for name, file := range files {
		if content := v.Original(file); content != nil {
			copies[dir+"/"+name] = content
		}
	}
	return []plan.Change{edits.SaveCopies(dir, copies)}
}
