package config

import (
	"cmp"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/release"
)

// NodeDocument is what an InitConfiguration and a JoinConfiguration both say about their node, as written.
type NodeDocument struct {
	// Kind is empty when no document describes the node.
	Kind         string
	Registration NodeRegistrationOptions
	// Endpoint is nil for a worker.
	Endpoint *APIEndpoint
	Patches  *Patches
	Timeouts *Timeouts
}

// NodeDocuments lists the file's InitConfiguration and JoinConfiguration, in that order.
func (f *File) NodeDocuments() []NodeDocument {
	var documents []NodeDocument
	if f.Init != nil {
		c := copyOf(f.Init)
		documents = append(documents, NodeDocument{InitKind, c.NodeRegistration, &c.LocalAPIEndpoint, c.Patches, c.Timeouts})
	}
	if f.Join != nil {
		c := copyOf(f.Join)
		document := NodeDocument{JoinKind, c.NodeRegistration, nil, c.Patches, c.Timeouts}
		if c.ControlPlane != nil {
			document.Endpoint = &c.ControlPlane.LocalAPIEndpoint
		}
		documents = append(documents, document)
	}
	for i := range documents {
		documents[i].Registration.Name = nodeName(documents[i].Registration.Name)
	}
	return documents
}

// EndpointPath is the field that holds the node's API endpoint.
func (d NodeDocument) EndpointPath() string {
	if d.Kind == JoinKind {
		return "controlPlane.localAPIEndpoint"
	}
	return "localAPIEndpoint"
}

// ChangeSpec is what a running node becomes under this file. Each of the cluster's documents replaces the
// stored one whole, but for the version. Of the node's document, which may be zero, only the fields that are set count.
// What the file does not say is not judged again. The Spec is nil only when the versions are unusable.
func (f *File) ChangeSpec(running *Spec, facts Facts, node NodeDocument) (*Spec, finding.List) {
	r := newReport(f, node.Kind)
	s := *running
	s.Facts, s.Source = facts, f.only(node.Kind, ClusterKind, KubeletKind, KubeProxyKind, SettingsKind)
	s.changeNode(f, node)
	s.Cluster, s.Kubelet = running.OwnDocuments()
	if f.Cluster != nil {
		s.Cluster = f.defaultedCluster()
		// A fleet's file leaves the endpoint out, and means the balancers by that.
		if s.Cluster.ControlPlaneEndpoint == "" && running.Balanced() {
			s.Cluster.ControlPlaneEndpoint = BalancerEndpoint
		}
		// A label was looked up once, when the cluster was made.
		if asked := s.Cluster.KubernetesVersion; asked == "" || release.IsLabel(asked) {
			s.Cluster.KubernetesVersion = running.Cluster.KubernetesVersion
			if minor := release.LabelMinor(asked); release.MinorsBetween(running.Cluster.KubernetesVersion, minor) != 0 {
				s.Cluster.KubernetesVersion = minor
			}
		}
	}
	if host, port := SplitEndpoint(s.Cluster.ControlPlaneEndpoint); host != "" && port == "" && f.Cluster != nil {
		// The stored endpoint has a port, so that it does not depend on the node that reads it.
		if was, _ := SplitEndpoint(running.Cluster.ControlPlaneEndpoint); was == host {
			s.Cluster.ControlPlaneEndpoint = running.Cluster.ControlPlaneEndpoint
		} else {
			s.Cluster.ControlPlaneEndpoint = strings.TrimPrefix(s.ControlPlaneURL(), "https://")
		}
	}
	if f.Settings != nil {
		s.Settings = settingsOf(f.Settings).KeepingPolicies(running.Settings)
		s.Settings.Trial = running.Settings.Trial
		s.Settings.Reached = cmp.Or(s.Settings.Reached, running.Settings.Reached)
		s.Settings.KubeadmVersion = cmp.Or(s.Settings.KubeadmVersion, running.Settings.KubeadmVersion)
		s.Settings.LoadBalancerImage = cmp.Or(s.Settings.LoadBalancerImage, running.Settings.LoadBalancerImage)
	}
	if s.defaultPodSubnet(); !running.Balanced() {
		s.Settings.LoadBalancerImage = cmp.Or(s.Settings.LoadBalancerImage, s.MirroredBalancerImage())
	}
	if f.Kubelet != nil {
		s.Kubelet, s.KubeletProvided = f.Kubelet, true
	}
	if f.KubeProxy != nil {
		s.KubeProxy, s.KubeProxyProvided = f.KubeProxy, true
	}
	versioned := s.resolve(r, s.Kubelet, s.KubeProxy)
	s.changePodRanges(running, f)
	s.addSecurity(f.Kubelet)
	r.security(&s)
	s.addUserNames()

	if node.Kind != "" {
		r.node(node.Registration, s.Node)
		r.timeouts(s.Timeouts)
		if s.ControlPlane {
			r.endpoint(node.EndpointPath(), s.Endpoint, facts)
		}
		r.addresses(&s, node.EndpointPath())
	}
	if f.Cluster != nil {
		r.about(ClusterKind).cluster(&s)
		r.about(ClusterKind).networking(&s)
	}
	r.about(KubeletKind).kubelet(&s, f.Kubelet)
	r.about(KubeProxyKind).kubeProxy(&s, f.KubeProxy)
	r.about(SettingsKind).settings(settingsOf(f.Settings))
	r.userAddresses(&s)
	if !versioned {
		return nil, r.findings()
	}
	if f.Cluster != nil || f.Settings != nil {
		r.extraServiceRanges(&s)
	}
	if f.Cluster != nil {
		r.about(ClusterKind).forRelease(&s)
	}
	s.placeEtcd(running, f.EtcdPlace)
	return &s, r.findings()
}

func (s *Spec) changeNode(f *File, node NodeDocument) {
	given := node.Registration
	s.Node.Name = cmp.Or(given.Name, s.Node.Name)
	s.Node.CRISocket = cmp.Or(withScheme(given.CRISocket), s.Node.CRISocket)
	s.Node.ImagePullPolicy = cmp.Or(given.ImagePullPolicy, s.Node.ImagePullPolicy)
	s.Node.ImagePullSerial = cmp.Or(given.ImagePullSerial, s.Node.ImagePullSerial)
	s.Node.IgnorePreflightErrors = given.IgnorePreflightErrors
	if given.Taints != nil {
		s.Node.Taints = given.Taints
	}
	if given.KubeletExtraArgs != nil {
		s.Node.KubeletExtraArgs = given.KubeletExtraArgs
	}
	s.PatchesDir = cmp.Or(node.Patches.Dir(), s.PatchesDir)
	if node.Endpoint != nil {
		s.Endpoint.AdvertiseAddress = cmp.Or(node.Endpoint.AdvertiseAddress, s.Endpoint.AdvertiseAddress)
		s.Endpoint.BindPort = cmp.Or(node.Endpoint.BindPort, s.Endpoint.BindPort)
	}
	// This one timeout is in the manifests, as the patience of their startup probes.
	timeouts := copyOf(node.Timeouts)
	timeouts.ControlPlaneComponentHealthCheck = cmp.Or(timeouts.ControlPlaneComponentHealthCheck, f.controlPlaneTimeout, s.Timeouts.ControlPlaneComponentHealthCheck)
	s.Timeouts = *f.defaultedTimeouts(&timeouts)
}
