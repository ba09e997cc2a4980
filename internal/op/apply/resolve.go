package apply

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/objects"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/redact"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/servicecidr"
)

// change is what apply knows before its first step.
type change struct {
	Options
	file *config.File
	// document is the part of the file that describes this node. It may be zero.
	document config.NodeDocument
	local    node.Local
	resumed  bool

	// reader reaches the cluster as it is now. While the API server is down it reads etcd.
	reader  *kube.Client
	history history
	// nodes are the cluster's, as a control plane sees them.
	nodes []corev1.Node

	// stored is the cluster's config now, and shared is what it becomes.
	stored, shared *config.Spec
	// running and wanted are those two with the exceptions that this node makes.
	running, wanted *config.Spec
	// optedOut keeps the cluster-wide kubelet flags off this node.
	optedOut bool
	// addressGone reports that the host no longer has the address that its control plane was given.
	addressGone   bool
	kubeletActive bool
	edits         finding.List
	// handEdited reports files that the stored config does not explain, whether or not the new one does.
	handEdited bool
	// awaitsMember reports a control plane whose API server is to dial a member of its own, which it does not have yet.
	awaitsMember bool
	// services is nil unless this run changes the ServiceCIDRs itself.
	services *servicecidr.Change
	// leavesOtherRanges reports an interrupted run that was for other pod ranges than this one.
	leavesOtherRanges bool
	// etcdFull is set once it is clear that nothing can be written to the cluster in this run.
	etcdFull bool
}

func (c *change) resolve(ctx context.Context, dry *node.Node) (err error) {
	v := dry.View(node.Preflight)
	found, err := c.local.FindConfig(ctx, v, c.search())
	if err != nil {
		return err
	}
	c.reader = found.Reader
	dry.Store = c.reader.Store(node.ReadPatience)
	// A balancer that was just replaced cuts its connections.
	if err := kube.Retry(ctx, node.ReadPatience, func(ctx context.Context) (err error) {
		c.history, err = readHistory(ctx, c.reader)
		return err
	}); err != nil {
		return err
	}
	if c.local.Endpoint != nil {
		if c.nodes, err = kube.ListNodes(ctx, c.reader); err != nil {
			return err
		}
		if *c.local.Endpoint, err = endpointBefore(v, *c.local.Endpoint); err != nil {
			return err
		}
	}
	if c.stored, err = c.specFrom(v, found.Stored); err != nil {
		return err
	}
	if c.stored.ExternalEtcd() { // just after a member has died, the API server sends it some reads, and each hangs for ten seconds
		dry.Store = c.reader.Store(kube.RestartTimeout)
	}
	if c.document, err = c.ownDocument(v); err != nil {
		return err
	}
	facts := c.stored.Facts
	if dir := c.document.Patches.Dir(); dir != "" {
		if facts.Patches, err = c.patchesIn(v, dir); err != nil {
			return err
		}
	}
	if err := c.recallPodRangeChange(v); err != nil {
		return err
	}
	c.keepToTheMove()
	var findings finding.List
	c.shared, findings = c.file.ChangeSpec(c.stored, facts, c.document)
	if err := v.Judge(node.NeedAddress(findings)); err != nil {
		return err
	}
	c.Ignored = slices.Concat(c.Ignored, c.shared.Node.IgnorePreflightErrors)
	c.addressGone = c.stored.ControlPlane && !host.HasAddress(c.stored.Endpoint.AdvertiseAddress) && (c.moves() || c.reader.Server() != c.stored.LocalAPIURL())
	c.kubeletActive = kubelet.Status(ctx).Active
	c.keepUnsaid()
	if err := c.holdProxyMode(ctx, v); err != nil {
		return err
	}
	c.extendNoProxy()
	c.keepPodsOffTheProxy()
	if err := c.recallPodRanges(v); err != nil {
		return err
	}
	c.running, c.wanted = c.forNode(v, c.stored, c.local.State.NoClusterKubeletArgs), c.forNode(v, c.shared, c.optedOut)
	c.awaitsMember = c.lacksMember(v)
	c.meetSecrets(v, dry.Secrets)
	return nil
}

// endpointBefore is the node's endpoint from before this change, which an interrupted run may have half moved.
func endpointBefore(v plan.View, now config.APIEndpoint) (config.APIEndpoint, error) {
	text, err := v.Remember("endpoint", func() (string, error) { return now.AdvertiseAddress + " " + strconv.Itoa(int(now.BindPort)), nil })
	address, portText, _ := strings.Cut(text, " ")
	port, _ := strconv.ParseInt(portText, 10, 32) // written just above
	return config.APIEndpoint{AdvertiseAddress: address, BindPort: int32(port)}, err
}

// specFrom describes this node under a stored config. What init took from its shell, its host and its own
// timeouts is read back from the manifests: another shell is no reason for a restart.
func (c *change) specFrom(v plan.View, stored config.Stored) (*config.Spec, error) {
	local := c.local
	local.State.NoClusterKubeletArgs = false
	spec, err := local.Spec(stored)
	if err != nil || !spec.ControlPlane {
		return spec, err
	}
	spec.Timeouts.ControlPlaneComponentHealthCheck = edits.StartupTimeout(v, spec)
	server, scheduler := node.Manifest(v, spec.Layout, layout.APIServer), node.Manifest(v, spec.Layout, layout.Scheduler)
	if server == nil || scheduler == nil {
		return spec, nil
	}
	spec.Facts.CACertDirs = slices.DeleteFunc(slices.Clone(spec.Facts.CACertDirs), func(dir string) bool {
		return !slices.ContainsFunc(server.Spec.Volumes, func(volume corev1.Volume) bool { return volume.HostPath != nil && volume.HostPath.Path == dir })
	})
	// An interrupted run may have given the API server a longer NO_PROXY, and not yet the scheduler.
	ahead := v.Wrote(spec.Layout.Manifest(layout.APIServer))
	spec.Facts.ProxyEnv = slices.DeleteFunc(render.ProxyEnv(scheduler), func(variable corev1.EnvVar) bool {
		shared := slices.ContainsFunc(render.ProxyEnv(server), func(own corev1.EnvVar) bool {
			return own == variable || ahead && own.Name == variable.Name && strings.HasPrefix(own.Value, variable.Value+",")
		})
		return !shared || slices.Contains(spec.Cluster.APIServer.ExtraEnvs, variable)
	})
	return spec, nil
}

// ownDocument picks the Init or Join document that describes this node. One file may serve a whole cluster.
func (c *change) ownDocument(v plan.View) (config.NodeDocument, error) {
	var own config.NodeDocument
	for _, document := range c.file.NodeDocuments() {
		other := slices.IndexFunc(c.nodes, func(node corev1.Node) bool {
			return node.Name != c.stored.Node.Name &&
				(node.Name == document.Registration.Name || document.Endpoint != nil && hasAddress(node, document.Endpoint.AdvertiseAddress) && !host.HasAddress(document.Endpoint.AdvertiseAddress))
		})
		switch {
		case document.Kind == config.JoinKind && document.Endpoint != nil && !c.stored.ControlPlane:
			return own, finding.Errorf(staticpod.CannotChange, "this node is a worker, and cannot become a control plane in place").
				At(c.file.Place(config.JoinKind, "controlPlane")).Next("drain it, run `%s reset`, and join it anew", c.Program)
		case other >= 0:
			v.Notef("the %s describes the node %s, and is left out here", document.Kind, c.nodes[other].Name)
		case (document.Endpoint != nil) != c.stored.ControlPlane:
			v.Notef("the %s describes a node of another role, and is left out here", document.Kind)
		case own.Kind == "" || !c.founder():
			own = document
		}
	}
	return own, nil
}

func hasAddress(node corev1.Node, address string) bool {
	return slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
}

// moves reports a new address or port for this node's API server.
func (c *change) moves() bool { return c.shared.Endpoint != c.stored.Endpoint }

func (c *change) readdresses() bool {
	return c.shared.Endpoint.AdvertiseAddress != c.stored.Endpoint.AdvertiseAddress
}

// nodeHasOldAddress reports a Node that must follow the control plane to its new address.
func (c *change) nodeHasOldAddress() bool {
	return c.readdresses() && slices.ContainsFunc(c.nodes, func(node corev1.Node) bool {
		return node.Name == c.stored.Node.Name && hasAddress(node, c.stored.Endpoint.AdvertiseAddress)
	})
}

// keepUnsaid completes the new config with what no file says.
func (c *change) keepUnsaid() {
	// kubeadm adds this to the stored config by itself.
	if _, set := c.shared.Kubelet.Get("resolvConf"); !set && c.stored.Kubelet.String("resolvConf") == render.ResolvedConf {
		c.shared.Kubelet = c.shared.Kubelet.With(render.ResolvedConf, "resolvConf")
	}
	c.optedOut = c.local.State.NoClusterKubeletArgs
	if own := c.file.Settings; own != nil && c.document.Kind == config.JoinKind {
		// Beside a JoinConfiguration, as in join, an empty list is this node's opt-out.
		if own.ClusterKubeletArgs != nil && c.file.Cluster == nil {
			c.optedOut = len(own.ClusterKubeletArgs) == 0
		}
		if len(own.ClusterKubeletArgs) == 0 && c.file.Cluster == nil {
			c.shared.Settings.ClusterKubeletArgs = c.stored.Settings.ClusterKubeletArgs
		}
	}
	if !c.stored.ControlPlane {
		c.shared.KubeProxy = c.stored.KubeProxy // a worker may not even read it
	}
	c.shared.Facts.FormerAddresses = c.otherAddresses()
	if c.readdresses() && c.document.Registration.KubeletExtraArgs == nil {
		c.shared.Node.KubeletExtraArgs = c.movedKubeletArgs()
	}
}

// movedKubeletArgs has the kubelet report the new address where it reported the old one.
func (c *change) movedKubeletArgs() []config.Arg {
	from, to := c.stored.Endpoint.AdvertiseAddress, c.shared.Endpoint.AdvertiseAddress
	args := slices.Clone(c.stored.Node.KubeletExtraArgs)
	if at := slices.IndexFunc(args, func(arg config.Arg) bool { return arg.Name == "node-ip" }); at >= 0 {
		addresses := strings.Split(args[at].Value, ",")
		if old := slices.Index(addresses, from); old >= 0 {
			addresses[old] = to
		}
		args[at].Value = strings.Join(addresses, ",")
		return args
	}
	// A cloud's controller sets the Node's addresses.
	_, inCloud := config.ArgValue(render.KubeletArgs(c.stored, false), objects.CloudProvider)
	routed, _ := netip.ParseAddr(to)
	foundUnaided := c.addressGone && (routed == c.local.Facts.DefaultIPv4 || routed == c.local.Facts.DefaultIPv6)
	if c.nodeHasOldAddress() && !inCloud && !foundUnaided {
		args = append(args, config.Arg{Name: "node-ip", Value: to})
	}
	return args
}

// forNode adds this node's exceptions. etcd keeps the minor version that it runs: only upgrade changes that.
func (c *change) forNode(v plan.View, shared *config.Spec, optedOut bool) *config.Spec {
	spec := *shared
	spec.Node.IgnorePreflightErrors = c.Ignored
	if optedOut {
		spec.Settings.ClusterKubeletArgs = nil
	}
	running, local := node.Manifest(v, spec.Layout, layout.Etcd), spec.Cluster.Etcd.Local
	if running != nil && local != nil && render.ImageTag(running) != "" && (local.ImageTag == "" || release.MinorsBetween(render.ImageTag(running), local.ImageTag) != 0) {
		return staticpod.WithEtcdTag(&spec, render.ImageTag(running))
	}
	return &spec
}

// sharedChanges names the documents of the stored config that the file changes.
func (c *change) sharedChanges() []string {
	var kinds []string
	for kind, same := range map[string]bool{
		config.ClusterKind:   node.Hash(c.stored.Cluster) == node.Hash(c.shared.Cluster),
		config.KubeletKind:   maps.Equal(c.stored.Kubelet.Meaning(), c.shared.Kubelet.Meaning()),
		config.KubeProxyKind: maps.Equal(c.stored.KubeProxy.Meaning(), c.shared.KubeProxy.Meaning()),
		config.SettingsKind:  node.Hash(c.stored.Settings) == node.Hash(c.shared.Settings),
	} {
		if !same {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return kinds
}

// meetSecrets covers every config that a finding or a diff can show.
func (c *change) meetSecrets(v plan.View, secrets *redact.Redactor) {
	for _, spec := range append(c.earlierSpecs(v), c.running, c.wanted) {
		secrets.MeetSpec(spec)
	}
}
