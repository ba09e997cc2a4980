package fleet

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
	"slipway/internal/fleet/task"
	"slipway/internal/node/files"
	"slipway/internal/render"
)

// Adoption is the file that Adopt wrote.
type Adoption struct {
	Hosts int
	// Files are the paths on this machine of the files that the fleet lists.
	Files []string
}

// Adopt describes the cluster of one control plane in a new file at path, with the files that it lists in a folder beside it.
// It changes nothing on any host.
func Adopt(ctx context.Context, address string, ssh config.SSH, path string, options Options) (Adoption, error) {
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
	return visit(ctx, &config.File{Name: path, Fleet: &fleet}, options, allHosts, func(r *run) (Adoption, error) {
		description, err := r.describe(ctx)
		if err != nil {
			return Adoption{}, err
		}
		fleet.Hosts = r.listNodes()
		adoption := Adoption{Hosts: len(fleet.Hosts)}
		for _, file := range description.Files {
			listed := config.FleetFile{Source: "./" + filepath.Base(folder) + file.Path, Path: file.Path, Role: config.ControlPlaneRole}
			if file.Mode != 0 {
				listed.Mode = config.Verbatim(fmt.Sprintf("%04o", file.Mode))
			}
			fleet.Files, adoption.Files = append(fleet.Files, listed), append(adoption.Files, r.localPath(listed.Source))
		}
		text, err := adoptedText(fleet, description, r.cluster)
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

func (r *run) describe(ctx context.Context) (description task.Description, err error) {
	h := r.hosts[0]
	switch {
	case h.unreachable != nil:
		return description, h.unreachable
	case h.facts.Endpoint == nil:
		return description, finding.Errorf(hostFinding, "%s is not a control plane", h.Address).Next("name a host that runs the cluster's API server")
	}
	if err := r.findLead(ctx); err != nil || r.cluster.lead == nil {
		return description, cmp.Or[error](err, finding.Errorf("APIUnreachable", "the API server of %s does not answer", h.Address).Quoting(r.cluster.silence...).
			Next("name another control plane, or see `slipway doctor` there; its sshd must allow TCP forwarding"))
	}
	if err := r.readCluster(ctx); err != nil {
		return description, err
	}
	request := plain(task.Describe)
	request.Stored = r.cluster.stored
	if err := h.perform(ctx, request, r.progress(h), &description); err != nil {
		return description, err
	}
	cluster := description.Cluster
	for _, arg := range slices.Concat(cluster.APIServer.ExtraArgs, cluster.ControllerManager.ExtraArgs, cluster.Scheduler.ExtraArgs, cmp.Or(cluster.Etcd.Local, new(config.LocalEtcd)).ExtraArgs) {
		if strings.Contains(arg.Value, h.facts.Address) {
			r.warn(finding.Warnf(hostFinding, "--%s holds this host's own address, and the file gives it to every control plane", arg.Name).
				Next("before you apply, remove it or make it one that suits them all, such as 0.0.0.0"))
		}
	}
	return description, nil
}

// listNodes puts the control planes first. The host that was dialled keeps the address by which it was.
func (r *run) listNodes() (hosts []config.FleetHost) {
	for _, node := range inFront(r.cluster.nodes, render.IsControlPlane) {
		listed := config.FleetHost{Address: cmp.Or(append(addressesOf(&node), node.Name)...), Name: node.Name, Role: config.WorkerRole}
		if dialled := r.hosts[0]; node.Name == dialled.facts.Name {
			listed.Address, listed.Role = dialled.Address, config.ControlPlaneRole
		} else if render.IsControlPlane(node) {
			listed.Role = config.ControlPlaneRole
		}
		if node.Labels[corev1.LabelOSStable] == "windows" {
			r.warn(finding.Warnf("FleetUnlisted", "the node %s runs Windows, which a fleet cannot reach, so it is left out", node.Name))
			continue
		}
		hosts = append(hosts, listed)
	}
	return hosts
}

func adoptedText(fleet config.Fleet, description task.Description, c *cluster) ([]byte, error) {
	stored := c.stored
	if settings := c.spec.Settings; settings.Reached != nil || settings.SignsKubelets() { // the file is to have only what the operator chose
		_, kubelet := c.spec.OwnDocuments()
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
	for _, text := range filter([]string{stored.Kubelet, stored.KubeProxy, stored.Settings}, func(text string) bool { return text != "" }) {
		documents = append(documents, []byte(strings.TrimSpace(text)+"\n"))
	}
	return config.JoinDocuments(documents), nil
}
