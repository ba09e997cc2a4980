package agent

import (
	"context"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/proxymode"
	"slipway/internal/node/services"
)

// CheckProxyMode reads what a host has of kube-proxy, and refuses a new mode that would not work there.
type CheckProxyMode struct{ Stored, Wanted config.Stored }

func (t CheckProxyMode) answer(ctx context.Context, e env) (proxymode.State, error) {
	local, from, err := ownSpec(ctx, e, t.Stored)
	if err != nil {
		return proxymode.State{}, err
	}
	to, err := local.Spec(t.Wanted)
	if err != nil {
		return proxymode.State{}, err
	}
	if proxymode.Changes(from, to) { // nothing may stand in the way back
		if err := e.judge(proxymode.Check(ctx, from, to).Ignoring(e.ignored)); err != nil {
			return proxymode.State{}, err
		}
	}
	state, err := proxymode.Look(ctx, from)
	if err != nil || state.Serving != proxymode.Of(to) {
		return state, err
	}
	api, err := node.Connect(from.Layout.Kubeconfig(layout.KubeletConf), local.Endpoint)
	if err != nil {
		return state, err
	}
	// A run may have stopped between the node's new mode and its proof.
	if failures, _ := services.Examine(ctx, from, api); failures.Err() != nil { // what cannot be tried has not failed
		state.Serving = ""
	}
	return state, ctx.Err()
}

// SettleProxyMode proves a kube-proxy that has just been given a mode, and deletes what the other modes have left.
type SettleProxyMode struct {
	Wanted config.Stored
	// LeavesIPVS says that the node's connections to Services end with the change.
	LeavesIPVS bool
	// FlannelNFTables is set where flannel has followed, and has former rules too.
	FlannelNFTables *bool
}

// Effects implements Change. A connection that IPVS carried gets no reset, and would hang for minutes. So its pod leaves first.
func (t SettleProxyMode) Effects() Effects {
	return Effects{Command: condition.Configure, DisturbsPods: t.LeavesIPVS, ChangesTraffic: true}
}

func (t SettleProxyMode) carryOut(ctx context.Context, e env) error {
	local, spec, err := ownSpec(ctx, e, t.Wanted)
	if err != nil {
		return err
	}
	api, err := node.Connect(spec.Layout.Kubeconfig(layout.KubeletConf), local.Endpoint)
	if err != nil {
		return err
	}
	if err := proxymode.Settle(ctx, e.view("kube-proxy"), spec, api); err != nil || t.FlannelNFTables == nil {
		return err
	}
	return proxymode.SettleFlannel(ctx, spec, *t.FlannelNFTables)
}
