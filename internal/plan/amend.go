package plan

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
)

// ForgetValue takes a remembered value out of another operation's journal, if there is one at path.
func ForgetValue(path, name string) error {
	return amend(path, func(r *record) { delete(r.Values, name) })
}

// CountAsWritten tells another operation's journal that a file which it wrote is about to get an equivalent content.
// The file then still counts as that operation's work, and not as a hand edit.
func CountAsWritten(path, file string, before, after []byte) error {
	oldHash := fileState{Exists: true, Content: before}.hash()
	newHash := fileState{Exists: true, Content: after}.hash()
	return amend(path, func(r *record) {
		entry := r.Written[file]
		if slices.Contains(entry.Hashes, oldHash) && !slices.Contains(entry.Hashes, newHash) {
			entry.Hashes = append(entry.Hashes, newHash)
			r.Written[file] = entry
		}
	})
}

// amend leaves the anchor as it is, so that a journal which has ended stays ended.
// It passes over a journal that it cannot decode, since no operation would continue that one.
func amend(path string, change func(*record)) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	saved := newRecord()
	readable := json.Unmarshal(content, &saved) == nil && saved.Version == journalVersion
	if !readable {
		return nil
	}
	change(&saved)
	content, err = json.Marshal(saved)
	if err != nil {
		return err
	}
	return putFile(File{Path: path}, fileState{Exists: true, Content: content, Mode: 0o600})
}
