package kubelet

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// The kubelet does not flush all the credentials that it writes. A power cut in the next half minute leaves
// them empty. It never replaces its serving pair, and replaces the others only while it can still bootstrap.

// servingPair is the certificate and key that the kubelet makes for its own port.
func servingPair(spec *config.Spec) []string {
	dir := path.Dir(RotatingCert(spec))
	return []string{dir + "/kubelet.crt", dir + "/kubelet.key"}
}

// PlanFlushCredentials comes before the kubelet loses its means to get others.
func PlanFlushCredentials(spec *config.Spec) plan.Change {
	return plan.Action{Do: func(context.Context) error {
		for _, file := range append(servingPair(spec), RotatingCert(spec), spec.Layout.Kubeconfig(layout.KubeletConf)) {
			if err := atomicfile.Flush(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	}}
}

// emptied reports a file whose name reached the disk, and whose content did not.
func emptied(v plan.View, file string) bool {
	content, err := v.ReadFile(file)
	return err == nil && len(bytes.Trim(content, "\x00")) == 0
}

// PlanForgetServingPair removes what is left of a pair that the kubelet made in our own unfinished run.
func PlanForgetServingPair(v plan.View, spec *config.Spec) []plan.Change {
	pair := servingPair(spec)
	lost := func(file string) bool { return !v.Exists(file) || emptied(v, file) }
	if !v.Wrote(spec.Layout.KubeletFlags()) || !slices.ContainsFunc(pair, lost) {
		return nil
	}
	return planForget(pair...)
}

// planForget removes credentials, for the kubelet to make again when it restarts.
func planForget(files ...string) (changes []plan.Change) {
	for _, file := range files {
		changes = append(changes, plan.File{Path: file, Remove: true, Secret: true, Owes: []string{Owed}})
	}
	return changes
}
