package sim

import (
	"bytes"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/op/apply"
	"slipway/internal/ui"
)

// kubespray is what a node still has of Kubespray's.
type kubespray struct {
	otherKubelet, renewalTimer bool
	// proxy has the API servers that a worker's local proxy knows, and dialsProxy says that its kubelet uses that.
	proxy      []string
	dialsProxy bool
	// converting is a control plane's mark.
	converting bool
	service    serviceStage
	// lacksEtcdCA is a control plane that has only its client files of an etcd on other hosts.
	lacksEtcdCA bool
}

// builtByKubespray makes a healthy cluster into one that Kubespray has built, and that the operator has written a conversion's file for.
func builtByKubespray(o *operator) {
	w, first := o.w, o.w.named("c1")
	cluster, _ := specOf(first.view().stored).OwnDocuments()
	cluster.ControlPlaneEndpoint = first.endpoint()
	unbalanced := changed(first.view().stored, wish{text: o.file.text(w, o.bundles), cluster: &cluster})
	w.write(w.leader(), func(d *dataset) { d.stored = unbalanced.stored })
	for _, name := range o.file.nodes() {
		m := w.named(name)
		m.otherKubelet, m.renewalTimer = true, m.hasServer
		if !m.hasServer {
			m.proxy, m.dialsProxy = m.backends, true
		}
		m.backends, m.extras = nil, with(m.extras, config.DefaultBalancerImage)
	}
	w.settle()
	o.file.converts = true
	after("backup")(o)
}

func (f file) conversionText() string {
	if !f.converts {
		return ""
	}
	return "convertFrom: kubespray\n"
}

// dialled are the API servers that a node's kubelet can reach.
func (m *machine) dialled() []string {
	if m.dialsProxy {
		return m.proxy
	}
	return m.backends
}

func (m *machine) parts() (parts []condition.Part) {
	add := func(kind condition.PartKind, has bool) {
		if has {
			parts = append(parts, condition.Part{Kind: kind, Tool: condition.Kubespray})
		}
	}
	add(condition.OtherKubelet, m.otherKubelet)
	add(condition.LocalProxy, m.proxy != nil)
	add(condition.RenewalTimer, m.renewalTimer)
	return parts
}

// unconverted says what a conversion has left on a node, or is "".
func (m *machine) unconverted(f file) string {
	if f.converts && (m.parts() != nil || m.converting || m.service != 0) {
		return m.name + " is not converted"
	}
	return ""
}

// markConversion is convert.Begin and convert.End.
func (t *task) markConversion(done bool) error {
	if err := t.open(node.NoJournal, condition.Convert); err != nil {
		return err
	}
	return t.run(t.does(func() { t.m.converting = !done }), t.does(func() { t.m.renewalTimer = false }))
}

// moveKubelet is convert.MoveKubelet.
func (t *task) moveKubelet(asked wish, stored config.Stored) error {
	m := t.m
	if err := t.open(node.Convert, condition.Convert); err != nil {
		return err
	}
	if t.dryRun {
		t.events = append(t.events, ui.Event{Type: "change", Message: "write the kubelet's unit"})
		return nil
	}
	wanted := changed(stored, asked)
	restart := t.does(func() {
		t.disturbPods()
		m.otherKubelet, m.flags.kubelet = false, wanted.flags.kubelet
		t.startKubelet()
	})
	return t.run(t.does(func() { t.begin(node.Convert) }), restart, t.finish(node.Convert))
}

// leaveProxy is the part of a worker's apply that sends its kubelet to its balancer.
func (t *task) leaveProxy(asked wish, result *apply.Result) []step {
	m := t.m
	if !m.dialsProxy || !bytes.Contains(asked.text, []byte("convertFrom")) {
		return nil
	}
	result.Differences = append(result.Differences, apply.Difference{Step: "kubelet/kubeconfig", Change: "write kubelet.conf"})
	t.events = append(t.events, ui.Event{Type: "change", Step: "kubelet/kubeconfig", Message: "write kubelet.conf"})
	if !slices.Contains(result.Restarts, "kubelet") {
		result.Restarts, result.KubeletKeepsPods = append(result.Restarts, "kubelet"), true
	}
	return []step{t.does(func() {
		t.begin(node.Apply)
		m.dialsProxy = false
		t.startKubelet()
	}), t.awaitKubelet}
}

// removeProxy is convert.RemoveProxy.
func (t *task) removeProxy() error {
	if err := t.open(node.NoJournal, condition.Convert); err != nil {
		return err
	}
	if t.m.dialsProxy {
		return t.foreseeable(finding.Errorf(string(condition.LocalProxy), "the kubelet still dials Kubespray's proxy").Next("run the same command again"))
	}
	return t.run(t.does(func() { t.m.proxy = nil }))
}

// judgeTimers is called when a rotation begins to replace a CA.
func (t *task) judgeTimers() {
	if slices.ContainsFunc(t.w.machines, func(m *machine) bool { return m.renewalTimer && !m.lost }) {
		t.w.fail("%q on %s replaces a CA while another tool renews certificates", t.what, t.m.name)
	}
}

// convertFirst applies the file without its other changes of hosts and version.
func convertFirst(r reading) bool {
	data := r.w.newest().data
	return r.applyFirst(func(f *file) {
		f.version, f.reversible = r.stored().version, false
		f.absent = without(f.absent, func(name string) bool {
			m := r.w.named(name)
			return (m.joined() || m.service != 0) && !m.lost
		})
		for _, name := range f.present() {
			switch m := r.w.named(name); {
			case m.joined() || m.etcdHost || m.service != 0:
			case data.hasNode(name):
				f.absent = with(f.absent, name)
			default:
				f.hosts = without(f.hosts, func(other string) bool { return other == name })
			}
		}
	})
}
