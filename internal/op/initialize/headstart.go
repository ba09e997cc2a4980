package initialize

import (
	"context"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/ready"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// controllerAccounts are those that the controller manager of every supported release makes for itself.
const controllerAccounts = `attachdetach-controller bootstrap-signer certificate-controller clusterrole-aggregation-controller cronjob-controller
	daemon-set-controller deployment-controller disruption-controller endpoint-controller endpointslice-controller endpointslicemirroring-controller
	ephemeral-volume-controller expand-controller generic-garbage-collector horizontal-pod-autoscaler job-controller legacy-service-account-token-cleaner
	namespace-controller node-controller persistent-volume-binder pod-garbage-collector pv-protection-controller pvc-protection-controller
	replicaset-controller replication-controller resourcequota-controller root-ca-cert-publisher service-account-controller statefulset-controller
	token-cleaner ttl-after-finished-controller ttl-controller validatingadmissionpolicy-status-controller`

// headStartSteps do early what the controllers would do late. They only save time, so they pass over every failure.
func (i *run) headStartSteps() []plan.Step {
	if i.eager == nil {
		return nil
	}
	step := func(name string, do func(context.Context, *kube.Client), after ...string) plan.Step {
		return plan.Step{Name: name, After: after, Plan: plan.Always(plan.Action{Do: func(ctx context.Context) error {
			if api, err := i.superAdmin(); err == nil {
				do(ctx, api)
			}
			return nil
		}})}
	}
	return []plan.Step{
		step("head-start/accounts", i.makeControllerAccounts, "upload-config/kubeadm"),
		step("addon/kube-proxy/first-pod", i.startKubeProxy, "addon/kube-proxy", "mark-control-plane", ready.Phase(layout.APIServer)),
	}
}

// makeControllerAccounts spares the controller manager two requests for each. It is held to 20 a second, and starts no controller until it has them all.
func (i *run) makeControllerAccounts(ctx context.Context, api *kube.Client) {
	for _, flag := range []string{"controllers", "use-service-account-credentials"} {
		if _, own := config.ArgValue(i.spec.Cluster.ControllerManager.ExtraArgs, flag); own {
			return
		}
	}
	var group errgroup.Group
	group.SetLimit(8)
	for name := range strings.FieldsSeq(controllerAccounts) {
		group.Go(func() error {
			_, err := kube.Create(ctx, api, kube.ServiceAccounts.System(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}})
			return err
		})
	}
	_ = group.Wait()
}

// startKubeProxy makes this node's pod for its DaemonSet, which takes it over. A pod that dials the API's Service before
// kube-proxy has written its rules stays unanswered until its dial times out, and CoreDNS would otherwise start at the same moment.
func (i *run) startKubeProxy(ctx context.Context, api *kube.Client) {
	const rootCA = "kube-root-ca.crt"
	set, err := kube.Get[appsv1.DaemonSet](ctx, api, kube.DaemonSets.System().Named(render.KubeProxyName))
	ca, unread := os.ReadFile(i.spec.Cluster.CertificatesDir + "/ca.crt")
	if _, own := config.ArgValue(i.spec.Cluster.ControllerManager.ExtraArgs, "root-ca-file"); err != nil || unread != nil || own || set.Status.ObservedGeneration > 0 {
		return
	}
	_, _ = kube.Create(ctx, api, kube.ConfigMaps.System(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: rootCA}, Data: map[string]string{"ca.crt": string(ca)}})
	pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.GenerateName, pod.Spec.NodeName = set.Name+"-", i.spec.Node.Name
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	// By this label the controller knows the pod to be up to date.
	pod.Labels["pod-template-generation"] = set.Annotations[appsv1.DeprecatedTemplateGeneration]
	_, _ = kube.Create(ctx, api, kube.Pods.System(), pod)
}
