package staticpod

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// holdLabel is a label that no Node has. The kubelet does not start a pod that selects it, with or without an API.
// So a held component stays stopped through a reboot, and its manifest stays where everything looks for it.
const holdLabel = "slipway/held-until-etcd-is-recovered"

// Held reports whether a manifest keeps its pod from running. pod may be nil.
func Held(pod *corev1.Pod) bool {
	return pod != nil && pod.Spec.NodeSelector[holdLabel] != ""
}

// WithoutHold is a copy of a pod that the kubelet runs.
func WithoutHold(pod *corev1.Pod) *corev1.Pod {
	free := pod.DeepCopy()
	delete(free.Spec.NodeSelector, holdLabel)
	return free
}

// PlanHold keeps a component from starting. It does not stop one that runs, and owes the kubelet a restart.
func PlanHold(v plan.View, l layout.Layout, component string) ([]plan.Change, error) {
	content, pod, err := readManifest(v, l, component)
	if err != nil || Held(pod) {
		return nil, err
	}
	if pod.Spec.NodeSelector == nil {
		pod.Spec.NodeSelector = map[string]string{}
	}
	pod.Spec.NodeSelector[holdLabel] = "true"
	file, err := File(l, pod)
	if err != nil {
		return nil, err
	}
	file.Path, file.Owes = l.Manifest(component), []string{kubelet.Owed}
	remember := plan.Action{Do: func(context.Context) error {
		_, err := v.Remember(beforeHold(file.Content), func() (string, error) { return string(content), nil })
		return err
	}}
	return []plan.Change{remember, file}, nil
}

// beforeHold names the journal's copy of the manifest from which a held one was made.
func beforeHold(held []byte) string { return "before-hold:" + node.Hash(held) }

// Unheld is a component's manifest without its hold. Unless someone has edited the held file,
// those are the bytes that it had before, so that it keeps its comments and its recorded hash.
func Unheld(v plan.View, l layout.Layout, component string) ([]byte, error) {
	content, pod, err := readManifest(v, l, component)
	if err != nil || !Held(pod) {
		return content, err
	}
	if before, known := v.Recall(beforeHold(content)); known {
		return []byte(before), nil
	}
	return render.Manifest(WithoutHold(pod))
}

// PlanRelease lets a held component start.
func PlanRelease(v plan.View, l layout.Layout, component string) ([]plan.Change, error) {
	if !Held(node.Manifest(v, l, component)) {
		return nil, nil
	}
	content, err := Unheld(v, l, component)
	if err != nil {
		return nil, err
	}
	return []plan.Change{plan.File{Path: l.Manifest(component), Content: content, Mode: 0o600}}, nil
}

func readManifest(v plan.View, l layout.Layout, component string) ([]byte, *corev1.Pod, error) {
	var pod *corev1.Pod
	content, err := v.ReadFile(l.Manifest(component))
	if err == nil {
		pod, err = render.ParseManifest(content)
	}
	if err != nil {
		return nil, nil, finding.Errorf("ManifestRejected", "the manifest of %s cannot be read", component).Quoting(err.Error()).
			Next("correct %s, then run the same command again", l.Manifest(component))
	}
	return content, pod, nil
}

// errHeld protects the cluster from a second etcd: without its data, a founder's member would start a new, empty cluster.
func errHeld(spec *config.Spec, component string) error {
	return finding.Errorf(string(condition.Recovery), "%s stays stopped until this node has joined the recovered etcd", component).
		Next("finish the recovery with `%s etcd recover -f FILE`; or run `%[1]s reset` here, and join again", spec.Program)
}

// ForgetEtcdData is for an unfinished operation's journal, once the member's data has been replaced on purpose.
// The operation would otherwise take the new data for a loss, and roll back.
func ForgetEtcdData(journalPath string) error { return plan.ForgetValue(journalPath, etcdDataBefore) }
