package staticpod

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// ReadAccounts reads the host's users and groups.
func ReadAccounts(v plan.View) (host.Accounts, error) {
	passwd, passwdErr := v.ReadFile(host.PasswdFile)
	group, groupErr := v.ReadFile(host.GroupFile)
	loginDefs, _ := v.ReadFile(host.LoginDefsFile) // without it the usual ID ranges hold
	return host.Accounts{Passwd: passwd, Group: group, LoginDefs: loginDefs}, errors.Join(passwdErr, groupErr)
}

// PlanAccounts writes them.
func PlanAccounts(accounts host.Accounts) []plan.Change {
	return []plan.Change{
		plan.File{Path: host.GroupFile, Content: accounts.Group, Mode: 0o644},
		plan.File{Path: host.PasswdFile, Content: accounts.Passwd, Mode: 0o644},
	}
}

// rootlessAccounts returns the users of a control plane that does not run as root, and the changes that
// add those still missing. Steps that run side by side work out the same IDs.
func rootlessAccounts(v plan.View, spec *config.Spec) (render.Accounts, []plan.Change, error) {
	if !spec.Gate(release.RootlessControlPlane) {
		return render.Accounts{}, nil, nil
	}
	accounts, err := ReadAccounts(v)
	if err != nil {
		return render.Accounts{}, nil, err
	}
	accounts, ids, err := accounts.WithRootless()
	users := map[string]render.Account{}
	for component, owner := range ids.Components {
		users[component] = render.Account(owner)
	}
	return render.Accounts{Users: users, SAKeyReaders: ids.KeyReaders}, PlanAccounts(accounts), err
}

// planRootless adds the component's user and gives it its files.
func planRootless(v plan.View, spec *config.Spec, component string) ([]plan.Change, error) {
	accounts, changes, err := rootlessAccounts(v, spec)
	if err != nil || changes == nil {
		return nil, err
	}
	// It has no name: setting the same owner again is no change to report.
	return append(changes, plan.Action{Do: func(context.Context) error {
		for _, owner := range render.RootlessOwners(spec, component, accounts) {
			if err := HandOver(owner); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	}}), nil
}

// HandOver gives a file or a folder to its owner.
func HandOver(owner render.Owner) error {
	if owner.Recursive {
		return filepath.WalkDir(owner.Path, func(path string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return os.Lchown(path, int(owner.UID), int(owner.GID))
		})
	}
	if err := os.Chown(owner.Path, int(owner.UID), int(owner.GID)); err != nil {
		return err
	}
	return os.Chmod(owner.Path, owner.Mode)
}
