// Package node opens one machine for a command: its lock, its journal, its facts and state, and its cluster's config.
// The packages below it are the parts of a node, and each plans its own changes.
package node

import (
	"context"
	"os"
	"time"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/lock"
	"slipway/internal/plan"
	"slipway/internal/redact"
)

// Node is a machine that one run has to itself.
type Node struct {
	*plan.Runner
	// Local is zero for one that OpenHost opened.
	Local
	Started time.Time

	proofs *diagnose.Proofs
	unlock func()
}

// Open takes a node that is in a cluster, whichever tool put it there. ignored names the checks that only warn.
func Open(ctx context.Context, options Options, operation Operation, ignored ...string) (*Node, error) {
	if err := options.RequirePrivilege(ignored); err != nil {
		return nil, err
	}
	l := host.Layout()
	if IsEtcdHost(l) {
		if operation != Renew && operation != Rotate {
			return nil, ErrEtcdHost()
		}
		return OpenEtcdHost(ctx, options, operation)
	}
	if path := l.Kubeconfig(layout.KubeletConf); !host.Exists(path) {
		return nil, finding.Errorf("", "this machine is not a node: there is no %s", path).
			Next("run this on a node of the cluster, or make it one with `%s init` or `%[1]s join`", options.Program)
	}
	return openAnchored(ctx, options, operation, CertificatesDir(l)+"/ca.crt")
}

func openAnchored(ctx context.Context, options Options, operation Operation, caFile string) (*Node, error) {
	n, err := OpenHost(ctx, options, operation, caFile)
	if err != nil {
		return nil, err
	}
	if n.Local, err = ReadLocal(ctx, options.Program); err != nil {
		n.unlock()
		return nil, err
	}
	return n, nil
}

// OpenHost takes a machine that need not be a node, and continues the operation's journal, which the CA in caFile binds to a cluster.
// A single phase, like NoJournal, keeps its journal in memory.
func OpenHost(ctx context.Context, options Options, operation Operation, caFile string) (_ *Node, err error) {
	l := host.Layout()
	if (operation == Init || operation == Join) && IsEtcdHost(l) {
		return nil, ErrEtcdHost().Next("to make it a node, first mark it `state: absent` in the fleet's file, and run `slipway apply -f FILE`")
	}
	n := &Node{
		Runner:  &plan.Runner{DryRun: options.DryRun, Serial: options.Serial, Report: options.Report, Secrets: SecretsOnDisk(l)},
		Started: time.Now(), proofs: new(diagnose.Proofs), unlock: func() {},
	}
	// Whoever lacks the rights cannot change the node, only write certificates and the like into folders of their own.
	if len(host.Privileged()) > 0 {
		return n, nil
	}
	if !options.DryRun {
		if n.unlock, err = lock.Node(ctx, l.StateDir()); err != nil {
			return nil, err
		}
	}
	err = options.judgeConditions(l, operation)
	if err == nil {
		err = options.judgeUnfinished(l, operation)
	}
	if err == nil && operation != NoJournal && operation != Reset && options.Phase == "" {
		n.Journal, err = operation.journal(l, caFile)
	}
	if err != nil {
		n.unlock()
		return nil, err
	}
	return n, nil
}

// SecretsOnDisk gives a Redactor that knows the secrets in the node's manifests and in its kubelet's settings.
func SecretsOnDisk(l layout.Layout) *redact.Redactor {
	secrets := redact.New()
	for _, path := range RenderedFiles(l) {
		content, _ := os.ReadFile(path) // what cannot be read is not shown either
		secrets.MeetText(string(content))
	}
	for _, flag := range Registration(l).KubeletExtraArgs {
		secrets.StripKubeletFlag(flag)
	}
	return secrets
}

// Close lets the node go, and hides the secrets in the command's error.
func (n *Node) Close(err *error) {
	n.unlock()
	*err = n.Scrub(*err)
}

// Preview is the same node for a dry run that comes before the real one.
func (n *Node) Preview(report func(plan.Event)) *Node {
	dry := *n
	dry.Runner = &plan.Runner{DryRun: true, Serial: true, Journal: n.Journal, Report: report, Secrets: n.Secrets}
	return &dry
}

// Resumed reports whether an earlier run of this operation stopped half way.
func (n *Node) Resumed() bool { return n.Journal != nil && n.Journal.Resumed() }

// Complete carries the last steps out. The journal stays for the next run unless they all succeed.
func (n *Node) Complete(ctx context.Context, steps []plan.Step) error {
	err := n.Run(ctx, steps)
	switch {
	case err == nil && n.Journal != nil:
		return n.Journal.Finish()
	case err != nil && ctx.Err() != nil:
		return Interrupted()
	}
	return err
}

// Watcher waits for the node's programs during this run.
func (n *Node) Watcher(v plan.View, spec *config.Spec) diagnose.Watcher {
	return diagnose.Watcher{Spec: spec, Since: n.Started, Warn: v.Warn, Proofs: n.proofs}
}

// Interrupted is the error of a run that the operator ended.
func Interrupted() finding.Finding {
	return finding.Errorf("", "interrupted").Next("run the same command again to finish; no reset is needed")
}
