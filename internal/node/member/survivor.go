package member

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Survivor reads the data of a member that has lost its quorum.
type Survivor struct {
	Members etcd.Members
	// Snapshot and Range are as etcd.Client's.
	Snapshot backup.Source
	Range    func(context.Context, []string) (etcd.Values, error)
	// Close ends what was started for it.
	Close func()
}

// Served is the Survivor behind a client that asks for no quorum.
func Served(client *etcd.Client, members etcd.Members) *Survivor {
	return &Survivor{Members: members, Snapshot: client.Snapshot, Range: client.Range, Close: func() {}}
}

// Stopped is the Survivor in a data folder that no member uses. It lacks what is only in the log.
func Stopped(dir string) (*Survivor, error) {
	members, err := etcd.MembersStopped(dir)
	return &Survivor{
		Members: members,
		Snapshot: func(_ context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error) {
			return etcd.SnapshotStopped(dir, begin)
		},
		Range: func(_ context.Context, prefixes []string) (etcd.Values, error) {
			return etcd.RangeStopped(dir, prefixes)
		},
		Close: func() {},
	}, err
}

const (
	// SalvagePod is there only while a survivor's data is read.
	SalvagePod = "etcd-salvage"
	salvageURL = "https://127.0.0.1:2479"
	// salvagePatience allows for a kubelet whose every call to the API runs into its timeout.
	salvagePatience = 5 * time.Minute
)

// OpenSurvivor gives nil where etcd is external, has its quorum, or is simply down on this node. It leaves the member as it is.
func OpenSurvivor(ctx context.Context, spec *config.Spec, note func(string)) (*Survivor, error) {
	pod := node.Manifest(plan.Disk(), spec.Layout, layout.Etcd)
	if pod == nil {
		return nil, nil
	}
	local := etcd.LocalOf(pod)
	endSalvage(ctx, spec, local) // that of a run which was killed
	client, err := etcd.ForNode(ctx, os.ReadFile, spec, nil)
	if err != nil {
		return nil, err
	}
	health, err := client.Health(ctx)
	own, _ := health.Members().WithPeerURL(local.PeerURLs...)
	switch {
	case err == nil && health.HasQuorum():
		return nil, nil
	case err == nil && !own.Learner && client.Serves(ctx, own):
		return Served(client.Alone(local.ClientURLs), health.Members()), nil
	case len(local.PeerURLs) == 0 || etcd.Presents(ctx, local.PeerURLs[0]) == nil:
		return nil, nil
	}
	// A member that has restarted since the loss talks to its peers, and serves no client until it has a quorum.
	note("this member serves no client, so a second etcd reads a copy of its data")
	end := func() { endSalvage(context.WithoutCancel(ctx), spec, local) }
	s, err := salvage(ctx, spec, pod, client.Alone([]string{salvageURL}))
	if err != nil {
		end()
		return nil, cmp.Or[error](ctx.Err(), finding.Errorf("EtcdData", "this member's data cannot be read").Quoting(err.Error()).
			Next("it needs as much free room as %s takes, and a kubelet that runs; the data itself is untouched", local.DataDir))
	}
	s.Close = end
	return s, nil
}

func salvageDir(local etcd.Local) string { return filepath.Join(local.DataDir, "salvage") }

// salvage reads a copy of the member's data. client dials the second etcd.
func salvage(ctx context.Context, spec *config.Spec, pod *corev1.Pod, client *etcd.Client) (*Survivor, error) {
	local := etcd.LocalOf(pod)
	if err := CopyData(ctx, local, salvageDir(local)); err != nil {
		return nil, err
	}
	copied, err := Stopped(salvageDir(local))
	if err != nil {
		return nil, err
	}
	// A learner cannot be a cluster of one. It has been running idle, so its database has all that it had committed.
	if own, _ := copied.Members.WithPeerURL(local.PeerURLs...); own.Learner {
		return copied, etcd.CheckStopped(salvageDir(local))
	}
	content, err := render.Manifest(salvageOf(pod))
	if err == nil {
		err = atomicfile.Write(spec.Layout.Manifest(SalvagePod), content, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return Served(client, copied.Members), wait.Until(ctx, salvagePatience, func(ctx context.Context) error {
		_, err := client.Members(ctx) // with a leader it has replayed its log
		return err
	})
}

// salvageOf is the member's own etcd as a cluster of one, which replays all that the log has as committed.
// It has no peer certificate, so no other member could ever take it for the real one.
func salvageOf(member *corev1.Pod) *corev1.Pod {
	own := render.MainContainer(member)
	command := []string{
		own.Command[0], "--force-new-cluster", "--name=" + SalvagePod, "--data-dir=" + render.FlagValue(member, "data-dir") + "/salvage",
		"--listen-client-urls=" + salvageURL, "--advertise-client-urls=" + salvageURL, "--listen-peer-urls=http://127.0.0.1:2480",
	}
	for _, flag := range []string{"cert-file", "key-file", "trusted-ca-file", "client-cert-auth", "quota-backend-bytes"} {
		if value, set := render.Flag(member, flag); set {
			command = append(command, "--"+flag+"="+value)
		}
	}
	return &corev1.Pod{
		TypeMeta: member.TypeMeta,
		// A pod that differs from the last one is started without the kubelet's back-off.
		ObjectMeta: metav1.ObjectMeta{Name: SalvagePod, Namespace: member.Namespace, Annotations: map[string]string{"slipway/started": time.Now().Format(time.RFC3339)}},
		Spec: corev1.PodSpec{
			HostNetwork: true, Priority: member.Spec.Priority, PriorityClassName: member.Spec.PriorityClassName, Volumes: member.Spec.Volumes,
			Containers: []corev1.Container{{Name: SalvagePod, Image: own.Image, ImagePullPolicy: own.ImagePullPolicy, Command: command, VolumeMounts: own.VolumeMounts}},
		},
	}
}

// endSalvage does what it can: whatever stays is harmless, and the next run tries again.
func endSalvage(ctx context.Context, spec *config.Spec, local etcd.Local) {
	if !host.Exists(salvageDir(local)) {
		return
	}
	_ = atomicfile.Remove(spec.Layout.Manifest(SalvagePod))
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
		containers, err := runtime.Containers(ctx, spec.PodName(SalvagePod))
		for _, container := range containers {
			err = errors.Join(err, runtime.StopContainer(ctx, container.ID, time.Second))
		}
		return err
	})
	_ = os.RemoveAll(salvageDir(local))
}
