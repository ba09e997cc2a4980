package staticpod

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/encryption"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// The API server's flags that decide whether it can read what it wrote before.
const (
	EncryptionFlag = config.EncryptionFlag
	IssuerFlag     = "service-account-issuer"
)

// Losses are the ways in which the new manifests would cut the cluster off from its data, or would not be the ones that run. No flag lifts them.
func (r *Rollout) Losses(v plan.View) (refused finding.List) {
	if restarts, _ := r.Restarts(v); len(restarts) > 0 {
		refused = check.SecondManifests(r.Spec.Layout)
	}
	for _, component := range r.Components() {
		if next, _, err := r.Pod(v, component); err == nil { // the rollout reports a pod that does not render
			refused = append(refused, losses(v, r.Spec.Layout, next)...)
		}
	}
	return refused
}

func (r *Rollout) planRefusals(_ context.Context, v plan.View) ([]plan.Change, error) {
	return nil, r.Losses(v).Err()
}

// losses goes by the manifests, so it makes no difference whether a flag came from extraArgs, a patch or a hand edit.
func losses(v plan.View, l layout.Layout, next *corev1.Pod) finding.List {
	old := node.Manifest(v, l, next.Name)
	// etcd's data is where it was before any unfinished run. An API server may have written by such a run's manifest.
	if next.Name == layout.Etcd {
		old, _ = render.ParseManifest(v.Original(l.Manifest(next.Name)))
	}
	if old == nil {
		return nil
	}
	var refused finding.List
	keep := func(what, from, to string) {
		if from != to {
			refused = append(refused, Refusal(what, from, to, EtcdEmpty).Next("keep it as it is: in the config, or in a patch if the manifest was edited by hand"))
		}
	}
	switch next.Name {
	case layout.Etcd:
		from, to := etcd.LocalOf(old), etcd.LocalOf(next)
		keep("etcd's data folder", from.DataDir, to.DataDir)
		keep("etcd's log folder", from.WALDir, to.WALDir)
	case layout.APIServer:
		keep(next.Name+"'s --etcd-prefix", etcd.PrefixOf(old), etcd.PrefixOf(next))
		refused = append(refused, lostKeys(v, old, next)...)
		for _, issuer := range render.FlagValues(old, IssuerFlag) {
			if !slices.Contains(render.FlagValues(next, IssuerFlag), issuer) {
				refused = append(refused, finding.Errorf(CannotChange, "the token issuer %s cannot be removed: pods that hold its tokens would be refused", issuer).
					Next("keep it in apiServer.extraArgs as a further %s, after the new one: the first signs, and all are accepted", IssuerFlag))
			}
		}
	}
	return refused
}

// EncryptionFileOf is the path on the host of an API server's encryption config, or "".
func EncryptionFileOf(server *corev1.Pod) string {
	if server == nil || render.FlagValue(server, EncryptionFlag) == "" {
		return ""
	}
	inside := render.FlagValue(server, EncryptionFlag)
	return cmp.Or(render.HostPath(server, render.MainContainer(server), inside), inside)
}

func lostKeys(v plan.View, old, next *corev1.Pod) finding.List {
	from, to := EncryptionFileOf(old), EncryptionFileOf(next)
	if from == "" || from == to {
		return nil
	}
	before, unread := v.ReadFile(from)
	if to == "" {
		if settings, err := encryption.Parse(before); unread == nil && err == nil && settings.Keyless() {
			return nil
		}
		return finding.List{finding.Errorf(CannotChange, "--%s cannot be removed: whatever is stored encrypted could not be read again", EncryptionFlag).
			Next("keep it in apiServer.extraArgs, or let slipway take it over with secretsEncryption: true\nto stop encrypting, put the identity provider first in %s, rewrite the objects, and remove its keys", from)}
	}
	after, coming := v.ReadFile(to) // one that is yet to be written is judged again before the restart
	if err := encryption.CheckChange(before, after, false); coming == nil && err != nil {
		return finding.List{finding.Errorf(CannotChange, "%s cannot take the place of %s", to, from).Quoting(err.Error()).Next("keep the old keys in it, after the new one")}
	}
	return nil
}

// OwnMember is zero when this node's member is not among them.
func OwnMember(v plan.View, l layout.Layout, health etcd.Health) etcd.MemberHealth {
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

// canStopEtcd objects while the quorum hangs on this node's member, or might.
// A member that is not ready has no quorum to lose, so it may always restart.
func canStopEtcd(ctx context.Context, v plan.View, spec *config.Spec) finding.List {
	var health etcd.Health
	err := wait.Until(ctx, etcdPatience, func(ctx context.Context) (err error) {
		if health, err = etcd.HealthOf(ctx, v.ReadFile, spec, nil); err != nil && len(diagnose.Watcher{Spec: spec}.Examine(ctx, layout.Etcd)) > 0 {
			return nil
		}
		return err
	})
	if err != nil {
		return finding.List{finding.Errorf("EtcdUnreachable", "this node's etcd works, but cannot be asked whether the cluster can spare it").Quoting(err.Error()).
			Next("if its certificates have expired, run `%s certs renew all --restart`; then run the same command again", spec.Program)}
	}
	return health.CanStop(OwnMember(v, spec.Layout, health).ID, spec.Program)
}

// etcdDataBefore names a value in the journal: etcd's cluster ID and revision, or "" for a member that did not answer.
const etcdDataBefore = "etcd-data"

// rememberEtcd notes the version and the data of the etcd that is about to stop.
func (r *Rollout) rememberEtcd(ctx context.Context, v plan.View) error {
	if old := node.Manifest(v, r.Spec.Layout, layout.Etcd); old != nil {
		if _, err := v.Remember(etcdTagBefore, func() (string, error) { return render.ImageTag(old), nil }); err != nil {
			return err
		}
	}
	_, err := v.Remember(etcdDataBefore, func() (string, error) {
		if r.Moving {
			return "", nil
		}
		health, _ := etcd.HealthOf(ctx, v.ReadFile, r.Previous, nil)
		if own := OwnMember(v, r.Spec.Layout, health); own.Cluster != 0 {
			return fmt.Sprint(own.Cluster, own.Revision), nil
		}
		return "", nil
	})
	return err
}

// checkEtcdData fails an etcd that came back on other data, or on older.
func (r *Rollout) checkEtcdData(ctx context.Context, v plan.View) error {
	before, _ := v.Recall(etcdDataBefore)
	if before == "" { // etcd was not restarted, or did not answer before
		return nil
	}
	var was etcd.MemberHealth
	if _, err := fmt.Sscan(before, &was.Cluster, &was.Revision); err != nil {
		return err
	}
	var own etcd.MemberHealth
	err := wait.Until(ctx, etcdPatience, func(ctx context.Context) error {
		health, err := etcd.HealthOf(ctx, v.ReadFile, r.Spec, nil)
		if own = OwnMember(v, r.Spec.Layout, health); err == nil && own.Cluster == 0 {
			err = fmt.Errorf("this node's member does not answer: %s", own.Problem)
		}
		return err
	})
	switch {
	case err != nil:
		r.etcdUnasked = finding.Errorf("EtcdData", "etcd cannot be asked whether it still has its data").Quoting(err.Error()).Next("see `%s doctor`", r.Spec.Program)
	case own.Cluster != was.Cluster || own.Revision < was.Revision:
		return finding.Errorf("EtcdData", "etcd came back without the data that it had").
			Quoting(fmt.Sprintf("it was cluster %x at revision %d, and is cluster %x at revision %d", was.Cluster, was.Revision, own.Cluster, own.Revision)).
			Next("see what changes its data folder: a patch, a flag, a variable, or a disk that is not mounted")
	}
	return ctx.Err()
}

// CannotChange names the refusals, which no flag overrides.
const CannotChange = "CannotChange"

// Refusal says that a setting must stay.
func Refusal(what, from, to, why string) finding.Finding {
	return finding.Errorf(CannotChange, "%s cannot change from %s to %s: %s", what, cmp.Or(from, "none"), cmp.Or(to, "none"), why).Next("leave it as it is")
}

// EtcdEmpty is why the place of its data must stay.
const EtcdEmpty = "the cluster would start again with no data"
