package placement

import (
	"encoding/json"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"slipway/internal/shell"
)

// remedy ends with the command, so that it can be copied.
func (w Workload) remedy(mended *corev1.PodSpec) string {
	patch := " --type=merge -p " + shell.Quote(w.patch(mended))
	target := strings.ToLower(w.Kind.Kind)
	if !builtIn(w.Kind) {
		target = strings.ToLower(w.Kind.String())
	}
	command := "kubectl patch " + shell.Quote(target, w.Name)
	if w.Namespace != "" {
		command += " -n " + shell.Quote(w.Namespace)
	}
	command += patch
	switch {
	case w.Owner != nil:
		return "make this change through its owner, " + w.Owner.Kind + " " + w.Owner.Name + ", which would undo a direct one: " + command
	case !w.changesInPlace(mended):
		return "a " + w.Kind.Kind + " cannot be changed so once it exists; create it from a patched manifest of its own: kubectl patch --local -o yaml -f MANIFEST" + patch
	case w.Source != "":
		return "make this change in the file, or run it after installing: " + command
	}
	return command
}

// changesInPlace knows that a Job's template is fixed, and that a Pod can only gain tolerations.
func (w Workload) changesInPlace(mended *corev1.PodSpec) bool {
	rest := *mended
	rest.Tolerations = w.Spec.Tolerations
	return !builtIn(w.Kind) || w.Kind.Kind != "Job" && (w.Kind.Kind != "Pod" || equality.Semantic.DeepEqual(rest, w.Spec))
}

// patch is a JSON merge patch of the whole object.
func (w Workload) patch(mended *corev1.PodSpec) string {
	// A PodSpec always encodes, and two encoded objects always compare.
	before, _ := json.Marshal(w.Spec)
	after, _ := json.Marshal(mended)
	patch, _ := jsonpatch.CreateMergePatch(before, after)
	text := string(patch)
	for _, key := range slices.Backward(w.specPath) {
		text = `{"` + key + `":` + text + `}`
	}
	return text
}
