package plan

import (
	"context"
	"errors"
	"io/fs"
)

// Change is a File, an Object or an Action.
type Change interface{ change() }

// File makes a file hold Content, or removes it. The runner passes over one that is already so.
type File struct {
	Path    string
	Content []byte
	Mode    fs.FileMode
	// DirMode is for the file's folder, if that must be made. Zero means 0755.
	DirMode fs.FileMode
	// Owner, when set, is given the file.
	Owner  *Owner
	Remove bool
	// Secret keeps the content out of diffs. Set it for whatever holds a key or a token.
	Secret bool
	// Owes names the restarts that this write makes necessary. They are recorded before the write.
	Owes []string
	// Preview, if set, is what a dry run takes in place of Content.
	Preview []byte
	// Quiet leaves the write unreported. It is for one that only completes another.
	Quiet bool
}

// Owner is a numeric user and group.
type Owner struct{ UID, GID int }

// Object changes an entry of the runner's Store from Old to New, both JSON. Nil means absent.
type Object struct {
	Key string
	// Label is what output calls it.
	Label    string
	Old, New []byte
	Secret   bool
}

// Action is any other effect. A dry run only names it.
type Action struct {
	// Name is an imperative, such as "restart the kubelet".
	Name string
	// Do may be nil for an action that only settles a restart or sets a point of no return.
	Do func(context.Context) error
	// Owes names the restarts that this action makes necessary. They are recorded before it.
	Owes []string
	// Settles names the owed restart that this action pays.
	Settles string
	// Irreversible makes a rollback stop here: what was changed before it stays.
	Irreversible bool
	// Keeps names files that a rollback leaves as they are now, while it still puts the others back.
	Keeps []string
	// Tries names a file that this action puts into force. If Do fails, the runner puts the file back and calls Do once more.
	// It is for a file that must not stay broken even in an operation that has no rollback.
	Tries string
}

func (File) change()   {}
func (Object) change() {}
func (Action) change() {}

// Store holds the Objects.
type Store interface {
	// Load returns nil for an object that does not exist.
	Load(ctx context.Context, key string) ([]byte, error)
	// Save returns ErrStale when the object is no longer as it was read.
	Save(ctx context.Context, key string, old, next []byte) error
}

// ErrStale makes the runner plan the step again.
var ErrStale = errors.New("changed by someone else in the meantime")
