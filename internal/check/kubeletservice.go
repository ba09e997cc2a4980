package check

import (
	"path"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/kubeletsetup"
	"slipway/internal/release"
	"slipway/internal/render"
)

func (m *machine) kubeletUnit() kubeletsetup.Service {
	return kubeletsetup.ReadService(kubeletsetup.Disk{Read: m.readFile, List: m.readDir})
}

// bareKubeletUnit reports the unit of the kubelet's own package, when no drop-in gives it any arguments.
func (m *machine) bareKubeletUnit() bool {
	service := m.kubeletUnit()
	return strings.HasSuffix(service.Command, "/bin/kubelet") && path.Base(service.CommandFile) == "kubelet.service"
}

// serviceFlags are the flags that the kubelet's service adds to those of the config, each with its file.
func (m *machine) serviceFlags() (flags []setting) {
	for _, flag := range m.kubeletUnit().Flags {
		if flag.Variable != render.KubeletArgsVariable {
			flags = append(flags, setting{flag.Arg, flag.File})
		}
	}
	return flags
}

// refusedServiceFlags reports the service's flags on which a release's kubelet would exit.
func (m *machine) refusedServiceFlags(r release.Release) finding.List {
	flags := m.serviceFlags()
	return append(options{release: r, component: release.Kubelet}.flags(flags), kubeletLabels(flags)...)
}
