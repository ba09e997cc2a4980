package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/platform"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/workloads"
	"slipway/internal/kube"
	"slipway/internal/netprobe"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	actionProve engine.Action = "prove"

	// annotationUnproved lists the nodes whose pods have not been seen to reach others since a change.
	// It is on the control planes' Nodes, because it must be there before a node joins.
	annotationUnproved = "slipway/unproved-traffic"
	unprovedVersion    = 1

	// witnesses is how many of the other nodes take part in the proof.
	witnesses = 3
)

type unproved struct {
	Version int      `json:"version"`
	Nodes   []string `json:"nodes"`
}

// trafficProof keeps apply from succeeding while the pods of a node that it has changed cannot reach those of others.
type trafficProof struct {
	fleet *survey.Snapshot
	image string
	// nodes are the names of those to prove.
	nodes []string
	// families are those that pods must have.
	families []config.Family
	// enforces adds NetworkPolicy, which a lone node can prove too.
	enforces bool
	// alone takes no other nodes as witnesses.
	alone bool

	// turn guards noted, for workers that join side by side.
	turn  *semaphore.Weighted
	noted bool
}

// addTrafficProof has each step that may cut pods off leave a note first. The proof ends the last plan, and takes the note away.
func (p *planner) addTrafficProof(plan *engine.Plan) {
	proof := &trafficProof{fleet: p.Snapshot, image: p.Fleet.ProbeImage(p.versions.Cluster), turn: semaphore.NewWeighted(1)}
	if p.Cluster != nil {
		proof.nodes = unprovedOf(p.Cluster.Nodes...)
	}
	proof.families = p.versions.Cluster.Networking.PodFamilies()
	proof.enforces = p.wantedSettings().EnforcesPolicies()
	if founder := p.Founder(); founder != nil && proof.enforces {
		proof.nodes = append(proof.nodes, founder.Facts.Name)
	}
	if p.hasPodNetwork() && (len(p.Present())+len(p.Unlisted()) > 1 || proof.enforces) {
		for _, stage := range plan.Stages {
			for i := range stage.Steps {
				proof.watch(&stage.Steps[i])
			}
		}
	}
	slices.Sort(proof.nodes)
	proof.nodes = slices.Compact(proof.nodes)
	if len(proof.nodes) > 0 && !plan.Partial {
		claim := "pods reach each other across nodes"
		if proof.enforces {
			claim = "pods reach each other, and that NetworkPolicy is enforced"
		}
		plan.AddForCluster(engine.NewStep(actionProve, "prove that %s", claim).Doing(engine.Call(proof.prove)))
	}
}

// hasPodNetwork goes by a Node that is Ready, which none is without one. Charts and manifests that are still to be applied may bring one.
func (p *planner) hasPodNetwork() bool {
	if p.Answers() && slices.ContainsFunc(p.Cluster.Nodes, func(node corev1.Node) bool { return render.IsReady(&node) }) {
		return true
	}
	if len(p.platform.Steps) > 0 {
		return true
	}
	settings := p.Fleet.File.Settings
	if settings == nil && p.Answers() {
		settings = &p.Cluster.Spec.Settings
	}
	return settings != nil && settings.PodNetwork == config.Flannel
}

func (t *trafficProof) watch(step *engine.Step) {
	switch {
	case step.Has(func(e agent.Effects) bool { return e.ChangesPodNetwork }):
		for _, h := range t.fleet.Present() {
			t.nodes = append(t.nodes, h.Facts.Name)
		}
	case step.Has(func(e agent.Effects) bool { return e.ChangesTraffic }) && step.On.Present() && !step.On.Etcd():
		t.nodes = append(t.nodes, step.On.Facts.Name)
	default:
		return
	}
	step.Work = append([]engine.Work{engine.Call(t.noteOnce)}, step.Work...)
}

func unprovedOf(nodes ...corev1.Node) []string {
	var names []string
	for _, node := range nodes {
		text, noted := node.Annotations[annotationUnproved]
		if !noted {
			continue
		}
		var note unproved
		if json.Unmarshal([]byte(text), &note) != nil || len(note.Nodes) == 0 { // a damaged note still asks for a proof
			note.Nodes = []string{node.Name}
		}
		names = append(names, note.Nodes...)
	}
	return names
}

// noteOnce does nothing before there is a cluster. A join follows then.
func (t *trafficProof) noteOnce(ctx context.Context, r *engine.Run, _ engine.Step) error {
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.turn.Release(1)
	if t.noted || r.API() == nil {
		return nil
	}
	err := writeUnproved(ctx, r.API(), t.nodes)
	t.noted = err == nil
	return err
}

// writeUnproved takes the note away if there are no names.
func writeUnproved(ctx context.Context, api *kube.Client, names []string) error {
	nodes, err := listNodes(ctx, api)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(unproved{unprovedVersion, names}) // names always encode
	for _, node := range nodes {
		wanted := names
		if !render.IsControlPlane(node) {
			wanted = nil
		}
		if slices.Equal(unprovedOf(node), wanted) {
			continue
		}
		err := kube.Update(ctx, api, kube.Nodes.Named(node.Name), func(node *corev1.Node) {
			delete(node.Annotations, annotationUnproved)
			if wanted != nil {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationUnproved, string(text))
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func listNodes(ctx context.Context, api *kube.Client) (nodes []corev1.Node, err error) {
	err = kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		nodes, err = kube.ListNodes(ctx, api)
		return err
	})
	return nodes, err
}

func (t *trafficProof) prove(ctx context.Context, r *engine.Run, step engine.Step) error {
	// The control planes that got the note may have been replaced since.
	if err := writeUnproved(ctx, r.API(), t.nodes); err != nil {
		return err
	}
	if err := t.judge(ctx, r, step); err != nil {
		return err
	}
	return writeUnproved(ctx, r.API(), nil)
}

func (t *trafficProof) judge(ctx context.Context, r *engine.Run, step engine.Step) error {
	found, err := t.try(ctx, r, step)
	if err != nil {
		return err
	}
	for i, f := range found {
		if f.Severity == finding.Error {
			found[i].Remedy += "; to go on without the proof, add --ignore-preflight-errors=" + f.Name
		}
	}
	return r.Judge(found.Ignoring(r.Ignored))
}

// try gives an error for traffic that fails, and a warning for what could not be tried.
func (t *trafficProof) try(ctx context.Context, r *engine.Run, step engine.Step) (finding.List, error) {
	nodes, err := t.awaitNetwork(ctx, r, step)
	if err != nil {
		return nil, err
	}
	taking, unready := t.choose(nodes)
	var found finding.List
	if len(unready) > 0 {
		cause := finding.Errorf("", "these nodes are not Ready: %s", strings.Join(unready, ", "))
		found = append(found, notProved(cause.Next("once they are, run `slipway verify`")))
	}
	if len(taking) == 0 || len(taking) == 1 && !t.enforces {
		return found, nil
	}
	test := netprobe.Test{Image: t.image, Nodes: taking, Families: t.families, TrafficOnly: true, Locked: true}
	if t.enforces {
		test.Policy = netprobe.PromisedPolicy
	}
	result, err := test.Run(ctx, r.API())
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		cause := finding.Errorf("", "the cluster's admission rules refuse the test").Quoting(err.Error())
		found = append(found, notProved(cause.Next("exempt the namespaces with the label %s, and run `slipway verify`", kube.LabelTestPod)))
	} else if err != nil {
		return nil, finding.Errorf(netprobe.Finding, "the pod network could not be tried").Quoting(err.Error()).
			Next("see `slipway doctor`, and run the same command again")
	}
	for _, cause := range result.NotRun {
		found = append(found, notProved(cause))
	}
	if len(result.Reported) > 1 && result.Traffic == nil {
		r.Note(step, fmt.Sprintf("pods on %d nodes reach each other", len(result.Reported)))
	}
	if result.Policy.Proved {
		r.Note(step, "NetworkPolicy is "+result.Policy.Says)
	}
	return slices.Concat(found, result.Stuck, result.Traffic, result.Policy.Found, result.Left), nil
}

func notProved(cause finding.Finding) finding.Finding {
	return finding.Warnf(netprobe.Finding, "traffic between pods is not proved, because %s", cause.Summary).
		Quoting(cause.Evidence...).Next("%s", cause.Remedy)
}

// choose names the nodes that take part, and those that should and cannot. It has no witnesses if there is nothing to witness.
func (t *trafficProof) choose(nodes []corev1.Node) (taking, unready []string) {
	var others []string
	for _, node := range nodes {
		leaves := t.fleet.Hosts.Any(func(h *survey.Host) bool { return h.Absent() && h.Facts.Name == node.Name })
		stays := t.fleet.Present().Any(func(h *survey.Host) bool { return h.Facts.Name == node.Name })
		wanted := slices.Contains(t.nodes, node.Name)
		switch {
		case leaves && !stays:
		case wanted && netprobe.CanRunOn(&node):
			taking = append(taking, node.Name)
		case wanted:
			unready = append(unready, node.Name)
		case netprobe.CanRunOn(&node) && !t.alone:
			others = append(others, node.Name)
		}
	}
	if len(taking) == 0 {
		return nil, unready
	}
	return append(taking, others[:min(len(others), witnesses)]...), unready
}

var errNoNetworkYet = errors.New("a node has no pod network yet")

// awaitNetwork gives a DaemonSet time to bring the pod network to the nodes. A network that is set up by hand is not waited for.
func (t *trafficProof) awaitNetwork(ctx context.Context, r *engine.Run, step engine.Step) ([]corev1.Node, error) {
	var nodes []corev1.Node
	look := func(ctx context.Context) error {
		listed, err := listNodes(ctx, r.API())
		if err != nil {
			return err
		}
		nodes = listed
		if _, unready := t.choose(nodes); len(unready) > 0 {
			return errNoNetworkYet
		}
		return nil
	}
	if err := look(ctx); !errors.Is(err, errNoNetworkYet) {
		return nodes, err
	}
	sets, err := kube.FindAll[appsv1.DaemonSet](ctx, r.API(), kube.DaemonSets)
	if err != nil || !slices.ContainsFunc(sets, workloads.InstallsPodNetwork) {
		return nodes, err
	}
	r.Note(step, "waiting until the nodes have their pod network")
	err = wait.Every(time.Second).Until(ctx, platform.NetworkTimeout, look)
	if errors.Is(err, errNoNetworkYet) {
		err = nil
	}
	return nodes, cmp.Or(ctx.Err(), err)
}
