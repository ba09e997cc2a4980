// Package adopt writes the fleet's file for a running cluster. It changes nothing on any host.
package adopt

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/files"
	"slipway/internal/node/foreign"
)

// Adoption is the file that Run wrote.
type Adoption struct {
	Hosts int
	// Files are the paths on this machine of the files that the fleet lists.
	Files []string
	// Ignored are those of them that may hold secrets, which git is told to ignore.
	Ignored []string
	// Credentials are the keys and certificates that were left on the hosts, since each may have its own.
	Credentials []string
	// OthersFiles are the paths on the hosts of the files that were left out because another tool writes them.
	OthersFiles []string
	// Managed names the parts of the cluster that slipway manages, and Parts are the others.
	Managed []string
	Parts   []Part
}

// Request says which cluster to adopt, and how.
type Request struct {
	// Address is that of any control plane.
	Address string
	SSH     config.SSH
	// Path is where the file goes.
	Path string
	// Convert asks for a file whose plan moves the cluster over from Kubespray.
	Convert bool
}

// draft is the file that is being made.
type draft struct {
	fleet       config.Fleet
	cluster     *survey.Cluster
	description agent.Description
	// folder is where the sources of the fleet's files go, relative to the file. sources has one for each of those.
	folder  string
	sources files.Set

	// hosts are the file's, as they have answered. storedEtcd and dns are the cluster's.
	hosts       survey.Hosts
	storedEtcd  config.Etcd
	dns         []survey.SharedPart
	othersFiles []string

	// The rest is for a conversion: what the kubelets share, and whether Kubespray has renewed certificates on a timer.
	kubelet      config.Document
	kubeletFlags map[config.Role][]config.Arg
	renews       bool
}

// Run describes the cluster of one control plane in a new file, with the files that it lists in a folder beside it.
func Run(ctx context.Context, request Request, options engine.Options) (Adoption, error) {
	path := request.Path
	folder := strings.TrimSuffix(path, filepath.Ext(path)) + ".files"
	for _, target := range []string{path, folder} {
		if _, err := os.Lstat(target); err == nil {
			return Adoption{}, finding.Errorf("", "%s exists", target).Next("name another file with -o, or move it away")
		}
	}
	d := draft{folder: "./" + filepath.Base(folder), fleet: config.Fleet{
		TypeMeta: metav1.TypeMeta{APIVersion: config.SettingsAPIVersion, Kind: config.FleetKind},
		SSH:      request.SSH,
		Hosts:    []config.FleetHost{{Address: request.Address, Role: config.ControlPlaneRole}},
	}}
	_, err := engine.Look(ctx, d.asFile(path), options, engine.Visit{}, func(v engine.View) (agent.None, error) {
		return agent.None{}, d.readCluster(ctx, v)
	})
	if err != nil {
		return Adoption{}, err
	}
	if external := d.storedEtcd.External; request.Convert && external != nil && external.CAFile == foreign.KubesprayEtcdCA {
		d.listEtcdHosts(external.Endpoints)
	}
	placed, err := engine.Look(ctx, d.asFile(path), options, engine.Visit{HostsOnly: true}, func(v engine.View) ([]agent.Placed, error) {
		d.hosts = v.Snapshot.All()
		if request.Convert {
			if err := d.readForConversion(ctx, v); err != nil {
				return nil, err
			}
		}
		return readPlaced(ctx, v)
	})
	if err != nil {
		return Adoption{}, err
	}
	d.keepAddresses()
	d.leaveOthersFiles()
	d.listFiles(placed[:len(d.fleet.Hosts)])

	adoption, err := d.write(path)
	if err != nil {
		_ = os.RemoveAll(folder) // it was not there before, and would be in the next try's way
		return adoption, finding.Errorf("", "cannot write %s", path).Quoting(err.Error()).Next("name a file in a folder that can be written")
	}
	return adoption, nil
}

func (d *draft) asFile(path string) *config.File {
	fleet := d.fleet
	return &config.File{Name: path, Fleet: &fleet}
}

func (d *draft) write(path string) (Adoption, error) {
	adoption := Adoption{Hosts: len(d.fleet.Hosts), Credentials: d.unlistedCredentials(), OthersFiles: d.othersFiles, Parts: d.parts()}
	adoption.Managed = d.managed(adoption.Parts)
	text, err := d.text()
	if err != nil {
		return adoption, err
	}
	if err := d.ignoreSecrets(filepath.Dir(path)); err != nil {
		return adoption, err
	}
	for i, file := range d.fleet.Files {
		source := filepath.Join(filepath.Dir(path), file.Source)
		if err := atomicfile.MkdirAll(filepath.Dir(source), 0o700); err != nil {
			return adoption, err
		}
		if err := atomicfile.Write(source, d.sources[i].Content, 0o600); err != nil {
			return adoption, err
		}
		adoption.Files = append(adoption.Files, source)
		if d.sources[i].MayBeSecret() {
			adoption.Ignored = append(adoption.Ignored, source)
		}
	}
	return adoption, atomicfile.Write(path, text, 0o600)
}
