package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// settledManifests names the components whose manifest is one that either tool, in some release, would write for the Spec.
func settledManifests(v plan.View, spec *config.Spec) []string {
	host, err := renderHost(v, spec)
	return slices.DeleteFunc(componentsOf(spec), func(component string) bool {
		old := readManifest(v, spec.Layout, component)
		if err != nil || old == nil || v.Wrote(spec.Layout.Manifest(component)) {
			return true
		}
		return !slices.ContainsFunc(pastSpecs(v, spec, old), func(past *config.Spec) bool {
			past.Timeouts = spec.Timeouts
			pod, err := host.StaticPod(past, component)
			if component == layout.Etcd {
				pod, err = host.EtcdPod(past, etcd.LocalOf(old).Joined)
			}
			return err == nil && render.SamePod(old, pod) && (component != layout.Etcd || imageTag(old) == release.TagOf(spec.Image(component)))
		})
	})
}

// findEdits is that of upgrade, for a node that may be behind the stored config, and for the kubelet's flags and a certificate's names too.
func (c *change) findEdits(v plan.View) (finding.List, error) {
	edits, err := findEdits(v, c.local.State, c.running, c.wanted)
	earlier := c.earlierSpecs(v)
	for _, spec := range earlier {
		if err != nil || len(edits) == 0 {
			break
		}
		var others finding.List
		others, err = findEdits(v, c.local.State, spec, c.wanted)
		edits = fewestEdits(edits, others)
	}
	for _, name := range servingCertificates(c.wanted) {
		edits = append(edits, addedNames(v, name, append(earlier, c.running, c.wanted))...)
	}
	return append(edits, c.addedKubeletFlags(v)...), err
}

// addedKubeletFlags reports flags that were put into the kubelet's file after slipway had recorded the node's own.
func (c *change) addedKubeletFlags(v plan.View) finding.List {
	l := c.wanted.Layout
	content, err := v.ReadFile(l.KubeletFlags())
	if err != nil || v.Wrote(l.KubeletFlags()) || c.local.State.Rendered[l.KubeletFlags()] == hashOf(content) {
		return nil
	}
	given := func(spec *config.Spec) []config.Arg {
		return render.ParseKubeletFlagsOn(l, render.KubeletFlags(spec, false))
	}
	known := slices.Concat(given(c.running), given(c.wanted))
	var added []string
	for _, flag := range render.ParseKubeletFlagsOn(l, content) {
		if !slices.Contains(known, flag) && !derivedKubeletFlag(flag.Name) && flag.Name != registerTaintsFlag {
			added = append(added, "--"+flag.Name)
		}
	}
	if added == nil {
		return nil
	}
	return finding.List{finding.Errorf(handEdit, "%s has flags that the config does not give", l.KubeletFlags()).Quoting(added...).At(l.KubeletFlags()).
		Next("to keep them, add them to nodeRegistration.kubeletExtraArgs\nto lose them, pass --%s", DiscardEditsFlag)}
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
	return finding.List{finding.Errorf(handEdit, "%s has names that the config does not give", path).Quoting(added...).At(path).
		Next("to keep them, add them to %s\nto lose them, pass --%s", field, DiscardEditsFlag)}
}

// planDrift owes a restart to each component that does not run what its files say, and notes all that will restart.
func (a *applyRun) planDrift(ctx context.Context, v plan.View) ([]plan.Change, error) {
	coming, err := a.roll.restarts(v)
	if err != nil {
		return nil, err
	}
	var changes []plan.Change
	for _, component := range a.roll.components() {
		if slices.Contains(coming, component) {
			a.willRestart(component)
			continue
		}
		if v.Wrote(a.wanted.Layout.Manifest(component)) { // an interrupted run has begun its restart
			continue
		}
		drift := a.runsItsManifest(ctx, v, component)
		for _, l := range a.listeners(v, component) {
			// A new certificate is picked up without a restart, and a port that is closed is the wait's business.
			if _, err := l.served(ctx, ""); drift == nil && err == nil && !v.Wrote(l.file) && l.servesItsFile(ctx) != nil {
				drift = errors.New("it does not serve " + l.file)
			}
		}
		if drift != nil {
			a.willRestart(component)
			a.explain(v, "%s differs from its files: %v", component, drift)
			changes = append(changes, plan.Action{Owes: []string{component}})
		}
	}
	return changes, nil
}

func (a *applyRun) listeners(v plan.View, component string) []listener {
	return Inventory{Layout: a.wanted.Layout, Cluster: a.wanted.Cluster}.listeners(v, component)
}

// runsItsManifest compares a component's process with its manifest, as far as the runtime discloses it.
func (a *applyRun) runsItsManifest(ctx context.Context, v plan.View, component string) error {
	pod := readManifest(v, a.wanted.Layout, component)
	seen, err := look(ctx, a.wanted, component)
	if err != nil || pod == nil {
		return err
	}
	at := slices.IndexFunc(seen.containers, func(c cri.Container) bool { return c.State == cri.Running })
	if at < 0 {
		return errors.New("it is not running")
	}
	var running []string
	err = withRuntime(a.wanted.Node.CRISocket, func(runtime *cri.Runtime) (err error) {
		running, err = runtime.Command(ctx, seen.containers[at].ID)
		return err
	})
	if err != nil || running == nil {
		return err
	}
	container := render.MainContainer(pod)
	return sameFlags(running, slices.Concat(container.Command, container.Args))
}

// sameFlags takes a flag whose value the kubelet fills in from a variable on trust.
func sameFlags(running, written []string) error {
	name := func(word string) string { name, _, _ := strings.Cut(word, "="); return name }
	missing := func(words, from []string) []string {
		return slices.DeleteFunc(slices.Clone(words), func(word string) bool {
			return !strings.HasPrefix(word, "--") || slices.Contains(from, word) ||
				slices.ContainsFunc(written, func(other string) bool { return name(other) == name(word) && strings.Contains(other, "$") })
		})
	}
	var differences []string
	if extra := missing(running, written); len(extra) > 0 {
		differences = append(differences, "with "+strings.Join(extra, " "))
	}
	if lacking := missing(written, running); len(lacking) > 0 {
		differences = append(differences, "without "+strings.Join(lacking, " "))
	}
	if differences == nil {
		return nil
	}
	return fmt.Errorf("it runs %s", strings.Join(differences, " and "))
}

// waitServed checks the result against the processes themselves.
func (a *applyRun) waitServed(ctx context.Context, v plan.View) error {
	for _, component := range a.roll.components() {
		if err := kube.Until(ctx, reloadPatience, func(ctx context.Context) error { return a.runsItsManifest(ctx, v, component) }); err != nil {
			return finding.Errorf("NotServed", "%s does not run as its manifest says", component).Quoting(err.Error()).
				Next("look for a second file in %s that declares this pod, such as a backup copy, and move it away", a.wanted.Layout.ManifestsDir())
		}
		for _, l := range a.listeners(v, component) {
			if err := l.await(ctx, component); err != nil {
				return err
			}
			if v.Wrote(l.file) {
				v.Notef("%s serves %s at %s", component, l.file, l.address)
			}
		}
	}
	return nil
}
