package convert

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"slipway/internal/finding"
	"slipway/internal/install"
	"slipway/internal/node/foreign"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// keptDropIn has what Kubespray's unit set beyond the usual one, such as cgroups to make or addresses to refuse.
const keptDropIn = foreign.KubeletUnit + ".d/20-from-kubespray.conf"

const extraArgsVariable = "KUBELET_EXTRA_ARGS"

func planUnit(_ context.Context, v plan.View) ([]plan.Change, error) {
	if err := checkExtraArgs(v); err != nil {
		return nil, err
	}
	program, dropIn, err := splitUnit(v.Original(foreign.KubeletUnit), v.Original(foreign.KubesprayFlags))
	if err != nil {
		return nil, err
	}
	var changes []plan.Change
	if dropIn != nil { // a proxy's password may be among its variables
		changes = append(changes, plan.File{Path: keptDropIn, Content: dropIn, Mode: 0o600, Secret: true, Owes: []string{kubelet.Owed}})
	}
	usual := plan.File{Path: foreign.KubeletUnit, Content: install.KubeletUnit(program), Mode: 0o644, Secret: true, Owes: []string{kubelet.Owed}}
	return append(changes, usual), nil
}

// checkExtraArgs refuses flags that lie unread now, and that the usual unit would put in force.
func checkExtraArgs(v plan.View) error {
	for _, file := range []string{"/etc/default/kubelet", "/etc/sysconfig/kubelet"} {
		content, _ := v.ReadFile(file) // most hosts have neither
		for _, variable := range render.ParseEnvironment(content) {
			if variable.Name == extraArgsVariable && strings.TrimSpace(variable.Value) != "" {
				return finding.Errorf(kubeletFinding, "%s has flags that Kubespray's kubelet does not read, and that the usual one would", file).At(file).
					Next("remove %s there; to have those flags, add them to the host's kubeletExtraArgs", extraArgsVariable)
			}
		}
	}
	return nil
}

// splitUnit gives the program that Kubespray's unit starts, and a drop-in with all that the usual unit would lose. That is nil if there is nothing.
func splitUnit(text, environment []byte) (program string, dropIn []byte, err error) {
	options, err := unit.DeserializeOptions(bytes.NewReader(text))
	start := slices.IndexFunc(options, func(o *unit.UnitOption) bool { return o.Name == "ExecStart" && strings.HasPrefix(o.Value, "/") })
	if err != nil || start < 0 {
		return "", nil, finding.Errorf(kubeletFinding, "%s does not start the kubelet as Kubespray's unit does", foreign.KubeletUnit).At(foreign.KubeletUnit).
			Next("run Kubespray on this host once more, which writes the unit anew")
	}
	command := strings.Fields(options[start].Value)
	kept := slices.DeleteFunc(options, isInUsualUnit)
	for _, variable := range render.ParseEnvironment(environment) {
		if !slices.Contains(command, "$"+variable.Name) && !isUsualPath(variable) {
			assignment := strings.ReplaceAll(variable.Name+"="+variable.Value, "%", "%%")
			kept = append(kept, unit.NewUnitOption("Service", "Environment", strconv.Quote(assignment)))
		}
	}
	if len(kept) > 0 {
		dropIn, err = io.ReadAll(unit.Serialize(kept))
	}
	return command[0], dropIn, err
}

func isInUsualUnit(option *unit.UnitOption) bool {
	switch option.Name {
	case "Description", "Documentation", "ExecStart", "Restart", "RestartSec", "WantedBy":
		return true
	case "After", "Wants":
		return option.Value == "containerd.service"
	case "EnvironmentFile":
		return strings.TrimPrefix(option.Value, "-") == foreign.KubesprayFlags
	}
	return false
}

// isUsualPath reports a PATH with no folder that systemd's own lacks.
func isUsualPath(variable render.Assignment) bool {
	usual := []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	return variable.Name == "PATH" && !slices.ContainsFunc(strings.Split(variable.Value, ":"), func(dir string) bool { return !slices.Contains(usual, dir) })
}
