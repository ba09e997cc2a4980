package capture

import (
	"context"
	"os"
	"slices"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/kubeletsetup"
	"slipway/internal/node/kubelet/inplace"
	"slipway/internal/readers"
)

// describeKubelet is for one that reads another tool's files.
func describeKubelet(ctx context.Context, spec *config.Spec) *backup.Kubelet {
	setup := kubeletsetup.Read(ctx, spec.Layout)
	return &backup.Kubelet{KubeletFiles: spec.Facts.Kubelet, EnvironmentFiles: setup.Service.EnvironmentFiles, Flags: setup.Flags}
}

// kubeletFiles are those that the kubelet reads, and the record of what slipway has changed in them.
func kubeletFiles(spec *config.Spec, kubelet *backup.Kubelet) []string {
	// The token with which the node joined is of no use to a restore.
	flags := slices.DeleteFunc(slices.Clone(kubelet.Flags), func(flag config.Arg) bool { return flag.Name == "bootstrap-kubeconfig" })
	dropIns, _ := kubeletsetup.DropIns(kubeletsetup.Through(os.ReadFile), flags) // a folder that cannot be read stops the kubelet too
	named := readers.Collect(os.ReadFile, func(open readers.Open) {
		open.File(kubelet.ConfigFile)
		open.Flags(flags)
	})
	return slices.Concat(named, dropIns, kubelet.EnvironmentFiles, []string{inplace.RecordPath(spec.Layout)})
}
