package regroup

import (
	"net/netip"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/etcd/detour"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/member"
	"slipway/internal/render"
)

// Move is a host's way from the address that it has run at to the one that it is to have. The two may be the same.
type Move struct{ From, To string }

// pod is the member's manifest at the new address, with all else as it was.
func (m Move) pod(places detour.Places) (*corev1.Pod, error) {
	path := host.Layout().Manifest(layout.Etcd)
	content, err := os.ReadFile(path)
	var pod *corev1.Pod
	if err == nil {
		pod, err = render.ParseManifest(content)
	}
	if err != nil {
		return nil, finding.Errorf("ManifestRejected", "the manifest of etcd cannot be read").Quoting(err.Error()).
			Next("correct %s, then run the same command again", path)
	}
	pod = m.of(withoutProxy(pod), places, host.HasAddress)
	if own := etcd.LocalOf(pod); len(own.PeerURLs) == 0 || len(own.ClientURLs) == 0 {
		return nil, finding.Errorf("ManifestRejected", "the manifest of etcd does not say where its peers and clients reach it").
			Next("give %s the flags --initial-advertise-peer-urls and --advertise-client-urls", path)
	}
	return pod, nil
}

// of also replaces an address that an earlier run gave the member, and that the host has lost again.
func (m Move) of(pod *corev1.Pod, places detour.Places, hostHas func(address string) bool) *corev1.Pod {
	before := etcd.LocalOf(pod)
	listens := strings.Split(render.FlagValue(pod, "listen-peer-urls"), ",")
	for _, url := range before.PeerURLs {
		address := config.HostOf(url)
		if _, err := netip.ParseAddr(address); err != nil || address == m.To {
			continue
		}
		// One that it only advertises may be behind NAT.
		isLost := slices.Contains(listens, url) && !hostHas(address)
		if address == m.From || isLost {
			pod = backup.Move{From: backup.Place{Address: address}, To: backup.Place{Address: m.To}}.Pod(pod, false)
		}
	}
	now := etcd.LocalOf(pod)
	if len(before.Joined) == 0 || slices.Equal(before.PeerURLs, now.PeerURLs) {
		return pod
	}
	return member.Joining(pod, movedCluster(before.Joined, append(detour.Places{{Name: now.Name, PeerURLs: now.PeerURLs}}, places...)))
}

// movedCluster is for --initial-cluster. etcd no longer reads it, but slipway looks for the other members there.
func movedCluster(joined []render.EtcdMember, places detour.Places) (cluster []render.EtcdMember) {
	for _, entry := range joined {
		urls := []string{entry.PeerURL}
		if at := slices.IndexFunc(places, func(p detour.Place) bool { return p.Name == entry.Name }); at >= 0 {
			urls = places[at].PeerURLs
		}
		for _, url := range urls {
			if moved := (render.EtcdMember{Name: entry.Name, PeerURL: url}); !slices.Contains(cluster, moved) {
				cluster = append(cluster, moved)
			}
		}
	}
	return cluster
}

// noProxy matches no host. An empty NO_PROXY would let a no_proxy of the operator's count.
var noProxy = corev1.EnvVar{Name: "NO_PROXY", Value: "none.slipway.invalid"}

// behindProxy puts its two variables last, where they win over any of the same names.
func behindProxy(pod *corev1.Pod, url string) *corev1.Pod {
	pod = pod.DeepCopy()
	own := ownContainer(pod)
	own.Env = append(own.Env, noProxy, corev1.EnvVar{Name: "HTTPS_PROXY", Value: url})
	return pod
}

func withoutProxy(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	own := ownContainer(pod)
	if at := slices.Index(own.Env, noProxy); at >= 0 {
		own.Env = slices.Delete(own.Env, at, min(at+2, len(own.Env)))
	}
	return pod
}

func ownContainer(pod *corev1.Pod) *corev1.Container {
	name := render.MainContainer(pod).Name
	return &pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name })]
}
