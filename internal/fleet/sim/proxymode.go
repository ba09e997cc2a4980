package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/proxymode"
	"slipway/internal/render"
)

// A modelled cluster has kube-proxy only once an operation needs it, and then in IPVS or nftables mode.

const (
	// proxyPods keeps kube-proxy's pods apart, by their nodes, since the model's lists know no labels.
	proxyPods     = "/kube-proxy/"
	proxyPodsName = render.KubeProxyName + "-"
	// annotationMode on such a pod is the mode with which it started.
	annotationMode = "mode"
)

// proxyRules is what a host's kernel has of kube-proxy.
type proxyRules struct {
	proxyMode proxymode.Mode
	// proxyRemains are the rules of the mode before.
	proxyRemains bool
}

func proxyDocument(mode proxymode.Mode) string {
	if mode != proxymode.IPVS && mode != proxymode.NFTables {
		return ""
	}
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmode: %s\n", config.KubeProxyAPIVersion, config.KubeProxyKind, mode)
}

func (f file) proxyText() string {
	if f.proxyMode == "" {
		return ""
	}
	return "---\n" + proxyDocument(f.proxyMode)
}

func modeIn(document string) proxymode.Mode {
	return proxymode.Mode(config.ParseDocument([]byte(document)).String("mode"))
}

// changeProxyMode goes to nftables, and the next time back.
func (o *operator) changeProxyMode() command {
	if leader := o.w.leader(); leader != nil && leader.data.proxySet() == nil {
		o.w.write(leader, func(d *dataset) {
			d.stored.KubeProxy = proxyDocument(proxymode.IPVS)
			d.patch(string(proxymode.SetPath()), fmt.Appendf(nil, `{"apiVersion":"apps/v1","kind":"DaemonSet","spec":{"updateStrategy":{"type":"RollingUpdate"},`+
				`"template":{"spec":{"volumes":[{"name":%[1]q,"configMap":{"name":%[1]q}}]}}}}`, render.KubeProxyName))
		})
		o.w.settle()
	}
	if o.file.proxyMode == proxymode.NFTables {
		o.file.proxyMode = proxymode.IPVS
	} else {
		o.file.proxyMode = proxymode.NFTables
	}
	return command{verb: applyVerb}
}

func (d *dataset) proxySet() (set *appsv1.DaemonSet) {
	if at := string(proxymode.SetPath()); d.has(at) {
		_ = json.Unmarshal(d.objects[at].json, &set) // the model and slipway wrote it
	}
	return set
}

func (d *dataset) proxyModeOf(name string) proxymode.Mode {
	return proxymode.Mode(d.pod(proxyPods + name).Annotations[annotationMode])
}

// modeOfSettings is "" for a ConfigMap that is missing.
func (d *dataset) modeOfSettings(name string) proxymode.Mode {
	var settings corev1.ConfigMap
	_ = json.Unmarshal(d.read(string(kube.ConfigMaps.System().Named(name))), &settings) // a missing one has no mode
	return modeIn(settings.Data[render.KubeProxyConfigKey])
}

// runKubeProxies plays the DaemonSet's controller, and the kubelets that start its pods.
func (w *world) runKubeProxies(server *machine) {
	if !server.view().has(string(proxymode.SetPath())) {
		return
	}
	set := server.view().proxySet()
	template := set.Spec.Template.Spec
	for _, m := range w.machines {
		at, d := proxyPods+m.name, server.view()
		if !d.hasNode(m.name) && d.has(at) {
			w.write(server, func(d *dataset) { d.delete(at) })
		}
		if !d.statuses[m.name].ready || w.serverFor(m) == nil {
			continue
		}
		rolls := set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType
		if !d.has(at) || rolls && !proxymode.IsCurrent(d.pod(at), set) {
			pod := corev1.Pod{Spec: template}
			pod.Spec.NodeName = m.name
			pod.Annotations = map[string]string{annotationMode: string(d.modeOfSettings(proxymode.SettingsOf(template)))}
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
			w.write(server, func(d *dataset) { d.patch(at, []byte(encode(pod))) })
		}
		mode := server.view().proxyModeOf(m.name)
		if mode == "" {
			w.fail("the kube-proxy of %s has no config to start from", m.name)
		}
		m.proxyRemains = m.proxyRemains || m.proxyMode != "" && m.proxyMode != mode
		m.proxyMode = mode
	}
}

// serveKubeProxies lists and deletes those pods. It gives the code 0 for any other request.
func (w *world) serveKubeProxies(server *machine, request *http.Request) (code int, answer []byte) {
	at, query, d := request.URL.Path, request.URL.Query(), server.view()
	name, isProxy := strings.CutPrefix(path.Base(at), proxyPodsName)
	switch {
	case kube.Path(at) == kube.Pods.System() && query.Get("labelSelector") == "k8s-app="+render.KubeProxyName:
		var list corev1.PodList
		for _, m := range w.machines {
			selector := "spec.nodeName=" + m.name
			if d.has(proxyPods+m.name) && cmp.Or(query.Get("fieldSelector"), selector) == selector {
				pod := d.pod(proxyPods + m.name)
				pod.Name = proxyPodsName + m.name
				list.Items = append(list.Items, pod)
			}
		}
		return http.StatusOK, []byte(encode(list))
	case kube.Path(path.Dir(at)) == kube.Pods.System() && isProxy && request.Method == http.MethodDelete:
		next := d.modeOfSettings(proxymode.SettingsOf(d.proxySet().Spec.Template.Spec))
		if d.podOn == name && len(d.statuses) > 1 && d.proxyModeOf(name) == proxymode.IPVS && next != proxymode.IPVS {
			w.fail("IPVS ends on %s under a pod that was not drained", name)
		}
		w.write(server, func(d *dataset) { d.delete(proxyPods + name) })
		w.settle()
		return http.StatusOK, []byte("{}")
	}
	return 0, nil
}

func (m *machine) proxyState() proxymode.State {
	state := proxymode.State{Serving: m.proxyMode, HasIPVS: m.proxyMode == proxymode.IPVS}
	if m.proxyRemains {
		state.Remains = []string{"a rule"}
	}
	return state
}

func (t *task) settleProxyMode(asked agent.SettleProxyMode) error {
	if err := t.open(node.NoJournal, condition.Configure); err != nil {
		return err
	}
	if wanted := modeIn(asked.Wanted.KubeProxy); t.m.proxyMode != wanted {
		return finding.Errorf(proxymode.Finding, "kube-proxy does not serve this node in %s mode", wanted).Next("see `slipway doctor`, and run the same command again")
	}
	return t.run(t.does(func() { t.m.proxyRemains = false }))
}

// holdProxyMode is the node's guard: it stores a mode only once the fleet has proved it. A worker stores none.
func (t *task) holdProxyMode(running, wanted settings) settings {
	set := t.w.newest().data.proxySet()
	change := must(proxymode.ChangeOf(set))
	proved := change.Proved && change.To == modeIn(wanted.stored.KubeProxy)
	if !t.m.hasServer || set != nil && !t.dryRun && !proved {
		wanted.stored.KubeProxy = running.stored.KubeProxy
	}
	return wanted
}

// judgeStoredMode fails if a kube-proxy would get another mode at its next start, with nobody there to prove it.
func (w *world) judgeStoredMode(d *dataset, next config.Stored) {
	if next.KubeProxy == d.stored.KubeProxy {
		return
	}
	for _, m := range w.machines {
		if at := proxyPods + m.name; d.has(at) && proxymode.SettingsOf(d.pod(at).Spec) == render.KubeProxyName {
			w.fail("a new mode is stored under the kube-proxy of %s", m.name)
		}
	}
}

func (w *world) proxyDifference(f file) string {
	d := w.newest().data
	set := d.proxySet()
	switch {
	case set == nil:
		return ""
	case proxymode.Underway(set) || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType:
		return "kube-proxy's DaemonSet is still held"
	case f.proxyMode != "" && modeIn(d.stored.KubeProxy) != f.proxyMode:
		return "the cluster stores another mode for kube-proxy"
	}
	for at := range d.objects {
		if strings.HasPrefix(at, string(kube.ConfigMaps.System().Named(proxyPodsName))) {
			return "the cluster still has " + at
		}
	}
	for _, name := range f.nodes() {
		if m := w.named(name); d.statuses[name].ready && w.serverFor(m) != nil && (m.proxyRemains || m.proxyMode != modeIn(d.stored.KubeProxy)) {
			return name + " has rules of another mode of kube-proxy"
		}
	}
	return ""
}
