package survey

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/kube"
)

// SharedPart is a part that slipway does not manage, and the hosts that have it. One in the cluster has none.
type SharedPart struct {
	condition.Part
	Hosts Hosts
}

// HasPart reports a part of a kind that is a tool's.
func (h *Host) HasPart(kind condition.PartKind, tool string) bool {
	return slices.ContainsFunc(h.Facts.Parts, func(p condition.Part) bool { return p.Kind == kind && p.Tool == tool })
}

// OfKubespray reports a host with any part of Kubespray's.
func (h *Host) OfKubespray() bool {
	return slices.ContainsFunc(h.Facts.Parts, func(p condition.Part) bool { return p.Tool == condition.Kubespray })
}

// Converting reports a conversion from Kubespray that has begun.
func (s *Snapshot) Converting() bool {
	return s.Present().Any(func(h *Host) bool { return h.Facts.Converting })
}

// Parts lists each of the hosts' parts once.
func (hs Hosts) Parts() []SharedPart {
	var shared []SharedPart
	for _, h := range hs {
		for _, part := range h.Facts.Parts {
			at := slices.IndexFunc(shared, func(other SharedPart) bool { return other.Part == part })
			if at < 0 {
				at, shared = len(shared), append(shared, SharedPart{Part: part})
			}
			shared[at].Hosts = append(shared[at].Hosts, h)
		}
	}
	return shared
}

// OtherDNS finds a DNS that is not kubeadm's, in a cluster that answers. Few plans bear on it, so a survey does not ask.
func (s *Snapshot) OtherDNS(ctx context.Context) ([]SharedPart, error) {
	const usual = "kube-dns"
	services, err := kube.FindAll[corev1.Service](ctx, s.Cluster.API, kube.Services.System().Labelled("k8s-app="+usual))
	if err != nil {
		return nil, err
	}
	isUsual := slices.ContainsFunc(services, func(service corev1.Service) bool { return service.Name == usual })
	if !s.Cluster.Spec.Cluster.DNS.Disabled && isUsual || len(services) == 0 {
		return nil, nil
	}
	service := services[0]
	part := condition.Part{Kind: condition.OtherDNS, Name: "the Service " + service.Name + " at " + service.Spec.ClusterIP}
	if service.Annotations["createdby"] == "kubespray" || s.Hosts.Any((*Host).OfKubespray) {
		part.Tool = condition.Kubespray
	}
	return []SharedPart{{Part: part}}, nil
}
