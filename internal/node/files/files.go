// Package files plans the files that a fleet puts on a node, and knows which components read each.
package files

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/readers"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// Finding names the findings about a fleet's files.
const Finding = "FleetFile"

// File is one that the node is to have.
type File struct {
	Path    string `json:"path"`
	Content []byte `json:"content"`
	// Mode is zero, and Owner empty, to keep what the file has.
	Mode  fs.FileMode `json:"mode,omitempty"`
	Owner string      `json:"owner,omitempty"`
	// Place is the line that asks for it.
	Place string `json:"place"`
}

// Set is all the files that a node is to have. One that slipway made earlier and that is not among them goes.
type Set []File

// Over reads the files as they will be.
func (s Set) Over(read func(string) ([]byte, error)) func(string) ([]byte, error) {
	return func(file string) ([]byte, error) {
		if i := s.index(file); i >= 0 {
			return s[i].Content, nil
		}
		return read(file)
	}
}

// PlaceOf is the line that asks for a file, or "".
func (s Set) PlaceOf(file string) string {
	if i := s.index(file); i >= 0 {
		return s[i].Place
	}
	return ""
}

// Has reports whether a path is among the files.
func (s Set) Has(file string) bool { return s.index(file) >= 0 }

func (s Set) index(file string) int {
	return slices.IndexFunc(s, func(f File) bool { return f.Path == file })
}

// Plan writes and removes the files at once. It is for a host on which nothing runs yet.
func (s Set) Plan(v plan.View, spec *config.Spec) ([]plan.Change, error) {
	writes, err := s.PlanWrites(v, spec)
	if err != nil {
		return nil, err
	}
	removals, err := s.PlanRemovals(v, spec)
	return append(writes, removals...), err
}

// PlanWrites writes the files. Each change owes a restart to whatever reads that file.
func (s Set) PlanWrites(v plan.View, spec *config.Spec) (changes []plan.Change, err error) {
	if len(s) == 0 {
		return nil, nil
	}
	table, err := readersOf(spec, s.Over(v.ReadFile))
	if err != nil {
		return nil, err
	}
	for _, file := range s {
		planned, err := file.plan(v, spec, table.restartsFor(file.Path))
		if err != nil {
			return nil, err
		}
		changes = append(changes, planned...)
	}
	return changes, nil
}

// PlanRemovals removes the files that have left the Set, and that nothing reads. On a live node it comes
// once the Spec is in force, since until then an old process may need them.
func (s Set) PlanRemovals(v plan.View, spec *config.Spec) (changes []plan.Change, err error) {
	leaving, err := s.leaving(v, spec.Layout)
	if err != nil || len(leaving) == 0 {
		return nil, err
	}
	// A static pod that leaves no longer holds on to its own files.
	table, err := readersOf(spec, func(file string) ([]byte, error) {
		if slices.Contains(leaving, file) && path.Dir(file) == spec.Layout.ManifestsDir() {
			return nil, fs.ErrNotExist
		}
		return s.Over(v.ReadFile)(file)
	})
	if err != nil {
		return nil, err
	}
	for _, file := range leaving {
		if names := table.of(file); len(names) > 0 {
			v.Warn(finding.Warnf(Finding, "%s has left the fleet's files, and stays because %s reads it", file, strings.Join(names, " and ")).
				Next("list it again, so that new hosts get it too"))
			continue
		}
		changes = append(changes, plan.File{Path: file, Remove: true, Secret: true})
	}
	return changes, nil
}

func (f File) plan(v plan.View, spec *config.Spec, readBy []string) ([]plan.Change, error) {
	refuse := func(why, remedy string) error {
		return finding.Errorf(Finding, "%s cannot be placed: %s", f.Path, why).At(f.Place).Next("%s", remedy)
	}
	if Managed(spec, f.Path) {
		return nil, refuse("slipway keeps that file itself", "change it through the config, or with a patch")
	}
	file := plan.File{Path: f.Path, Content: f.Content, Mode: f.Mode, Owes: readBy}
	info, err := os.Stat(f.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		file.Mode = cmp.Or(file.Mode, 0o600)
	case err != nil:
		return nil, refuse(err.Error(), "correct its path")
	case !info.Mode().IsRegular():
		return nil, refuse("a folder or a device is there", "end its path with the file's own name")
	default:
		file.Mode = cmp.Or(file.Mode, info.Mode().Perm())
	}
	old, _ := v.ReadFile(f.Path) // the runner reports one that cannot be read
	file.Secret = !showable(f.Path, f.Content, file.Mode) || info != nil && !showable(f.Path, old, info.Mode())
	if f.Owner == "" {
		return []plan.Change{file}, nil
	}
	if file.Owner, err = lookUpOwner(f.Owner); err != nil {
		return nil, refuse(err.Error(), "name a user and a group that the host has, or give their numbers")
	}
	if info != nil {
		if uid, gid := host.OwnerOf(info); *file.Owner != (plan.Owner{UID: uid, GID: gid}) {
			return []plan.Change{file, plan.Action{Name: "give " + f.Path + " to " + f.Owner}}, nil
		}
	}
	return []plan.Change{file}, nil
}

func lookUpOwner(owner string) (*plan.Owner, error) {
	uid, gid, _ := strings.Cut(owner, ":")
	isNumber := func(text string) bool { return strings.Trim(text, "0123456789") == "" }
	if !isNumber(uid) {
		account, err := user.Lookup(uid)
		if err != nil {
			return nil, err
		}
		uid, gid = account.Uid, cmp.Or(gid, account.Gid)
	}
	if !isNumber(gid) {
		group, err := user.LookupGroup(gid)
		if err != nil {
			return nil, err
		}
		gid = group.Gid
	}
	var ids plan.Owner
	_, err := fmt.Sscan(uid+" "+cmp.Or(gid, uid), &ids.UID, &ids.GID)
	return &ids, err
}

// Managed reports a path that slipway or a component writes, which a fleet's file would fight over.
func Managed(spec *config.Spec, file string) bool {
	l, dir := spec.Layout, spec.Cluster.CertificatesDir
	key, public := pki.ServiceAccountPaths(dir)
	own := append(node.RenderedFiles(l), l.Manifest(layout.Balancer), l.KubeletFlags(), l.KubeletInstanceConfig(), path.Dir(l.KubeletClientCert()),
		l.StateDir(), l.Kubeconfig(layout.BootstrapKubeletConf), key, public,
		config.EncryptionFile(dir), config.AuditPolicyFile, render.SignerFile(spec), rotation.Path(dir), pki.BridgesPath(dir))
	for _, k := range pki.Kubeconfigs() {
		own = append(own, l.Kubeconfig(k.File))
	}
	for _, c := range pki.Certificates() {
		if !c.ForEtcd() || !spec.ForeignEtcd() {
			own = append(own, c.CertPath(dir), c.KeyPath(dir))
		}
	}
	if local := spec.Cluster.Etcd.Local; local != nil {
		own = append(own, local.DataDir)
	}
	return readers.Below(file, own...)
}
