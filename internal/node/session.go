package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/lock"
	"slipway/internal/plan"
)

// Options say how any command that changes a node runs.
type Options struct {
	// Program is the name that the binary was started under.
	Program string
	DryRun  bool
	// Phase is the one phase to run, or empty for the whole command.
	Phase      string
	SkipPhases []string
	// Serial runs the steps one by one.
	Serial bool
	Report func(plan.Event)
}

// runs reports whether the step of this name is part of the run.
func (o Options) runs(step string) bool {
	if o.Phase != "" {
		return plan.Under(step, o.Phase)
	}
	return !slices.ContainsFunc(o.SkipPhases, func(skipped string) bool { return plan.Under(step, skipped) })
}

// ignoring lets a dry run go on without a container runtime.
func (o Options) ignoring(checks []string) []string {
	if o.DryRun {
		return append(slices.Clone(checks), "CRI")
	}
	return checks
}

// requirePrivilege comes before the lock and the state, which only root can open.
func (o Options) requirePrivilege(ignored []string) error {
	if !o.runs(phasePreflight) {
		return nil
	}
	return host.Privileged().Ignoring(ignored).Err()
}

// requireNode refuses a machine that has not joined a cluster.
func requireNode(l layout.Layout, remedy string) error {
	if path := l.Kubeconfig(layout.KubeletConf); !exists(path) {
		return finding.Errorf("", "this machine is not a node: there is no %s", path).Next("%s", remedy)
	}
	return nil
}

// session is a runner that has the node to itself.
type session struct {
	*plan.Runner
	started time.Time
	unlock  func()
}

// open takes the node's lock and continues the operation's journal, which anchor (the CA) binds to a cluster.
// A single phase, like an operation with no name, keeps its journal in memory.
func (o Options) open(l layout.Layout, operation, anchor string) (*session, error) {
	s := &session{Runner: &plan.Runner{DryRun: o.DryRun, Serial: o.Serial, Report: o.Report}, started: time.Now(), unlock: func() {}}
	// Whoever lacks the rights cannot change the node, only write certificates and the like into folders of their own.
	if len(host.Privileged()) > 0 {
		return s, nil
	}
	var err error
	if !o.DryRun {
		if s.unlock, err = lock.Node(context.Background(), l.StateDir()); err != nil {
			return nil, err
		}
	}
	if operation != "" && o.Phase == "" {
		if s.Journal, err = plan.OpenJournal(journalPath(l, operation), anchor); err != nil {
			s.unlock()
			return nil, err
		}
	}
	return s, nil
}

func journalPath(l layout.Layout, operation string) string {
	return l.StateDir() + "/" + operation + ".journal"
}

// resumed reports whether an earlier run of this operation stopped half way.
func (s *session) resumed() bool { return s.Journal != nil && s.Journal.Resumed() }

// run carries the steps out. The journal stays for the next run unless they all succeed.
func (s *session) run(ctx context.Context, steps []plan.Step) error {
	err := s.Run(ctx, steps)
	switch {
	case err == nil && s.Journal != nil:
		return s.Journal.Finish()
	case err != nil && ctx.Err() != nil:
		return interrupted()
	}
	return err
}

func interrupted() finding.Finding {
	return finding.Errorf("", "interrupted").Next("run the same command again to finish; no reset is needed")
}

// connector opens a client at first use, when the kubeconfig exists, and then keeps it.
func connector(open func() (*kube.Client, error)) func() (*kube.Client, error) {
	var (
		mu     sync.Mutex
		client *kube.Client
	)
	return func() (*kube.Client, error) {
		mu.Lock()
		defer mu.Unlock()
		if client == nil {
			opened, err := open()
			if err != nil {
				return nil, err
			}
			client = opened
		}
		return client, nil
	}
}

// exists looks at the disk itself, for waits and for files that others write.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// diskView reads the files as they are, outside any run.
func diskView() plan.View { return new(plan.Runner).View("") }

// Unfinished reports whether an operation such as "init" stopped half way on this host, so that running it again would carry on.
func Unfinished(l layout.Layout, operation string) (bool, error) {
	journal, err := plan.OpenJournal(journalPath(l, operation), "")
	return err == nil && journal.Resumed(), err
}
