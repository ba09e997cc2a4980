package join

import (
	"context"

	"slipway/internal/condition"
	"slipway/internal/discovery"
	"slipway/internal/node"
	"slipway/internal/node/objects"
	"slipway/internal/node/sharedkeys"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// These steps come before the first change. They are below the cluster's checks, so that all that follows those follows them.
// Skipping preflight does not skip them.
const (
	stepConditions = "preflight/cluster/conditions"
	stepKeys       = "preflight/cluster/keys"

	stepDownloadCerts = phasePrepare + "/download-certs"
	stepSharedCerts   = phasePrepare + "/certs/shared"
)

// takesKeys reports a run that gives the node the cluster's keys, or credentials from them.
func (j *run) takesKeys() bool {
	return j.Phase == "" || j.Runs(stepDownloadCerts) || j.Runs(stepSharedCerts)
}

// planConditions refuses a join that the cluster's condition forbids.
func (j *run) planConditions(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	// A worker whose kubelet got in during an earlier run is a node already. A rotation takes it along once its join is finished.
	if !j.controlPlane() && bootstrapped(v, cluster.spec) {
		return nil, nil
	}
	annotations, err := discovery.Annotations(ctx, cluster.bootstrap, cluster.client.Server(), j.discoveryOptions(v))
	if err != nil {
		return nil, err
	}
	present := condition.Announced(annotations)
	if change := cluster.spec.Settings.PodRangeChange; change != nil {
		present = append(present, change.Condition())
	}
	return nil, v.Judge(condition.Check(condition.Join, present...))
}

// planKeys downloads the shared files, and compares them and those on the host with the running cluster's. It writes none.
func (j *run) planKeys(ctx context.Context, v plan.View, cluster foundCluster) (_ []plan.Change, err error) {
	if j.Runs(stepDownloadCerts) {
		j.downloaded, err = objects.DownloadCerts(ctx, v, cluster.spec, cluster.client)
		if err != nil {
			return nil, err
		}
	}
	server, _, err := pki.Current(cluster.bootstrap)
	if err != nil {
		return nil, err
	}
	clusterCA, err := pki.ParseCerts(server.CertificateAuthorityData)
	if err != nil {
		return nil, err
	}
	keys := sharedkeys.Joining{Spec: cluster.spec, Downloaded: j.downloaded, Server: cluster.client.Server(), ClusterCA: clusterCA}
	if !keys.Complete(v) { // the step that needs the files names them
		return nil, nil
	}
	return nil, keys.Check(ctx, v)
}

// planDownloadCerts writes the files that planKeys has checked.
func (j *run) planDownloadCerts(context.Context, plan.View) (changes []plan.Change, err error) {
	for _, file := range j.downloaded {
		changes = append(changes, file)
	}
	return changes, nil
}

// guardSelected says whether one of this file's steps is part of the run.
func (j *run) guardSelected(step string) bool {
	if step == stepKeys {
		return j.controlPlane() && j.takesKeys()
	}
	return j.takesKeys() || j.Runs(node.Preflight) || j.Runs(node.KubeletStart)
}
