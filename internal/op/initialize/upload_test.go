package initialize

import (
	"encoding/json"
	"os"
	"testing"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func TestThePhaseUploadsWhatTheStoredConfigMakesAJoinExpect(t *testing.T) {
	n := nodetest.WithPKI(t)
	file := config.EncryptionFile(n.Spec.Cluster.CertificatesDir)
	n.Must(os.WriteFile(file, []byte("a key"), 0o600))
	encrypting := *n.Spec
	encrypting.Cluster.APIServer.ExtraArgs = []config.Arg{{Name: config.EncryptionFlag, Value: file}}
	stored, err := json.Marshal(render.KubeadmConfig(&encrypting)[0])
	n.Must(err)
	store := nodetest.Secrets{string(kube.ConfigMaps.System().Named(render.KubeadmConfigName)): stored}
	n.Runner.Store = store

	i := &run{Options: Options{Options: node.Options{Phase: "upload-certs"}, UploadCerts: true}, spec: n.Spec}
	n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return i.planUploadCerts(t.Context(), v) }))
	if len(store.Secret(kube.Secrets.System().Named(render.UploadedCertsName)).Data["encryption.yaml"]) == 0 {
		t.Error("the upload lacks encryption.yaml")
	}
}
