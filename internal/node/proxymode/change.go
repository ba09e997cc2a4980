package proxymode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// All nodes share one ConfigMap, so an edit of it would reach each kube-proxy whenever that next starts.
// A change therefore leaves it alone until every node is proved. Meanwhile the DaemonSet replaces no pod by itself,
// and its template names a copy with the new mode. A pod keeps its ConfigMap, so one that restarts keeps its mode.

const (
	annotationChange = "slipway/mode-change"
	changeVersion    = 1
)

// Change is the note on kube-proxy's DaemonSet, from the first step of a change to its last.
type Change struct {
	Version int `json:"version"`
	// To is the mode that new pods get.
	To Mode `json:"to"`
	// Proved says that every node has it, so that it may be stored.
	Proved bool `json:"proved,omitempty"`
	// Copies are the ConfigMaps to delete at the end, and Strategy is the DaemonSet's own, to put back.
	Copies   []string                       `json:"copies,omitempty"`
	Strategy appsv1.DaemonSetUpdateStrategy `json:"strategy"`
}

// SetPath is where kube-proxy's DaemonSet is.
func SetPath() kube.Path { return kube.DaemonSets.System().Named(render.KubeProxyName) }

func settingsPath(name string) kube.Path { return kube.ConfigMaps.System().Named(name) }

// Underway reports an unfinished change. The DaemonSet may be nil.
func Underway(set *appsv1.DaemonSet) bool {
	return set != nil && set.Annotations[annotationChange] != ""
}

// Unfinished is an error for a change that is under way.
func Unfinished(set *appsv1.DaemonSet) finding.List {
	if !Underway(set) {
		return nil
	}
	return condition.Report(condition.ChangingProxyMode())
}

// CheckNoChange refuses an upgrade, whose DaemonSet would give every node the stored mode at once.
func CheckNoChange(ctx context.Context, v plan.View) finding.List {
	set, err := kube.Read[appsv1.DaemonSet](ctx, v, SetPath())
	if err != nil {
		return finding.From(err)
	}
	return Unfinished(set)
}

// ChangeOf is zero if none is under way.
func ChangeOf(set *appsv1.DaemonSet) (change Change, err error) {
	if !Underway(set) {
		return change, nil
	}
	if err := json.Unmarshal([]byte(set.Annotations[annotationChange]), &change); err != nil || change.Version != changeVersion {
		return Change{}, finding.Errorf(Finding, "this slipway cannot read the annotation %s of kube-proxy's DaemonSet", annotationChange).
			Next("finish the change of mode with the slipway that began it")
	}
	return change, nil
}

// editChange edits the DaemonSet together with its note, which it makes if there is none.
func editChange(ctx context.Context, api *kube.Client, edit func(*appsv1.DaemonSet, *Change)) error {
	var unreadable error
	err := kube.Update(ctx, api, SetPath(), func(set *appsv1.DaemonSet) {
		var change Change
		if change, unreadable = ChangeOf(set); unreadable != nil {
			return
		}
		if !Underway(set) {
			change = Change{Version: changeVersion, Strategy: set.Spec.UpdateStrategy}
		}
		set.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
		edit(set, &change)
		text, _ := json.Marshal(change) // it holds only plain values
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, annotationChange, string(text))
	})
	return errors.Join(err, unreadable)
}

// settingsVolume is nil in a pod that gets its config in some other way than kubeadm's.
func settingsVolume(pod corev1.PodSpec) *corev1.ConfigMapVolumeSource {
	at := slices.IndexFunc(pod.Volumes, func(volume corev1.Volume) bool { return volume.Name == render.KubeProxyName })
	if at < 0 {
		return nil
	}
	return pod.Volumes[at].ConfigMap
}

// SettingsOf names the ConfigMap from which a kube-proxy starts, or is "".
func SettingsOf(pod corev1.PodSpec) string {
	if volume := settingsVolume(pod); volume != nil {
		return volume.Name
	}
	return ""
}

// CopyFor is kube-proxy's ConfigMap with a new config. Its name follows its content, so a pod's volume tells what that pod runs.
func CopyFor(ctx context.Context, api *kube.Client, spec *config.Spec) (*corev1.ConfigMap, error) {
	stored, err := kube.Find[corev1.ConfigMap](ctx, api, settingsPath(render.KubeProxyName))
	if err != nil {
		return nil, err
	}
	text, err := config.Marshal(spec.KubeProxy)
	if err != nil {
		return nil, err
	}
	data := map[string]string{}
	if stored != nil {
		maps.Copy(data, stored.Data)
	}
	data[render.KubeProxyConfigKey] = string(text)
	name := fmt.Sprintf("%s-%s-%.8s", render.KubeProxyName, Of(spec), strings.TrimPrefix(render.ConfigHash(data), "sha256:"))
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem},
		Data:       data,
	}, nil
}

// UseCopy has new pods start from a copy. It replaces none.
func UseCopy(ctx context.Context, api *kube.Client, mode Mode, settings *corev1.ConfigMap) error {
	// The note comes first, so that no kill leaves a copy of which nothing knows.
	err := editChange(ctx, api, func(_ *appsv1.DaemonSet, change *Change) {
		if !slices.Contains(change.Copies, settings.Name) {
			change.Copies = append(change.Copies, settings.Name)
		}
	})
	if err != nil {
		return err
	}
	err = kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		_, err := kube.Create(ctx, api, kube.ConfigMaps.System(), settings)
		return err
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return use(ctx, api, mode, settings.Name)
}

// UseStored has new pods start from the stored config again, which has this mode. It replaces none.
func UseStored(ctx context.Context, api *kube.Client, mode Mode) error {
	return use(ctx, api, mode, render.KubeProxyName)
}

func use(ctx context.Context, api *kube.Client, mode Mode, settings string) error {
	return editChange(ctx, api, func(set *appsv1.DaemonSet, change *Change) {
		if volume := settingsVolume(set.Spec.Template.Spec); volume != nil && volume.Name != settings {
			volume.Name, change.Proved = settings, false
		}
		change.To = mode
	})
}

// MarkProved lets a control plane store the new mode.
func MarkProved(ctx context.Context, api *kube.Client) error {
	return editChange(ctx, api, func(_ *appsv1.DaemonSet, change *Change) { change.Proved = true })
}

// Finish deletes the copies, and gives the DaemonSet its own strategy back. No pod may still need a copy.
func Finish(ctx context.Context, api *kube.Client) error {
	set, err := kube.Find[appsv1.DaemonSet](ctx, api, SetPath())
	if err != nil || !Underway(set) {
		return err
	}
	change, err := ChangeOf(set)
	if err != nil {
		return err
	}
	if slices.Contains(change.Copies, SettingsOf(set.Spec.Template.Spec)) {
		return finding.Errorf(Finding, "the cluster has not stored kube-proxy's new mode").Next("run the same command again")
	}
	for _, name := range change.Copies {
		if err := api.Discard(ctx, settingsPath(name)); err != nil {
			return err
		}
	}
	return kube.Update(ctx, api, SetPath(), func(set *appsv1.DaemonSet) {
		set.Spec.UpdateStrategy = change.Strategy
		delete(set.Annotations, annotationChange)
	})
}
