package task

import (
	"context"
	"os"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/member"
	"slipway/internal/op/members"
	"slipway/internal/op/save"
	"slipway/internal/pki"
)

// saveAside backs the cluster up on this host.
func (r Request) saveAside(ctx context.Context, options node.Options) error {
	if err := atomicfile.MkdirAll(node.SafetyFolder, 0o700); err != nil {
		return err
	}
	_, err := save.Run(ctx, backup.ToFile(r.Path, nil), save.Options{Options: options})
	return err
}

func ownMember() (etcd.Local, error) {
	local, err := etcd.ReadLocal(os.ReadFile, host.Layout())
	if err != nil {
		return etcd.Local{}, err
	}
	if local == nil {
		return etcd.Local{}, finding.Errorf("EtcdQuorum", "it runs no member of etcd").Next("an external etcd is recovered with its own tools")
	}
	return *local, nil
}

func readMember(ctx context.Context, program string) (etcd.State, error) {
	local, err := ownMember()
	if err != nil {
		return etcd.State{}, err
	}
	state := local.ReadState(ctx)
	if cluster, err := members.Open(ctx, program); err != nil {
		state.Silence = err.Error()
	} else {
		state.Health = cluster.Health
	}
	leaves, authorities, _ := creds.NewInventory(nil, "").Expiries() // one that cannot be read shows in Silence
	for _, expiry := range append(leaves, authorities...) {
		ofEtcd := expiry.Signer == pki.EtcdCA || expiry.Name == pki.EtcdCA
		if ofEtcd && expiry.Cert != nil && pki.CheckDates(expiry.Cert, time.Now()) != nil {
			state.Expired = append(state.Expired, expiry.Name)
		}
	}
	return state, nil
}

func (r Request) copyMember(ctx context.Context) error {
	local, err := ownMember()
	if err != nil {
		return err
	}
	size, err := member.DataSize(local)
	if err != nil {
		return err
	}
	if err := check.Room(node.SafetyFolder, size).Err(); err != nil {
		return err
	}
	return member.CopyData(ctx, local, r.Path)
}
