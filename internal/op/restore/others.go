package restore

import (
	"bytes"
	"context"
	"maps"
	"os"
	"slices"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/kubelet/inplace"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// This file is about the files that another tool has written.

// keepEtcdClient leaves the host its files for an external etcd, if that etcd takes them. Its owner may have issued new ones since the backup.
func (r *run) keepEtcdClient(ctx context.Context) {
	if !r.spec.ForeignEtcd() {
		return
	}
	server := r.pods[layout.APIServer]
	newer := map[string][]byte{}
	for _, flag := range []string{"etcd-cafile", "etcd-certfile", "etcd-keyfile"} {
		file := render.FlagValue(server, flag)
		if content, err := os.ReadFile(file); err == nil && !bytes.Equal(content, r.files[file].Content) {
			newer[file] = content
		}
	}
	if len(newer) == 0 {
		return
	}
	client, err := etcd.ForAPIServer(os.ReadFile, server)
	if err == nil {
		_, err = client.Range(ctx, []string{etcd.PrefixOf(server) + "/masterleases/"})
	}
	if err != nil { // then the backup's are the better hope
		return
	}
	for file, content := range newer {
		r.files.Replace(file, content)
	}
}

// fitOtherKubelet is fitKubelet for the backup of a kubelet that read another tool's files.
// If this host's kubelet does not read those, the same settings go into the usual ones.
func (r *run) fitOtherKubelet(held backup.Kubelet) error {
	if r.hostKubelet == held.KubeletFiles {
		return r.moveOtherKubelet(held)
	}
	l := r.spec.Layout
	settings, err := inplace.Settings(r.files.Read, l, held.KubeletFiles, held.Flags)
	if err != nil {
		return err
	}
	for _, file := range append(slices.Clone(held.EnvironmentFiles), held.ConfigFile, inplace.RecordPath(l)) {
		delete(r.files, file)
	}
	r.state.Inherited = r.move.Inherited(settings)
	r.spec.Facts.Kubelet, r.spec.Facts.Inherited = config.KubeletFiles{}, r.state.Inherited
	usual, err := kubelet.PlanFiles(r.spec)
	for _, change := range usual {
		if file, isFile := change.(plan.File); isFile {
			r.files[file.Path] = backup.File{Content: file.Content, Mode: file.Mode, FolderMode: file.DirMode}
		}
	}
	return err
}

// moveOtherKubelet gives the other tool's files the new name and address.
func (r *run) moveOtherKubelet(held backup.Kubelet) error {
	old := config.ParseDocument(r.files[held.ConfigFile].Content)
	if moved := r.move.KubeletConfig(old); !maps.Equal(old.Meaning(), moved.Meaning()) {
		content, err := config.Marshal(moved)
		if err != nil {
			return err
		}
		r.files.Replace(held.ConfigFile, content)
	}
	for _, file := range held.EnvironmentFiles {
		for _, variable := range render.ParseEnvironment(r.files[file].Content) {
			old := render.ParseArgs(render.SplitWords(variable.Value))
			moved := r.move.KubeletArgs(old)
			if _, named := config.ArgValue(old, "hostname-override"); named && r.move.From.Name != r.move.To.Name {
				moved = append(moved, config.Arg{Name: "hostname-override", Value: r.move.To.Name})
			}
			if !slices.Equal(old, moved) {
				r.files.Replace(file, render.WithFlagsVariable(r.files[file].Content, variable.Name, moved))
			}
		}
	}
	return nil
}

// warnOfOtherKubelet is for a host whose kubelet reads files that the backup lacks.
func (r *run) warnOfOtherKubelet(v plan.View) {
	if r.hostKubelet == (config.KubeletFiles{}) || r.hostKubelet == r.spec.Facts.Kubelet {
		return
	}
	v.Warn(finding.Warnf(kubelet.OverrideFinding, "this host's kubelet reads files of another tool's, which the backup lacks, so it keeps its own settings").
		At(r.hostKubelet.ConfigFile).Next("compare them afterwards with the backup's, in %s", r.spec.Layout.KubeletDir()))
}
