package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"slipway/internal/finding"
)

const journalVersion = 1

// Journal is what an unfinished operation must not forget: old contents, generated secrets and
// restarts still owed. It never proves that a step is done.
type Journal struct {
	// EndedBy names the file whose change has ended the journal of an earlier run, if one has.
	EndedBy string

	mu sync.Mutex
	// path is empty for a journal that lives in memory only.
	path    string
	resumed bool
	record  record
}

type record struct {
	Version int `json:"version"`
	// Anchor is the file that identifies the cluster, and AnchorHash its content when last seen.
	Anchor     string             `json:"anchor"`
	AnchorHash string             `json:"anchorHash,omitempty"`
	Written    map[string]written `json:"written"`
	Values     map[string]string  `json:"values"`
	Owed       map[string]bool    `json:"owed"`
	// Undo goes back as far as Barrier, the last irreversible action.
	Undo    []undo `json:"undo,omitempty"`
	Barrier string `json:"barrier,omitempty"`
}

type written struct {
	// Hashes has every content that we gave the file: a crash can leave any of them.
	Hashes []string `json:"hashes"`
	Before string   `json:"before"`
	Secret bool     `json:"secret,omitempty"`
}

// undo restores one file or one object.
type undo struct {
	Path string    `json:"path,omitempty"`
	File fileState `json:"file,omitzero"`
	Owes []string  `json:"owes,omitempty"`

	Key    string `json:"key,omitempty"`
	Label  string `json:"label,omitempty"`
	Object []byte `json:"object,omitempty"`
	// Wrote is nil in journals from before it was recorded.
	Wrote *writtenObject `json:"wrote,omitempty"`
}

type writtenObject struct {
	// Object is nil for one that was deleted.
	Object []byte `json:"object,omitempty"`
}

func newRecord() record {
	return record{Version: journalVersion, Written: map[string]written{}, Values: map[string]string{}, Owed: map[string]bool{}}
}

// Binding says which changes by others end a journal, since another tool must have reset or rebuilt the node.
type Binding int

// The bindings.
const (
	// ToAnchor is for a node in service, whose keys others may renew meanwhile.
	ToAnchor Binding = iota
	// ToSecrets also ends it when a secret that it wrote has changed.
	ToSecrets
)

// OpenJournal continues the journal at path, or starts one. anchor is the file that identifies the cluster, such as its CA.
// Nothing is written until the first change.
func OpenJournal(path, anchor string, binding Binding) (*Journal, error) {
	journal := &Journal{path: path, record: newRecord()}
	content, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	default:
		saved := newRecord()
		if err := json.Unmarshal(content, &saved); err != nil || saved.Version != journalVersion {
			return nil, finding.Errorf("", "the journal %s is damaged, or from a newer slipway", path).
				Next("finish with the slipway that wrote it, or move the file away to start over")
		}
		if journal.EndedBy = saved.changedByOthers(binding); journal.EndedBy == "" {
			journal.record, journal.resumed = saved, true
		}
	}
	if journal.record.Anchor != anchor {
		journal.record.Anchor, journal.record.AnchorHash = anchor, ""
	}
	return journal, nil
}

func (r record) changedByOthers(binding Binding) (path string) {
	if now := hashAt(r.Anchor); r.AnchorHash != "" && now != r.AnchorHash && !slices.Contains(r.Written[r.Anchor].Hashes, now) {
		return r.Anchor
	}
	for path, file := range r.Written {
		if now := hashAt(path); binding == ToSecrets && file.Secret && now != "" && now != file.Before && !slices.Contains(file.Hashes, now) {
			return path
		}
	}
	return ""
}

// Standing lists the files that are still as the unfinished operation left them, and the objects that it could put back.
func (j *Journal) Standing() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var changed []string
	for path, file := range j.record.Written {
		if now := hashAt(path); now != file.Before && slices.Contains(file.Hashes, now) {
			changed = append(changed, path)
		}
	}
	for _, entry := range j.record.Undo {
		if entry.Key != "" {
			changed = append(changed, entry.Label)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(changed)))
}

func (j *Journal) original(path string) (state fileState, changed bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := slices.IndexFunc(j.record.Undo, func(entry undo) bool { return entry.Path == path }); i >= 0 {
		return j.record.Undo[i].File, true
	}
	return state, false
}

// Resumed reports whether an earlier run left this journal unfinished.
func (j *Journal) Resumed() bool { return j.resumed }

// Finish deletes the journal, and with it the secrets and old contents.
func (j *Journal) Finish() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record = newRecord()
	if j.path == "" {
		return nil
	}
	return putFile(File{Path: j.path}, fileState{})
}

// detached is a copy that a dry run can change.
func (j *Journal) detached() *Journal {
	j.mu.Lock()
	defer j.mu.Unlock()
	r := j.record
	r.Written, r.Values, r.Owed, r.Undo = maps.Clone(r.Written), maps.Clone(r.Values), maps.Clone(r.Owed), slices.Clone(r.Undo)
	return &Journal{resumed: j.resumed, record: r}
}

// update changes the record and has it on disk before it returns.
func (j *Journal) update(change func(*record)) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.record)
	return j.save()
}

func (j *Journal) save() error {
	if j.path == "" {
		return nil
	}
	j.record.AnchorHash = hashAt(j.record.Anchor)
	content, err := json.Marshal(j.record)
	if err != nil {
		return err
	}
	return putFile(File{Path: j.path, DirMode: 0o700}, fileState{Exists: true, Content: content, Mode: 0o600})
}

func (j *Journal) beforeFile(file File, old, next fileState) error {
	return j.update(func(r *record) {
		entry, known := r.Written[file.Path]
		if !known {
			entry.Before = old.hash()
		}
		// A secret that we removed is for its owner to make again, which is no sign of another tool.
		entry.Hashes, entry.Secret = append(slices.Clip(entry.Hashes), next.hash()), file.Secret && next.Exists
		r.Written[file.Path] = entry
		r.Undo = append(r.Undo, undo{Path: file.Path, File: old, Owes: file.Owes})
		r.owe(file.Owes)
	})
}

func (r *record) owe(restarts []string) {
	for _, restart := range restarts {
		r.Owed[restart] = true
	}
}

func (j *Journal) beforeObject(object Object) error {
	return j.update(func(r *record) {
		r.Undo = append(r.Undo, undo{Key: object.Key, Label: object.Label, Object: object.Old, Wrote: &writtenObject{object.New}})
	})
}

// forgetObject takes back the newest entry for a write that did not happen.
func (j *Journal) forgetObject(key string) error {
	return j.update(func(r *record) {
		for i, entry := range slices.Backward(r.Undo) {
			if entry.Key == key {
				r.Undo = slices.Delete(r.Undo, i, i+1)
				return
			}
		}
	})
}

func (j *Journal) passBarrier(name string) error {
	return j.update(func(r *record) { r.Undo, r.Barrier = nil, name })
}

func (j *Journal) settle(restart string) error {
	return j.update(func(r *record) { delete(r.Owed, restart) })
}

func (j *Journal) owed(restart string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record.Owed[restart]
}

func (j *Journal) wrote(path string, state fileState) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Contains(j.record.Written[path].Hashes, state.hash())
}

func (j *Journal) written() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(maps.Keys(j.record.Written))
}

func (j *Journal) remember(name string, generate func() (string, error)) (string, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if value, ok := j.record.Values[name]; ok {
		return value, nil
	}
	value, err := generate()
	if err != nil {
		return "", err
	}
	j.record.Values[name] = value
	return value, j.save()
}

// hash is empty for a file that does not exist.
func (s fileState) hash() string {
	if !s.Exists {
		return ""
	}
	sum := sha256.Sum256(s.Content)
	return hex.EncodeToString(sum[:])
}

func hashAt(path string) string {
	state, _ := readFile(path) // an unreadable file matches nothing that we wrote
	return state.hash()
}

// Touched lists the files that the operation has written or removed, even if they are as before again.
func (j *Journal) Touched() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(maps.Keys(j.record.Written))
}
