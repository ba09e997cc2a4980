package node

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/identity"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

const downVersion = 1

// KubeletHold is the drop-in that keeps the kubelet from starting while there is a StopRecord. Without one it does nothing.
const KubeletHold = "/etc/systemd/system/kubelet.service.d/95-slipway-stopped.conf"

// StopRecord is on a host from the first step of a stop there, until a start has let its kubelet run again.
type StopRecord struct {
	Version int `json:"version"`
	// Down is set once nothing runs here any more, and all that was written is on the disk.
	Down bool `json:"down,omitempty"`
	// LastBackup is set if the stop is the first half of a destroy.
	LastBackup *LastBackup `json:"lastBackup,omitempty"`
}

// LastBackup is the one that a destroy has fetched, or the operator's word that there is to be none.
type LastBackup struct {
	// File is on the operator's machine.
	File   string `json:"file,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	Waived bool   `json:"waived,omitempty"`
}

// Settled reports a backup that was fetched and verified, or waived.
func (b LastBackup) Settled() bool { return b.Waived || b.SHA256 != "" }

// StopPath lies in the kubelet's folder, which either tool's reset empties.
func StopPath(l layout.Layout) string { return l.KubeletDir() + "/.slipway-stopped" }

// Stopped gives nil on a host that may run. A record that cannot be understood still holds the kubelet, so it counts.
func Stopped(l layout.Layout) *StopRecord {
	content, err := os.ReadFile(StopPath(l))
	if err != nil { // only root can look, and only root can act on it
		return nil
	}
	var record StopRecord
	if json.Unmarshal(content, &record) != nil || record.Version != downVersion {
		return &StopRecord{}
	}
	return &record
}

// File stores the record.
func (r StopRecord) File(l layout.Layout) plan.File {
	r.Version = downVersion
	content, _ := json.Marshal(r) // it always encodes
	return plan.File{Path: StopPath(l), Content: content, Mode: 0o644, Quiet: true}
}

// DestroyRecord is on a host from before its first key is deleted until none is left. It has what the deleted files would have told.
type DestroyRecord struct {
	Version    int              `json:"version"`
	Cluster    identity.Cluster `json:"cluster"`
	LastBackup LastBackup       `json:"lastBackup"`
	CRISocket  string           `json:"criSocket,omitempty"`
	// Folders hold the host's keys and its etcd data.
	Folders []string `json:"folders"`
}

// DestroyPath is where the DestroyRecord lies.
func DestroyPath(l layout.Layout) string { return l.StateDir() + "/destroy.json" }

// Destroying gives nil unless a destroy was cut off here. A record is void on a host that has since joined another cluster.
func Destroying(l layout.Layout) (*DestroyRecord, error) {
	content, err := os.ReadFile(DestroyPath(l))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	var record DestroyRecord
	if err != nil || json.Unmarshal(content, &record) != nil || record.Version != downVersion {
		return nil, finding.Errorf(string(condition.Destroying), "the record of a destroy in %s is damaged, or from a newer slipway", DestroyPath(l)).
			Next("use the slipway that wrote it; or run `slipway reset` there")
	}
	if own := Identity(l); len(own.CAs) > 0 && !own.Same(record.Cluster) {
		return nil, nil
	}
	return &record, nil
}

// File stores the record.
func (r DestroyRecord) File(l layout.Layout) plan.File {
	r.Version = downVersion
	content, _ := json.Marshal(r) // it always encodes
	return plan.File{Path: DestroyPath(l), Content: content, Mode: 0o600, DirMode: 0o700, Quiet: true}
}

// TakenDown is the condition of a host that is stopped or partly destroyed. It is empty on any other.
func TakenDown(l layout.Layout) []condition.Present {
	if record, err := Destroying(l); record != nil || err != nil {
		return []condition.Present{condition.IsBeingDestroyed()}
	}
	if Stopped(l) != nil {
		return []condition.Present{condition.IsStopped()}
	}
	return nil
}
