package install

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"

	"slipway/internal/bundle"
	"slipway/internal/plan"
)

//go:embed files/kubelet.service
var kubeletUnit string

// KubeletUnit starts the kubelet at a path on the files that kubeadm and slipway write.
func KubeletUnit(program string) []byte { return fmt.Appendf(nil, kubeletUnit, program) }

// programPath is where the host has a program, or else where packages put it, which every PATH has.
func (i *installer) programPath(name string) string {
	return cmp.Or(i.find(name), i.writable("/usr/bin/")+name)
}

// planKubelet does not start a kubelet: init and join do, once it has its files.
func (i *installer) planKubelet(ctx context.Context, v plan.View) ([]plan.Change, error) {
	path := i.programPath(Kubelet)
	changes, err := i.planProgram(Kubelet, path, Kubelet)
	if err != nil {
		return nil, err
	}
	owed := len(changes) > 0 || v.Owed(Kubelet)
	changes = append(i.planHold(ctx, v, Kubelet, len(changes) > 0), changes...)
	if i.owns(v, Kubelet) || unitState(ctx, Kubelet, "FragmentPath") == "" {
		unit := i.planUnit(v, Kubelet, KubeletUnit(path))
		owed = owed || len(unit) > 0
		changes = append(append(changes, unit...), planEnable(ctx, Kubelet)...)
	}
	if !owed {
		return changes, nil
	}
	again := restart(Kubelet, "try-restart")
	again.Name = "restart the kubelet, if it runs"
	return append(changes, again), nil
}

func (i *installer) planTools(ctx context.Context, v plan.View) (changes []plan.Change, err error) {
	if i.ControlPlane {
		if changes, err = i.planProgram("kubectl", i.programPath("kubectl")); err != nil {
			return nil, err
		}
		changes = append(i.planHold(ctx, v, "kubectl", len(changes) > 0), changes...)
	}
	if to, stale := i.selfPath(); stale && i.find(bundle.Slipway) == "" {
		changes = append(changes, plan.Action{Name: "install " + to, Do: func(context.Context) error { return i.copySelf(to) }})
	}
	return changes, nil
}
