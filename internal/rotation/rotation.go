// Package rotation describes the replacement of a cluster's keys: what is replaced, by what, and how far a node has come.
package rotation

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/encryption"
	"slipway/internal/finding"
	"slipway/internal/pki"
)

// Subject is a key that can be rotated.
type Subject string

// The subjects. A CA's is also its name in pki.
const (
	CA             Subject = pki.ClusterCA
	EtcdCA         Subject = pki.EtcdCA
	FrontProxyCA   Subject = pki.FrontProxyCA
	ServiceAccount Subject = "service-account-key"
	Encryption     Subject = "encryption-key"
)

// Subjects lists them all.
func Subjects() []Subject { return []Subject{CA, EtcdCA, FrontProxyCA, ServiceAccount, Encryption} }

// Stage is finished on every node before the next begins. The numbers are stored.
type Stage int

// The stages. Control planes take each of the three first, and then the kubelets of all nodes do.
const (
	Trust Stage = iota + 1
	KubeletsTrust
	Switch
	KubeletsSwitch
	Drop
	KubeletsDrop
	Finished
)

// OfKubelets reports a stage for every node.
func (s Stage) OfKubelets() bool { return s%2 == 0 }

// Key is a CA, a signing key or a way to store Secrets.
type Key struct {
	// Public is a certificate or a public key, and Private its other half, in PEM form.
	Public   []byte               `json:"public,omitempty"`
	Private  []byte               `json:"private,omitempty"`
	Provider *encryption.Provider `json:"provider,omitempty"`
}

// Authority reads a CA's Key. Without its private half it cannot sign.
func (k Key) Authority() (ca pki.Authority, err error) {
	if ca.Bundle, err = pki.ParseCerts(k.Public); err == nil && k.Private != nil {
		ca.Key, err = pki.ParseKey(k.Private)
	}
	return ca, err
}

// Pair is what is replaced, and by what.
type Pair struct {
	Old Key `json:"old"`
	New Key `json:"new"`
}

// Rotation is one replacement of some keys, all in the same stages.
type Rotation struct {
	ID    string           `json:"id"`
	Pairs map[Subject]Pair `json:"pairs,omitempty"`
	// Undoing is set on the way back, on which Old and New have changed places.
	Undoing bool `json:"undoing,omitempty"`
	// ForSettings marks one that turns encryption on or off, which apply carries on.
	ForSettings bool `json:"forSettings,omitempty"`
}

// Subjects lists what it replaces.
func (r Rotation) Subjects() []Subject {
	return slices.DeleteFunc(Subjects(), func(s Subject) bool { return !r.Has(s) })
}

// Has reports whether it replaces any of these.
func (r Rotation) Has(subjects ...Subject) bool {
	return slices.ContainsFunc(subjects, func(s Subject) bool { _, has := r.Pairs[s]; return has })
}

// Needs reports whether a stage has any work. A kubelet knows only the cluster's CA, and its pods' tokens.
func (r Rotation) Needs(stage Stage) bool {
	return !stage.OfKubelets() || r.Has(CA) || stage == KubeletsSwitch && r.Has(ServiceAccount)
}

// Reversed takes it back, as a rotation of its own.
func (r Rotation) Reversed() Rotation {
	back := Rotation{ID: r.ID + "-back", Undoing: true, Pairs: map[Subject]Pair{}}
	for subject, pair := range r.Pairs {
		back.Pairs[subject] = Pair{Old: pair.New, New: pair.Old}
	}
	return back
}

// ConcernsWorkers reports keys that every node holds or depends on.
func (r Rotation) ConcernsWorkers() bool { return r.Has(CA, ServiceAccount) }

// WithoutSecrets is for a worker, and for a look at a node.
func (r Rotation) WithoutSecrets() Rotation {
	pairs := map[Subject]Pair{}
	for subject, pair := range r.Pairs {
		pairs[subject] = Pair{Old: Key{Public: pair.Old.Public}, New: Key{Public: pair.New.Public}}
	}
	r.Pairs = pairs
	return r
}

// ForEtcdHost has no secret but etcd's CA.
func (r Rotation) ForEtcdHost() Rotation {
	share := r.WithoutSecrets()
	if r.Has(EtcdCA) {
		share.Pairs[EtcdCA] = r.Pairs[EtcdCA]
	}
	return share
}

// NeedsEtcdHosts reports whether a stage has work for a host that runs only etcd. Such a host knows its cluster by the CA, and is told the new one last.
func (r Rotation) NeedsEtcdHosts(stage Stage) bool {
	return !stage.OfKubelets() && r.Has(EtcdCA) || stage == Finished && r.Has(CA)
}

// Names is for messages.
func Names(subjects []Subject) string {
	names := make([]string, len(subjects))
	for i, subject := range subjects {
		names[i] = string(subject)
	}
	return strings.Join(names, " ")
}

const progressVersion = 1

// Finding names what stands in a rotation's way, or what a rotation stands in the way of.
const Finding = "Rotation"

// Progress is a node's record. Once its rotation is Finished, it holds no keys.
type Progress struct {
	Version int `json:"version"`
	Rotation
	Done Stage `json:"done"`
	// FormerCAs are the pins by which the cluster was known before.
	FormerCAs []string `json:"formerCAs,omitempty"`
	// CADropped is when the last of those left the files of the node's pods.
	CADropped time.Time `json:"caDropped,omitzero"`
}

// Underway reports a rotation that the node has begun and not finished.
func (p Progress) Underway() bool { return p.ID != "" && p.Done < Finished }

// InTheWay explains why something must wait.
func (p Progress) InTheWay(consequence string) finding.Finding {
	return finding.Errorf(Finding, "a rotation of %s is under way, so %s", Names(p.Subjects()), consequence).Next("%s", p.Advice())
}

// Conditions is the rotation for the table of conditions. It is empty when none is under way.
func (p Progress) Conditions() []condition.Present {
	if !p.Underway() {
		return nil
	}
	return []condition.Present{condition.Rotating(Names(p.Subjects()), p.Advice())}
}

// Advice says how the rotation ends.
func (p Progress) Advice() string {
	command := "slipway rotate " + Names(p.Subjects())
	switch {
	case p.ForSettings:
		return "finish it with `slipway apply`"
	case p.Undoing:
		return "finish it with `" + command + " --undo`"
	}
	return "finish it with `" + command + "`, or take it back by adding --undo"
}

// Path lies among the keys, so that a backup has it and either tool's reset removes it.
func Path(certificatesDir string) string { return path.Join(certificatesDir, "rotation.json") }

// Read gives zero for a node that has had no rotation.
func Read(read func(string) ([]byte, error), certificatesDir string) (p Progress, err error) {
	content, err := read(Path(certificatesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	if err == nil && (json.Unmarshal(content, &p) != nil || p.Version != progressVersion) {
		return Progress{}, finding.Errorf(Finding, "%s is damaged, or from a newer slipway", Path(certificatesDir)).
			Next("use the slipway that wrote it; if no rotation is under way, delete it")
	}
	return p, err
}

// Encode gives the file's content.
func (p Progress) Encode() []byte {
	p.Version = progressVersion
	content, _ := json.Marshal(p) // it always encodes
	return content
}
