package join

import (
	"context"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/objects"
	"slipway/internal/node/ready"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/wait"
)

const stepAPIServing = "wait-control-plane/serving"

// waitLocalAPI ends when this node's API server takes requests, which is over a second before it is healthy.
// It never fails for that server: the wait for its health runs beside it, ends first and knows the cause.
func (j *run) waitLocalAPI(ctx context.Context, v plan.View) error {
	if !j.controlPlane() || j.Phase != "" || j.waits().Skipped(layout.APIServer) {
		return nil
	}
	cluster, err := j.cluster(ctx, v)
	if err != nil {
		return err
	}
	client, err := j.api()
	if err != nil {
		return err
	}
	client = client.At(cluster.spec.LocalAPIURL())
	_ = wait.Until(ctx, 2*cluster.spec.Timeouts.ControlPlaneComponentHealthCheck.Duration, func(ctx context.Context) error {
		_, err := client.Raw(ctx, objects.ClusterInfoPath())
		return err
	})
	return ctx.Err()
}

// planBootstrapRetry restarts a kubelet that has been asking this node's API server for its certificate
// since before that was up. By now it waits many seconds between tries.
func planBootstrapRetry(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if !spec.Gate(release.ControlPlaneKubeletLocalMode) || v.Exists(kubelet.RotatingCert(spec)) {
		return nil, nil
	}
	service, err := host.Kubelet()
	if err != nil {
		return nil, nil // kubelet-start has said so
	}
	status, err := service.Status(ctx)
	if err != nil {
		return nil, err
	}
	// A kubelet that started after the manifest was written has not waited long.
	if up, err := os.Stat(spec.Layout.Manifest(layout.APIServer)); err != nil || !status.Active || status.Since.After(up.ModTime()) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "restart the kubelet, now that its API server is up", Do: service.Restart}}, nil
}

// waitCertificate waits until the kubelet has traded the token for a certificate.
func (j *run) waitCertificate(ctx context.Context, v plan.View) error {
	cluster, err := j.cluster(ctx, v)
	if err != nil {
		return err
	}
	spec, watcher := cluster.spec, j.waits().Watcher(v, cluster.spec)
	kubeletConf := spec.Layout.Kubeconfig(layout.KubeletConf)
	return watcher.Guard(ctx, func(ctx context.Context) error {
		// The kubelet writes kubelet.conf first, and the certificate that it names later.
		err := wait.Until(ctx, spec.Timeouts.TLSBootstrap.Duration, func(context.Context) error {
			_, err := kube.FromFile(kubeletConf)
			return err
		})
		if err == nil || ctx.Err() != nil {
			return err
		}
		return finding.Errorf("TLSBootstrap", "the kubelet got no certificate from the cluster").Quoting(kubelet.Complaints(ctx, watcher.Since)...).
			Next("see on a control plane whether `kubectl get csr` shows its request approved and issued, then run the same command again")
	})
}

func registersItself(spec *config.Spec) bool {
	inConfig, set := spec.Kubelet.Bool("registerNode")
	flag, _ := config.ArgValue(spec.Node.KubeletExtraArgs, "register-node")
	return (inConfig || !set) && flag != "false"
}

// A kubelet doubles its pause after each refused try to register. From this age on, a restart is quicker than its next try.
const registrationBackedOff = 3 * time.Second

// planRegistrationRetry restarts a worker's kubelet whose certificate came late, as it does straight after init.
func (j *run) planRegistrationRetry(ctx context.Context, _ plan.View, cluster foundCluster) ([]plan.Change, error) {
	if j.controlPlane() || cluster.spec.Layout.Windows() || !registersItself(cluster.spec) {
		return nil, nil
	}
	// The restart only saves time, so the wait that follows reports any failure.
	service, noService := host.Kubelet()
	client, noClient := j.api()
	if noService != nil || noClient != nil {
		return nil, nil
	}
	if status, err := service.Status(ctx); err != nil || !status.Active || time.Since(status.Since) < registrationBackedOff {
		return nil, nil
	}
	if _, err := client.Raw(ctx, kube.Nodes.Named(cluster.spec.Node.Name)); !apierrors.IsNotFound(err) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "restart the kubelet, so that it registers at once", Do: service.Restart}}, nil
}

func (j *run) waitRegistered(ctx context.Context, v plan.View) error {
	cluster, err := j.cluster(ctx, v)
	if err != nil || !registersItself(cluster.spec) {
		return err
	}
	return ready.Registered(ctx, j.waits().Watcher(v, cluster.spec), j.api)
}

func (j *run) planAfterBootstrap(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	changes, err := objects.PlanSocketAnnotation(ctx, v, cluster.spec)
	bootstrap := cluster.spec.Layout.Kubeconfig(layout.BootstrapKubeletConf)
	return append(changes, kubelet.PlanFlushCredentials(cluster.spec), plan.File{Path: bootstrap, Remove: true, Secret: true}), err
}

func (j *run) waitControlPlaneRegistered(ctx context.Context, v plan.View) error {
	if !j.controlPlane() {
		return nil
	}
	cluster, err := j.cluster(ctx, v)
	if err != nil {
		return err
	}
	return ready.Registered(ctx, j.waits().Watcher(v, cluster.spec), j.api)
}
