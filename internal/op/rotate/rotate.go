// Package rotate is one node's part in one stage of `rotate`. A stage says what the node's files are to be, so it can be repeated.
package rotate

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// Task is one stage for one node.
type Task struct {
	Rotation rotation.Rotation `json:"rotation"`
	Stage    rotation.Stage    `json:"stage"`
	// ClusterStage is the furthest stage that any node has done. It is past Stage for a worker that joined during the rotation.
	ClusterStage rotation.Stage `json:"clusterStage,omitempty"`
	// Kubelet is the node's new client certificate, for the stage in which the kubelets switch.
	Kubelet rotation.Key `json:"kubelet"`
}

// provedLater reports a kubelet that the API servers may refuse until it has its new certificate, because they are further on.
// The stage that brings the certificate then proves all that this one would.
func (t Task) provedLater() bool {
	return t.ClusterStage > t.Stage && t.Stage < rotation.KubeletsSwitch
}

type run struct {
	Task
	node *node.Node
	spec *config.Spec
	dir  string
}

// Run rolls the stage back if the node does not come through it.
func Run(ctx context.Context, task Task, options node.Options) (err error) {
	n, err := node.Open(ctx, options, node.Rotate)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	v := n.View(phase)
	found, spec, err := findSpec(ctx, v, n.Local)
	if err != nil {
		return err
	}
	r := &run{Task: task, node: n, spec: spec, dir: node.CertificatesDir(spec.Layout)}
	if task.Stage == rotation.Finished {
		return n.Complete(ctx, plan.InOrder([]plan.Step{{Name: phase + "/identity", Plan: r.planIdentity}, r.record("done", rotation.Finished)}))
	}
	if err := node.RememberConfig(v, found.Stored); err != nil {
		return err
	}
	n.Store = kube.Store{Connect: func() (*kube.Client, error) { return r.connect(layout.AdminConf) }, Timeout: spec.APITimeout()}
	rollout := &staticpod.Rollout{Node: n, Previous: spec, Spec: spec, Settled: layout.StaticPods(), Edit: r.pointSigner}
	steps := []plan.Step{r.record("begin", task.Stage-1)}
	if task.Stage.OfKubelets() {
		steps = append(steps, r.kubeletSteps()...)
	} else {
		steps = append(steps, plan.Step{Name: phase + "/bridges", Plan: r.planBridges}, plan.Step{Name: phase + "/files", Plan: r.planFiles})
		steps = append(steps, rollout.Steps()...)
		steps = append(steps, plan.Step{Name: phase + "/proof", Plan: r.planNoSigner, Wait: r.prove}, rollout.Steady())
	}
	steps = append(steps, plan.Step{Name: phase + "/other-pods", Plan: r.planRestartOthers})
	if err := rollout.Attempt(ctx, plan.InOrder(steps)); err != nil {
		return err
	}
	return n.Complete(ctx, []plan.Step{r.record("done", task.Stage)})
}

const phase = "rotate"

func findSpec(ctx context.Context, v plan.View, local node.Local) (node.Found, *config.Spec, error) {
	// A worker that joined during the rotation may be locked out of the API. Its stages need only its own files.
	search := node.Search{Patience: node.ReadPatience, Fallbacks: []node.Source{node.FromDisk}}
	if local.Endpoint != nil {
		search.Fallbacks = []node.Source{node.FromEtcd}
	}
	found, err := local.FindConfig(ctx, v, search)
	if err != nil {
		return found, nil, err
	}
	spec, err := local.Spec(found.Stored)
	return found, spec, err
}

func (r *run) connect(kubeconfig string) (*kube.Client, error) {
	return node.Connect(r.spec.Layout.Kubeconfig(kubeconfig), r.spec.OwnEndpoint())
}

// record comes before the first change too: the keys must outlast a run that is cut off.
func (r *run) record(name string, done rotation.Stage) plan.Step {
	return plan.Step{Name: phase + "/" + name, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		progress, err := rotation.Read(v.ReadFile, r.dir)
		if progress.Rotation, progress.Done = r.Rotation, done; done == rotation.Finished {
			progress.Pairs = nil
		}
		if old, _ := pki.ParseCerts(r.Rotation.Pairs[rotation.CA].Old.Public); done >= rotation.Drop && old != nil && !pki.Pinned(old, progress.FormerCAs) {
			progress.FormerCAs = append(progress.FormerCAs, pki.Pin(old[0]))
		}
		if done == rotation.KubeletsDrop && r.Stage == done && r.Rotation.Has(rotation.CA) && !r.Rotation.Undoing {
			progress.CADropped = time.Now().UTC().Truncate(time.Second) // as a container's start is
		}
		return []plan.Change{plan.File{Path: rotation.Path(r.dir), Content: progress.Encode(), Mode: 0o600, Secret: true, Quiet: true}}, err
	}}
}

// Choice is what the operator asks to have rotated.
type Choice struct {
	Subjects []rotation.Subject `json:"subjects"`
	// WhereItCan passes over the keys that the cluster does not have.
	WhereItCan bool `json:"whereItCan"`
	// ToClear turns encryption off.
	ToClear bool `json:"toClear"`
}

// Begin makes the new keys on a control plane, and writes nothing.
func Begin(ctx context.Context, choice Choice, options node.Options) (none rotation.Rotation, err error) {
	local, err := node.ReadLocal(ctx, options.Program)
	if err != nil {
		return none, err
	}
	v := (&plan.Runner{Report: options.Report}).View(phase)
	_, spec, err := findSpec(ctx, v, local)
	if err != nil {
		return none, err
	}
	var subjects []rotation.Subject
	for _, subject := range choice.Subjects {
		switch why := cmp.Or(rotation.Obstacle(v.ReadFile, spec, subject), movedFile(v, spec, subject)); {
		case why == "":
			subjects = append(subjects, subject)
		case choice.WhereItCan:
			v.Warn(finding.Warnf(rotation.Finding, "%s is left out: %s", subject, why))
		default:
			return none, finding.Errorf(rotation.Finding, "%s cannot be rotated: %s", subject, why)
		}
	}
	if slices.Contains(subjects, rotation.Encryption) {
		if err := checkRoomForAll(ctx, spec.Layout, options.Program); err != nil {
			return none, err
		}
	}
	return rotation.Begin(v.ReadFile, spec, subjects, choice.ToClear)
}

// movedFile names a flag that has a component read the key from a file that a rotation would not change.
func movedFile(v plan.View, spec *config.Spec, subject rotation.Subject) string {
	type use struct{ component, flag, file string }
	for _, u := range map[rotation.Subject][]use{
		rotation.CA: {
			{layout.APIServer, "client-ca-file", "ca.crt"}, {layout.APIServer, "tls-cert-file", "apiserver.crt"},
			{layout.ControllerManager, "root-ca-file", "ca.crt"}, {layout.ControllerManager, signerFlag, "ca.crt"},
		},
		rotation.EtcdCA:         {{layout.APIServer, "etcd-cafile", "etcd/ca.crt"}, {layout.Etcd, "trusted-ca-file", "etcd/ca.crt"}, {layout.Etcd, "peer-trusted-ca-file", "etcd/ca.crt"}},
		rotation.FrontProxyCA:   {{layout.APIServer, "requestheader-client-ca-file", "front-proxy-ca.crt"}},
		rotation.ServiceAccount: {{layout.APIServer, "service-account-key-file", "sa.pub"}, {layout.APIServer, "service-account-signing-key-file", "sa.key"}},
	}[subject] {
		if pod := node.Manifest(v, spec.Layout, u.component); pod != nil && !slices.Contains(render.FlagValues(pod, u.flag), path.Join(spec.Cluster.CertificatesDir, u.file)) {
			return fmt.Sprintf("%s's --%s does not name %s", u.component, u.flag, u.file)
		}
	}
	if ca, _ := pki.ReadFile(v.ReadFile).Certs(path.Join(spec.Cluster.CertificatesDir, "ca.crt")); subject == rotation.CA && len(ca) > 1 {
		return "ca.crt holds several certificates"
	}
	return ""
}
