// Package doctor examines a node that is in service, whichever tool built it. It changes nothing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/check"
	"slipway/internal/cis"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/timer"
	"slipway/internal/node/virtualip"
	"slipway/internal/plan"
	"slipway/internal/rotation"
	"slipway/internal/shelf"
)

// Node is the machine under examination.
type Node struct {
	Spec *config.Spec
	// SpecFromDisk says that the cluster's stored config could not be read, so Spec holds only what the files show.
	SpecFromDisk bool
	// API is nil when no API server answers.
	API *kube.Client
	// Known is what was found wrong on the way to the Spec and the API.
	Known finding.List
	// Manifests are files and folders of workloads that are not applied yet, to try against the cluster's nodes.
	Manifests []string
	// Ignore names the findings that the operator has accepted. They are left out.
	Ignore []string
	// CIS adds the benchmark's checks.
	CIS bool
	// NetworkImage, if set, runs the pods that prove the pod network.
	NetworkImage string
}

// Status is the verdict on an area, or on the whole node.
type Status string

// The verdicts.
const (
	Healthy     Status = "healthy"
	Warnings    Status = "warnings"
	Errors      Status = "errors"
	NotExamined Status = "not examined"
)

// StatusOf is the verdict on some findings.
func StatusOf(findings finding.List) Status {
	switch {
	case findings.Err() != nil:
		return Errors
	case len(findings) > 0:
		return Warnings
	}
	return Healthy
}

// Area is one part of the examination.
type Area struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Reason says why it was not examined.
	Reason string `json:"reason,omitempty"`
}

// resultVersion is the version of the JSON result, and of the report that holds it.
const resultVersion = 1

// Result is what an examination found. Errors come before warnings.
type Result struct {
	Version      int          `json:"version"`
	Node         string       `json:"node"`
	ControlPlane bool         `json:"controlPlane"`
	Time         time.Time    `json:"time"`
	Status       Status       `json:"status"`
	Areas        []Area       `json:"areas"`
	Findings     finding.List `json:"findings"`
	CIS          []cis.Check  `json:"cis,omitempty"`
	// NetworkPolicy is what the test of the pod network saw of it.
	NetworkPolicy string `json:"networkPolicy,omitempty"`
	// LastBackup is the newest one that a schedule has made.
	LastBackup *shelf.Good `json:"lastBackup,omitempty"`
	// VirtualIP is set on a control plane of a cluster that has one.
	VirtualIP *virtualip.Status `json:"virtualIP,omitempty"`
}

// examination looks at one area. Its error is the reason why it could not.
type examination struct {
	area string
	run  func(context.Context) (finding.List, error)
}

// Examine looks at every area at once. It fails only when it cannot check the manifests that it was given.
func Examine(ctx context.Context, n Node) (Result, error) {
	if down := condition.Report(node.TakenDown(n.Spec.Layout)...); len(down) > 0 { // all else would only follow from that
		return n.examine(ctx, []examination{{"operations", func(context.Context) (finding.List, error) { return down, nil }}}), nil
	}
	if err := n.refuseAPIAreas(); err != nil {
		return Result{}, err
	}
	all := n.examinations()
	if len(n.Manifests) > 0 {
		misplaced, err := check.PlacementOfManifests(ctx, n.API, n.Manifests)
		if apierrors.IsForbidden(err) {
			err = finding.Errorf("", "--manifests needs the list of nodes").Next("%s", reasonOf(err))
		}
		if err != nil {
			return Result{}, err
		}
		all = append(all, examination{"manifests", func(context.Context) (finding.List, error) {
			if n.API == nil {
				return misplaced, errNoAPI
			}
			return misplaced, nil
		}})
	}
	var policies string
	if n.NetworkImage != "" {
		all = append(all, examination{"pod traffic", func(ctx context.Context) (found finding.List, _ error) {
			found, policies = PodTraffic(ctx, n.API, n.NetworkImage, n.Spec)
			return found, nil
		}})
	}
	var lastBackup *shelf.Good
	if n.Spec.ControlPlane && n.Spec.Settings.Backups != nil {
		all = append(all, examination{"backups", func(ctx context.Context) (found finding.List, err error) {
			if n.API == nil {
				return nil, errNoAPI
			}
			lastBackup, found, err = shelf.Report(ctx, n.API, time.Now())
			return found, err
		}})
	}
	var held *virtualip.Status
	if address := n.Spec.Settings.Address(); n.Spec.ControlPlane && address.IsValid() {
		all = append(all, examination{"virtual IP", func(ctx context.Context) (finding.List, error) {
			if n.API == nil {
				return nil, errNoAPI
			}
			status, found := virtualip.Examine(ctx, n.API, address)
			held = &status
			return found, nil
		}})
	}
	var checks []cis.Check
	if n.CIS {
		checks = cis.Examine(ctx, n.Spec)
		all = append(all, examination{"CIS " + cis.Benchmark, func(context.Context) (finding.List, error) { return cis.Findings(checks), nil }})
	}
	result := n.examine(ctx, all)
	result.CIS, result.LastBackup, result.NetworkPolicy = checks, lastBackup, policies
	result.VirtualIP = held
	return result, ctx.Err()
}

func (n Node) program(name string) examination {
	watcher := diagnose.Watcher{Spec: n.Spec, Patient: true}
	return examination{name, func(ctx context.Context) (finding.List, error) { return watcher.Examine(ctx, name), nil }}
}

func (n Node) ofMachine() []examination {
	return []examination{
		{"host", n.host}, {"operations", n.operations}, {"addresses", n.addresses}, {"certificates", n.certificates},
		n.program(diagnose.Kubelet), {"runtime", n.runtime},
	}
}

func ofFirewall() []examination {
	if added, err := firewall.ThisHost().Added(); len(added) > 0 || err != nil {
		return []examination{{"firewall", missingRules}}
	}
	return nil
}

func (n Node) examinations() []examination {
	if n.Spec.EtcdHost {
		return n.ofEtcdHost()
	}
	all := append(n.ofMachine(), examination{"pod network", n.podNetwork})
	if wanted := balancer.OnDisk(plan.Disk(), n.Spec.Layout); wanted.Image != "" || balancer.RunsOn(n.Spec) {
		all = append(all, examination{"load balancer", n.balancer})
	}
	all = append(all, ofFirewall()...)
	if n.Spec.ControlPlane {
		for _, name := range layout.StaticPods() {
			// An operator may run their own scheduler or controller manager; the leases show whether anyone does.
			if _, err := os.Stat(n.Spec.Layout.Manifest(name)); !errors.Is(err, fs.ErrNotExist) || name == layout.APIServer {
				all = append(all, n.program(name))
			}
		}
		all = append(all, examination{"etcd cluster", n.etcdCluster}, examination{"config", n.config}, examination{"kubelets", n.kubelets})
		all = append(all, examination{"slipway's services", timer.Failed}, examination{"Service ranges", n.serviceRanges})
	}
	if !n.Spec.Layout.Windows() { // there the host itself does not reach Services
		all = append(all, examination{"Services", n.services})
	}
	if n.Spec.RunsFlannel() {
		all = append(all, examination{"network policies", n.policies})
	}
	return append(all,
		examination{"version", func(context.Context) (finding.List, error) { return n.version(time.Now()), nil }},
		examination{"API", func(context.Context) (finding.List, error) { return n.Known, nil }},
		examination{"node", n.registration}, examination{"leases", n.leases}, examination{"workloads", n.workloads})
}

func (n Node) examine(ctx context.Context, all []examination) Result {
	areas, found := make([]Area, len(all)), make([]finding.List, len(all))
	var group sync.WaitGroup
	for i, e := range all {
		group.Go(func() {
			var err error
			found[i], err = e.run(ctx)
			found[i] = slices.DeleteFunc(slices.Clone(found[i]), func(f finding.Finding) bool { return finding.Ignored(n.Ignore, f.Name) })
			areas[i] = Area{Name: e.area, Status: StatusOf(found[i])}
			if err != nil && len(found[i]) == 0 {
				areas[i].Status, areas[i].Reason = NotExamined, reasonOf(err)
			}
		})
	}
	group.Wait()
	findings := append(finding.List{}, slices.Concat(found...)...)
	slices.SortStableFunc(findings, func(a, b finding.Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return Result{
		Version: resultVersion, Node: n.Spec.Node.Name, ControlPlane: n.Spec.ControlPlane, Time: time.Now().UTC().Truncate(time.Second),
		Status: StatusOf(findings), Areas: areas, Findings: findings,
	}
}

func (n Node) host(ctx context.Context) (finding.List, error) {
	facts := n.Spec.Facts
	facts.CRISocket = n.Spec.Node.CRISocket
	found := check.Running(ctx, facts)
	if n.API != nil {
		found = append(found, check.Clock(ctx, n.API)...)
	}
	return found, nil
}

func (n Node) operations(context.Context) (finding.List, error) {
	found := node.UnfinishedWork(n.Spec.Layout, n.Spec.Program)
	if node.Recovering(n.Spec.Layout) || node.Rejoining(n.Spec.Layout) {
		recovery := condition.Recovering()
		found = append(found, finding.Errorf(string(recovery.Condition), "%s", recovery.Summary).Next("%s", recovery.Advice))
	}
	if record, err := node.Moving(n.Spec.Layout); err != nil {
		found = append(found, finding.From(err)...)
	} else if record != nil {
		found = append(found, condition.Report(condition.ChangingAddresses("this host "+record.String()))...)
	}
	if host.Exists(node.ConversionPath(n.Spec.Layout)) {
		conversion := condition.Converting()
		found = append(found, finding.Warnf(string(conversion.Condition), "%s", conversion.Summary).Next("%s", conversion.Advice))
	}
	if change := n.Spec.Settings.PodRangeChange; change != nil || node.ChangesPodRanges(n.Spec.Layout) {
		unfinished := change.Condition()
		found = append(found, finding.Warnf(string(unfinished.Condition), "%s", unfinished.Summary).Next("%s", unfinished.Advice))
	}
	progress, err := rotation.Read(os.ReadFile, node.CertificatesDir(n.Spec.Layout))
	if progress.Underway() {
		found = append(found, finding.List{progress.InTheWay("the old keys may still be accepted")}.Ignoring([]string{rotation.Finding})...)
	}
	return found, err
}

func (n Node) version(now time.Time) finding.List {
	return slices.Concat(n.Spec.TrialNotice(), check.EndOfLife(n.Spec.Release, now), check.UnknownMinor(n.Spec))
}

// config is about what the next join or upgrade would make of the stored config, so it only warns.
func (n Node) config(context.Context) (finding.List, error) {
	if n.SpecFromDisk {
		return nil, errors.New("the stored config could not be read")
	}
	found := check.Config(n.Spec).Ignoring([]string{"all"})
	for i := range found {
		found[i].SetBy = cmp.Or(found[i].SetBy, "the cluster's stored config, in the ConfigMaps of kube-system")
	}
	return found, nil
}

func (n Node) etcdCluster(ctx context.Context) (finding.List, error) {
	client, err := etcd.ForNode(ctx, os.ReadFile, n.Spec, n.API)
	var health etcd.Health
	if err == nil {
		health, err = client.Patient(diagnose.SlowPatience).Health(ctx)
	}
	if err != nil {
		return finding.List{etcd.Unreachable(err)}, nil
	}
	found := append(health.Findings(n.Spec.Program), node.EtcdStrain(ctx, n.Spec, health)...)
	if n.Spec.EtcdHost {
		return append(found, n.ownMember(health)...), nil
	}
	if !n.SpecFromDisk { // only the stored config says whether a tag holds etcd back
		found = append(found, check.EtcdLeftBehind(n.Spec, health)...)
	}
	return found, nil
}
