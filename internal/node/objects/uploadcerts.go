package objects

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node/creds"
	"slipway/internal/node/tokens"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

const uploadedCertsTTL = 2 * time.Hour

// PlanUploadCerts stores the shared files, encrypted, in a Secret. The Secret goes when its owner,
// a token that can do nothing, expires.
func PlanUploadCerts(ctx context.Context, v plan.View, spec *config.Spec, key string) ([]plan.Change, error) {
	cipher, err := pki.NewCipher(key)
	if err != nil {
		return nil, err
	}
	if err := CheckSharedCerts(v, spec); err != nil {
		return nil, err
	}
	progress, err := rotation.Read(v.ReadFile, spec.Cluster.CertificatesDir)
	if err != nil {
		return nil, err
	}
	if err := v.Judge(condition.Check(condition.Join, progress.Conditions()...)); err != nil {
		return nil, err
	}
	existing, err := kube.Read[corev1.Secret](ctx, v, kube.Secrets.System().Named(render.UploadedCertsName))
	if err != nil {
		return nil, err
	}
	if existing == nil {
		existing = &corev1.Secret{}
	}
	data, err := sealSharedFiles(v, spec, cipher, existing.Data)
	if err != nil {
		return nil, err
	}

	ownerID := expiryTokenID(key, cipher, existing)
	owner, err := kube.Read[corev1.Secret](ctx, v, tokens.Path(ownerID))
	if err != nil {
		return nil, err
	}
	changes, err := planExpiryToken(ctx, v, ownerID, owner)
	if err != nil {
		return nil, err
	}
	objects := render.UploadedCertsRBAC()
	var rest []plan.Change
	if owner == nil {
		// The Secret must never exist without an owner, whose UID only the server can give: plan again.
		rest = append(rest, plan.Action{
			Name: "store the encrypted certificates in secrets/" + render.UploadedCertsName + " in kube-system",
			Do:   func(context.Context) error { return plan.ErrStale },
		})
	} else {
		objects = append(objects, &corev1.Secret{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Name: render.UploadedCertsName, Namespace: metav1.NamespaceSystem,
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Secret"))}},
			Data: data,
		})
	}
	applied, err := kube.Apply(ctx, v, objects...)
	return slices.Concat(changes, applied, rest), err
}

// sealSharedFiles keeps each old entry that already holds the file under this key.
func sealSharedFiles(v plan.View, spec *config.Spec, cipher pki.Cipher, old map[string][]byte) (map[string][]byte, error) {
	data := map[string][]byte{}
	for _, file := range pki.SharedFiles(spec) {
		content, err := v.ReadFile(file.Path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		data[file.Entry] = cipher.Seal(content)
		if was, err := cipher.Open(old[file.Entry]); err == nil && len(was) > 0 && bytes.Equal(was, content) {
			data[file.Entry] = old[file.Entry]
		}
	}
	return data, nil
}

// expiryTokenID is the same for the same key, so that a run that is cut short leaves no stray token.
func expiryTokenID(key string, cipher pki.Cipher, uploaded *corev1.Secret) string {
	if ca, err := cipher.Open(uploaded.Data["ca.crt"]); err == nil && len(ca) > 0 && len(uploaded.OwnerReferences) == 1 {
		return strings.TrimPrefix(uploaded.OwnerReferences[0].Name, bootstrapapi.BootstrapTokenSecretPrefix)
	}
	sum := sha256.Sum256([]byte("owner of " + render.UploadedCertsName + " " + key))
	return hex.EncodeToString(sum[:bootstrapapi.BootstrapTokenIDBytes/2])
}

func planExpiryToken(ctx context.Context, v plan.View, id string, existing *corev1.Secret) ([]plan.Change, error) {
	random, err := tokens.New()
	if err != nil {
		return nil, err
	}
	token := config.BootstrapToken{
		Token:       id + random[len(id):],
		Description: "Deletes the " + render.UploadedCertsName + " Secret when it expires",
	}
	if existing != nil {
		if token, err = tokens.From(existing); err != nil {
			return nil, err
		}
		if len(token.Usages) > 0 {
			return nil, finding.Errorf("", "the token %q is in use, and its ID is needed for this certificate key", id).Next("choose another key")
		}
	}
	token.Expires, token.TTL = nil, &metav1.Duration{Duration: uploadedCertsTTL}
	return tokens.Plan(ctx, v, []config.BootstrapToken{token})
}

// DownloadCerts gives the shared files in the Secret that the host does not have yet. Without a certificate key there are none.
func DownloadCerts(ctx context.Context, v plan.View, spec *config.Spec, client *kube.Client) ([]plan.File, error) {
	if spec.CertificateKey == "" {
		return nil, nil
	}
	cipher, err := pki.NewCipher(spec.CertificateKey)
	if err != nil {
		return nil, err
	}
	unusable := func(format string, args ...any) finding.Finding {
		return finding.Errorf("UploadedCerts", format, args...).
			Next("run `%s init phase upload-certs --upload-certs` on a control plane, and join with the key that it prints", spec.Program)
	}
	var secret *corev1.Secret
	err = kube.Retry(ctx, spec.Timeouts.KubernetesAPICall.Duration, func(ctx context.Context) error {
		secret, err = kube.Get[corev1.Secret](ctx, client, kube.Secrets.System().Named(render.UploadedCertsName))
		return err
	})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		if ca, _ := pki.CertificateNamed(pki.ClusterCA); v.Wrote(ca.CertPath(spec.Cluster.CertificatesDir)) && CheckSharedCerts(v, spec) == nil {
			return nil, nil // an earlier run got them before they expired
		}
		return nil, unusable("the cluster offers no uploaded certificates; they last two hours").Quoting(err.Error())
	} else if err != nil {
		return nil, err
	}

	var changes []plan.File
	for _, file := range pki.SharedFiles(spec) {
		sealed, present := secret.Data[file.Entry]
		if !present && v.Exists(file.Path) { // kubeadm uploads no encryption config, so that is copied by hand
			continue
		}
		if !present {
			return nil, unusable("the uploaded certificates lack %s", file.Entry)
		}
		content, err := cipher.Open(sealed)
		if err != nil {
			return nil, unusable("the certificate key does not open the uploaded certificates; each upload replaces the key before it")
		}
		if len(content) == 0 || file.Path == "" {
			continue
		}
		change, err := downloadedFile(v, file, content)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change...)
	}
	return changes, nil
}

func downloadedFile(v plan.View, file pki.SharedFile, content []byte) ([]plan.File, error) {
	if v.Exists(file.Path) {
		local, err := v.ReadFile(file.Path)
		if err != nil || bytes.Equal(bytes.TrimSpace(local), bytes.TrimSpace(content)) {
			return nil, err
		}
		// A certificate may be replaced by a bundle or a renewal with the same key.
		localCerts, _ := pki.ParseCerts(local)
		sharedCerts, _ := pki.ParseCerts(content)
		if !v.Wrote(file.Path) && (file.Private || !pki.Pinned(sharedCerts, pki.Pins(localCerts))) {
			return nil, finding.Errorf("UploadedCerts", "%s exists, and is not the one that the cluster uses", file.Path).
				Next("move it away, with anything else that an earlier cluster left there, and run the same command again")
		}
	}
	if file.Private {
		return []plan.File{creds.PrivateFile(file.Path, content)}, nil
	}
	return []plan.File{creds.CertFile(file.Path, content)}, nil
}

// MissingSharedFiles lists those that a control plane cannot do without.
func MissingSharedFiles(spec *config.Spec, exists func(string) bool) (missing []string) {
	for _, file := range pki.SharedFiles(spec) {
		if !file.Optional && file.Path != "" && !exists(file.Path) {
			missing = append(missing, file.Path)
		}
	}
	return missing
}

// CheckSharedCerts makes sure that a control plane has the files which it must not make for itself.
func CheckSharedCerts(v plan.View, spec *config.Spec) error {
	missing := MissingSharedFiles(spec, v.Exists)
	if len(missing) == 0 {
		return nil
	}
	return finding.Errorf("SharedCerts", "this node lacks files that all control planes share: %s", strings.Join(missing, ", ")).
		Next("copy them and the CAs' keys from a control plane; or run `%s init phase upload-certs --upload-certs` there, "+
			"and join with --certificate-key", spec.Program)
}
