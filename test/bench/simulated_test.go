//go:build e2e && bench && linux

package bench

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	goruntime "runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/agent"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/op/apply"
	"slipway/internal/op/members"
	"slipway/internal/pki"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/ui"
	"slipway/test/harness"
)

// answerDelay is how long a simulated host takes over each command.
const answerDelay = 50 * time.Millisecond

// simulation is a fleet behind one SSH server, in a network of its own. The first three hosts are control planes.
type simulation struct {
	hosts, pods int
	network     int
	api         *httptest.Server
	adminConf   []byte
}

func simulatedAddress(n int) string { return fmt.Sprintf("127.1.%d.%d", n/250, n%250+1) }

func simulatedName(address string) string { return "n-" + strings.ReplaceAll(address, ".", "-") }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newSimulation(b *testing.B, hosts, pods int) *simulation {
	s := &simulation{hosts: hosts, pods: pods}
	s.api = httptest.NewTLSServer(s)
	b.Cleanup(s.api.Close)
	s.adminConf = must(clientcmd.Write(*pki.NewKubeconfig("c", &clientcmdapi.Cluster{Server: s.api.URL, InsecureSkipTLSVerify: true}, "u", &clientcmdapi.AuthInfo{Token: "t"})))
	return s
}

// ServeHTTP is the cluster's API, which makes each page as it is asked for.
func (s *simulation) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
	page := func(total int, item func(int) runtime.Object) {
		var list struct {
			Metadata metav1.ListMeta  `json:"metadata"`
			Items    []runtime.Object `json:"items"`
		}
		for n := from; n < min(from+500, total); n++ {
			list.Items = append(list.Items, item(n))
		}
		if from+500 < total {
			list.Metadata.Continue = strconv.Itoa(from + 500)
		}
		_ = json.NewEncoder(w).Encode(list)
	}
	switch name := path.Base(r.URL.Path); {
	case name == "nodes":
		page(s.hosts, simulatedNode)
	case name == "pods" && r.URL.Query().Get("labelSelector")+r.URL.Query().Get("fieldSelector") == "":
		page(s.pods, simulatedPod)
	case name == render.KubeadmConfigName:
		_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: map[string]string{render.KubeadmConfigKey: "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n" +
			"controlPlaneEndpoint: api.example:6443\nkubernetesVersion: " + release.Reference}})
	case name == render.KubeletConfigName:
		_ = json.NewEncoder(w).Encode(corev1.ConfigMap{})
	case path.Base(path.Dir(r.URL.Path)) == "configmaps":
		http.NotFound(w, r)
	default:
		page(0, nil)
	}
}

func simulatedNode(n int) runtime.Object {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: simulatedName(simulatedAddress(n)), Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	if n < 3 {
		node.Labels[render.LabelControlPlane] = ""
	}
	node.Status.NodeInfo.KubeletVersion = release.Reference
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	for image := range 50 { // as many as a kubelet reports
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example/app-%d@sha256:%064d", image, n)}})
	}
	return node
}

// simulatedPod is an operator's, so that each one has to be judged.
func simulatedPod(n int) runtime.Object {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod-", n), Namespace: "default", Annotations: map[string]string{"padding": strings.Repeat("x", 3000)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Thing", Name: fmt.Sprint(n / 10), Controller: new(true)}}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app"}}},
	}
}

// answer is what the host at an address prints for a command line.
func (s *simulation) answer(address, line string, input io.Reader) string {
	encode := func(events ...ui.Event) (text string) {
		for _, event := range events {
			text += string(must(json.Marshal(event))) + "\n"
		}
		return text
	}
	switch {
	case strings.Contains(line, "uname"):
		return "Linux " + goruntime.GOARCH + " 0"
	case strings.Contains(line, "slipway-has-it"):
		return "slipway-has-it"
	}
	var result any = agent.None{}
	var changes []ui.Event
	task, _, _ := agent.Decode(input) // other programs are run too
	switch task := task.(type) {
	case agent.Look:
		facts := agent.Facts{Name: simulatedName(address), Address: address, Joined: true, Kubelet: release.Reference}
		facts.Cluster.CAs = []string{"pin"}
		if task.Host.ControlPlane() {
			facts.Endpoint = &config.APIEndpoint{AdvertiseAddress: address, BindPort: 6443}
			facts.APIServer, facts.AdminConf, facts.PeerURLs = release.Reference, s.adminConf, simulatedPeerURLs(address)
		}
		result = facts
	case agent.ReadEtcd:
		result = simulatedEtcd()
	case agent.MeasureEtcd:
		result = members.Status{Members: simulatedEtcd()}
	case agent.PreviewConfigure:
		if file, found := config.Load(task.FileName, task.FileText); found.Err() != nil || file.Kubelet == nil {
			panic(found)
		}
		changes = []ui.Event{{Type: "change", Message: "write /var/lib/kubelet/config.yaml", Diff: "+maxPods: 200\n"}}
		result = apply.Result{Restarts: []string{"kubelet"}}
	}
	return encode(append(changes, ui.Event{Type: "result", Result: must(json.Marshal(result))})...)
}

func simulatedPeerURLs(address string) []string { return []string{"https://" + address + ":2380"} }

func simulatedEtcd() (health etcd.Health) {
	for n := range 3 {
		address := simulatedAddress(n)
		member := etcd.Member{ID: etcd.ID(n + 1), Name: simulatedName(address), PeerURLs: simulatedPeerURLs(address)}
		health = append(health, etcd.MemberHealth{Member: member, Leader: n == 0})
	}
	return health
}

func (s *simulation) serveSSH(raw net.Conn, settings *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(raw, settings)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	address, _, _ := net.SplitHostPort(raw.LocalAddr().String())
	for wanted := range channels {
		channel, requests, err := wanted.Accept()
		if err != nil {
			return
		}
		if wanted.ChannelType() == "direct-tcpip" {
			api := must(net.Dial("tcp", s.api.Listener.Addr().String()))
			go func() { _, _ = io.Copy(api, channel); _ = api.Close() }()
			go func() { _, _ = io.Copy(channel, api) }()
			continue
		}
		go func() {
			defer channel.Close()
			if request := <-requests; request != nil {
				_ = request.Reply(true, nil)
				time.Sleep(answerDelay)
				_, _ = fmt.Fprint(channel, "slipway-output-begins 2\n", s.answer(address, string(request.Payload), channel))
				_, _ = io.Copy(io.Discard, channel)
				_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
			}
		}()
	}
}

// operator starts the SSH server, and gives a home folder with the keys and the fleet's file.
func (s *simulation) operator(b *testing.B) (home string) {
	_, key, _ := ed25519.GenerateKey(nil)
	signer := must(ssh.NewSignerFromKey(key))
	settings := &ssh.ServerConfig{PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) { return nil, nil }}
	settings.AddHostKey(signer)
	var (
		listener net.Listener
		end      func()
		err      error
	)
	if s.network, end, err = host.Isolate(); err == nil {
		b.Cleanup(end)
		err = host.InNetwork(s.network, func() (err error) {
			listener, err = net.Listen("tcp4", ":22")
			return err
		})
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serveSSH(conn, settings)
		}
	}()
	var fleet, known strings.Builder
	fleet.WriteString("apiVersion: slipway/v1alpha1\nkind: Fleet\nhosts:\n")
	for n := range s.hosts {
		fmt.Fprintf(&fleet, "- {address: %s, role: %s}\n", simulatedAddress(n), map[bool]string{true: "control-plane", false: "worker"}[n < 3])
		fmt.Fprintln(&known, knownhosts.Line([]string{simulatedAddress(n)}, signer.PublicKey()))
	}
	fleet.WriteString("---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 200\n")
	home = b.TempDir()
	for name, content := range map[string][]byte{
		"fleet.yaml": []byte(fleet.String()), ".ssh/known_hosts": []byte(known.String()), ".ssh/id_ed25519": pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, ""))),
	} {
		if err := errors.Join(os.MkdirAll(home+"/.ssh", 0o700), os.WriteFile(home+"/"+name, content, 0o600)); err != nil {
			b.Fatal(err)
		}
	}
	return home
}

// BenchmarkSimulatedFleet runs the real binary, under the usual limit of open files, against simulated hosts.
func BenchmarkSimulatedFleet(b *testing.B) {
	for _, hosts := range []int{1000, 5000} {
		b.Run(strconv.Itoa(hosts), func(b *testing.B) {
			s := newSimulation(b, hosts, 0)
			home := s.operator(b)
			for command, status := range map[string]int{"status": 0, "diff": 1} {
				cmd := exec.Command("nsenter", "--net="+host.NamespacePath(s.network, "net"), "prlimit", "--nofile=1024", harness.Binary(b), command, "-f", home+"/fleet.yaml")
				cmd.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
				process := harness.Start(b, cmd)
				peak, result := peakMiB(process), process.Wait()
				lines := strings.Count(result.Stdout, "\n")
				if result.Status != status || result.Stderr != "" || command == "status" && strings.Count(result.Stdout, " Ready ") != hosts {
					b.Fatalf("%.3000s", result)
				}
				fmt.Printf("%s of %d simulated hosts: %.1f s, %.1f s of CPU, %.0f MiB, %d lines\n", command, hosts, result.Elapsed.Seconds(), result.CPU.Seconds(), peak, lines)
			}
		})
	}
}

// BenchmarkSimulatedPods measures the live heap while the look-ahead and doctor judge every workload.
func BenchmarkSimulatedPods(b *testing.B) {
	for _, pods := range []int{15_000, 150_000} {
		s := newSimulation(b, 1000, pods)
		client := must(kube.FromKubeconfig(must(clientcmd.Load(s.adminConf))))
		done, began := make(chan error), time.Now()
		go func() { _, err := check.Placement(b.Context(), client); done <- err }()
		live, peak := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)
		for running := true; running; {
			select {
			case err := <-done:
				if running = false; err != nil {
					b.Fatal(err)
				}
			case <-time.After(pollInterval):
				metrics.Read(live)
				peak = max(peak, live[0].Value.Uint64())
			}
		}
		fmt.Printf("%d simulated pods on 1000 nodes: %.1f s, %d MiB of live heap\n", pods, time.Since(began).Seconds(), peak>>20)
	}
}
