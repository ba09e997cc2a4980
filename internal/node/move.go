package node

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/layout"
)

const moveVersion = 1

// MoveRecord is on a fleet's host from the first change of its address until the cluster is seen to have followed.
type MoveRecord struct {
	Version int    `json:"version"`
	From    string `json:"from"`
	To      string `json:"to"`
}

// movePath lies in the kubelet's folder, which a reset empties.
func movePath(l layout.Layout) string { return l.KubeletDir() + "/.slipway-move" }

// Moving gives nil on a host that is in no move.
func Moving(l layout.Layout) (*MoveRecord, error) {
	content, err := os.ReadFile(movePath(l))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var record MoveRecord
	if err := json.Unmarshal(content, &record); err != nil || record.Version != moveVersion {
		return nil, finding.Errorf("", "%s is damaged, or from a newer slipway", movePath(l)).
			Next("use the slipway that wrote it; or delete it, and apply the fleet's file again")
	}
	return &record, nil
}

// BeginMove writes the record.
func BeginMove(l layout.Layout, from, to string) error {
	content, err := json.Marshal(MoveRecord{Version: moveVersion, From: from, To: to})
	if err != nil {
		return err
	}
	return atomicfile.Write(movePath(l), content, 0o600)
}

// EndMove takes the record away, if there is one.
func EndMove(l layout.Layout) error {
	if err := os.Remove(movePath(l)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// String is a line of evidence.
func (r MoveRecord) String() string {
	if r.From == r.To {
		return "has not finished its move to " + r.To
	}
	return "has not finished its move from " + r.From + " to " + r.To
}
