package shelf

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Item is a scheduled backup.
type Item struct {
	Name string `json:"name"`
	// Cluster starts the UID of its kube-system namespace, which outlasts a rotation and a restore.
	Cluster string    `json:"cluster"`
	Time    time.Time `json:"time"`
	// Taker is the TakerID of its control plane. The first releases left it out.
	Taker  string `json:"taker,omitempty"`
	Outage Outage `json:"outage,omitempty"`
	Bytes  int64  `json:"bytes"`
	// Good means that it came from a quorum, was read back, and passed any rehearsal.
	Good bool `json:"good"`
}

// Outage is what the cluster lacked when a backup was taken.
type Outage string

// The outages, as names have them.
const (
	NoAPI    Outage = "no-api"
	NoQuorum Outage = "no-quorum"
)

const (
	timeInName = "20060102T150405Z"
	// goodSuffix ends the name of the record that vouches for a backup. It is written last, so a run that is killed leaves no good backup.
	goodSuffix  = ".good"
	goodVersion = 1
)

var ownName = regexp.MustCompile(`^slipway-([0-9a-f]{12})-(\d{8}T\d{6}Z)(?:-([0-9a-f]{8})(?:-(no-api|no-quorum))?)?\.tar\.gz(?:\.age)?$`)

// ClusterID shortens a UID for a name.
func ClusterID(uid string) string { return fmt.Sprintf("%.12s", strings.ReplaceAll(uid, "-", "")) }

// TakerID keeps apart the backups that several nodes take in one second. A node's own name can be too long for a file's.
func TakerID(node string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(node))) }

// Named gives a new backup its name. If an existing one has that, the new one counts as a second later.
func (i Item) Named(encrypted bool, existing []Item) Item {
	i.Name = "slipway-" + i.Cluster + "-" + i.Time.UTC().Format(timeInName) + "-" + i.Taker
	if i.Outage != "" {
		i.Name += "-" + string(i.Outage)
	}
	i.Name += ".tar.gz"
	if encrypted {
		i.Name += ".age"
	}
	if slices.ContainsFunc(existing, func(other Item) bool { return other.Name == i.Name }) {
		i.Time = i.Time.Add(time.Second)
		return i.Named(encrypted, existing)
	}
	return i
}

// State says in a word how far the backup can be trusted.
func (i Item) State() string {
	switch {
	case i.Good:
		return "good"
	case i.Outage == NoQuorum:
		return string(NoQuorum)
	}
	return "unproven"
}

// Owns reports the name of a scheduled backup, or of the record that vouches for one.
func Owns(name string) bool { return ownName.MatchString(strings.TrimSuffix(name, goodSuffix)) }

// List gives the scheduled backups, oldest first. Files with any other name are not slipway's.
func List(ctx context.Context, s Shelf) (items []Item, err error) {
	sizes, err := s.Sizes(ctx)
	for name, size := range sizes {
		parts := ownName.FindStringSubmatch(name)
		if parts == nil {
			continue
		}
		taken, err := time.Parse(timeInName, parts[2])
		if err != nil {
			continue
		}
		item := Item{Name: name, Cluster: parts[1], Time: taken, Taker: parts[3], Outage: Outage(parts[4]), Bytes: size}
		_, vouched := sizes[name+goodSuffix]
		// The first releases wrote no record, and deleted a backup that they could not read back.
		item.Good = (vouched || item.Taker == "") && item.Outage != NoQuorum
		items = append(items, item)
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Name, b.Name)) })
	return items, err
}

// goodRecord is for whoever looks at the store. slipway goes by its presence.
type goodRecord struct {
	Version   int    `json:"version"`
	Node      string `json:"node"`
	Rehearsed bool   `json:"rehearsed"`
}

// MarkGood records that a backup has passed every test.
func MarkGood(ctx context.Context, s Shelf, name, node string, rehearsed bool) error {
	return s.Put(ctx, name+goodSuffix, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(goodRecord{Version: goodVersion, Node: node, Rehearsed: rehearsed})
	})
}
