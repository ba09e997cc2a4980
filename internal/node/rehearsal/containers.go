package rehearsal

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/wait"
)

const containerPrefix = "slipway-rehearsal-"

// containers are run with ctr. The kubelet would end any that were made through CRI.
type containers struct {
	socket, snapshotter string
	// memory bounds each one, so that the kernel ends the copy before it ends anything else.
	memory int64
	// pid is the first process of their network and their process tree.
	pid     int
	endTree func()
	// ended has a channel for each that was started.
	ended map[string]chan struct{}
}

// socketFile tells the next command where to look for what is left.
func socketFile() string { return workDir() + "/socket" }

func logFile(component string) string { return workDir() + "/" + component + ".log" }

func newContainers(ctx context.Context, socket string, memory int64) (*containers, error) {
	c := &containers{socket: socket, memory: memory, ended: map[string]chan struct{}{}}
	err := cri.With(socket, func(runtime *cri.Runtime) error {
		status, err := runtime.Status(ctx)
		if err == nil && status.Name != cri.Containerd {
			return errors.New("the runtime is " + status.Name)
		}
		_, missing := exec.LookPath("ctr")
		if err = cmp.Or(err, missing); err == nil {
			c.snapshotter, err = runtime.Snapshotter(ctx)
		}
		return err
	})
	if err != nil {
		return nil, finding.Errorf("CRI", "a rehearsal needs containerd, and its ctr").Quoting(err.Error()).
			Next("start it, or rehearse a backup on another host; `slipway install` puts both on a bare one")
	}
	if err := put(socketFile(), []byte(socket)); err != nil {
		return nil, err
	}
	if c.pid, c.endTree, err = host.Isolate(); err != nil {
		return nil, err
	}
	return c, nil
}

func ctr(ctx context.Context, socket string, args ...string) *exec.Cmd {
	program, _ := exec.LookPath("ctr") // running it reports one that is missing
	return exec.CommandContext(ctx, program, append([]string{"--address", strings.TrimPrefix(socket, "unix://"), "--namespace", "k8s.io"}, args...)...)
}

func (c *containers) run(ctx context.Context, component, image string, command, env []string, mounts []mount) error {
	var id string
	if err := cri.With(c.socket, func(runtime *cri.Runtime) (err error) {
		id, err = runtime.ImageID(ctx, image)
		return err
	}); err != nil || id == "" {
		return cmp.Or[error](err, finding.Errorf("ImagePull", "this host lacks %s, and may not pull it", image).Next("import it, and run the same command again"))
	}
	name, envFile := containerPrefix+component, workDir()+"/"+component+".env"
	if err := put(envFile, []byte(strings.Join(env, "\n"))); err != nil {
		return err
	}
	args := []string{
		"run", "--rm", "--snapshotter", c.snapshotter, "--fifo-dir", workDir(), "--cgroup", "/" + name, "--memory-limit", fmt.Sprint(c.memory), "--env-file", envFile,
		"--with-ns", "network:" + host.NamespacePath(c.pid, "net"), "--with-ns", "pid:" + host.NamespacePath(c.pid, "pid"),
	}
	slices.SortFunc(mounts, func(a, b mount) int { return strings.Compare(a.to, b.to) }) // a folder before what is mounted in it
	for _, m := range mounts {
		var fields strings.Builder
		line := csv.NewWriter(&fields)
		if err := line.WriteAll([][]string{{"type=bind", "src=" + m.from, "dst=" + m.to, map[bool]string{true: "options=rbind:ro", false: "options=rbind:rw"}[m.readOnly]}}); err != nil {
			return err
		}
		args = append(args, "--mount", strings.TrimSpace(fields.String()))
	}
	log, err := os.OpenFile(logFile(component), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	// It ends with its container, and then removes that.
	cmd := ctr(context.WithoutCancel(ctx), c.socket, slices.Concat(args, []string{id, name}, command)...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	c.ended[component] = ended
	go func() { defer close(ended); _ = cmd.Wait() }() // its log says why
	return nil
}

func (c *containers) exited(component string) bool {
	select {
	case <-c.ended[component]:
		return true
	default:
		return false
	}
}

func (c *containers) stop(components ...string) {
	for _, component := range components {
		_ = ctr(context.Background(), c.socket, "tasks", "kill", "--signal", "KILL", containerPrefix+component).Run() // it may never have started
	}
}

func (c *containers) end() {
	c.endTree()
	patience := time.After(10 * time.Second)
	for _, ended := range c.ended {
		select {
		case <-ended:
		case <-patience:
			return
		}
	}
}

// removeCopy keeps only the note of the socket while containerd may still know of a container.
func removeCopy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	socket, unread := os.ReadFile(socketFile())
	if unread != nil {
		return os.RemoveAll(workDir())
	}
	err := removeContainers(ctx, string(socket))
	if err := os.RemoveAll(workDir()); err != nil {
		return err
	}
	if err != nil {
		return errors.Join(err, put(socketFile(), socket))
	}
	return nil
}

func removeContainers(ctx context.Context, socket string) error {
	return wait.Until(ctx, 3*time.Second, func(context.Context) error {
		listed, err := ctr(ctx, socket, "containers", "list", "--quiet").CombinedOutput()
		if err != nil {
			return wait.Stop(fmt.Errorf("list containerd's containers: %w: %s", err, listed))
		}
		for name := range strings.FieldsSeq(string(listed)) {
			if strings.HasPrefix(name, containerPrefix) {
				_ = ctr(ctx, socket, "tasks", "delete", "--force", name).Run() // it may have none
				if output, failed := ctr(ctx, socket, "containers", "delete", name).CombinedOutput(); failed != nil {
					err = fmt.Errorf("delete %s: %s", name, output)
				}
			}
		}
		return err
	})
}
