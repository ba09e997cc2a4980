package apply

import (
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// findEdits is edits.Find for a node that may be behind the stored config. It also covers the kubelet's flags and the certificates' names.
func (c *change) findEdits(v plan.View) (finding.List, error) {
	found, err := edits.Find(v, c.local.State, c.running, c.wanted)
	earlier := c.earlierSpecs(v)
	for _, spec := range earlier {
		if err != nil || len(found) == 0 {
			break
		}
		var others finding.List
		others, err = edits.Find(v, c.local.State, spec, c.wanted)
		found = fewestEdits(found, others)
	}
	for _, name := range c.servingCertificates() {
		found = append(found, addedNames(v, name, append(earlier, c.withOwnAddresses(c.running), c.wanted))...)
	}
	return append(found, c.addedKubeletFlags(v)...), err
}

// addedKubeletFlags reports flags that were put into the kubelet's file after slipway had recorded the node's own.
func (c *change) addedKubeletFlags(v plan.View) finding.List {
	l := c.wanted.Layout
	content, err := v.ReadFile(l.KubeletFlags())
	if err != nil || c.wanted.Facts.Kubelet.OtherFlags || v.Wrote(l.KubeletFlags()) || c.local.State.Rendered[l.KubeletFlags()] == node.Hash(content) {
		return nil
	}
	given := func(spec *config.Spec) []config.Arg {
		return render.ParseKubeletFlagsOn(l, render.KubeletFlags(spec, false))
	}
	known := slices.Concat(given(c.running), given(c.wanted))
	var added []string
	for _, flag := range render.ParseKubeletFlagsOn(l, content) {
		if !slices.Contains(known, flag) && !node.DerivedKubeletFlag(flag.Name) && flag.Name != registerTaintsFlag {
			added = append(added, "--"+flag.Name)
		}
	}
	if added == nil {
		return nil
	}
	return finding.List{finding.Errorf(edits.Finding, "%s has flags that the config does not give", l.KubeletFlags()).Quoting(added...).At(l.KubeletFlags()).
		Next("to keep them, add them to nodeRegistration.kubeletExtraArgs\nto lose them, pass --%s", edits.DiscardFlag)}
}

// fewestEdits keeps for each file the explanation that leaves the least unexplained.
func fewestEdits(edits, others finding.List) finding.List {
	var fewest finding.List
	for _, edit := range edits {
		at := slices.IndexFunc(others, func(other finding.Finding) bool { return other.SetBy == edit.SetBy })
		switch {
		case at < 0:
		case len(others[at].Evidence) < len(edit.Evidence):
			fewest = append(fewest, others[at])
		default:
			fewest = append(fewest, edit)
		}
	}
	return fewest
}

// addedNames reports what a serving certificate is valid for that none of the configs gave it.
func addedNames(v plan.View, name string, specs []*config.Spec) finding.List {
	c, _ := pki.CertificateNamed(name)
	dir := specs[len(specs)-1].Cluster.CertificatesDir
	read, path := pki.ReadFile(v.ReadFile), c.CertPath(dir)
	chain, _ := read.Certs(path) // its step reports a file that cannot be read
	if ca, err := read.Authority(dir, c.Signer); err != nil || ca.External() || chain == nil || v.Wrote(path) {
		return nil
	}
	added := pki.Profile{DNSNames: chain[0].DNSNames, IPs: chain[0].IPAddresses}.Hosts()
	for _, spec := range specs {
		given := c.Profile(spec).Hosts()
		added = slices.DeleteFunc(added, func(host string) bool { return slices.Contains(given, host) })
	}
	if len(added) == 0 {
		return nil
	}
	field := map[string]string{pki.APIServer: "apiServer.certSANs", pki.EtcdServer: "etcd.local.serverCertSANs", pki.EtcdPeer: "etcd.local.peerCertSANs"}[name]
	return finding.List{finding.Errorf(edits.Finding, "%s has names that the config does not give", path).Quoting(added...).At(path).
		Next("to keep them, add them to %s\nto lose them, pass --%s", field, edits.DiscardFlag)}
}

func (c *change) differsFromStored(v plan.View) bool {
	if c.Files == nil { // only a fleet asks
		return false
	}
	found, _ := edits.Find(v, c.local.State, c.running, c.running) // findEdits has reported any error
	return len(found) > 0
}

// onlyRecordsEdits reports a change that restarts nothing, and only moves hand edits into patches and the stored flags and volumes.
func (c *change) onlyRecordsEdits(result Result) bool {
	withoutExtras := func(spec *config.Spec) string {
		cluster := spec.Cluster
		for _, component := range []*config.ControlPlaneComponent{&cluster.APIServer.ControlPlaneComponent, &cluster.ControllerManager, &cluster.Scheduler} {
			component.ExtraArgs, component.ExtraVolumes = nil, nil
		}
		if cluster.Etcd.Local != nil {
			local := *cluster.Etcd.Local
			local.ExtraArgs, cluster.Etcd.Local = nil, &local
		}
		return node.Hash(cluster)
	}
	return c.handEdited && len(c.edits)+len(result.Restarts) == 0 && withoutExtras(c.stored) == withoutExtras(c.shared) &&
		!slices.ContainsFunc(c.sharedChanges(), func(kind string) bool { return kind != config.ClusterKind }) &&
		!slices.ContainsFunc(result.Differences, func(d Difference) bool {
			return d.Step != "upload-config" && (d.Step != stepFiles || !strings.HasPrefix(d.Change, "write "+c.wanted.PatchesDir+"/") || c.wanted.PatchesDir == "")
		})
}
