package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	apiversion "k8s.io/apimachinery/pkg/version"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/release"
)

// version is set when linking: -ldflags "-X slipway/internal/cli.version=v1.0.0".
var version = "devel"

// versionFacts holds only the facts that decide which kubeadm release to stand in for.
func (a *app) versionFacts(ctx context.Context) config.Facts {
	facts := config.Facts{Program: a.name, Offline: true, Layout: host.Layout(), KubeadmVersion: os.Getenv(config.KubeadmVersionEnv)}
	facts.KubeletVersion, _ = host.KubeletVersion(ctx) // with no kubelet, the reference release is used
	return facts
}

type versionReport struct {
	// ClientVersion is the kubeadm release, under the key that kubeadm's callers read.
	ClientVersion  apiversion.Info `json:"clientVersion"`
	SlipwayVersion string          `json:"slipwayVersion,omitempty"`
}

func (a *app) versionCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the kubeadm release that it stands in for",
		Long: "The kubeadm release is " + config.KubeadmVersionEnv + " if that is set, else the installed kubelet's version, else " +
			release.Reference + ".",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			standIn, err := a.versionFacts(cmd.Context()).StandIn()
			if err != nil {
				return err
			}
			return a.printVersion(format, kubeadmInfo(standIn))
		},
	}
	cmd.Flags().StringVarP(&format, "output", "o", "", "How to print it: short, json or yaml")
	return cmd
}

func (a *app) printVersion(format string, info apiversion.Info) error {
	report := versionReport{ClientVersion: info}
	if !a.asKubeadm() {
		report.SlipwayVersion = version
	}
	var data []byte
	var err error
	switch {
	case format == "" && a.asKubeadm():
		a.ui.Printf("kubeadm version: %#v\n", &info)
		return nil
	case format == "":
		a.ui.Printf("slipway %s (%s, %s), standing in for kubeadm %s\n", version, info.GoVersion, info.Platform, info.GitVersion)
		return nil
	case format == "short":
		data = []byte(cmp.Or(report.SlipwayVersion, info.GitVersion))
	case format == "json":
		data, err = json.MarshalIndent(report, "", "  ")
	case format == "yaml":
		data, err = yaml.Marshal(report)
	default:
		return finding.Errorf("", "there is no output format %q", format).Next("use short, json or yaml")
	}
	if err == nil {
		a.ui.Printf("%s\n", data)
	}
	return err
}

// kubeadmInfo has the release's numbers and this binary's own build details.
func kubeadmInfo(standIn release.Release) apiversion.Info {
	info := apiversion.Info{
		GitVersion: standIn.Kubeadm(), GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	info.Major, info.Minor, _ = strings.Cut(standIn.KubeadmMinor(), ".")
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return info
	}
	for _, setting := range build.Settings {
		switch setting.Key {
		case "vcs.revision":
			info.GitCommit = setting.Value
		case "vcs.time":
			info.BuildDate = setting.Value
		case "vcs.modified":
			info.GitTreeState = map[string]string{"true": "dirty", "false": "clean"}[setting.Value]
		}
	}
	return info
}
