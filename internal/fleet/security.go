package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/op/rotate"
	"slipway/internal/rotation"
)

// wantedSettings are the file's, or else the cluster's.
func (s *state) wantedSettings() config.Settings {
	return *cmp.Or(s.goal.settings, s.file.Settings, &s.cluster.spec.Settings)
}

func (s *state) encrypts() bool {
	return s.cluster.spec.Cluster.OwnsEncryption() && slices.ContainsFunc(s.serving(), func(h *host) bool { return h.facts.Encrypts })
}

// noteProgress puts into the goal the stages that the cluster is seen to have passed. It reports whether one is still ahead.
func (r *run) noteProgress(ctx context.Context) (ahead bool) {
	if r.running() == "" || r.goal.partial {
		return false
	}
	stored, wanted := r.cluster.spec.Settings, r.wantedSettings()
	reached := config.Reached{SecretsEncrypted: r.encrypts(), KubeletsVerified: wanted.SignsKubelets() && stored.Progress().KubeletsVerified}
	if stored.SignsKubelets() && wanted.SignsKubelets() && !reached.KubeletsVerified {
		unverified := r.unverifiedKubelets(ctx)
		if reached.KubeletsVerified = len(unverified) == 0; len(unverified) > 0 {
			r.warn(finding.Warnf("KubeletServingCertificate", "the API servers verify no kubelet yet, since %d serve no certificate from the cluster's CA", len(unverified)).
				Quoting(unverified...).Next("apply on those nodes, or see `kubectl get csr`; the next apply then turns verification on"))
		}
	}
	if reached != stored.Progress() || wanted.Reached != nil && *wanted.Reached != reached {
		wanted.Reached = &reached
		r.goal.settings = &wanted
	}
	return r.encryptionTurns() || wanted.SignsKubelets() && !reached.KubeletsVerified
}

// encryptionTurns reports that Secrets are to get a key, or to lose theirs. A config of the operator's own is left to them.
func (s *state) encryptionTurns() bool {
	_, theirs := config.ArgValue(s.goal.wholeCluster.APIServer.ExtraArgs, config.EncryptionFlag)
	return !theirs && s.wantedSettings().EncryptsSecrets() != s.encrypts()
}

// unverifiedKubelets dials each one from the lead, as its API server will.
func (r *run) unverifiedKubelets(ctx context.Context) []string {
	const patience = 5 * time.Second
	admin, err := clientcmd.RESTConfigFromKubeConfig(r.cluster.lead.facts.AdminConf)
	if err != nil {
		return []string{err.Error()}
	}
	roots, failures := x509.NewCertPool(), make([]string, len(r.cluster.nodes))
	roots.AppendCertsFromPEM(admin.CAData)
	each(r.cluster.nodes, atOnce, func(own corev1.Node) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		address := cmp.Or(append(addressesOf(&own), own.Name)...)
		conn, err := r.cluster.lead.conn.DialContext(ctx, "tcp", net.JoinHostPort(address, fmt.Sprint(own.Status.DaemonEndpoints.KubeletEndpoint.Port)))
		if err == nil {
			err = tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: address, MinVersion: tls.VersionTLS12}).HandshakeContext(ctx)
			_ = conn.Close()
		}
		if err != nil {
			failures[slices.IndexFunc(r.cluster.nodes, func(other corev1.Node) bool { return other.Name == own.Name })] = own.Name + ": " + err.Error()
		}
	})
	return filter(failures, func(text string) bool { return text != "" })
}

// planUnfinishedEncryption comes before all else. Its plan is Partial if there is any.
func (r *run) planUnfinishedEncryption(ctx context.Context) (p Plan, err error) {
	current, begun := r.rotationUnderway()
	if !begun || !current.ForSettings {
		return p, nil
	}
	if p = r.planRotationWithoutAPI(); p.Partial || r.cluster.lead == nil {
		return p, nil
	}
	if len(r.refuseRotation(current.Rotation)) > 0 && len(r.dead()) > 0 { // a host that died meanwhile must go first
		r.planForgetting(&p)
	} else {
		p, err = r.planRotation(ctx, current.Rotation, false)
	}
	p.Partial = true
	return p, err
}

// withStages follows a plan with the stages that are ahead, once it has nothing else to do.
func (r *run) withStages(ctx context.Context, p Plan, ahead bool) (Plan, error) {
	if current, begun := r.rotationUnderway(); begun && r.running() != "" {
		if r.encryptionTurns() || slices.ContainsFunc(p.Steps(), func(step Step) bool { return step.Action == "join" || step.Action == "upgrade" }) {
			return p, current.InTheWay("nodes cannot join or be upgraded, nor encryption be turned on or off")
		}
	}
	var err error
	if !ahead || slices.ContainsFunc(r.hosts, func(h *host) bool { return h.passedOver }) {
		return p, nil
	}
	if len(p.stages) == 0 && r.encryptionTurns() {
		p, err = r.planNewRotation(ctx, rotate.Choice{Subjects: []rotation.Subject{rotation.Encryption}, ToClear: r.encrypts()}, false, true)
	}
	p.Partial = len(p.stages) > 0
	return p, err
}

// Secure takes this machine's cluster through the stages that its stored Settings still need. It follows an apply on one node.
func Secure(ctx context.Context, options Options) (Result, error) {
	return verb{plan: func(r *run, ctx context.Context) (Plan, error) {
		if p, err := r.planUnfinishedEncryption(ctx); err != nil || p.Partial {
			return p, err
		}
		if err := r.keepAsItIs().Err(); err != nil {
			return Plan{}, err
		}
		var p Plan
		ahead, lead := r.noteProgress(ctx), r.cluster.lead
		if lead.settings = nil; r.goal.settings != nil {
			if err := r.previewMember(ctx, lead, r.progress(lead)); err != nil {
				return p, err
			}
			p.add([]*host{lead}, 1, r.configureStep)
		}
		return r.withStages(ctx, p, ahead)
	}}.run(ctx, nil, options)
}
