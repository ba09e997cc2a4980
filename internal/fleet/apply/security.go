package apply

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

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/rotate"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
)

// security is how far the cluster is seen to have come through the stages of the security Settings.
type security struct {
	// hasKey reports a key for Secrets in slipway's encryption config, and turns that they are to get one, or to lose theirs.
	hasKey, turns bool
	// inTheClear reports Secrets that etcd holds unencrypted although there is a key, as after a restore.
	inTheClear bool
	// unverified reports kubelets that the API servers are to verify, and do not yet.
	unverified bool
	// settings are the wanted ones with the stages that were reached, or nil if the cluster stores those already.
	settings *config.Settings
}

func (p *planner) readSecurity(ctx context.Context, session *engine.Session) (security, error) {
	if !p.Answers() || p.partial {
		return security{}, nil
	}
	wanted := *cmp.Or(p.documents().Settings, p.Fleet.File.Settings, &p.Cluster.Spec.Settings)
	found, err := readSecurity(ctx, session, p.Snapshot, p.versions.Cluster, wanted)
	p.versions.Documents.Settings = cmp.Or(found.settings, p.documents().Settings)
	return found, err
}

// readSecurity believes etcd and the kubelets, and not what the cluster or the file has noted.
func readSecurity(ctx context.Context, session *engine.Session, s *survey.Snapshot, cluster config.ClusterConfiguration, wanted config.Settings) (security, error) {
	var found security
	stored := s.Cluster.Spec.Settings
	found.hasKey = s.Cluster.Spec.Cluster.OwnsEncryption() && s.Serving().Any(func(h *survey.Host) bool { return h.Facts.Encrypts })
	// An encryption config of the operator's own is left to them.
	_, theirs := config.ArgValue(cluster.APIServer.ExtraArgs, config.EncryptionFlag)
	found.turns = !theirs && wanted.EncryptsSecrets() != found.hasKey
	if found.hasKey && wanted.EncryptsSecrets() && !theirs && !s.Rotation().Underway() {
		count, err := engine.Ask(ctx, session, s.Cluster.Lead, agent.CountSecrets{}, nil)
		if err != nil {
			return found, survey.About(finding.From(err)[0], s.Cluster.Lead)
		}
		found.inTheClear = count.Clear > 0
	}

	reached := config.Reached{SecretsEncrypted: found.hasKey && !found.inTheClear}
	if stored.SignsKubelets() && wanted.SignsKubelets() {
		reached.KubeletsVerified = stored.Progress().KubeletsVerified || kubeletsAreSigned(ctx, session, s)
	}
	found.unverified = wanted.SignsKubelets() && !reached.KubeletsVerified
	if reached != stored.Progress() || wanted.Reached != nil && *wanted.Reached != reached {
		wanted.Reached = &reached
		found.settings = &wanted
	}
	return found, nil
}

// follow puts the stages that are ahead after a plan, once that has nothing else to do.
func (c security) follow(ctx context.Context, session *engine.Session, s *survey.Snapshot, plan engine.Plan) (engine.Plan, error) {
	if c.turns { // the refusal must come before the plan's own changes
		plan.Commands = append(plan.Commands, condition.BeginRotation)
	}
	ahead := c.turns || c.inTheClear || c.unverified
	if !ahead || s.All().Any(func(h *survey.Host) bool { return h.LeftOut }) {
		return plan, nil
	}
	var err error
	switch {
	case !plan.Empty():
	case c.turns:
		plan, err = rotate.PlanEncryption(ctx, session, s, !c.hasKey)
	case c.inTheClear:
		plan = rotate.PlanRewrite(s)
	}
	plan.Partial = !plan.Empty()
	return plan, err
}

// kubeletsAreSigned dials each kubelet from the lead, as its API server will, and warns of those that it could not verify.
func kubeletsAreSigned(ctx context.Context, session *engine.Session, s *survey.Snapshot) bool {
	lead := s.Cluster.Lead
	roots := x509.NewCertPool()
	if admin, err := clientcmd.RESTConfigFromKubeConfig(lead.Facts.AdminConf); err == nil { // the survey has used it
		roots.AppendCertsFromPEM(admin.CAData)
	}
	failures := make([]string, len(s.Cluster.Nodes))
	engine.Each(s.Cluster.Nodes, engine.AtOnce, func(i int, own corev1.Node) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		address := cmp.Or(append(survey.Addresses(&own), own.Name)...)
		conn, err := session.DialFrom(ctx, lead, net.JoinHostPort(address, fmt.Sprint(own.Status.DaemonEndpoints.KubeletEndpoint.Port)))
		if err == nil {
			err = tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: address, MinVersion: tls.VersionTLS12}).HandshakeContext(ctx)
			_ = conn.Close()
		}
		if err != nil {
			failures[i] = own.Name + ": " + err.Error()
		}
	})
	failures = slices.DeleteFunc(failures, func(text string) bool { return text == "" })
	if len(failures) > 0 {
		session.Warn(finding.Warnf("KubeletServingCertificate",
			"the API servers verify no kubelet yet, since %d serve no certificate from the cluster's CA", len(failures)).
			Quoting(failures...).Next("apply on those nodes, or see `kubectl get csr`; the next apply then turns verification on"))
	}
	return len(failures) == 0
}

// planUnfinishedEncryption comes before all else, but for a host that has died meanwhile.
func planUnfinishedEncryption(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	var plan engine.Plan
	err := session.Judge(s.CheckHosts())
	if err != nil {
		return plan, err
	}
	if dead := s.Dead(); len(dead) > 0 {
		err = session.Judge(s.CheckNodes().With(finding.Error))
		plan.Add(dead, 1, func(h *survey.Host) engine.Step { return steps.Forget(s, h) })
	} else {
		plan, err = rotate.PlanRest(ctx, session, s)
	}
	plan.Partial = true
	return plan, err
}

// Secure takes this machine's cluster through the stages that its stored Settings still need. It follows an apply on one node.
func Secure(ctx context.Context, options engine.Options) (engine.Result, error) {
	return engine.Verb{Command: condition.ApplyFleet, Resume: rotate.Resume, Plan: planSecurity}.Run(ctx, nil, options)
}

func planSecurity(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	if err := s.NeedCluster(); err != nil {
		return engine.Plan{}, err
	}
	if s.Rotation().Underway() && s.Rotation().ForSettings {
		return planUnfinishedEncryption(ctx, session, s)
	}
	own, _ := s.Cluster.Spec.OwnDocuments()
	found, err := readSecurity(ctx, session, s, own, s.Cluster.Spec.Settings)
	if err != nil {
		return engine.Plan{}, err
	}
	var plan engine.Plan
	if found.settings != nil {
		lead := s.Cluster.Lead
		documents := steps.Documents{Fleet: s.Fleet, Edits: session.Edits, Settings: found.settings}
		previewed, err := previewSettings(ctx, session, documents, lead, session.Progress(lead))
		if err != nil {
			return engine.Plan{}, err
		}
		plan.AddOn(lead, previewed.step(documents, lead))
	}
	return found.follow(ctx, session, s, plan)
}
