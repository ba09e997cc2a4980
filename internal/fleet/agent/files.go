package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/node/files"
	"slipway/internal/node/timer"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/userfile"
)

// nodeFiles are the host's files, with its pool's kubelet settings as one more patch. If any is a patch,
// the document gets the folder that they are in. running is the folder that the node has now.
func (c Config) nodeFiles(file *config.File, document *config.NodeDocument, running string) (files.Set, error) {
	dir := cmp.Or(document.Patches.Dir(), running, files.DefaultPatchesDir)
	set, err := c.Files.WithPool(file, c.Host, dir)
	if err != nil {
		return nil, err
	}
	touched, err := set.Touches(plan.Disk(), host.Layout(), dir)
	if touched {
		document.Patches = &config.Patches{Directory: dir}
	}
	return set, err
}

// checkFiles finds on a host that is not a node yet what would keep its files from being placed, or a component from starting with them.
func checkFiles(ctx context.Context, set files.Set, spec *config.Spec) (found finding.List) {
	if _, err := set.Plan(plan.Disk(), spec); err != nil {
		return finding.From(err)
	}
	found = check.FlagFiles(spec, set.Over(userfile.ReadList), func(file string) bool { return files.Managed(spec, file) })
	for i := range found {
		found[i].SetBy = cmp.Or(set.PlaceOf(found[i].SetBy), found[i].SetBy)
	}
	return append(found, timer.CheckServices(ctx, spec, set.Over(userfile.ReadList))...)
}

// mendedByFiles reports a finding about a file that is yet to be placed. init and join check again, once it is.
func mendedByFiles(set files.Set, f finding.Finding) bool {
	return slices.ContainsFunc(set, func(file files.File) bool {
		return f.SetBy == file.Path || !host.Exists(file.Path) && strings.Contains(f.Error(), file.Path)
	})
}

// Place gives a host its files before it becomes a node.
type Place struct{ Newcomer }

// Effects implements Change.
func (Place) Effects() Effects { return Effects{Command: condition.Prepare} }

func (t Place) carryOut(ctx context.Context, e env) (err error) {
	spec, set, found := t.spec(ctx, e)
	if spec == nil {
		return found
	}
	n, err := node.OpenHost(ctx, e.Options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	return n.Run(ctx, plan.InOrder([]plan.Step{
		// First, so that a run which is cut off still knows which files it made.
		{Name: "record", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return set.PlanRecord(v, spec.Layout) }},
		{Name: "files", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return set.Plan(v, spec) }},
		{Name: "containerd", Plan: func(ctx context.Context, _ plan.View) ([]plan.Change, error) {
			if !set.Has(containerd.FindDaemon(ctx).Config) { // whether it changed or not: an earlier run may have been cut off here
				return nil, nil
			}
			return []plan.Change{containerd.Restart(ctx, spec)}, nil
		}},
	}))
}

// namedFiles hashes the operator's files that this control plane's components read.
func namedFiles(local node.Local) map[string]string {
	spec := &config.Spec{Facts: local.Facts, ControlPlane: true}
	spec.Cluster.CertificatesDir = node.CertificatesDir(local.Facts.Layout)
	hashes := map[string]string{}
	named := files.Named(plan.Disk(), spec)
	for _, file := range named {
		if !isCredential(file, named) {
			hashes[file.Path] = node.Hash(file.Content)
		}
	}
	return hashes
}

// isCredential reports a private key, a certificate that is no CA's, or one whose key is among the named files.
// Each host may rightly have its own.
func isCredential(file files.File, named files.Set) bool {
	if _, err := pki.ParseKey(file.Content); err == nil {
		return true
	}
	certs, _ := pki.ParseCerts(file.Content) // most files are no certificates
	if len(certs) == 0 {
		return false
	}
	// OpenSSL marks a self-signed certificate as a CA's, a server's too.
	return !certs[0].IsCA || slices.ContainsFunc(named, func(other files.File) bool {
		key, err := pki.ParseKey(other.Content)
		return err == nil && pki.Owns(key, certs[0].PublicKey)
	})
}
