package reset

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/host"
	"slipway/internal/identity"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/node/copies"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/files"
	"slipway/internal/node/foreign"
	"slipway/internal/node/proxymode"
	"slipway/internal/node/timer"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/readers"
	"slipway/internal/render"
	"slipway/internal/userfile"
)

// softwareState is what slipway knows of the host's programs, images and folders, and its locks. None of it is a cluster's.
var softwareState = []string{
	"lock", "bin", "image-tags.json", "own-copy.json", "cni-plugins.json", "pins-extra-images", "borrowed-images.json",
	"backup-folders.json", "firewall.json", "destroy.json",
}

// strayKeys are the patterns of other files with keys: what a killed restore has fetched, and the tokens of pod networks.
var strayKeys = []string{"/var/tmp/slipway-restore-*", "/etc/cni/net.d/*kubeconfig", "/etc/cni/net.d/*/*kubeconfig"}

// clusterLinks are those that flannel makes. cni0 is a common name, and goes only with slipway's flannel.
var clusterLinks = []string{"flannel.1", "flannel-v6.1"}

// backups divides those on this host.
func (d *destruction) backups() (safetyCopies []string, staying []copies.Folder, err error) {
	folders, err := copies.Folders(d.facts.Layout, d.Store)
	safetyCopies, staying = copies.Divide(folders)
	return safetyCopies, staying, err
}

// formerEtcdKeys is where Kubespray keeps the keys of its etcd. They stay there when slipway takes that over.
var formerEtcdKeys = filepath.Dir(foreign.KubesprayEtcdCA)

// hasFormerEtcdKeys is false for those of an etcd that slipway has not taken over, which may still run.
func hasFormerEtcdKeys(l layout.Layout) bool {
	read := pki.ReadFile(os.ReadFile)
	ca, _ := pki.CertificateNamed(pki.EtcdCA)
	former, _ := read.Certs(foreign.KubesprayEtcdCA)           // most hosts have none
	own, _ := read.Certs(ca.CertPath(node.CertificatesDir(l))) // a worker has none
	return len(former) > 0 && (etcdservice.Retired() || pki.Pinned(former, pki.Pins(own)))
}

// keysElsewhere are the files with the cluster's keys that lie outside its folders.
func (d *destruction) keysElsewhere() ([]string, error) {
	found, _, err := d.backups()
	for _, pattern := range strayKeys {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		found = append(found, matches...)
	}
	kubeconfigs, _ := leadingTo(d.Cluster, usersKubeconfigs())
	return append(found, kubeconfigs...), err
}

// doomedPaths are the files and folders that are still there, and must not be.
func (d *destruction) doomedPaths() ([]string, error) {
	doomed, err := d.keysElsewhere()
	if err != nil {
		return nil, err
	}
	stateDir := d.facts.Layout.StateDir()
	for _, dir := range append(d.folders(), stateDir) {
		entries, err := os.ReadDir(dir)
		if err != nil && !os.IsNotExist(err) {
			return nil, err
		}
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			ofSoftware := dir == stateDir && (slices.Contains(softwareState, entry.Name()) || strings.HasSuffix(path, ".lock"))
			if !ofSoftware && !isEmptyFolder(path) {
				doomed = append(doomed, path)
			}
		}
	}
	return doomed, nil
}

// planSecrets deletes the passwords and the files that the fleet has put outside Kubernetes' folders, and names what stays.
func (d *destruction) planSecrets(ctx context.Context, v plan.View) ([]plan.Change, error) {
	l := d.facts.Layout
	var changes []plan.Change
	for _, file := range containerd.PlanNoLogins(ctx, v) {
		changes = append(changes, file)
	}
	own, _ := files.Removable(v, l) // its error is in unlisted too
	for _, path := range own {
		changes = append(changes, plan.File{Path: path, Remove: true, Secret: true})
	}
	placed, unlisted := files.Listed(v, l)
	staying := slices.DeleteFunc(placed, func(path string) bool { return slices.Contains(own, path) || readers.Below(path, d.folders()...) })
	_, stores, err := d.backups()
	d.reset.CleanupTmpDir = true
	if !slices.Contains(d.record.Folders, formerEtcdKeys) {
		staying = append(staying, formerEtcdKeys)
	}
	_, mixed := leadingTo(d.Cluster, usersKubeconfigs())
	d.nameLeftovers(v, stores, append(staying, mixed...), unlisted)
	return changes, err
}

func usersKubeconfigs() []string {
	paths, _ := filepath.Glob("/home/*/.kube/config") // the pattern is well formed
	return append(paths, "/root/.kube/config")
}

// leadingTo finds the kubeconfigs that lead to a cluster: only to that, or to others too.
func leadingTo(cluster identity.Cluster, kubeconfigs []string) (only, mixed []string) {
	for _, file := range kubeconfigs {
		kubeconfig, _ := pki.ReadFile(userfile.Read).Kubeconfig(file) // one that cannot be read is not known to be this cluster's
		if kubeconfig == nil {
			continue
		}
		matches := 0
		for _, listed := range kubeconfig.Clusters {
			certs, _ := pki.ParseCerts(listed.CertificateAuthorityData) // nor is one without a CA
			if cluster.Same(identity.Cluster{CAs: pki.Pins(certs)}) {
				matches++
			}
		}
		switch {
		case matches == 0:
		case matches == len(kubeconfig.Clusters):
			only = append(only, file)
		default:
			mixed = append(mixed, file)
		}
	}
	return only, mixed
}

// clusterRules are those of the kubelet, kube-proxy, flannel and the enforcer of policies.
// The CNI plugin for host ports shares its chains with other runtimes, so they count only while no container's chain is left.
func clusterRules(ctx context.Context) host.RuleOwner {
	owner := host.RuleOwner{
		Tables:        []string{"kube-proxy", "flannel-ipv4", "flannel-ipv6", render.EnforcerTable, render.PodRangesTable},
		ChainPrefixes: []string{"KUBE-", "FLANNEL-"},
		SetPrefixes:   []string{"KUBE-"},
		IPVSLink:      proxymode.IPVSLink,
	}
	if inUse, err := host.ListPacketRules(ctx, host.RuleOwner{ChainPrefixes: []string{"CNI-DN-"}}); err == nil && len(inUse) == 0 {
		owner.ChainPrefixes = append(owner.ChainPrefixes, "CNI-HOSTPORT-")
	}
	return owner
}

// planNoRules goes on past a failure. The proof then finds what is left.
func planNoRules(_ context.Context, v plan.View) ([]plan.Change, error) {
	return []plan.Change{plan.Action{Name: "delete the cluster's packet rules and network interfaces", Do: func(ctx context.Context) error {
		failures := []error{host.DeletePacketRules(ctx, clusterRules(ctx))}
		for _, name := range clusterLinks {
			failures = append(failures, host.DeleteLink(name))
		}
		for _, err := range failures {
			if err != nil {
				v.Warn(finding.Warnf(RemainsFinding, "cannot delete a packet rule or a network interface").Quoting(err.Error()))
			}
		}
		return ctx.Err()
	}}}, nil
}

// prove looks at the host anew. What cannot be looked at counts as left.
func (d *destruction) prove(ctx context.Context, v plan.View) finding.List {
	var left []string
	note := func(found []string, err error) {
		left = append(left, found...)
		if err != nil {
			left = append(left, err.Error())
		}
	}
	note(d.doomedPaths())
	note(host.ListPacketRules(ctx, clusterRules(ctx)))
	note(d.pods(ctx))
	note(timer.Installed(), nil)
	rules, err := firewall.ThisHost().Added()
	note(firewall.Describe(rules), err)
	for _, name := range clusterLinks {
		if _, err := net.InterfaceByName(name); err == nil {
			left = append(left, "the network interface "+name)
		}
	}
	if plugins, _ := filepath.Glob("/etc/cni/net.d/*.conf*"); len(plugins) > 0 { // the pattern is well formed
		v.Warn(finding.Warnf(RemainsFinding, "a pod network that is not slipway's stays set up here, and may have rules and interfaces").
			Quoting(plugins...).Next("delete those files, and reboot the host"))
	}
	if len(left) == 0 {
		return nil
	}
	const shown = 20
	if len(left) > shown {
		left = append(left[:shown], fmt.Sprintf("and %d more", len(left)-shown))
	}
	return finding.List{finding.Errorf(RemainsFinding, "some of the cluster is still on this host").Quoting(left...).
		Next("remove it or reboot the host, and run the same command again; to leave it there, add --ignore-preflight-errors=%s", RemainsFinding)}
}

func (d *destruction) pods(ctx context.Context) (names []string, err error) {
	err = cri.With(d.reset.CRISocket, func(runtime *cri.Runtime) error {
		pods, err := runtime.Pods(ctx)
		for _, pod := range pods {
			names = append(names, "the pod "+pod.Namespace+"/"+pod.Name)
		}
		return err
	})
	return names, err
}

// StrayCopies lists the safety copies on a host that is in no cluster. Nothing tells whose they are.
func StrayCopies() ([]string, error) {
	folders, err := copies.Folders(host.Layout(), node.SafetyFolder)
	safety, _ := copies.Divide(folders)
	return safety, err
}
