package diagnose

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/ui"
)

const clusterYAML = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration:
  name: cp1
  kubeletExtraArgs:
  - {name: nope, value: "1"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controllerManager:
  extraArgs:
  - {name: profiling, value: "false"}
  - {name: controllers, value: "*,nonesuch"}
apiServer:
  extraArgs:
  - {name: event-ttl, value: abc}
  extraVolumes:
  - {name: audit, hostPath: /etc/audit.yaml, mountPath: /audit.yaml, pathType: File}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 7
`

// fakeNode is a node's files, health endpoints, runtime and kubelet service.
type fakeNode struct {
	host.Service
	t       *testing.T
	watcher Watcher
	port    int

	mu         sync.Mutex
	healthy    map[string]bool
	containers []cri.Container
	status     host.Status
	log        []string
}

func newNode(t *testing.T) *fakeNode {
	t.Parallel()
	file, found := config.Load("cluster.yaml", []byte(clusterYAML))
	spec, more := file.InitSpec(config.Facts{Program: "slipway", Offline: true, Hostname: "cp1"})
	if err := append(found, more...).Err(); err != nil {
		t.Fatal(err)
	}
	spec.Layout = layout.Layout{Drive: t.TempDir()}
	n := &fakeNode{t: t, healthy: map[string]bool{"healthz": true}, status: host.Status{Installed: true, Active: true, Since: time.Now()}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if !n.healthy[r.URL.Path[1:]] {
			http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld", http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	n.port = server.Listener.Addr().(*net.TCPAddr).Port
	n.watcher = Watcher{Spec: spec, Since: time.Now().Add(-time.Minute), standIn: &machine{
		runtime: n, service: n, pace: pace{probe: 2 * time.Millisecond, inspect: 2 * time.Millisecond, react: 100 * time.Millisecond, slow: time.Hour},
	}}
	n.write(spec.Layout.KubeletConfig(), fmt.Sprintf("healthzPort: %d\n", n.port))
	return n
}

func (n *fakeNode) write(path, content string) {
	if err := atomicfile.Write(path, []byte(content), 0o600); err != nil {
		n.t.Fatal(err)
	}
}

// manifest writes a static pod, dated so long ago.
func (n *fakeNode) manifest(name string, age time.Duration, flags ...string) {
	path := n.watcher.Spec.Layout.Manifest(name)
	n.write(path, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {volumes: [{name: audit, hostPath: {path: /etc/audit.yaml}}],
  containers: [{name: %[1]s, image: "example.com/%[1]s:1", command: ["%[2]s"], startupProbe: {httpGet: {port: %[3]d, path: /%[1]s}}}]}}`,
		name, strings.Join(append([]string{name}, flags...), `", "`), n.port))
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-age)); err != nil {
		n.t.Fatal(err)
	}
}

func (n *fakeNode) change(edit func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	edit()
}

// exited adds a container that was created so long ago and ended at once.
func (n *fakeNode) exited(name string, age time.Duration, says string) {
	log := filepath.Join(n.t.TempDir(), "0.log")
	n.write(log, "2026-01-01T00:00:00Z stderr F "+says+"\n")
	n.add(cri.Container{Name: name, State: cri.Exited, ExitCode: 1, LogPath: log}, age)
}

func (n *fakeNode) add(c cri.Container, age time.Duration) string {
	n.change(func() {
		c.ID, c.Pod, c.Attempt = fmt.Sprint("c", len(n.containers)), c.Name+"-cp1", len(n.containers)
		c.Created = time.Now().Add(-age)
		c.Started, c.Finished = c.Created, c.Created
		n.containers = slices.Insert(n.containers, 0, c)
		n.healthy[c.Name] = c.State == cri.Running
	})
	return c.ID
}

func (n *fakeNode) run(name string, age time.Duration) string {
	return n.add(cri.Container{Name: name, State: cri.Running}, age)
}

func (n *fakeNode) kubeletExits(says string) {
	n.change(func() {
		n.healthy["healthz"], n.log = false, []string{failed(says)}
		n.status = host.Status{Installed: true, Failed: true, LastExit: 1, Restarts: n.status.Restarts + 1, Since: time.Now()}
	})
}

func (n *fakeNode) Containers(_ context.Context, pod string) (found []cri.Container, _ error) {
	n.change(func() {
		found = slices.DeleteFunc(slices.Clone(n.containers), func(c cri.Container) bool { return c.Pod != pod })
	})
	return found, nil
}

func (n *fakeNode) Status(context.Context) (status host.Status, _ error) {
	n.change(func() { status = n.status })
	return status, nil
}

func (n *fakeNode) Log(context.Context, time.Time) (lines []string, _ error) {
	n.change(func() { lines = n.log })
	return lines, nil
}

func (n *fakeNode) Hints() host.Hints { return host.Hints{Restart: "restart-it", Log: "show-log"} }

func failed(cause string) string {
	return fmt.Sprintf(`E1225 07:17:26.022806 1 run.go:72] "command failed" err=%q`, cause)
}

// begin starts a wait whose own timeout is minutes away.
func (n *fakeNode) begin(wait func(context.Context) error) <-chan error {
	ctx, cancel := context.WithTimeout(n.t.Context(), 30*time.Second)
	done := make(chan error, 1)
	go func() {
		defer cancel()
		done <- wait(ctx)
	}()
	return done
}

func (n *fakeNode) await(name string) <-chan error {
	return n.begin(func(ctx context.Context) error { return n.watcher.Component(ctx, name) })
}

func (n *fakeNode) stillWaits(done <-chan error) {
	n.t.Helper()
	select {
	case err := <-done:
		n.t.Fatalf("the wait ended with: %v", err)
	case <-time.After(300 * time.Millisecond):
	}
}

func (n *fakeNode) succeeds(done <-chan error) {
	n.t.Helper()
	if err := <-done; err != nil {
		n.t.Fatal(err)
	}
}

func (n *fakeNode) says(err error, parts ...string) {
	n.t.Helper()
	if err == nil {
		n.t.Fatal("no error")
	}
	text := ui.Format(finding.From(err)[0])
	for _, part := range parts {
		if !strings.Contains(text, part) {
			n.t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

const (
	badTTL        = `Error: invalid argument "abc" for "--event-ttl" flag: time: invalid duration "abc"`
	badController = `"nonesuch" is not in the list of known controllers`
	noEtcd        = "F1225 07:17:26.022806 1 instance.go:232] Error creating leases: error creating storage factory: context deadline exceeded"
)

func TestRefusedFlagEndsTheWaitOfWhatNeedsIt(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.APIServer, time.Minute, "--event-ttl=abc")
	n.manifest(layout.Scheduler, time.Minute)
	n.exited(layout.APIServer, time.Second, badTTL)
	n.says(<-n.await(layout.Scheduler), "kube-apiserver exits at start (status 1) [ComponentStart]", "invalid duration", "cluster.yaml:18  apiServer.extraArgs[event-ttl]")
}

func TestOtherExitsMustRepeat(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.ControllerManager, time.Minute)
	n.exited(layout.ControllerManager, 3*time.Second, failed("something else"))
	n.exited(layout.ControllerManager, 2*time.Second, failed(badController))
	done := n.await(layout.ControllerManager)
	n.stillWaits(done)
	n.change(func() { n.containers = nil }) // the kubelet collects dead containers
	n.exited(layout.ControllerManager, time.Second, failed(badController))
	n.change(func() { n.containers[0].ID = "another" })
	n.says(<-done, "(twice, status 1)", badController, "cluster.yaml:15  controllerManager.extraArgs[controllers]", "no reset")
}

func TestExitsWhileEtcdComesUpAreNoFailure(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.Etcd, time.Minute)
	n.manifest(layout.APIServer, time.Minute)
	n.exited(layout.APIServer, 40*time.Second, noEtcd)
	n.exited(layout.APIServer, 20*time.Second, noEtcd)
	done := n.await(layout.APIServer)
	n.run(layout.Etcd, 0)
	n.stillWaits(done)
	n.run(layout.APIServer, 0)
	n.succeeds(done)
}

func TestAPIServerThatCannotUseAHealthyEtcdIsNamed(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.Etcd, time.Minute)
	n.manifest(layout.APIServer, time.Minute)
	n.run(layout.Etcd, time.Second)
	done := n.await(layout.APIServer)
	n.exited(layout.APIServer, -time.Minute, noEtcd)
	n.exited(layout.APIServer, -2*time.Minute, noEtcd)
	n.says(<-done, "twice", "storage factory")
}

func TestCorrectedManifestIsNotBlamedForOldExits(t *testing.T) {
	n := newNode(t)
	n.exited(layout.APIServer, 30*time.Second, badTTL)
	n.exited(layout.APIServer, 20*time.Second, badTTL)
	n.manifest(layout.APIServer, 0, "--event-ttl=1h")
	// The kubelet restarts the old pod once more, just after the manifest has changed.
	n.exited(layout.APIServer, 0, badTTL)
	if err := os.Chtimes(n.watcher.Spec.Layout.Manifest(layout.APIServer), time.Time{}, n.containers[0].Created.Add(-time.Millisecond)); err != nil {
		t.Fatal(err)
	}
	done := n.await(layout.APIServer)
	n.stillWaits(done)
	n.run(layout.APIServer, 0)
	n.succeeds(done)
}

func TestSameManifestInBackOff(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.ControllerManager, time.Hour)
	n.exited(layout.ControllerManager, 6*time.Minute, failed(badController))
	n.exited(layout.ControllerManager, 3*time.Minute, failed(badController))
	done := n.await(layout.ControllerManager)
	n.stillWaits(done) // a kubelet that has just restarted is about to try again
	n.change(func() { n.status.Since = time.Now().Add(-time.Hour) })
	n.says(<-done, badController, "waiting before it tries again", "restart-it")
}

func TestOldProcessDoesNotAnswerForANewManifest(t *testing.T) {
	n := newNode(t)
	n.watcher.standIn.pace.react = time.Hour
	n.run(layout.Scheduler, time.Minute)
	n.manifest(layout.Scheduler, time.Second)
	done := n.await(layout.Scheduler)
	n.stillWaits(done)
	n.run(layout.Scheduler, 0)
	n.succeeds(done)
}

func TestReplaced(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.Scheduler, time.Hour)
	want := n.run(layout.Scheduler, time.Minute)
	old, err := n.watcher.ContainerID(t.Context(), layout.Scheduler)
	if old != want || err != nil {
		t.Fatalf("got %q, %v", old, err)
	}
	done := n.begin(func(ctx context.Context) error { return n.watcher.Replaced(ctx, layout.Scheduler, old) })
	n.stillWaits(done)
	n.run(layout.Scheduler, 0)
	n.succeeds(done)
}

func TestTimeoutReportsTheLastRealError(t *testing.T) {
	n := newNode(t)
	n.watcher.Spec.Timeouts.ControlPlaneComponentHealthCheck.Duration = 50 * time.Millisecond
	n.manifest(layout.APIServer, time.Minute)
	n.says(<-n.await(layout.APIServer), "not healthy after 50ms", "[-]etcd failed", "has not started it")
	n.exited(layout.APIServer, time.Second, noEtcd)
	n.says(<-n.await(layout.APIServer), "exits at start", "storage factory")
}

func TestPatchIsBlamedBeforeTheConfig(t *testing.T) {
	n := newNode(t)
	n.watcher.Spec.PatchesDir = "patches"
	n.watcher.Spec.Facts.Patches = []patch.File{{Name: "patches/kube-apiserver+json.yaml", Data: []byte("- op: add\n  path: /x\n  value: --event-ttl=abc\n")}}
	n.manifest(layout.APIServer, time.Minute, "--event-ttl=abc")
	n.exited(layout.APIServer, time.Second, badTTL)
	n.says(<-n.await(layout.APIServer), "kube-apiserver+json.yaml:3")
}

func TestKubeletExits(t *testing.T) {
	for says, want := range map[string]string{
		"failed to parse kubelet flag: unknown flag: --nope":                                       "cluster.yaml:7  nodeRegistration.kubeletExtraArgs[nope]",
		"failed to validate kubelet configuration, error: invalid configuration: maxPods is wrong": "cluster.yaml:24  maxPods",
		"failed to run Kubelet: running with swap on is not supported, please disable swap":        "swapoff -a",
		"kubelet is configured to not run on a host using cgroup v1":                               "failCgroupV1: false",
		"validate CRI v1 runtime API: unknown service runtime.v1.RuntimeService":                   `C:\Program Files\containerd`,
	} {
		t.Run(want, func(t *testing.T) {
			n := newNode(t)
			n.kubeletExits(says)
			n.says(<-n.begin(n.watcher.Kubelet), "[KubeletStart]", says, want)
		})
	}
}

func TestKubeletThatNothingRestartsIsNamedAtOnce(t *testing.T) {
	n := newNode(t)
	n.kubeletExits("something odd")
	n.status.GivenUp = true
	n.says(<-n.begin(n.watcher.Kubelet), "(status 1)", "something odd")
}

func TestGuardEndsAWaitWhenTheKubeletExitsTwice(t *testing.T) {
	n := newNode(t)
	n.watcher.Ignore = []string{layout.APIServer}
	n.manifest(layout.APIServer, time.Minute, "--event-ttl=abc")
	n.exited(layout.APIServer, time.Second, badTTL)
	const says = "dial unix /run/containerd/containerd.sock: connect: connection refused"
	n.kubeletExits(says)
	done := n.begin(func(ctx context.Context) error {
		return n.watcher.Guard(ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	})
	n.stillWaits(done)
	n.kubeletExits(says)
	n.says(<-done, "the kubelet exits at start (twice, status 1)", says, "show-log")
}

func TestGuardPassesOnTheWaitsOwnError(t *testing.T) {
	n, own := newNode(t), errors.New("own")
	if err := n.watcher.Guard(t.Context(), func(context.Context) error { return own }); !errors.Is(err, own) {
		t.Fatalf("got %v", err)
	}
}

func TestPodsThatGetNoContainer(t *testing.T) {
	syncError := func(step, reason, cause string) string {
		return fmt.Sprintf(`E1225 07:17:26.022806 1 pod_workers.go:1324] "Error syncing pod, skipping" err=%q pod="kube-system/kube-apiserver-cp1"`,
			fmt.Sprintf("failed to %q for %q with %s: %q", step, "kube-apiserver", reason, cause))
	}
	mount := `E1225 07:17:26.022806 1 nestedpendingoperations.go:348] Error: MountVolume.SetUp failed for volume "audit" pod "kube-apiserver-cp1" : hostPath type check failed: /etc/audit.yaml is not a file`
	slow := syncError("CreatePodSandbox", "CreatePodSandboxError", "context deadline exceeded")
	for name, c := range map[string]struct{ log, want []string }{
		"image":                     {[]string{syncError("StartContainer", "ErrImagePull", `failed to pull image "example.com/kube-apiserver:1": no such host`)}, []string{"[ImageMissing]", `image "example.com/kube-apiserver:1": no such host`, "kubernetesVersion"}},
		"pause":                     {[]string{syncError("CreatePodSandbox", "CreatePodSandboxError", `failed to get sandbox image "pause:9"`)}, []string{"[ImageMissing]", "pause:9"}},
		"pause 2":                   {[]string{syncError("CreatePodSandbox", "CreatePodSandboxError", `failed to pull image "pause:9"`)}, []string{"[ImageMissing]", "pause:9"}},
		"cgroups":                   {[]string{syncError("CreatePodSandbox", "CreatePodSandboxError", `expected cgroupsPath to be of format "slice:prefix:name"`)}, []string{"[CgroupDriver]"}},
		"hostPath":                  {[]string{mount, mount}, []string{"[PodCreate]", "is not a file", "cluster.yaml:20  apiServer.extraVolumes[audit]"}},
		"hostPath, as 1.37 says it": {slices.Repeat([]string{strings.Replace(mount, "failed: ", "failed, ", 1)}, 2), []string{"[PodCreate]", "is not a file"}},
		"runc":                      {[]string{syncError("CreatePodSandbox", "CreatePodSandboxError", "runc did not terminate successfully: exit status 127")}, []string{"`runc --version`"}},
		"two sandboxes": {[]string{
			syncError("CreatePodSandbox", "CreatePodSandboxError", strings.Repeat("a", 64)+" failed"), syncError("CreatePodSandbox", "CreatePodSandboxError", strings.Repeat("b", 64)+" failed"),
		}, []string{"[PodCreate]"}},
		"manifest": {[]string{`E1225 07:17:26.022806 1 file.go:187] "Could not process manifest file" err="invalid pod: hostNetwork" path="PATH"`}, []string{"[ManifestRejected]", "invalid pod"}},
		"slow":     {[]string{slow, slow}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.manifest(layout.APIServer, time.Minute)
			for _, line := range c.log {
				n.log = append(n.log, strings.ReplaceAll(line, "PATH", n.watcher.Spec.Layout.Manifest(layout.APIServer)))
			}
			if done := n.await(layout.APIServer); c.want == nil {
				n.stillWaits(done)
			} else {
				n.says(<-done, c.want...)
			}
		})
	}
}

func TestExamine(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.ControllerManager, time.Hour)
	n.exited(layout.ControllerManager, 30*time.Minute, failed(badController))
	n.says(n.watcher.Examine(t.Context(), layout.ControllerManager), badController, "by itself")
	n.run(layout.ControllerManager, 0)
	for _, name := range []string{Kubelet, layout.ControllerManager} {
		if found := n.watcher.Examine(t.Context(), name); len(found) > 0 {
			t.Error(found)
		}
	}
}

func TestExamineEndsARemedyWithoutAStrayComma(t *testing.T) {
	n := newNode(t)
	n.kubeletExits("running with swap on is not supported")
	n.says(n.watcher.Examine(t.Context(), Kubelet), "KubeletConfiguration; it then starts again")
}

func TestExamineBlamesNeitherTheVictimNorAFreshEdit(t *testing.T) {
	n := newNode(t)
	n.manifest(layout.Scheduler, time.Hour)
	n.exited(layout.Scheduler, time.Minute, failed("leaderelection lost"))
	n.says(n.watcher.Examine(t.Context(), layout.Scheduler), "cannot use the API server", "see to the API server")
	n.manifest(layout.APIServer, 5*time.Second)
	n.says(n.watcher.Examine(t.Context(), layout.APIServer), "may not have acted")
	n.manifest(layout.APIServer, time.Hour)
	n.says(n.watcher.Examine(t.Context(), layout.APIServer), "staticPodPath")
}

func TestOnlyALostLeaseIsWaitedOut(t *testing.T) {
	n := newNode(t)
	n.watcher.standIn.pace.react = time.Hour
	n.manifest(layout.Scheduler, time.Hour)
	n.exited(layout.Scheduler, time.Minute, failed("no such profile"))
	n.watcher.AwaitReturn(t.Context(), layout.Scheduler)
	n.says(n.watcher.Examine(t.Context(), layout.Scheduler), "no such profile")

	n.exited(layout.Scheduler, time.Second, failed("leaderelection lost"))
	time.AfterFunc(50*time.Millisecond, func() { n.run(layout.Scheduler, 0) })
	n.watcher.AwaitReturn(t.Context(), layout.Scheduler)
	if found := n.watcher.Examine(t.Context(), layout.Scheduler); found != nil {
		t.Error(found)
	}
}

func TestKubeletsFlagIsBlamedBeforeTheFieldThatItOverrides(t *testing.T) {
	n := newNode(t)
	n.watcher.Spec.Node.KubeletExtraArgs = []config.Arg{{Name: "cgroup-driver", Value: "x"}}
	n.kubeletExits("misconfiguration: the cgroup driver differs from the runtime's")
	n.says(n.watcher.Examine(t.Context(), Kubelet), "kubeletExtraArgs[cgroup-driver]")
}
