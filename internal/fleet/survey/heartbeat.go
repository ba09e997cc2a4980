package survey

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/kube"
	"slipway/internal/wait"
)

// heartbeatTimeout is a kubelet's usual lease, in which one that runs is heard four times.
const heartbeatTimeout = 40 * time.Second

// ListenForAbsent finds the absent hosts whose Nodes only seem Ready. A Node says so for a minute after its host has died,
// and after a restore it says what it said in the backup.
func ListenForAbsent(ctx context.Context, s *Snapshot) {
	if !s.Answers() {
		return
	}
	suspects := s.Hosts.Where(func(h *Host) bool { return h.Absent() && s.signOfLife(h) == nodeIsReady })
	silent := make([]bool, len(suspects))
	var group sync.WaitGroup
	for i, h := range suspects {
		group.Go(func() { silent[i] = staysSilent(ctx, s.Cluster.API, s.NodeOf(h).Name) })
	}
	group.Wait()
	for i, h := range suspects {
		if silent[i] {
			s.Cluster.silent = append(s.Cluster.silent, h)
		}
	}
}

var errNotRenewed = errors.New("the lease is not renewed")

// staysSilent watches a node's lease. One that cannot be read is not known to be silent.
func staysSilent(ctx context.Context, api *kube.Client, node string) bool {
	var first string
	err := wait.Every(time.Second).Until(ctx, heartbeatTimeout, func(ctx context.Context) error {
		lease, err := kube.Get[metav1.PartialObjectMetadata](ctx, api, kube.Leases.In(corev1.NamespaceNodeLease).Named(node))
		switch {
		case err != nil:
			return err
		case first == "":
			first = lease.ResourceVersion
		case lease.ResourceVersion != first:
			return nil
		}
		return errNotRenewed
	})
	return errors.Is(err, errNotRenewed)
}
