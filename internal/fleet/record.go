package fleet

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

// record is a ConfigMap in kube-system with what a later run, from any machine, must know.
type record[T any] string

const recordVersion = "1"

func (r record[T]) path() kube.Path { return kube.ConfigMaps.System().Named(string(r)) }

// read gives the zero value while there is no record.
func (r record[T]) read(ctx context.Context, api *kube.Client) (value T, err error) {
	stored, err := find[corev1.ConfigMap](ctx, api, r.path())
	if err != nil || stored == nil {
		return value, err
	}
	if stored.Data["version"] != recordVersion || json.Unmarshal([]byte(stored.Data["record"]), &value) != nil {
		return value, finding.Errorf("", "the ConfigMap %s in kube-system is damaged, or from a newer slipway", string(r)).Next("use the slipway that wrote it, or delete it")
	}
	return value, nil
}

func (r record[T]) write(ctx context.Context, api *kube.Client, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	object, err := json.Marshal(corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: string(r)},
		Data:       map[string]string{"version": recordVersion, "record": string(text)},
	})
	if err != nil {
		return err
	}
	return kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
		_, err := api.ServerSideApply(ctx, r.path(), object, false)
		return err
	})
}
