package rotate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

const signerFlag = "cluster-signing-cert-file"

// planFiles changes the files of a control plane or an etcd host. Each change owes a restart to its readers: few of them reload a CA.
func (r *run) planFiles(ctx context.Context, v plan.View) (changes []plan.Change, err error) {
	for _, subject := range r.subjects() {
		var own []plan.Change
		switch pair := r.Rotation.Pairs[subject]; subject {
		case rotation.Encryption:
			own, err = r.planEncryption(ctx, v, pair)
		case rotation.ServiceAccount:
			key, public := pki.ServiceAccountPaths(r.dir)
			own, err = r.planPair(v, pair, public, key, []string{layout.APIServer}, layout.APIServer, layout.ControllerManager)
		default:
			own, err = r.planAuthority(v, subject, pair)
		}
		if err != nil {
			return nil, err
		}
		changes = append(changes, own...)
	}
	return changes, nil
}

// planPair refuses a node whose key is neither the old one nor the new: something else has replaced it meanwhile.
func (r *run) planPair(v plan.View, pair rotation.Pair, public, private string, verifiers []string, signers ...string) ([]plan.Change, error) {
	now, err := v.ReadFile(public)
	if err != nil {
		return nil, err
	}
	if !pair.Old.In(now) && !pair.New.In(now) {
		return nil, finding.Errorf(rotation.Finding, "%s has neither the key that is being replaced nor the new one", public).Next("give it the same file as the other control planes have")
	}
	bundle := creds.CertFile(public, pair.Bundle(r.Stage, now), verifiers...)
	if r.Stage < rotation.Switch {
		return []plan.Change{bundle}, nil
	}
	return []plan.Change{creds.PrivateFile(private, pair.New.Private, signers...), bundle}, nil
}

func (r *run) planAuthority(v plan.View, subject rotation.Subject, pair rotation.Pair) ([]plan.Change, error) {
	ca, _ := pki.CertificateNamed(string(subject))
	changes, err := r.planPair(v, pair, ca.CertPath(r.dir), ca.KeyPath(r.dir), pki.ReadersOfCA(ca.Name))
	if err != nil {
		return nil, err
	}
	if now, _ := v.ReadFile(ca.CertPath(r.dir)); subject == rotation.CA && r.Stage < rotation.Drop {
		signing, err := pki.ParseCerts(pair.Bundle(r.Stage, now))
		if err != nil {
			return nil, err
		}
		changes = slices.Insert(changes, 0, plan.Change(creds.CertFile(render.SignerFile(r.spec), pki.EncodeCerts(signing[0]), layout.ControllerManager)))
	}
	inventory := creds.InventoryOf(r.spec)
	for _, leaf := range inventory.Renewables() {
		if leaf.Signer != ca.Name || !v.Exists(leaf.Path) {
			continue
		}
		own, err := r.planLeaf(v, leaf, pair, inventory.Renewed)
		if err != nil {
			return nil, err
		}
		changes = append(changes, own...)
	}
	return changes, nil
}

type issuer = func(ca pki.Authority, old *x509.Certificate) (cert, key []byte, err error)

// planLeaf has a certificate signed by the new CA from the switch on, and gives a kubeconfig the stage's CAs.
func (r *run) planLeaf(v plan.View, leaf pki.Renewable, pair rotation.Pair, issue issuer) (changes []plan.Change, err error) {
	read := pki.ReadFile(v.ReadFile)
	next, err := pair.New.Authority()
	if err != nil {
		return nil, err
	}
	old, err := read.Leaf(leaf)
	var cert, key []byte
	if err == nil && old != nil && r.Stage >= rotation.Switch && !next.Signed([]*x509.Certificate{old}) {
		cert, key, err = issue(next, old)
	}
	switch {
	case err != nil || !leaf.InKubeconfig() && cert == nil:
		return nil, err
	case !leaf.InKubeconfig():
		return creds.PlanPair(v, r.dir, leaf, next, cert, key)
	}
	kubeconfig, err := read.Kubeconfig(leaf.Path)
	if err != nil {
		return nil, err
	}
	before := kubeconfig.DeepCopy()
	cluster, user, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", leaf.Path, err)
	}
	if len(cluster.CertificateAuthorityData) > 0 { // otherwise it names ca.crt
		cluster.CertificateAuthorityData = r.trusted(pair, cluster.CertificateAuthorityData)
	}
	if cert != nil {
		changes = creds.StoreCredentials(leaf, user, cert, key)
	}
	if reflect.DeepEqual(before, kubeconfig) {
		return changes, nil
	}
	write, err := creds.KubeconfigFile(leaf.Path, kubeconfig, leaf.Reader)
	return append(changes, write...), err
}

// pointSigner gives the controller manager a file with one CA, for as long as ca.crt has two.
func (r *run) pointSigner(pod *corev1.Pod) {
	if pod.Name != layout.ControllerManager || !r.Rotation.Has(rotation.CA) {
		return
	}
	file := render.SignerFile(r.spec)
	if r.Stage >= rotation.Drop {
		file = path.Join(r.dir, "ca.crt")
	}
	for _, container := range pod.Spec.Containers {
		for _, words := range [][]string{container.Command, container.Args} {
			if i := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "--"+signerFlag+"=") }); i >= 0 {
				words[i] = "--" + signerFlag + "=" + file
			}
		}
	}
}

func (r *run) planNoSigner(context.Context, plan.View) ([]plan.Change, error) {
	if r.Stage < rotation.Drop || !r.Rotation.Has(rotation.CA) {
		return nil, nil
	}
	return []plan.Change{plan.File{Path: render.SignerFile(r.spec), Remove: true}}, nil
}

func (r *run) planEncryption(ctx context.Context, v plan.View, pair rotation.Pair) ([]plan.Change, error) {
	file := config.EncryptionFile(r.dir)
	if running := staticpod.EncryptionFileOf(node.Manifest(v, r.spec.Layout, layout.APIServer)); running != file {
		return nil, finding.Errorf(rotation.Finding, "this API server does not read %s", file).Next("run `%s apply` here first", r.spec.Program)
	}
	content, unread := v.ReadFile(file)
	settings, err := encryption.Parse(content)
	if err := cmp.Or(unread, err); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	providers := pair.Providers(r.Stage, settings.Providers())
	next := settings.With(providers...)
	if r.Stage >= rotation.Drop && !bytes.Equal(next, content) {
		found, err := surveySecrets(ctx, r.spec.Layout, providers...)
		if err != nil {
			return nil, err
		}
		if len(found.stale) > 0 {
			return nil, finding.Errorf(rotation.Finding, "%d Secret(s) still need the old key, so it stays", len(found.stale)).Next("run the same command again")
		}
	}
	return []plan.Change{creds.PrivateFile(file, next, layout.APIServer)}, nil
}

func (r *run) planRestartOthers(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return staticpod.PlanRestartOthers(ctx, v, r.spec, creds.InventoryOf(r.spec).Files())
}
