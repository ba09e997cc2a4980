package backup

import (
	"net"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/render"
)

// Move is the way from the control plane in a backup to the one that is restored. The two may be the same.
type Move struct{ From, To Place }

// Moved reports whether the name or the address differs.
func (m Move) Moved() bool { return m.From != m.To }

// Addresses replaces the old address in a list of addresses, HOST:PORT pairs or URLs.
func (m Move) Addresses(list string) string {
	items := strings.Split(list, ",")
	for i, item := range items {
		if u, err := url.Parse(item); err == nil && u.Host != "" {
			items[i] = strings.Replace(item, u.Host, m.Addresses(u.Host), 1)
		} else if host, port, err := net.SplitHostPort(item); err == nil && host == m.From.Address {
			items[i] = net.JoinHostPort(m.To.Address, port)
		} else if item == m.From.Address {
			items[i] = m.To.Address
		}
	}
	return strings.Join(items, ",")
}

// ownAddress reports a flag that says where the node itself is. In any other, the old address may mean a service that stayed there.
func ownAddress(flag string) bool {
	return slices.Contains([]string{
		"advertise-address", "bind-address", "address", "node-ip", "healthz-bind-address", "advertise-client-urls",
		"listen-client-urls", "listen-client-http-urls", "listen-peer-urls", "listen-metrics-urls", "initial-advertise-peer-urls",
	}, flag)
}

// Pod returns a component's pod for the new place, with all else as it was, hand edits included.
// An etcd becomes the only member. stacked says that the API server's etcd moves with it.
func (m Move) Pod(old *corev1.Pod, stacked bool) *corev1.Pod {
	pod := old.DeepCopy()
	for _, key := range []string{render.AnnotationAPIEndpoint, render.AnnotationEtcdClientURLs} {
		if value, set := pod.Annotations[key]; set {
			pod.Annotations[key] = m.Addresses(value)
		}
	}
	own := render.MainContainer(pod).Name
	container := &pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == own })]
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		if probe != nil && probe.HTTPGet != nil {
			probe.HTTPGet.Host = m.Addresses(probe.HTTPGet.Host)
		}
	}
	editFlags(container, func(name, value string) string {
		switch {
		case ownAddress(name), name == "etcd-servers" && stacked:
			return m.Addresses(value)
		case name == "name" && value == m.From.Name:
			return m.To.Name
		}
		return value
	})
	if pod.Name == layout.Etcd {
		name, _ := render.Flag(pod, "name")
		peerURLs, _ := render.Flag(pod, "initial-advertise-peer-urls")
		editFlags(container, func(flag, value string) string {
			if flag == "initial-cluster" {
				return initialCluster(name, strings.Split(peerURLs, ","))
			}
			return value
		})
	}
	return pod
}

func initialCluster(name string, peerURLs []string) string {
	return name + "=" + strings.Join(peerURLs, ","+name+"=")
}

// editFlags knows --name=value and --name value.
func editFlags(container *corev1.Container, edit func(name, value string) string) {
	for _, words := range [][]string{container.Command, container.Args} {
		for i, word := range words {
			flag, value, joined := strings.Cut(word, "=")
			switch name := strings.TrimLeft(flag, "-"); {
			case name == flag:
			case joined:
				words[i] = flag + "=" + edit(name, value)
			case i+1 < len(words) && !strings.HasPrefix(words[i+1], "-"):
				words[i+1] = edit(name, words[i+1])
			}
		}
	}
}

// KubeletArgs returns a node's own kubelet flags without what named the old machine.
func (m Move) KubeletArgs(old []config.Arg) (args []config.Arg) {
	for _, arg := range old {
		if ownAddress(arg.Name) {
			arg.Value = m.Addresses(arg.Value)
		}
		if m.From.Name == m.To.Name || arg.Name != "hostname-override" && arg.Name != "provider-id" {
			args = append(args, arg)
		}
	}
	return args
}

// KubeletConfig is KubeletArgs for the kubelet's config file.
func (m Move) KubeletConfig(old config.Document) config.Document {
	doc := old.Clone()
	for _, key := range []string{"address", "healthzBindAddress"} {
		if doc.String(key) == m.From.Address {
			doc[key] = m.To.Address
		}
	}
	if m.From.Name != m.To.Name {
		delete(doc, "providerID")
	}
	return doc
}

// Inherited is KubeletArgs and KubeletConfig for what a node has from its peers.
func (m Move) Inherited(old *config.Inherited) *config.Inherited {
	if old == nil {
		return nil
	}
	moved := &config.Inherited{Flags: m.KubeletArgs(old.Flags)}
	for _, field := range old.Fields {
		field.Field = m.KubeletConfig(config.Document{}.WithField(field.Field)).Field(field.Path...)
		moved.Fields = append(moved.Fields, field)
	}
	return moved
}
