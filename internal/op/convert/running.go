package convert

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kubeletsetup"
	"slipway/internal/node"
)

const kubeletFinding = string(condition.OtherKubelet)

// Kubelet is the settings that a kubelet has, wherever they are kept.
type Kubelet struct {
	// Config is the text of its config file.
	Config []byte
	// Flags leave out those that say where its files are, and those that slipway derives from the node.
	Flags []config.Arg
}

// ReadKubelet asks the process.
func ReadKubelet(ctx context.Context) (Kubelet, error) {
	flags, err := runningFlags(ctx)
	if err != nil {
		return Kubelet{}, err
	}
	running := Kubelet{Flags: chosenFlags(flags)}
	if file := kubeletsetup.ConfigFile(flags); file != "" {
		running.Config, err = os.ReadFile(file)
	}
	return running, err
}

func runningFlags(ctx context.Context) ([]config.Arg, error) {
	flags, err := kubeletsetup.ProcessFlags(ctx)
	if err != nil {
		return nil, finding.Errorf(kubeletFinding, "the kubelet's settings cannot be read from its process").Quoting(err.Error()).
			Next("start the kubelet, and run the same command again")
	}
	return flags, nil
}

func chosenFlags(flags []config.Arg) []config.Arg {
	return slices.DeleteFunc(slices.Clone(flags), func(flag config.Arg) bool {
		return node.DerivedKubeletFlag(flag.Name) || slices.Contains([]string{"config", "kubeconfig", "bootstrap-kubeconfig", "hostname-override"}, flag.Name)
	})
}

// SocketField names the runtime. slipway takes it from the node, and writes it as a flag for some versions.
const SocketField = "containerRuntimeEndpoint"

// settings maps each field's path, and each flag, to its value.
func (k Kubelet) settings() map[string]string {
	settings := config.ParseDocument(k.Config).Meaning()
	delete(settings, SocketField)
	for _, flag := range k.Flags {
		settings["--"+flag.Name] = strings.TrimSpace(settings["--"+flag.Name] + " " + flag.Value)
	}
	return settings
}

// differences words each setting that next changes.
func (k Kubelet) differences(next Kubelet) []string {
	before, after := k.settings(), next.settings()
	all := maps.Clone(before)
	maps.Copy(all, after)
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch {
		case before[name] == after[name]:
		case strings.HasPrefix(name, "staticPodURLHeader") || name == "--manifest-url-header": // it holds a login
			lines = append(lines, "change "+name)
		default:
			lines = append(lines, fmt.Sprintf("change %s from %s to %s", name, cmp.Or(before[name], "unset"), cmp.Or(after[name], "unset")))
		}
	}
	return lines
}
