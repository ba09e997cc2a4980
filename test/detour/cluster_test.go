//go:build e2e && long && linux

package detour

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/etcd/detour"
	"slipway/internal/pki"
	"slipway/internal/wait"
)

const patience = 2 * time.Minute

// isolated runs the test again in a process with a network of its own, where it reports true.
// Go's transport takes no proxy to a loopback address, so the members need others.
func isolated(t *testing.T, env ...string) bool {
	const variable = "SLIPWAY_TEST_ISOLATED"
	if os.Getenv(variable) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
		cmd.Env = append(append(os.Environ(), variable+"=1"), env...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		output, err := cmd.CombinedOutput()
		t.Logf("%s", output)
		must(t, err)
		return false
	}
	loopback, err := netlink.LinkByName("lo")
	must(t, err)
	must(t, netlink.LinkSetUp(loopback))
	// On loopback, one address stands for its whole subnet.
	subnet, err := netlink.ParseAddr("192.0.2.1/24")
	must(t, err)
	must(t, netlink.AddrAdd(loopback, subnet))
	return true
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type cluster struct {
	t       *testing.T
	program string
	ca      pki.Authority
	initial string
	members []*member
}

type member struct {
	etcd.One
	id  etcd.ID
	dir string
	cmd *exec.Cmd
}

// newCluster has three members, at 192.0.2.10 to .12.
func newCluster(t *testing.T, program string) *cluster {
	key, err := pki.NewKey(config.ECDSAP256)
	must(t, err)
	c := &cluster{t: t, program: program}
	c.ca, err = pki.NewAuthority("etcd-ca", key, time.Now(), time.Hour)
	must(t, err)
	var initial []string
	for i := range 3 {
		m := &member{dir: t.TempDir()}
		m.Name, m.DataDir = fmt.Sprint("m", i), filepath.Join(m.dir, "data")
		c.place(m, 10+i)
		c.members, initial = append(c.members, m), append(initial, m.Name+"="+m.PeerURLs[0])
		t.Cleanup(func() {
			m.kill()
			if log, _ := os.ReadFile(filepath.Join(m.dir, "log")); t.Failed() {
				t.Logf("the log of %s ends:\n%s", m.Name, log[max(0, len(log)-4000):])
			}
		})
	}
	c.initial = strings.Join(initial, ",")
	for _, m := range c.members {
		must(t, c.start(m))
	}
	for _, m := range c.members {
		m.id = c.identify(m).Member
	}
	return c
}

// place gives a member that does not run an address, and a certificate for that and for the address from which all connections come.
func (c *cluster) place(m *member, number int) {
	ip := fmt.Sprint("192.0.2.", number)
	m.PeerURLs, m.ClientURLs = []string{"https://" + ip + ":2380"}, []string{"https://" + ip + ":2379"}
	profile := pki.Profile{
		CommonName: m.Name,
		IPs:        []net.IP{net.ParseIP(ip), net.ParseIP("192.0.2.1")},
		Usages:     []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	cert, key, err := c.ca.Credentials(profile, config.ECDSAP256, time.Now(), time.Hour)
	must(c.t, err)
	files := etcd.Files{CA: m.dir + "/ca.crt", Cert: m.dir + "/peer.crt", Key: m.dir + "/peer.key"}
	for path, content := range map[string][]byte{files.CA: pki.EncodeCerts(c.ca.Cert()), files.Cert: cert, files.Key: key} {
		must(c.t, os.WriteFile(path, content, 0o600))
	}
	m.Credentials, err = files.Load(os.ReadFile)
	must(c.t, err)
}

func (c *cluster) start(m *member, env ...string) error {
	log, err := os.OpenFile(filepath.Join(m.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	m.cmd = exec.Command(c.program, "--name="+m.Name, "--data-dir="+m.DataDir, "--initial-cluster="+c.initial,
		"--listen-peer-urls="+m.PeerURLs[0], "--initial-advertise-peer-urls="+m.PeerURLs[0],
		"--listen-client-urls="+m.ClientURLs[0], "--advertise-client-urls="+m.ClientURLs[0],
		"--cert-file=peer.crt", "--key-file=peer.key", "--trusted-ca-file=ca.crt", "--client-cert-auth",
		"--peer-cert-file=peer.crt", "--peer-key-file=peer.key", "--peer-trusted-ca-file=ca.crt", "--peer-client-cert-auth")
	m.cmd.Dir, m.cmd.Stdout, m.cmd.Stderr, m.cmd.Env = m.dir, log, log, append([]string{"GOGC=200"}, env...)
	return m.cmd.Start()
}

func (m *member) kill() {
	if m.cmd != nil {
		_ = m.cmd.Process.Kill()
		_ = m.cmd.Wait()
		m.cmd = nil
	}
}

// cutPower ends all members before any can notice that another has gone.
func (c *cluster) cutPower() {
	for _, m := range c.members {
		if m.cmd != nil {
			must(c.t, m.cmd.Process.Signal(syscall.SIGSTOP))
		}
	}
	for _, m := range c.members {
		m.kill()
	}
}

// meet does on each member what a host does: it runs it behind a proxy until it has the places, and then kills it.
// One that runs already is left as it is.
func (c *cluster) meet(within time.Duration, members ...*member) error {
	var places detour.Places
	for _, m := range members {
		places = append(places, detour.Place{ID: m.id, PeerURLs: m.PeerURLs})
	}
	var hosts errgroup.Group
	for _, m := range members {
		if m.cmd != nil {
			continue
		}
		hosts.Go(func() error {
			proxy, err := detour.Open(c.t.Context(), m.One, c.ca, places)
			if err != nil {
				return err
			}
			defer proxy.Close()
			if err := c.start(m, "HTTPS_PROXY="+proxy.URL()); err != nil {
				return err
			}
			meeting := &detour.Meeting{Own: m.One, ID: m.id, Places: places}
			err = wait.Until(c.t.Context(), within, meeting.Advance)
			m.kill()
			if err != nil {
				return fmt.Errorf("%s: %w; %v", m.Name, err, proxy.Failures())
			}
			return c.start(m)
		})
	}
	return hosts.Wait()
}

func (c *cluster) identify(m *member) (identity etcd.Identity) {
	c.t.Helper()
	must(c.t, wait.Until(c.t.Context(), patience, func(ctx context.Context) (err error) {
		identity, err = m.Identify(ctx)
		return err
	}))
	return identity
}

// byRole puts the leader first.
func (c *cluster) byRole() (leader, second, third *member) {
	id, err := c.members[0].Leader(c.t.Context())
	must(c.t, err)
	for i, m := range c.members {
		if m.id == id {
			return m, c.members[(i+1)%3], c.members[(i+2)%3]
		}
	}
	c.t.Fatal("there is no leader")
	return
}

func dial(t *testing.T, url string, own *tls.Config) *grpc.ClientConn {
	conn, err := grpc.NewClient(strings.TrimPrefix(url, "https://"), grpc.WithTransportCredentials(credentials.NewTLS(own)), grpc.WithNoProxy())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// write returns the write's place in the log.
func (c *cluster) write(m *member, key string) (index uint64) {
	conn := dial(c.t, m.ClientURLs[0], m.Credentials)
	_, err := pb.NewKVClient(conn).Put(c.t.Context(), &pb.PutRequest{Key: []byte(key), Value: []byte("acknowledged")})
	must(c.t, err)
	status, err := pb.NewMaintenanceClient(conn).Status(c.t.Context(), &pb.StatusRequest{})
	must(c.t, err)
	return status.RaftIndex
}

// want checks that each member is the one that it was, has the key, and is listed where it listens.
func (c *cluster) want(before etcd.Identity, key string, members ...*member) {
	c.t.Helper()
	for _, m := range members {
		if now := c.identify(m); now.Cluster != before.Cluster || now.Member != m.id {
			c.t.Errorf("%s is now %+v, in the place of member %s of cluster %s", m.Name, now, m.id, before.Cluster)
		}
		values, err := etcd.New(m.ClientURLs, m.Credentials).Range(c.t.Context(), []string{key})
		if string(values[key]) != "acknowledged" {
			c.t.Errorf("%s has lost %s: %v", m.Name, key, err)
		}
		listed, err := m.Members(c.t.Context())
		if own, _ := listed.WithPeerURL(m.PeerURLs...); own.ID != m.id || len(listed) != 3 {
			c.t.Errorf("%s is at %v, and lists %+v: %v", m.Name, m.PeerURLs, listed, err)
		}
	}
}
