package engine

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/gate"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/provision"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/op/apply"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

// AtOnce bounds the hosts that are at work together, where no rule of the cluster does.
const AtOnce = 32

// askedAtOnce bounds logins and questions, which change nothing and mostly wait.
const askedAtOnce = 128

// Options are the choices that are not part of the file.
type Options struct {
	// DryRun stops at the plan.
	DryRun bool
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	Edits   apply.EditPolicy
	// Hosts and Pools, if either is set, limit a run to these hosts, by address or name, and to the hosts of these pools.
	Hosts, Pools []string

	Dial func(context.Context, remote.Target) (Conn, error)
	// Build is this slipway's version. Each host's must be the same.
	Build string
	// Operator says who is at work, to anyone else who tries.
	Operator string
	// CommandName, Commit and PlanID are for the cluster's history.
	CommandName, Commit, PlanID string
	// RunGate is nil for the shell of this machine.
	RunGate func(context.Context, gate.Call) error
	// Report is told of each host's progress and warnings, from many goroutines. A "step" event ends a piece of work.
	Report func(ui.Event)
	// Review, if set, is shown each plan that has steps. An error stops the run.
	Review func(Plan) error
	// Vet, if set, comes before that.
	Vet Vet
}

// Vet is shown each plan, an empty one too. An error stops the run.
type Vet func(context.Context, *Run, Plan) error

// Conn leads to a host.
type Conn interface {
	provision.Conn
	io.Closer
	// DialContext connects from the host, which may be the only way into the cluster.
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	// API is a client that dials a server from the host, with a kubeconfig's credentials.
	API(kubeconfig []byte, server string) (*kube.Client, error)
}

// OverSSH is the Dial of a real fleet.
func OverSSH(dialer *remote.Dialer) func(context.Context, remote.Target) (Conn, error) {
	return func(ctx context.Context, target remote.Target) (Conn, error) {
		conn, err := dialer.Dial(ctx, target)
		if err != nil {
			return nil, err
		}
		return realConn{conn}, nil
	}
}

type transport interface {
	provision.Conn
	io.Closer
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// realConn is a login, or this machine.
type realConn struct{ transport }

func (c realConn) API(kubeconfig []byte, server string) (*kube.Client, error) {
	admin, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	admin.Host = server
	admin.Dial = c.DialContext
	admin.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return kube.New(admin)
}

// Session is one command at work on a fleet. Through it a verb can ask a host anything, and change nothing.
type Session struct {
	Options
	Fleet *inventory.Fleet

	// lines are the hosts that were dialled, in the file's order.
	lines       []*inventory.Line
	links       map[*inventory.Line]*link
	provisioner *provision.Provisioner
	said        warnings
	locks       *locks
	// logbook is nil for a run that changes nothing that lasts.
	logbook *logbook
}

// link is the way to one host.
type link struct {
	conn Conn
	// failure says why there is none.
	failure error
	// program is where the host has slipway.
	program string
}

func newSession(file *config.File, options Options) (*Session, error) {
	s := &Session{Options: options, links: map[*inventory.Line]*link{}, provisioner: provision.New()}
	fleet, found := inventory.Read(file)
	if fleet == nil {
		return nil, found.Err()
	}
	s.Fleet = fleet
	return s, s.Judge(append(found, s.checkPools()...))
}

// connect logs in everywhere before anything is printed, since a login may ask a question.
func (s *Session) connect(ctx context.Context, controlPlanesOnly, withAbsent bool) {
	for _, line := range s.Fleet.Lines {
		if (line.ControlPlane() || line.Etcd() || !controlPlanesOnly) && (!line.Absent() || withAbsent) {
			s.lines = append(s.lines, line)
			s.links[line] = &link{}
		}
	}
	Each(s.lines, askedAtOnce, func(_ int, line *inventory.Line) {
		s.links[line].conn, s.links[line].failure = s.dial(ctx, line)
	})
}

func (s *Session) dial(ctx context.Context, line *inventory.Line) (Conn, error) {
	if s.Fleet.Local {
		return realConn{remote.Local{}}, nil
	}
	return s.Dial(ctx, s.Fleet.Target(line))
}

func (s *Session) close() {
	for _, link := range s.links {
		if link.conn != nil {
			_ = link.conn.Close()
		}
	}
	s.provisioner.Close()
}

// hosts are new, with no facts yet.
func (s *Session) hosts() survey.Hosts {
	hosts := make(survey.Hosts, len(s.lines))
	for i, line := range s.lines {
		link := s.links[line]
		hosts[i] = &survey.Host{Line: line, Unreachable: link.failure}
		if link.failure == nil {
			hosts[i].System, hosts[i].Arch = link.conn.Platform()
		}
	}
	return hosts
}

func (s *Session) sendSlipway(ctx context.Context) error {
	return s.Everywhere(s.hosts().Where((*survey.Host).Reachable), func(h *survey.Host, _ agent.Listener) error {
		return s.sendSlipwayTo(ctx, h)
	})
}

func (s *Session) sendSlipwayTo(ctx context.Context, h *survey.Host) error {
	link := s.links[h.Line]
	program, err := s.provisioner.Slipway(ctx, link.conn, h.Supply.Bundle)
	if err != nil {
		// A bundle that was refused may be why there is no slipway for the host.
		return errors.Join(err, h.Supply.Refused)
	}
	link.program = program
	return nil
}

func (s *Session) client(h *survey.Host) agent.Client {
	link := s.links[h.Line]
	return agent.Client{Conn: link.conn, Program: link.program, Build: s.Build, Ignored: s.Ignored, Operator: s.Operator}
}

// Ask sends a query to a host that is reachable. listen may be nil.
func Ask[Out any](ctx context.Context, s *Session, h *survey.Host, query agent.Query[Out], listen agent.Listener) (Out, error) {
	return agent.Ask(ctx, s.client(h), query, listen)
}

// AskEach sends a query to each host. A host that fails has no answer in the map.
func AskEach[Out any](ctx context.Context, s *Session, hosts survey.Hosts, query agent.Query[Out]) (map[*survey.Host]Out, error) {
	return AskEachOwn(ctx, s, hosts, func(*survey.Host) agent.Query[Out] { return query })
}

// AskEachOwn is AskEach with a query of its own for each host.
func AskEachOwn[Out any](ctx context.Context, s *Session, hosts survey.Hosts, queryOf func(*survey.Host) agent.Query[Out]) (map[*survey.Host]Out, error) {
	answers := make([]*Out, len(hosts))
	err := s.everywhere(hosts, func(i int, listen agent.Listener) error {
		answer, err := Ask(ctx, s, hosts[i], queryOf(hosts[i]), listen)
		if err == nil {
			answers[i] = &answer
		}
		return err
	})
	byHost := map[*survey.Host]Out{}
	for i, answer := range answers {
		if answer != nil {
			byHost[hosts[i]] = *answer
		}
	}
	return byHost, err
}

// DialFrom connects to a TCP address from a host.
func (s *Session) DialFrom(ctx context.Context, h *survey.Host, address string) (net.Conn, error) {
	return s.links[h.Line].conn.DialContext(ctx, "tcp", address)
}

func (s *Session) look(ctx context.Context, h *survey.Host, listen agent.Listener) (err error) {
	h.Facts, err = Ask(ctx, s, h, agent.Look{Host: h.FleetHost, Wait: !s.DryRun}, listen)
	return err
}

func (s *Session) lookEverywhere(ctx context.Context, hosts survey.Hosts) error {
	return s.Everywhere(hosts.Where((*survey.Host).Reachable), func(h *survey.Host, listen agent.Listener) error {
		return s.look(ctx, h, listen)
	})
}

func (s *Session) probe() survey.Probe { return survey.Probe{API: s.apiOf, Etcd: s.ReadEtcd} }

func (s *Session) apiOf(h *survey.Host, server string) (*kube.Client, error) {
	return s.links[h.Line].conn.API(h.Facts.AdminConf, server)
}

// ReadEtcd asks a control plane about etcd's members.
func (s *Session) ReadEtcd(ctx context.Context, h *survey.Host) (etcd.Health, error) {
	return Ask(ctx, s, h, agent.ReadEtcd{}, nil)
}

// Each calls do for every item, with at most limit at once.
func Each[T any](items []T, limit int, do func(int, T)) {
	var group errgroup.Group
	group.SetLimit(max(limit, 1))
	for i, item := range items {
		group.Go(func() error {
			do(i, item)
			return nil
		})
	}
	_ = group.Wait() // none fails
}
