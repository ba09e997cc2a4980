//go:build e2e && linux

package differential

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/render"
)

var tokenID, tokenSecret = regexp.MustCompile(`^[a-z0-9]{6}$`), regexp.MustCompile(`^[a-z0-9]{16}$`)

// readObjects comes after readMachine. given is the scenario's input: a token that is not in it was generated.
func (r *reader) readObjects(objects map[string]unstructured.Unstructured, given string) {
	const tokenPrefix = "bootstrap-token-"
	names := map[string]string{}
	for _, object := range objects {
		if id, ok := strings.CutPrefix(object.GetName(), tokenPrefix); ok && !strings.Contains(given, id) {
			_, usable := object.Object["data"].(map[string]any)["usage-bootstrap-authentication"]
			names[object.GetName()] = fmt.Sprintf("generated-token(authenticates=%t)", usable)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		object := objects[key]
		name, generated := names[object.GetName()]
		if generated {
			key = filepath.Join(filepath.Dir(key), name)
		}
		for _, owner := range object.GetOwnerReferences() {
			owning := objects["secrets/kube-system/"+owner.Name]
			owner.Name, owner.UID = names[owner.Name], "is its owner's: "+types.UID(fmt.Sprint(owning.GetUID() == owner.UID))
			r.add(key+": owner", owner)
		}
		r.add(key+": labels", object.GetLabels())
		annotations := object.GetAnnotations()
		if hash, ok := annotations[render.AnnotationConfigHash]; ok {
			data, _, _ := unstructured.NestedStringMap(object.Object, "data")
			annotations[render.AnnotationConfigHash] = fmt.Sprint("matches the data: ", hash == render.ConfigHash(data))
		}
		r.add(key+": annotations", annotations)
		if strings.HasPrefix(key, "secrets/") {
			r.openSecret(object, generated)
		}
		if data, ok := object.Object["data"].(map[string]any); ok && object.GetName() == render.ClusterInfoName {
			// kubeadm leaves the signatures to the controller manager, and none runs here.
			maps.DeleteFunc(data, func(field string, _ any) bool { return strings.HasPrefix(field, "jws-kubeconfig-") })
		}
		if taints, ok, _ := unstructured.NestedSlice(object.Object, "spec", "taints"); ok {
			r.facts[key+": taints"] = sorted(taints)
			unstructured.RemoveNestedField(object.Object, "spec", "taints")
		}
		r.facts[key+": exists"] += "yes"
		delete(object.Object, "status")
		r.add(key+":", without(object.Object, "metadata"))
	}
}

func without(object map[string]any, field string) map[string]any {
	object = maps.Clone(object)
	delete(object, field)
	return object
}

func (r *reader) openSecret(secret unstructured.Unstructured, generated bool) {
	data, _ := secret.Object["data"].(map[string]any)
	for field, encoded := range data {
		value := r.decode(encoded)
		switch {
		case secret.GetName() == render.UploadedCertsName && len(value) > 0:
			value = r.decrypt(value)
		case field == "expiration":
			expires, err := time.Parse(time.RFC3339, string(value))
			must(r.t, err)
			value = []byte(r.when(expires))
		case generated && (field == "token-id" && tokenID.Match(value) || field == "token-secret" && tokenSecret.Match(value)):
			value = []byte("well-formed")
		}
		data[field] = string(value)
	}
}

// decrypt is written out here, so that a mistake in slipway's own cipher cannot hide.
func (r *reader) decrypt(sealed []byte) []byte {
	key, err := hex.DecodeString(certificateKey)
	must(r.t, err)
	block, err := aes.NewCipher(key)
	must(r.t, err)
	gcm, err := cipher.NewGCM(block)
	must(r.t, err)
	opened, err := gcm.Open(nil, sealed[:gcm.NonceSize()], sealed[gcm.NonceSize():], nil)
	must(r.t, err)
	return opened
}
