// Package backup is the archive of a control plane: what goes into it, how it is written and checked,
// and how its snapshot becomes etcd's data again. The format is described in docs/backup.md.
package backup

import (
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
)

const (
	formatName    = "slipway-backup"
	formatVersion = 1
)

// Manifest is an archive's first entry.
type Manifest struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Created time.Time `json:"created"`
	Node    Node      `json:"node"`
	Config  Config    `json:"config"`
	Etcd    Etcd      `json:"etcd"`
	Files   Files     `json:"files"`
}

// Node is the control plane that the backup was taken on.
type Node struct {
	Place
	Hostname          string `json:"hostname"`
	Port              int32  `json:"port"`
	KubernetesVersion string `json:"kubernetesVersion"`
	// AutoRenews is set if the node had the timer of `certs auto-renew`.
	AutoRenews bool `json:"autoRenews,omitempty"`
	// Kubelet is set if the kubelet read files of another tool's.
	Kubelet *Kubelet `json:"kubelet,omitempty"`
	// State is what slipway knows of the node and the cluster does not store. It has a version of its own.
	State json.RawMessage `json:"state"`
}

// Kubelet says which of a backup's files such a kubelet read, and with which flags it ran.
type Kubelet struct {
	config.KubeletFiles
	EnvironmentFiles []string     `json:"environmentFiles,omitempty"`
	Flags            []config.Arg `json:"flags,omitempty"`
}

// Place is the name and the advertised address of a control plane.
type Place struct {
	Name    string `json:"name"`
	Address string `json:"address"`
}

// Config is config.Stored, with names that stay as they are.
type Config struct {
	Cluster   string `json:"cluster"`
	Kubelet   string `json:"kubelet"`
	KubeProxy string `json:"kubeProxy,omitempty"`
	Settings  string `json:"settings,omitempty"`
}

// Stored converts it back.
func (c Config) Stored() config.Stored { return config.Stored(c) }

// Etcd describes the cluster's etcd at the time of the backup.
type Etcd struct {
	// External lists the endpoints of an etcd that someone else runs.
	External []string `json:"external,omitempty"`
	Members  []Member `json:"members,omitempty"`
	// Hosted marks an etcd that slipway runs on hosts of its own. APIServers has the addresses of the control planes that used it.
	Hosted     bool     `json:"hosted,omitempty"`
	APIServers []string `json:"apiServers,omitempty"`
	// DataOnly marks the backup that a recovery makes of one such member. It has no files and no config.
	DataOnly bool `json:"dataOnly,omitempty"`
	// NoQuorum marks the data of a member that had no quorum. It may lack writes that the cluster has acknowledged.
	NoQuorum bool `json:"noQuorum,omitempty"`
	// Snapshot is nil when an external etcd's data was left out.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
}

// Member is one member of the cluster's own etcd.
type Member struct {
	Name string `json:"name"`
	// URLs are its peer URLs, then its client URLs.
	URLs []string `json:"urls"`
}

// ErrDataOnly refuses to take a member's data for a control plane.
func ErrDataOnly(path string) error {
	return finding.Errorf(incompleteFinding, "%s holds only the data of one etcd member, and no control plane", path).
		Next("use a backup that `slipway backup` wrote; this one serves only on its own host, during `slipway etcd recover`")
}

// Snapshot describes the archive's copy of etcd's database.
type Snapshot struct {
	Version string `json:"version"`
	// Revision is one that it is known to hold.
	Revision int64 `json:"revision"`
	Bytes    int64 `json:"bytes"`
}

// File is one of the node's files. Its content is an entry of its own.
type File struct {
	Mode fs.FileMode `json:"mode"`
	// FolderMode matters for a secret that only its folder protects.
	FolderMode fs.FileMode `json:"folderMode"`
	UID        int         `json:"uid"`
	GID        int         `json:"gid"`
	Content    []byte      `json:"-"`
}

// Files maps absolute paths to files.
type Files map[string]File

// Paths lists the files in order.
func (f Files) Paths() []string { return slices.Sorted(maps.Keys(f)) }

// Read is os.ReadFile on these files.
func (f Files) Read(path string) ([]byte, error) {
	file, held := f[path]
	if !held {
		return nil, &fs.PathError{Op: "open the backup's", Path: path, Err: fs.ErrNotExist}
	}
	return file.Content, nil
}

// Replace gives a file another content. It keeps its mode and owner, and a new one is private.
func (f Files) Replace(path string, content []byte) {
	file, held := f[path]
	if !held {
		file = File{Mode: 0o600, FolderMode: 0o700}
	}
	file.Content = content
	f[path] = file
}
