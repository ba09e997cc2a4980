package node

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/discovery"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/userfile"
)

// Need says which of the host's facts a command depends on.
type Need struct {
	// Program is the name that the binary was started under.
	Program string
	// Runtime is set by commands that talk to the container runtime, or tell the kubelet about it.
	// For the others, a host with two runtimes is no obstacle.
	Runtime bool
}

// Facts looks at this host. criSocket and patchesDir are as the config gives them, and may be empty.
func Facts(ctx context.Context, need Need, criSocket, patchesDir string) (config.Facts, error) {
	facts := config.Facts{
		Program:         need.Program,
		Layout:          host.Layout(),
		KubeadmVersion:  os.Getenv(config.KubeadmVersionEnv),
		SystemdResolved: host.SystemdResolved(ctx),
		ProxyEnv:        host.ProxyEnv(),
	}
	facts.KubeletVersion, _ = host.KubeletVersion(ctx) // preflight reports a missing kubelet
	facts.DefaultIPv4, facts.DefaultIPv6 = host.DefaultAddresses()
	for _, dir := range []string{"/etc/pki/ca-trust", "/etc/pki/tls/certs", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/etc/ca-certificates"} {
		if _, err := os.Stat(dir); err == nil {
			facts.CACertDirs = append(facts.CACertDirs, dir)
		}
	}
	if member := Manifest(plan.Disk(), facts.Layout, layout.Etcd); member != nil {
		facts.EtcdName = member.Annotations[render.AnnotationEtcdName]
	}
	facts.NoFlexVolumeDir = !host.Exists(render.FlexVolumeDir) && host.ReadOnly(render.FlexVolumeDir)
	var err error
	if facts.Hostname, err = host.Hostname(); err != nil {
		return facts, err
	}
	if facts.BundledTags, err = host.ReadBundledTags(facts.Layout.BundledTags()); err != nil {
		return facts, err
	}
	facts.CRISocket = cri.DefaultSocket(facts.Layout)
	if need.Runtime && criSocket == "" {
		if facts.CRISocket, err = cri.Detect(facts.Layout); err != nil {
			return facts, err
		}
	}
	facts.Patches, err = ReadPatches(patchesDir)
	return facts, err
}

// ReadPatches reads a patches folder and, as kubeadm does, its subfolders. An empty name gives none.
func ReadPatches(dir string) ([]patch.File, error) {
	if dir == "" {
		return nil, nil
	}
	var files []patch.File
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file := patch.File{Name: filepath.Join(dir, name)}
		if file.Target() != "" {
			file.Data, err = userfile.Read(file.Name)
		} else if strings.Contains(name, "/") {
			return nil // a subfolder's other files, such as those in .git, are not worth a warning each
		}
		files = append(files, file)
		return err
	})
	if err != nil {
		return nil, finding.Errorf(patch.Invalid, "cannot read the patches in %s", dir).Quoting(err.Error()).
			Next("correct --patches, or patches.directory in the config file")
	}
	return files, nil
}

// InitSpec resolves a file for this host as a first control plane. The findings may be warnings only.
func InitSpec(ctx context.Context, file *config.File, need Need) (*config.Spec, finding.List) {
	var criSocket, patchesDir string
	if file.Init != nil {
		criSocket, patchesDir = file.Init.NodeRegistration.CRISocket, file.Init.Patches.Dir()
	}
	facts, err := Facts(ctx, need, criSocket, patchesDir)
	if err != nil {
		return nil, finding.From(err)
	}
	var lookup finding.List
	if file.Cluster != nil && release.IsLabel(file.Cluster.KubernetesVersion) {
		if lookup = ResolveLabel(ctx, file.Cluster, facts); lookup.Err() != nil {
			return nil, lookup
		}
	}
	spec, findings := file.InitSpec(facts)
	return spec, append(lookup, findings...)
}

// ResolveLabel replaces a kubernetesVersion that is a label with the version that it stands for.
func ResolveLabel(ctx context.Context, cluster *config.ClusterConfiguration, facts config.Facts) finding.List {
	standIn, err := facts.StandIn()
	if err != nil {
		return finding.From(err)
	}
	var findings finding.List
	cluster.KubernetesVersion, findings = discovery.TargetVersion(ctx, cluster.KubernetesVersion, standIn)
	return findings
}

// NeedAddress makes a missing advertise address an error, for the commands that cannot do without one.
func NeedAddress(findings finding.List) finding.List {
	for i := range findings {
		if findings[i].Name == config.NoAddress {
			findings[i].Severity = finding.Error
		}
	}
	return findings
}
