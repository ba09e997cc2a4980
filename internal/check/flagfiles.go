package check

import (
	"errors"
	"fmt"
	"io/fs"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/render"
	"slipway/internal/serverfile"
	"slipway/internal/userfile"
)

const flagFileCheck = "ComponentFile"

// FlagFiles checks the files that the operator's flags name: that the host has them, and that the API server
// would accept those whose format is known. read gives the files as they will be, and coming tells those that the run makes.
func FlagFiles(spec *config.Spec, read func(string) ([]byte, error), coming func(string) bool) (found finding.List) {
	for _, component := range spec.Components() {
		inspected, err := inspect(spec, component)
		if err != nil { // Config reports it
			continue
		}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: inspected.volumes}}
		server := serverfile.Server{Release: spec.Release, Flags: inspected.args(), Read: func(inside string) ([]byte, error) {
			file := render.HostPath(pod, inspected.container, inside)
			if _, mounted := inspected.mountOf(inside); !mounted {
				return nil, fmt.Errorf("no volume mounts %s; add one to apiServer.extraVolumes", inside)
			}
			if file == "" || coming(file) {
				return nil, serverfile.ErrUnknown
			}
			return read(file)
		}}
		for _, flag := range inspected.usersFlags() {
			if useOf(flag.Name) != needed {
				continue
			}
			for _, inside := range pathsIn(flag.Arg) {
				file := render.HostPath(pod, inspected.container, inside)
				if file == "" || coming(file) {
					continue
				}
				switch content, err := read(file); {
				case errors.Is(err, fs.ErrNotExist):
					found = append(found, finding.Errorf(flagFileCheck, "%s's --%s needs %s, which this host lacks", component, flag.Name, file).
						At(flag.place).Next("put it there; in a fleet, list it under files"))
				case userfile.Refused(err) && flag.Name != "service-account-signing-endpoint": // that one is a socket
					found = append(found, finding.Errorf(flagFileCheck, "%s's --%s names a file that it cannot use", component, flag.Name).
						Quoting(err.Error()).At(flag.place).Next("check that this is the right file"))
				case err == nil && component == layout.APIServer:
					passedOver, err := server.Judge(flag.Name, inside, content)
					found = append(found, serverVerdict(flag.Name, file, passedOver, err)...)
				}
			}
		}
	}
	return found
}

func serverVerdict(flag, file string, passedOver []string, refusal error) finding.List {
	switch {
	case refusal != nil:
		return finding.List{finding.Errorf(flagFileCheck, "%s would not accept %s (--%s)", layout.APIServer, file, flag).
			Quoting(refusal.Error()).At(file).Next("correct the file")}
	case passedOver != nil:
		return finding.List{finding.Warnf(flagFileCheck, "%s would pass over a part of %s (--%s)", layout.APIServer, file, flag).
			Quoting(passedOver...).At(file).Next("correct or remove that part")}
	}
	return nil
}
