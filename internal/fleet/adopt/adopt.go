// Package adopt writes the fleet's file for a running cluster.
package adopt

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/files"
	"slipway/internal/render"
)

// Adoption is the file that Run wrote.
type Adoption struct {
	Hosts int
	// Files are the paths on this machine of the files that the fleet lists.
	Files []string
}

// Run describes the cluster of one control plane in a new file at path, with the files that it lists in a folder beside it.
// It changes nothing on any host.
func Run(ctx context.Context, address string, ssh config.SSH, path string, options engine.Options) (Adoption, error) {
	folder := strings.TrimSuffix(path, filepath.Ext(path)) + ".files"
	for _, target := range []string{path, folder} {
		if _, err := os.Lstat(target); err == nil {
			return Adoption{}, finding.Errorf("", "%s exists", target).Next("name another file with -o, or move it away")
		}
	}
	fleet := config.Fleet{
		TypeMeta: metav1.TypeMeta{APIVersion: config.SettingsAPIVersion, Kind: config.FleetKind},
		SSH:      ssh, Hosts: []config.FleetHost{{Address: address, Role: config.ControlPlaneRole}},
	}
	return engine.Look(ctx, &config.File{Name: path, Fleet: &fleet}, options, engine.Visit{}, func(v engine.View) (Adoption, error) {
		description, err := describe(ctx, v)
		if err != nil {
			return Adoption{}, err
		}
		fleet.Hosts = listNodes(v)
		adoption := Adoption{Hosts: len(fleet.Hosts)}
		for _, file := range description.Files {
			listed := config.FleetFile{Source: "./" + filepath.Base(folder) + file.Path, Path: file.Path, Role: config.ControlPlaneRole}
			if file.Mode != 0 {
				listed.Mode = config.Verbatim(fmt.Sprintf("%04o", file.Mode))
			}
			fleet.Files, adoption.Files = append(fleet.Files, listed), append(adoption.Files, v.Fleet.LocalPath(listed.Source))
		}
		text, err := adoptedText(fleet, description, v.Snapshot.Cluster)
		for i := 0; err == nil && i < len(adoption.Files); i++ {
			if err = atomicfile.MkdirAll(filepath.Dir(adoption.Files[i]), 0o700); err == nil {
				err = atomicfile.Write(adoption.Files[i], description.Files[i].Content, 0o600)
			}
		}
		if err == nil {
			err = atomicfile.Write(path, text, 0o600)
		}
		if err != nil {
			_ = os.RemoveAll(folder) // it was not there before, and would be in the next try's way
			return adoption, finding.Errorf("", "cannot write %s", path).Quoting(err.Error()).Next("name a file in a folder that can be written")
		}
		return adoption, nil
	})
}

func describe(ctx context.Context, v engine.View) (description agent.Description, err error) {
	h, c := v.Snapshot.Hosts[0], v.Snapshot.Cluster
	switch {
	case !h.Reachable():
		return description, h.Unreachable
	case h.Facts.Endpoint == nil:
		return description, finding.Errorf(survey.HostFinding, "%s is not a control plane", h.Address).Next("name a host that runs the cluster's API server")
	case c.Lead == nil:
		return description, finding.Errorf("APIUnreachable", "the API server of %s does not answer", h.Address).Quoting(c.Silence...).
			Next("name another control plane, or see `slipway doctor` there; its sshd must allow TCP forwarding")
	case v.Unread != nil:
		return description, v.Unread
	}
	if description, err = engine.Ask(ctx, v.Session, h, agent.Describe{Stored: c.Stored}, v.Progress(h)); err != nil {
		return description, err
	}
	cluster := description.Cluster
	for _, arg := range slices.Concat(cluster.APIServer.ExtraArgs, cluster.ControllerManager.ExtraArgs, cluster.Scheduler.ExtraArgs, cmp.Or(cluster.Etcd.Local, new(config.LocalEtcd)).ExtraArgs) {
		if strings.Contains(arg.Value, h.Facts.Address) {
			v.Warn(finding.Warnf(survey.HostFinding, "--%s holds this host's own address, and the file gives it to every control plane", arg.Name).
				Next("before you apply, remove it or make it one that suits them all, such as 0.0.0.0"))
		}
	}
	return description, nil
}

// listNodes puts the control planes first. The host that was dialled keeps the address by which it was.
func listNodes(v engine.View) (hosts []config.FleetHost) {
	nodes := v.Snapshot.Cluster.Nodes
	workers := slices.DeleteFunc(slices.Clone(nodes), render.IsControlPlane)
	others := slices.DeleteFunc(slices.Clone(nodes), func(node corev1.Node) bool { return !render.IsControlPlane(node) })
	for _, node := range append(others, workers...) {
		listed := config.FleetHost{Address: cmp.Or(append(survey.Addresses(&node), node.Name)...), Name: node.Name, Role: config.WorkerRole}
		if dialled := v.Snapshot.Hosts[0]; node.Name == dialled.Facts.Name {
			listed.Address, listed.Role = dialled.Address, config.ControlPlaneRole
		} else if render.IsControlPlane(node) {
			listed.Role = config.ControlPlaneRole
		}
		if node.Labels[corev1.LabelOSStable] == "windows" {
			v.Warn(finding.Warnf("FleetUnlisted", "the node %s runs Windows, which a fleet cannot reach, so it is left out", node.Name))
			continue
		}
		hosts = append(hosts, listed)
	}
	return hosts
}

func adoptedText(fleet config.Fleet, description agent.Description, c *survey.Cluster) ([]byte, error) {
	stored := c.Stored
	if settings := c.Spec.Settings; settings.Reached != nil || settings.SignsKubelets() { // the file is to have only what the operator chose
		_, kubelet := c.Spec.OwnDocuments()
		settings.Reached = nil
		ofKubelet, _ := config.Marshal(kubelet) // both were read from YAML
		ofSettings, _ := config.Marshal(settings)
		stored.Kubelet, stored.Settings = string(ofKubelet), string(ofSettings)
	}
	var documents [][]byte
	fleetText, err := config.Marshal(fleet)
	if err != nil {
		return nil, err
	}
	clusterText, err := config.Marshal(description.Cluster)
	if err != nil {
		return nil, err
	}
	documents = append(documents, fleetText, clusterText)
	if description.PatchesDir != files.DefaultPatchesDir {
		documents = append(documents, fmt.Appendf(nil, "apiVersion: %s\nkind: %s\npatches:\n  directory: %q\n", description.Cluster.APIVersion, config.InitKind, description.PatchesDir))
	}
	for _, text := range []string{stored.Kubelet, stored.KubeProxy, stored.Settings} {
		if text != "" {
			documents = append(documents, []byte(strings.TrimSpace(text)+"\n"))
		}
	}
	return config.JoinDocuments(documents), nil
}
