package node

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/render"
)

// Stored reads the cluster's configuration. Only kubeadm-config and kubelet-config must be there:
// a node may not read kube-proxy's, and a cluster that kubeadm built has none of slipway's.
func Stored(ctx context.Context, client *kube.Client) (config.Stored, error) {
	var stored config.Stored
	for _, part := range []struct {
		name, key string
		into      *string
		optional  bool
	}{
		{render.KubeadmConfigName, render.KubeadmConfigKey, &stored.Cluster, false},
		{render.KubeletConfigName, render.KubeletConfigKey, &stored.Kubelet, false},
		{render.KubeProxyName, render.KubeProxyConfigKey, &stored.KubeProxy, true},
		{render.SlipwayConfigName, render.SlipwayConfigKey, &stored.Settings, true},
	} {
		var err error
		if *part.into, err = StoredValue(ctx, client, part.name, part.key, part.optional); err != nil {
			return stored, err
		}
	}
	return stored, nil
}

// StoredValue reads one key of a ConfigMap in kube-system.
func StoredValue(ctx context.Context, client *kube.Client, name, key string, optional bool) (string, error) {
	configMap, err := kube.Get[corev1.ConfigMap](ctx, client, kube.ConfigMaps.System().Named(name))
	switch {
	case err == nil:
		return configMap.Data[key], nil
	case optional && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err)):
		return "", nil
	}
	return "", storedError{name: name, server: client.Server(), err: err}
}

// storedError keeps the API's error in its chain, for kube.Retry.
type storedError struct {
	name, server string
	err          error
}

func (e storedError) Unwrap() error { return e.err }

func (e storedError) Error() string {
	why := e.err.Error()
	if apierrors.IsForbidden(e.err) {
		why = "it refuses these credentials, as an API server does until it has finished starting (" + why + ")"
	}
	return "cannot read the ConfigMap kube-system/" + e.name + " from " + e.server + ": " + why
}

// StoredPatiently is Stored through a restart of the API server.
func StoredPatiently(ctx context.Context, client *kube.Client, timeout time.Duration) (stored config.Stored, err error) {
	err = kube.Retry(ctx, timeout, func(ctx context.Context) error {
		stored, err = Stored(ctx, client)
		return err
	})
	return stored, err
}

// StoredCluster reads the cluster's ClusterConfiguration, and does not wait long for it. An etcd host has it in its record.
// With an external etcd it also reads the Settings, which say whether that etcd is slipway's.
func StoredCluster(ctx context.Context, kubeconfig string) (*config.File, error) {
	record, err := ReadEtcdHost(host.Layout())
	if err != nil {
		return nil, err
	}
	if record != nil {
		return loadStored(render.KubeadmConfigName, record.Stored.Cluster)
	}
	client, err := kube.FromFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	text, err := StoredValue(ctx, client, render.KubeadmConfigName, render.KubeadmConfigKey, false)
	if err != nil {
		return nil, err
	}
	file, err := loadStored(render.KubeadmConfigName, text)
	if err != nil || file.Cluster == nil || file.Cluster.Etcd.External == nil {
		return file, err
	}
	text, err = StoredValue(ctx, client, render.SlipwayConfigName, render.SlipwayConfigKey, true)
	if err != nil || text == "" {
		return file, err
	}
	own, err := loadStored(render.SlipwayConfigName, text)
	if err != nil {
		return nil, err
	}
	file.Settings = own.Settings
	return file, nil
}

func loadStored(name, text string) (*config.File, error) {
	file, findings := config.Load(name, []byte(text))
	return file, findings.Ignoring([]string{config.UnknownKey}).Err()
}

const (
	// StoredConfigCheck names the findings about the stored config.
	StoredConfigCheck = "StoredConfig"
	// ReadPatience is how long one way to the stored config is tried before the next.
	ReadPatience = 5 * time.Second
)
