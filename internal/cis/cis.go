// Package cis holds a node against the automated checks of the CIS Kubernetes Benchmark.
package cis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
)

// Benchmark is the version whose numbers the checks have.
const Benchmark = "1.12"

const profile = "set profile: hardened in the Settings, and apply"

// Check is one of the benchmark's, and how the node did.
type Check struct {
	Number string `json:"number"`
	Title  string `json:"title"`
	Passed bool   `json:"passed"`
	// Found and Remedy are set on one that failed.
	Found  string `json:"found,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

type checks []Check

// add takes an empty fault for a pass.
func (c *checks) add(number, title, fault, remedy string) {
	if fault == "" {
		remedy = ""
	}
	*c = append(*c, Check{number, title, fault == "", fault, remedy})
}

// Examine goes by the kubelet's process and the static pods' manifests. doctor's other areas tell whether the pods run.
func Examine(ctx context.Context, spec *config.Spec) []Check {
	var all checks
	if spec.EtcdHost {
		all.etcdHost(ctx, spec)
		return all
	}
	if spec.ControlPlane {
		all.controlPlaneFiles(spec)
		all.components(spec.Layout)
	}
	all.kubelet(ctx, spec)
	return all
}

// Findings has an error for each check that failed, named so that it can be ignored alone.
func Findings(all []Check) (found finding.List) {
	for _, check := range all {
		if !check.Passed {
			found = append(found, finding.Errorf("CIS-"+check.Number, "CIS %s fails: %s", check.Number, check.Title).Quoting(check.Found).Next("%s", check.Remedy))
		}
	}
	return found
}

// faultOf names the first of the files that judge objects to. One that is not there passes.
func faultOf(files []string, judge func(fs.FileInfo) string) string {
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && judge(info) != "" {
			return file + " " + judge(info)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err.Error()
		}
	}
	return ""
}

func (c *checks) mode(number, what string, widest fs.FileMode, remedy string, files ...string) {
	c.add(number, what+" is closed to all but its owner", faultOf(files, func(info fs.FileInfo) string {
		if info.Mode().Perm()&^widest == 0 {
			return ""
		}
		return fmt.Sprintf("has the mode %o", info.Mode().Perm())
	}), cmp.Or(remedy, fmt.Sprintf("chmod %o it", widest)))
}

func (c *checks) owner(number, what, account, remedy string, files ...string) {
	wanted := "missing"
	if found, err := user.Lookup(account); err == nil {
		wanted = found.Uid + ":" + found.Gid
	}
	c.add(number, what+" belongs to "+account, faultOf(files, func(info fs.FileInfo) string {
		if uid, gid := host.OwnerOf(info); fmt.Sprintf("%d:%d", uid, gid) != wanted {
			return fmt.Sprintf("belongs to %d:%d", uid, gid)
		}
		return ""
	}), cmp.Or(remedy, "chown "+account+":"+account+" it"))
}

// private is two checks that follow each other: of the mode, and of the owner.
func (c *checks) private(section string, first int, what, remedy string, files ...string) {
	c.mode(fmt.Sprint(section, ".", first), what, 0o600, remedy, files...)
	c.owner(fmt.Sprint(section, ".", first+1), what, "root", "", files...)
}

func (c *checks) controlPlaneFiles(spec *config.Spec) {
	l := spec.Layout
	for i, component := range []string{layout.APIServer, layout.ControllerManager, layout.Scheduler} {
		c.private("1.1", 1+2*i, component+"'s manifest", "", l.Manifest(component))
	}
	c.etcdFiles(l)
	c.private("1.1", 13, "each administrator's kubeconfig", "", l.Kubeconfig(layout.AdminConf), l.Kubeconfig(layout.SuperAdminConf))
	c.private("1.1", 15, layout.SchedulerConf, "", l.Kubeconfig(layout.SchedulerConf))
	c.private("1.1", 17, layout.ControllerManagerConf, "", l.Kubeconfig(layout.ControllerManagerConf))
	c.certificates(spec)
}

func (c *checks) etcdFiles(l layout.Layout) {
	c.private("1.1", 7, layout.Etcd+"'s manifest", "", l.Manifest(layout.Etcd))
	if local, _ := etcd.ReadLocal(os.ReadFile, l); local != nil { // doctor reports a manifest that cannot be read
		c.mode("1.1.11", "etcd's data folder", 0o700, profile, local.DataDir)
		c.owner("1.1.12", "etcd's data folder", "etcd", profile, local.DataDir)
	}
}

func (c *checks) certificates(spec *config.Spec) {
	var keys []string
	_ = filepath.WalkDir(spec.Cluster.CertificatesDir, func(path string, _ fs.DirEntry, _ error) error { keys = append(keys, path); return nil }) // owner reports what cannot be read
	c.owner("1.1.19", "all in the folder of the certificates", "root", "", keys...)
}

func findKubelet(ctx context.Context) (runningKubelet, error) {
	process, err := host.FindProcess(ctx, "kubelet")
	if err != nil {
		return runningKubelet{}, err
	}
	return readKubelet(process.Args)
}

func (c *checks) kubelet(ctx context.Context, spec *config.Spec) {
	l := spec.Layout
	c.private("4.1", 1, "the kubelet's service", profile, host.KubeletUnitFiles(ctx)...)
	c.private("4.1", 5, layout.KubeletConf, "", l.Kubeconfig(layout.KubeletConf))
	running, err := findKubelet(ctx)
	c.private("4.1", 9, "the kubelet's config", profile, append([]string{l.KubeletConfig()}, running.files...)...)
	c.kubeletSettings(ctx, running, err)

	const field = "metricsBindAddress"
	var open string
	if address := spec.KubeProxy.String(field); address != "" && !strings.HasPrefix(address, "127.0.0.1") && !strings.HasPrefix(address, "[::1]") {
		open = field + " is " + address
	}
	c.add("4.3.1", "kube-proxy serves its metrics only to its own host", open, "in the KubeProxyConfiguration, remove "+field)
}
