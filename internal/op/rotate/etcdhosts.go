package rotate

import (
	"context"
	"fmt"
	"os"
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/rotation"
	"slipway/internal/wait"
)

// subjects are the rotation's keys that this host has.
func (r *run) subjects() []rotation.Subject {
	return slices.DeleteFunc(r.Rotation.Subjects(), func(subject rotation.Subject) bool { return r.spec.EtcdHost && subject != rotation.EtcdCA })
}

// server names what this host runs, in a message.
func (r *run) server() string {
	if r.spec.EtcdHost {
		return "etcd"
	}
	return "the control plane"
}

// proveEtcdClient is for a control plane whose etcd is on hosts of its own. Each of those proves which keys its member accepts.
func (r *run) proveEtcdClient(ctx context.Context, v plan.View, pair rotation.Pair) error {
	file := r.spec.Cluster.Etcd.External.CertFile
	next, err := pair.New.Authority()
	if err != nil {
		return err
	}
	err = wait.Until(ctx, proofPatience, func(ctx context.Context) error {
		chain, err := pki.ReadFile(os.ReadFile).Certs(file)
		if err != nil {
			return err
		}
		if r.Stage >= rotation.Switch && !next.Signed(chain) {
			return fmt.Errorf("%s is not from the new CA", file)
		}
		_, err = etcd.HealthOf(ctx, os.ReadFile, r.spec, nil)
		return err
	})
	if err != nil {
		return unproven(ctx, "etcd cannot be used with the API server's files", err)
	}
	v.Notef("%s: etcd accepts the API server's certificate", rotation.EtcdCA)
	return nil
}

// planIdentity gives an etcd host's record the cluster's new CA. A control plane that joins later knows no other.
func (r *run) planIdentity(context.Context, plan.View) ([]plan.Change, error) {
	pair, rotates := r.Rotation.Pairs[rotation.CA]
	if !rotates || r.node.EtcdHost == nil {
		return nil, nil
	}
	next, err := pki.ParseCerts(pair.New.Public)
	if err != nil {
		return nil, err
	}
	return node.PlanEtcdHostCA(r.spec.Layout, *r.node.EtcdHost, pki.Pin(next[0]))
}
