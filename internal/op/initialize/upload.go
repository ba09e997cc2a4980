package initialize

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node/objects"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func (i *run) planUploadCerts(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !i.UploadCerts {
		if i.Phase != "" {
			v.Notef("nothing is uploaded without --upload-certs")
		}
		return nil, nil
	}
	key, err := i.certificateKey(v)
	if err != nil {
		return nil, err
	}
	spec := i.spec
	if i.Phase != "" {
		spec, err = asJoinersSeeIt(ctx, v, i.spec)
		if err != nil {
			return nil, err
		}
	}
	return objects.PlanUploadCerts(ctx, v, spec, key)
}

// asJoinersSeeIt gives a copy of the Spec the stored settings that decide which files a joining control plane expects.
// A single phase runs with no config file, or with one that the cluster has moved on from.
func asJoinersSeeIt(ctx context.Context, v plan.View, given *config.Spec) (*config.Spec, error) {
	stored, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(render.KubeadmConfigName))
	if err != nil || stored == nil {
		return given, err
	}
	file, findings := config.Load(render.KubeadmConfigName, []byte(stored.Data[render.KubeadmConfigKey]))
	err = findings.Ignoring([]string{config.UnknownKey}).Err()
	if err != nil || file.Cluster == nil {
		return given, err
	}
	spec := *given
	spec.Cluster.APIServer.ExtraArgs = file.Cluster.APIServer.ExtraArgs
	spec.Cluster.Etcd.External = file.Cluster.Etcd.External
	if file.Cluster.CertificatesDir != "" {
		spec.Cluster.CertificatesDir = file.Cluster.CertificatesDir
	}
	if spec.ExternalEtcd() {
		spec.Settings.EtcdHosts, err = storedEtcdHosts(ctx, v)
	}
	return &spec, err
}

// storedEtcdHosts is nil for someone else's etcd. With slipway's own, a control plane needs the key of its CA too.
func storedEtcdHosts(ctx context.Context, v plan.View) (*config.EtcdHosts, error) {
	stored, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(render.SlipwayConfigName))
	if err != nil || stored == nil || stored.Data[render.SlipwayConfigKey] == "" {
		return nil, err
	}
	file, findings := config.Load(render.SlipwayConfigName, []byte(stored.Data[render.SlipwayConfigKey]))
	if err := findings.Ignoring([]string{config.UnknownKey}).Err(); err != nil || file.Settings == nil {
		return nil, err
	}
	return file.Settings.EtcdHosts, nil
}

func (i *run) certificateKey(v plan.View) (string, error) {
	if i.spec.CertificateKey != "" {
		return i.spec.CertificateKey, nil
	}
	return v.Remember("certificate-key", func() (string, error) { return pki.NewCertificateKey(), nil })
}
