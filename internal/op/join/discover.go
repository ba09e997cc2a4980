package join

import (
	"context"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/discovery"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/plan"
)

// foundCluster is what discovery gives.
type foundCluster struct {
	bootstrap *clientcmdapi.Config
	client    *kube.Client
	spec      *config.Spec
	// runsKubeProxy is false for a cluster that has no config for one.
	runsKubeProxy bool
}

// cluster finds the cluster and reads its configuration, once.
func (j *run) cluster(ctx context.Context, v plan.View) (foundCluster, error) {
	j.discovering.Lock()
	defer j.discovering.Unlock()
	if j.found == nil {
		found, err := j.discover(ctx, v)
		if err != nil {
			return foundCluster{}, err
		}
		j.found = &found
	}
	return *j.found, nil
}

func (j *run) discoveryOptions(v plan.View) discovery.Options {
	return discovery.Options{Program: j.Program, Timeout: j.join.Timeouts.Discovery.Duration, Warn: v.Warn}
}

func (j *run) discover(ctx context.Context, v plan.View) (found foundCluster, err error) {
	found.bootstrap, err = discovery.Find(ctx, j.join.Discovery, j.discoveryOptions(v))
	if err != nil {
		return found, err
	}
	if found.client, err = kube.FromKubeconfig(found.bootstrap); err != nil {
		return found, err
	}
	found.client = atGivenServer(ctx, found.client, j.join.Discovery)
	stored, err := node.StoredPatiently(ctx, found.client, j.join.Timeouts.KubernetesAPICall.Duration)
	if err != nil {
		return found, err
	}
	found.runsKubeProxy = stored.KubeProxy != ""
	var findings finding.List
	if found.spec, findings = j.file.JoinSpec(j.facts, stored); findings.Err() != nil {
		return found, findings.Err()
	}
	return found, inheritKubeletArgs(ctx, v, found.spec, found.client, j.Options)
}

func (j *run) withCluster(planner func(context.Context, plan.View, foundCluster) ([]plan.Change, error)) plan.Planner {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		cluster, err := j.cluster(ctx, v)
		if err != nil {
			return nil, err
		}
		return planner(ctx, v, cluster)
	}
}

// onControlPlane is a step that a worker does not have.
func (j *run) onControlPlane(planner node.Planner) plan.Planner {
	if !j.controlPlane() {
		return nil
	}
	return j.withCluster(func(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
		return planner(ctx, v, cluster.spec)
	})
}
