package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"slipway/internal/finding"
	machine "slipway/internal/host"
	"slipway/internal/wait"
)

const (
	// Endpoint is a load balancer on the switch. It leads to the first running host that listens on apiServerPort.
	Endpoint      = "192.0.2.1:6443"
	apiServerPort = 6443

	// The uplink is a network stack in user space, so the machine needs no forwarding and no firewall rule.
	uplinkProgram    = "slirp4netns"
	uplinkName       = "uplink"
	uplinkNameserver = "10.0.2.3"
)

func (s *Sandbox) switchProcess() process { return process{dir: filepath.Join(s.Dir(), "switch")} }

// InNetwork calls work on the switch: sockets that it opens, but not its goroutines, are in the sandbox's network.
func (s *Sandbox) InNetwork(work func() error) error {
	pid, running := s.switchProcess().pid()
	if !running {
		return finding.Errorf("", "sandbox %q is stopped", s.Name).Next("start it with `slipway sandbox start --name %s`", s.Name)
	}
	return machine.InNetwork(pid, work)
}

// StartInNetwork starts a program of the machine on the switch. It ends with the sandbox at the latest.
func (s *Sandbox) StartInNetwork(cmd *exec.Cmd) error {
	if err := s.InNetwork(cmd.Start); err != nil {
		return err
	}
	if err := s.switchProcess().adopt(cmd.Process.Pid); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

// switchOrders tell the switch whose hosts to serve.
type switchOrders struct {
	CacheDir string
	Sandbox  string
}

// StartSwitch starts the sandbox's network, unless it runs.
func (s *Sandbox) StartSwitch(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, running := s.switchProcess().pid(); running {
		return nil
	}
	current, err := s.load()
	if err != nil {
		return s.explainMissing(err)
	}
	ranges, err := s.podRanges()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.switchProcess().dir, 0o700); err != nil {
		return err
	}
	loopback, err := s.listenOnMachine(current)
	if err != nil {
		return err
	}
	defer func() { _ = loopback.Close() }()
	return launch[switchOrders]{
		helper:     switchHelper,
		namespaces: unix.CLONE_NEWNET,
		files:      []*os.File{loopback},
		orders:     switchOrders{CacheDir: s.cacheDir, Sandbox: s.Name},
		prepare: func(pid int) error {
			if err := machine.InNetwork(pid, func() error { return errors.Join(makeBridge(), ranges.addRoutes(switchNumber)) }); err != nil {
				return err
			}
			if current.Internet {
				return s.startUplink(ctx, pid)
			}
			return nil
		},
	}.start(ctx, s.switchProcess())
}

// listenOnMachine keeps the same port from start to start, so that copies of the kubeconfig stay good.
func (s *Sandbox) listenOnMachine(current settings) (*os.File, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: current.APIPort})
	if err != nil {
		return nil, finding.Errorf("", "cannot open the sandbox's API port on the machine").Quoting(err.Error()).
			Next("end the program that holds the port, and try again")
	}
	defer func() { _ = listener.Close() }()
	current.APIPort = int(netip.MustParseAddrPort(listener.Addr().String()).Port())
	if err := s.save(current); err != nil {
		return nil, err
	}
	return listener.File()
}

func (s *Sandbox) startUplink(ctx context.Context, switchPID int) error {
	base, err := s.rootFileSystem(ctx)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(s.switchProcess().logFile(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	// The shell holds it back until it is in the switch's cgroups, so no crash can leave it behind.
	uplink := exec.Command("sh", "-c", `read -r go && exec "$@"`, "sh",
		uplinkProgram, "--configure", "--disable-host-loopback", strconv.Itoa(switchPID), uplinkName)
	uplink.Dir, uplink.Stdout, uplink.Stderr, uplink.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	gate, err := uplink.StdinPipe()
	if err != nil {
		return err
	}
	defer func() { _ = gate.Close() }()
	if err := uplink.Start(); err != nil {
		return err
	}
	go func() { _ = uplink.Wait() }()
	if err := s.switchProcess().adopt(uplink.Process.Pid); err != nil {
		return err
	}
	if _, err := io.WriteString(gate, "\n"); err != nil {
		return err
	}
	return machine.InNetwork(switchPID, func() error {
		err := wait.Until(ctx, 10*time.Second, func(context.Context) error {
			_, err := netlink.RouteGet(net.ParseIP(uplinkNameserver))
			return err
		})
		if err != nil {
			return finding.Errorf("", "%s did not start", uplinkProgram).Quoting(s.switchProcess().log()...)
		}
		// The hosts' nft serves, so that the machine needs none.
		masquerade := exec.CommandContext(ctx, "/usr/sbin/nft", "add table ip uplink; "+
			"add chain ip uplink out { type nat hook postrouting priority srcnat; }; "+
			"add rule ip uplink out oifname "+uplinkName+" masquerade")
		masquerade.Dir, masquerade.SysProcAttr = "/", &syscall.SysProcAttr{Chroot: base}
		return run(masquerade)
	})
}

// serveSwitch runs in the switch's network namespace, which lives as long as it does.
// It passes connections to the API servers, from Endpoint and from the port that it inherits on the machine.
func serveSwitch(orders switchOrders) error {
	s := &Sandbox{Name: orders.Sandbox, cacheDir: orders.CacheDir}
	outside, err := net.FileListener(os.NewFile(3, "loopback"))
	if err != nil {
		return err
	}
	inside, err := net.Listen("tcp", Endpoint)
	if err != nil {
		return err
	}
	failed := make(chan error)
	for _, listener := range []net.Listener{outside, inside} {
		go func() { failed <- forward(listener, s.dialAPIServer) }()
	}
	return <-failed
}

func (s *Sandbox) dialAPIServer() (net.Conn, error) {
	hosts, err := s.Hosts()
	if err != nil {
		return nil, err
	}
	// A host that loses power says nothing, so only probes end its connections.
	dialer := net.Dialer{
		Timeout:         2 * time.Second,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3},
	}
	for _, host := range hosts {
		if !host.Running() {
			continue
		}
		if conn, err := dialer.Dial("tcp", netip.AddrPortFrom(host.IP(), apiServerPort).String()); err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("no host listens on port %d", apiServerPort)
}

// forward joins each connection to a new one from dial, until either side ends.
func forward(listener net.Listener, dial func() (net.Conn, error)) error {
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil {
			// Out of files, say. Giving up would take the whole network down.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go func() {
			defer func() { _ = client.Close() }()
			server, err := dial()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
