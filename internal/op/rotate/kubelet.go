package rotate

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/node/kubelet"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/rotation"
	"slipway/internal/wait"
)

// volumePatience covers the kubelet's round over its pods, which comes at once after a restart and then about every minute.
const volumePatience = 3 * time.Minute

// kubeletSteps always restart the kubelet, which leaves its pods running. It then reads the CAs again, and gives each pod a new token.
func (r *run) kubeletSteps() []plan.Step {
	return []plan.Step{
		{Name: phase + "/kubelet/files", Plan: r.planKubeletFiles},
		{
			Name: phase + "/kubelet/service",
			Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return kubelet.PlanRestart(ctx, v, r.spec, true)
			},
			Wait: func(ctx context.Context, v plan.View) error { return r.node.Watcher(v, r.spec).Kubelet(ctx) },
		},
		{Name: phase + "/kubelet/proof", Wait: r.proveKubelet},
	}
}

func (r *run) kubeletConfig(v plan.View) config.Document {
	content, _ := v.ReadFile(r.spec.KubeletConfigFile()) // without it the kubelet does not start, which the wait reports
	return config.ParseDocument(content)
}

// trusted is a bundle of CAs as this stage leaves it. A worker that joined after the drop never gets the old CA.
func (r *run) trusted(pair rotation.Pair, now []byte) []byte {
	if !r.spec.ControlPlane && r.ClusterStage >= rotation.Drop && !pair.Old.In(now) {
		return pair.Bundle(rotation.Drop, now)
	}
	return pair.Bundle(r.Stage, now)
}

func (r *run) planKubeletFiles(_ context.Context, v plan.View) (changes []plan.Change, err error) {
	pair, rotates := r.Rotation.Pairs[rotation.CA]
	if !rotates {
		return nil, nil
	}
	for _, file := range slices.Compact([]string{path.Join(r.dir, "ca.crt"), r.kubeletConfig(v).String("authentication", "x509", "clientCAFile")}) {
		if now, err := v.ReadFile(file); err == nil && (pair.Old.In(now) || pair.New.In(now)) {
			changes = append(changes, creds.CertFile(file, r.trusted(pair, now), kubelet.Owed))
		}
	}
	own, err := r.planLeaf(v, pki.KubeletCredential(r.spec.Layout), pair, func(pki.Authority, *x509.Certificate) (cert, key []byte, err error) {
		if r.Kubelet.Public == nil {
			err = errors.New("the kubelet has a certificate from the old CA again; take the rotation back, and repeat it")
		}
		return r.Kubelet.Public, r.Kubelet.Private, err
	})
	// Without its serving certificate the kubelet asks for another.
	if serving := kubelet.ServingCert(r.spec); r.Stage == rotation.KubeletsSwitch && v.Exists(serving) && r.signedByNew(serving) != nil {
		own = append(own, plan.File{Path: serving, Remove: true, Secret: true, Owes: []string{kubelet.Owed}})
	}
	return append(changes, own...), err
}

func (r *run) signedByNew(file string) error {
	next, err := r.Rotation.Pairs[rotation.CA].New.Authority()
	if chain, _ := pki.ReadFile(os.ReadFile).Certs(file); err == nil && !next.Signed(chain) {
		return fmt.Errorf("%s has no certificate from the new CA; see `kubectl get csr`", file)
	}
	return err
}

func (r *run) proveKubelet(ctx context.Context, v plan.View) error {
	if r.provedLater() {
		v.Notef("the kubelet joined during the rotation, and is checked once it has its new credentials")
		return nil
	}
	asks, _ := r.kubeletConfig(v).Bool("serverTLSBootstrap")
	err := wait.Until(ctx, volumePatience, func(ctx context.Context) error {
		api, err := kube.FromFile(r.spec.Layout.Kubeconfig(layout.KubeletConf))
		if err == nil {
			err = api.Admits(ctx)
		}
		if err == nil && asks && r.Stage >= rotation.KubeletsSwitch && r.Rotation.Has(rotation.CA) {
			err = r.signedByNew(kubelet.ServingCert(r.spec))
		}
		return cmp.Or(err, r.provePods())
	})
	if err != nil {
		return unproven(ctx, "the kubelet or its pods do not have the new keys", err)
	}
	v.Notef("the kubelet is accepted, and its pods' volumes are up to date")
	return nil
}

// provePods reads what each pod finds in its service account's volume.
func (r *run) provePods() error {
	volumes := func(name string) []string {
		files, _ := filepath.Glob(r.spec.Layout.KubeletDir() + "/pods/*/volumes/kubernetes.io~projected/*/" + name) // the pattern is well formed
		return files
	}
	if pair, rotates := r.Rotation.Pairs[rotation.CA]; rotates {
		for _, file := range volumes("ca.crt") {
			if bundle, _ := os.ReadFile(file); pair.Old.In(bundle) && (!pair.New.In(bundle) || r.Stage >= rotation.Drop) && strings.Contains(file, "/kube-api-access-") {
				return fmt.Errorf("%s does not have this stage's CAs", file)
			}
		}
	}
	if pair, rotates := r.Rotation.Pairs[rotation.ServiceAccount]; rotates && r.Stage >= rotation.Switch {
		for _, file := range volumes("token") {
			if token, _ := os.ReadFile(file); pair.Old.Signed(token) {
				return fmt.Errorf("%s is from the old key", file)
			}
		}
	}
	return nil
}
