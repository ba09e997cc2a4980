package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

const (
	encryptionFlag = "encryption-provider-config"
	issuerFlag     = "service-account-issuer"
)

// losses are the ways in which the new manifests would cut the cluster off from its data. No flag lifts them.
// They go by the manifests, so it makes no difference whether a flag came from extraArgs, a patch or a hand edit.
func (r *roll) losses(v plan.View) finding.List {
	var refused finding.List
	for _, component := range r.components() {
		old := readManifest(v, r.spec.Layout, component)
		// A manifest that an unfinished run wrote is not what holds the data, but an API server may have written by it.
		if old == nil || v.Wrote(r.spec.Layout.Manifest(component)) && component != layout.APIServer {
			continue
		}
		if next, _, err := r.pod(v, component); err == nil { // the roll reports a pod that does not render
			refused = append(refused, lossesBetween(old, next)...)
		}
	}
	return refused
}

func (r *roll) planRefusals(_ context.Context, v plan.View) ([]plan.Change, error) {
	return nil, r.losses(v).Err()
}

func lossesBetween(old, next *corev1.Pod) finding.List {
	var refused finding.List
	keep := func(what, from, to string) {
		if from != to {
			refused = append(refused, refusal(what, from, to, etcdEmpty).Next("keep it as it is: in the config, or in a patch if the manifest was edited by hand"))
		}
	}
	switch next.Name {
	case layout.Etcd:
		from, to := etcd.LocalOf(old), etcd.LocalOf(next)
		keep("etcd's data folder", from.DataDir, to.DataDir)
		keep("etcd's log folder", from.WALDir, to.WALDir)
	case layout.APIServer:
		keep(next.Name+"'s --etcd-prefix", etcd.PrefixOf(old), etcd.PrefixOf(next))
		if from := flagValues(old, encryptionFlag); from != nil && flagValues(next, encryptionFlag) == nil {
			refused = append(refused, finding.Errorf(cannotChange, "--%s cannot be removed: whatever is stored encrypted could not be read again", encryptionFlag).
				Next("keep it in apiServer.extraArgs; to stop encrypting, put the identity provider first in %s and rewrite the objects", from[0]))
		}
		for _, issuer := range flagValues(old, issuerFlag) {
			if !slices.Contains(flagValues(next, issuerFlag), issuer) {
				refused = append(refused, finding.Errorf(cannotChange, "the token issuer %s cannot be removed: pods that hold its tokens would be refused", issuer).
					Next("keep it in apiServer.extraArgs as a further %s, after the new one: the first signs, and all are accepted", issuerFlag))
			}
		}
	}
	return refused
}

func etcdHealth(ctx context.Context, v plan.View, spec *config.Spec) (etcd.Health, error) {
	client, err := etcd.ForNode(ctx, v.ReadFile, spec, nil)
	if err != nil {
		return nil, err
	}
	return client.Health(ctx)
}

// ownMember is zero when this node's member is not among them.
func ownMember(v plan.View, l layout.Layout, health etcd.Health) etcd.MemberHealth {
	if local, _ := etcd.ReadLocal(v.ReadFile, l); local != nil {
		own, _ := health.Members().WithPeerURL(local.PeerURLs...)
		if i := slices.IndexFunc(health, func(m etcd.MemberHealth) bool { return m.ID == own.ID }); i >= 0 {
			return health[i]
		}
	}
	return etcd.MemberHealth{}
}

// etcdPatience covers an election, and a member that is taking up a new certificate.
const etcdPatience = 10 * time.Second

// guardEtcdStop refuses to stop this node's member while the quorum hangs on it, or might.
// A member that is not ready has no quorum to lose, so it may always restart.
func guardEtcdStop(ctx context.Context, v plan.View, spec *config.Spec) error {
	var health etcd.Health
	err := wait.Until(ctx, etcdPatience, func(ctx context.Context) (err error) {
		if health, err = etcdHealth(ctx, v, spec); err != nil && len(diagnose.Watcher{Spec: spec}.Examine(ctx, layout.Etcd)) > 0 {
			return nil
		}
		return err
	})
	if err != nil {
		return cmp.Or(ctx.Err(), error(finding.Errorf("EtcdUnreachable", "this node's etcd works, but cannot be asked whether the cluster can spare it").Quoting(err.Error()).
			Next("if its certificates have expired, run `%s certs renew all --restart`; then run the same command again", spec.Program)))
	}
	if down := health.NeededBecauseOf(ownMember(v, spec.Layout, health).ID); down != nil {
		return finding.Errorf("EtcdQuorum", "restarting this node's etcd now would cost the cluster its quorum").Quoting(down...).
			Next("bring those members back, or remove them with `%s etcd remove-member`; then run the same command again", spec.Program)
	}
	return nil
}

func (r *roll) checkQuorum(ctx context.Context, v plan.View) error {
	if r.moving {
		return nil
	}
	return guardEtcdStop(ctx, v, r.previous)
}

// etcdDataBefore names a value in the journal: etcd's cluster ID and revision, or "" for a member that did not answer.
const etcdDataBefore = "etcd-data"

func (r *roll) rememberEtcdData(ctx context.Context, v plan.View) error {
	_, err := v.Remember(etcdDataBefore, func() (string, error) {
		if r.moving || r.session.DryRun {
			return "", nil
		}
		health, _ := etcdHealth(ctx, v, r.previous)
		if own := ownMember(v, r.spec.Layout, health); own.Cluster != 0 {
			return fmt.Sprint(own.Cluster, own.Revision), nil
		}
		return "", nil
	})
	return err
}

// checkEtcdData fails an etcd that came back on other data, or on older.
func (r *roll) checkEtcdData(ctx context.Context, v plan.View) error {
	before, _ := v.Remember(etcdDataBefore, func() (string, error) { return "", errors.ErrUnsupported })
	if before == "" { // etcd was not restarted, or did not answer before
		return nil
	}
	var was etcd.MemberHealth
	if _, err := fmt.Sscan(before, &was.Cluster, &was.Revision); err != nil {
		return err
	}
	var own etcd.MemberHealth
	err := wait.Until(ctx, etcdPatience, func(ctx context.Context) error {
		health, err := etcdHealth(ctx, v, r.spec)
		if own = ownMember(v, r.spec.Layout, health); err == nil && own.Cluster == 0 {
			err = fmt.Errorf("this node's member does not answer: %s", own.Problem)
		}
		return err
	})
	switch {
	case err != nil:
		r.etcdUnasked = finding.Errorf("EtcdData", "etcd cannot be asked whether it still has its data").Quoting(err.Error()).Next("see `%s doctor`", r.spec.Program)
	case own.Cluster != was.Cluster || own.Revision < was.Revision:
		return finding.Errorf("EtcdData", "etcd came back without the data that it had").
			Quoting(fmt.Sprintf("it was cluster %x at revision %d, and is cluster %x at revision %d", was.Cluster, was.Revision, own.Cluster, own.Revision)).
			Next("see what changes its data folder: a patch, a flag, a variable, or a disk that is not mounted")
	}
	return ctx.Err()
}
