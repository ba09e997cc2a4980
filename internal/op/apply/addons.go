package apply

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/objects"
	"slipway/internal/node/proxymode"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// annotationSettings on kube-proxy's pods is a hash of its ConfigMap. A new value makes the DaemonSet replace them.
	annotationSettings = "slipway/settings"
	kubeProxyServerKey = "kubeconfig.conf"
	addonHealth        = "AddonHealth"
	addonPatience      = 2 * time.Minute
	// kube-proxy has no probe. One that does not like its settings has exited by now.
	addonStaysUp = 3 * time.Second
)

// addonPatch returns what the change makes of an addon's workload. Only what the config changes is carried
// over, so whatever operators have tuned stays.
func addonPatch[T any](c *change, objects func(*config.Spec) ([]runtime.Object, error), live *T) (*T, error) {
	var rendered [2][]byte
	for i, spec := range []*config.Spec{c.stored, c.shared} {
		all, err := objects(spec)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(all, func(object runtime.Object) bool { _, is := any(object).(*T); return is })
		if rendered[i], err = json.Marshal(all[at]); err != nil {
			return nil, err
		}
	}
	difference, err := strategicpatch.CreateTwoWayMergePatch(rendered[0], rendered[1], live)
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(live)
	if err == nil {
		content, err = strategicpatch.StrategicMergePatch(content, difference, live)
	}
	if err != nil {
		return nil, err
	}
	next := new(T)
	return next, json.Unmarshal(content, next)
}

func (a *pass) planKubeProxy(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if a.stored.Cluster.Proxy.Disabled || a.shared.Cluster.Proxy.Disabled {
		return addon.PlanKubeProxy(ctx, v, a.shared)
	}
	settingsPath, setPath := kube.ConfigMaps.System().Named(render.KubeProxyName), kube.DaemonSets.System().Named(render.KubeProxyName)
	var settings *corev1.ConfigMap
	changes, err := kube.Edit(ctx, v, settingsPath, func(live *corev1.ConfigMap) { a.editKubeProxySettings(live); settings = live })
	if err != nil {
		return nil, err
	}
	live, err := kube.Read[appsv1.DaemonSet](ctx, v, setPath)
	if err != nil || live == nil || settings == nil { // its phase was skipped, or something else has taken its place
		return changes, err
	}
	next, err := addonPatch(a.change, render.KubeProxy, live)
	if err != nil {
		return nil, err
	}
	hash := render.ConfigHash(settings.Data)
	if noted := live.Spec.Template.Annotations[annotationSettings]; noted != hash && (noted != "" || len(changes) > 0 || a.startedBefore(ctx, settings)) {
		metav1.SetMetaDataAnnotation(&next.Spec.Template.ObjectMeta, annotationSettings, hash)
	}
	rollout, err := kube.Edit(ctx, v, setPath, func(set *appsv1.DaemonSet) { set.Spec = next.Spec })
	if err == nil && proxymode.Underway(live) {
		return a.duringModeChange(append(changes, rollout...))
	}
	if err != nil || len(rollout) == 0 && !a.resumed {
		return changes, err
	}
	if len(rollout) > 0 {
		a.willRestart(render.KubeProxyName)
	}
	// The DaemonSet goes one node at a time, and may be held up by one that is out of reach.
	return slices.Concat(changes, rollout, []plan.Change{plan.Action{Do: func(ctx context.Context) error { return a.replaceKubeProxy(ctx, next) }}}), nil
}

func (a *pass) editKubeProxySettings(settings *corev1.ConfigMap) {
	if !maps.Equal(a.stored.KubeProxy.Meaning(), a.shared.KubeProxy.Meaning()) {
		text, _ := config.Marshal(a.shared.KubeProxy) // it was decoded from YAML
		settings.Data[render.KubeProxyConfigKey] = strings.TrimSuffix(string(text), "\n")
	}
	kubeconfig, err := clientcmd.Load([]byte(settings.Data[kubeProxyServerKey]))
	if err != nil { // then it is somebody's own
		return
	}
	for _, cluster := range kubeconfig.Clusters {
		if a.outdated(cluster.Server, a.server(a.wanted)) {
			settings.Data[kubeProxyServerKey] = objects.WithServer(settings.Data[kubeProxyServerKey], cluster.Server, a.server(a.wanted))
		}
	}
}

func (a *pass) localKubeProxy(ctx context.Context, client *kube.Client) ([]corev1.Pod, error) {
	return kube.List[corev1.Pod](ctx, client, kube.Pods.System().Labelled("k8s-app="+render.KubeProxyName).Where("spec.nodeName="+a.wanted.Node.Name))
}

// startedBefore reports that this node's kube-proxy has run since before its settings were last written, by whomever.
func (a *pass) startedBefore(ctx context.Context, settings *corev1.ConfigMap) bool {
	var started time.Time
	_ = cri.With(a.wanted.Node.CRISocket, func(runtime *cri.Runtime) error { // with no runtime there is no kube-proxy to restart
		containers, err := runtime.Containers(ctx, "")
		for _, c := range containers {
			if c.Name == render.KubeProxyName && c.Namespace == metav1.NamespaceSystem && c.State == cri.Running {
				started = c.Created
			}
		}
		return err
	})
	return !started.IsZero() && slices.ContainsFunc(settings.ManagedFields, func(write metav1.ManagedFieldsEntry) bool {
		return write.Time != nil && write.Time.After(started) && write.FieldsV1 != nil && strings.Contains(write.FieldsV1.String(), "f:data")
	})
}

func fromTemplate(pod corev1.Pod, set *appsv1.DaemonSet) bool {
	template := set.Spec.Template
	return pod.Annotations[annotationSettings] == template.Annotations[annotationSettings] && pod.Spec.Containers[0].Image == template.Spec.Containers[0].Image
}

func (a *pass) replaceKubeProxy(ctx context.Context, set *appsv1.DaemonSet) error {
	client, err := a.connect()
	if err != nil {
		return err
	}
	return kube.Retry(ctx, a.wanted.APITimeout(), func(ctx context.Context) error {
		pods, err := a.localKubeProxy(ctx, client)
		for _, pod := range pods {
			if a.kubeProxyHere = true; !fromTemplate(pod, set) {
				if err := client.Delete(ctx, kube.Pods.System().Named(pod.Name)); err != nil && !apierrors.IsNotFound(err) {
					return err
				}
			}
		}
		return err
	})
}

// waitKubeProxy waits for this node's new pod. The DaemonSet replaces the others in its own time.
func (a *pass) waitKubeProxy(ctx context.Context, v plan.View) error {
	if !a.kubeProxyHere {
		return nil
	}
	client, err := a.connect()
	if err != nil {
		return err
	}
	set, err := kube.Read[appsv1.DaemonSet](ctx, v, kube.DaemonSets.System().Named(render.KubeProxyName))
	if err != nil || set == nil {
		return err
	}
	var exited cri.Container
	err = cri.With(a.wanted.Node.CRISocket, func(runtime *cri.Runtime) error {
		return wait.Until(ctx, addonPatience, func(ctx context.Context) error {
			pods, err := a.localKubeProxy(ctx, client)
			at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return fromTemplate(pod, set) && pod.DeletionTimestamp == nil })
			if at < 0 {
				return errors.Join(errors.New("the DaemonSet has made no new pod for this node"), err)
			}
			runs, err := runtime.Containers(ctx, pods[at].Name)
			runs = slices.DeleteFunc(runs, func(c cri.Container) bool { return c.Name != set.Spec.Template.Spec.Containers[0].Name })
			switch {
			case len(runs) > 0 && runs[0].State == cri.Running && time.Since(runs[0].Started) > addonStaysUp:
				return nil
			case len(runs) > 0 && runs[0].State == cri.Exited && runs[0].Attempt > 0:
				exited = runs[0]
				return nil
			}
			return errors.Join(errors.New("the pod "+pods[at].Name+" has not stayed up"), err)
		})
	})
	failed := finding.Errorf(addonHealth, "kube-proxy does not run with its new settings").At(a.file.Place(config.KubeProxyKind, "")).
		Next("correct the cause, and run the same command again")
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return failed.Quoting(err.Error())
	case exited.ID != "":
		lines, _ := exited.LogTail(2)
		return failed.Quoting(lines...)
	}
	v.Notef("kube-proxy runs with its new settings here; its DaemonSet goes on to the other nodes")
	return nil
}

func (a *pass) planCoreDNS(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if a.stored.Cluster.DNS.Disabled || a.shared.Cluster.DNS.Disabled {
		return addon.PlanCoreDNS(ctx, v, a.shared)
	}
	path := kube.Deployments.System().Named(render.CoreDNSName)
	live, err := kube.Read[appsv1.Deployment](ctx, v, path)
	if err != nil || live == nil {
		return nil, err
	}
	next, err := addonPatch(a.change, render.CoreDNS, live)
	if err != nil {
		return nil, err
	}
	if node.Hash(live.Spec.Template) != node.Hash(next.Spec.Template) {
		a.willRestart(render.CoreDNSName)
		a.coreDNSServed = live.Status.AvailableReplicas > 0
	}
	return kube.Edit(ctx, v, path, func(deployment *appsv1.Deployment) {
		deployment.Labels, deployment.Annotations, deployment.Spec = next.Labels, next.Annotations, next.Spec
	})
}

// waitCoreDNS waits for one new pod, where the old ones worked: without a pod network none does.
func (a *pass) waitCoreDNS(ctx context.Context, v plan.View) error {
	if !a.coreDNSServed {
		return nil
	}
	err := wait.Until(ctx, addonPatience, func(ctx context.Context) error {
		live, err := kube.Read[appsv1.Deployment](ctx, v, kube.Deployments.System().Named(render.CoreDNSName))
		if err != nil || live == nil {
			return err
		}
		if s := live.Status; s.ObservedGeneration < live.Generation || s.AvailableReplicas <= s.Replicas-s.UpdatedReplicas {
			return errors.New("none of its new pods is ready")
		}
		return nil
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(addonHealth, "CoreDNS does not run with its new settings").Quoting(err.Error()).
		Next("check the image and the patches, and run the same command again")
}
