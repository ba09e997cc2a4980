package apply

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/metrics"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/ready"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/timer"
	"slipway/internal/node/virtualip"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// judge reports everything that stands in the way of the change.
func (c *change) judge(ctx context.Context, v plan.View) error {
	if refused := slices.Concat(c.refuseEtcd(v), c.refuseSettings(), c.refuseVersions(v), c.refuseMove(ctx, v)); len(refused) > 0 {
		return refused
	}
	if err := v.Judge(c.checkPodRanges(v)); err != nil {
		return err
	}
	if err := v.Judge(slices.Concat(check.UnknownMinor(c.wanted), check.Config(c.wanted), c.checkFiles(v), c.checkAddresses(v), c.checkVirtualIP(), c.checkNodeIP(),
		timer.CheckServices(ctx, c.wanted, c.read(v))).Ignoring(c.Ignored)); err != nil {
		return err
	}
	if err := c.judgeServiceRanges(ctx, v); err != nil {
		return err
	}
	if err := v.Judge(virtualip.CheckFree(ctx, c.wanted)); err != nil {
		return err
	}
	var err error
	if c.edits, err = c.findEdits(v); err != nil {
		return err
	}
	c.handEdited = c.differsFromStored(v)
	if refused := slices.Concat(c.refuseFlags(v), c.refuseKeys(v)); len(refused) > 0 {
		return append(refused, edits.Weigh(c.edits, c.Program, c.Edits == DiscardEdits)...)
	}
	if err := c.checkPolicies(ctx, v); err != nil {
		return err
	}
	c.warnOfLimits(v)
	c.warnOfStaleTokens(ctx, v)
	if c.Edits == ShowEdits {
		return v.Judge(c.edits.Ignoring([]string{edits.Finding}))
	}
	return edits.Judge(v, c.edits, c.Program, c.Edits == DiscardEdits)
}

const domainKept = "running pods and their tokens keep the old domain"

func (c *change) refuseSettings() finding.List {
	old, next := c.stored, c.shared
	type fixed struct{ kind, path, from, to, why string }
	settings := []fixed{
		{config.ClusterKind, "networking.dnsDomain", old.Cluster.Networking.DNSDomain, next.Cluster.Networking.DNSDomain, domainKept},
		{config.ClusterKind, "certificatesDir", old.Cluster.CertificatesDir, next.Cluster.CertificatesDir, "every node has its CA there"},
		{c.document.Kind, "nodeRegistration.name", old.Node.Name, next.Node.Name, "a node gets another name only by a reset and a new join"},
		{c.document.Kind, "nodeRegistration.criSocket", socketFile(old), socketFile(next), "the pods would stay behind in the old runtime"},
	}
	if old.Cluster.Networking.DNSDomain == next.Cluster.Networking.DNSDomain {
		settings = append(settings, fixed{config.KubeletKind, "clusterDomain", old.Kubelet.String("clusterDomain"), next.Kubelet.String("clusterDomain"), domainKept})
	}
	override := func(spec *config.Spec) string {
		name, _ := config.ArgValue(render.KubeletArgs(spec, false), "hostname-override")
		return strings.ToLower(cmp.Or(name, spec.Facts.Hostname))
	}
	if old.Node.Name == next.Node.Name {
		settings = append(settings, fixed{c.document.Kind, "nodeRegistration.kubeletExtraArgs[hostname-override]", override(old), override(next), "it would rename the node"})
	}
	refused := c.refuseServiceRanges()
	for _, s := range settings {
		if s.from != s.to {
			refused = append(refused, staticpod.Refusal(s.path, s.from, s.to, s.why).At(c.file.Place(s.kind, s.path)))
		}
	}
	if changed := c.sharedChanges(); !next.ControlPlane && !c.DryRun && len(refused) == 0 && len(changed) > 0 {
		refused = append(refused, finding.Errorf(staticpod.CannotChange, "a worker cannot change the cluster's %s", strings.Join(changed, ", ")).
			Next("apply the file on a control plane first"))
	}
	return refused
}

// socketFile is the same for both names of /run.
func socketFile(spec *config.Spec) string {
	return strings.Replace(spec.Node.CRISocket, "unix:///var/run/", "unix:///run/", 1)
}

func (c *change) refuseVersions(v plan.View) finding.List {
	stored, wanted := c.stored.Cluster.KubernetesVersion, c.shared.Cluster.KubernetesVersion
	if stored != wanted {
		return finding.List{finding.Errorf(staticpod.CannotChange, "the cluster runs Kubernetes %s, and the file asks for %s", stored, wanted).
			At(c.file.Place(config.ClusterKind, "kubernetesVersion")).
			Next("change the version with `%s upgrade apply`; or leave kubernetesVersion out, which means the running one", c.Program)}
	}
	server := node.Manifest(v, c.wanted.Layout, layout.APIServer)
	if next, err := render.StaticPod(c.wanted, layout.APIServer); server != nil && err == nil {
		if release.Differ(render.ImageTag(server), render.ImageTag(next)) || render.Emulated(server) != render.Emulated(next) {
			return finding.List{finding.Errorf(staticpod.CannotChange, "this node's API server is at %s, and the config gives %s", render.VersionInWords(server), render.VersionInWords(next)).
				Next("finish the upgrade first, with `%s upgrade node` or `%[1]s upgrade apply`", c.Program)}
		}
	}
	running, from, to := node.Manifest(v, c.wanted.Layout, layout.Etcd), c.stored.Cluster.Etcd.Local, c.shared.Cluster.Etcd.Local
	if running == nil || from == nil || to == nil || to.ImageTag == from.ImageTag {
		return nil
	}
	if release.Older(to.ImageTag, render.ImageTag(running)) || release.MinorsBetween(render.ImageTag(running), to.ImageTag) != 0 {
		return finding.List{staticpod.Refusal("etcd's version", render.ImageTag(running), to.ImageTag, "its data may not work with both").
			At(c.file.Place(config.ClusterKind, "etcd.local.imageTag")).Next("go to a later minor version with `%s upgrade apply`, which takes a snapshot first", c.Program)}
	}
	return nil
}

// checkAddresses finds the ways in which a new address would leave somebody without the API.
func (c *change) checkAddresses(v plan.View) finding.List {
	old, next := c.stored.Endpoint.AdvertiseAddress, c.shared.Endpoint.AdvertiseAddress
	place := c.file.Place(c.document.Kind, c.document.EndpointPath()+".advertiseAddress")
	shared, _ := config.SplitEndpoint(c.shared.Cluster.ControlPlaneEndpoint)
	kubelet, _ := v.ReadFile(c.wanted.Facts.Kubelet.ConfigFile) // only another tool's kubelet has one
	switch {
	case c.readdresses() && config.ParseDocument(kubelet).String("address") == old:
		return finding.List{finding.Errorf("AdvertiseAddress", "the kubelet would still listen only on %s", old).At(c.wanted.Facts.Kubelet.ConfigFile).
			Next("take `address` out of that file, and run the same command again")}
	case (c.readdresses() || c.addressGone) && !host.HasAddress(next):
		return finding.List{finding.Errorf("AdvertiseAddress", "this host does not have the address %s", next).At(place).
			Next("give it that address, or set localAPIEndpoint.advertiseAddress to one that it has and run `%s apply -f FILE`", c.Program)}
	case c.readdresses() && c.addressGone && shared == old:
		return finding.List{finding.Errorf(ready.EndpointCheck, "controlPlaneEndpoint still names %s, which this host no longer has", old).
			At(c.file.Place(config.ClusterKind, "controlPlaneEndpoint")).Next("change it too, in the file's ClusterConfiguration")}
	}
	serving, _ := pki.CertificateNamed(pki.APIServer)
	chain, _ := pki.ReadFile(v.ReadFile).Certs(serving.CertPath(c.wanted.Cluster.CertificatesDir))
	if chain == nil {
		return nil
	}
	profile := serving.Profile(c.wanted)
	coming := x509.Certificate{DNSNames: profile.DNSNames, IPAddresses: profile.IPs}
	var lost string
	var stranded []string
	for _, node := range c.otherNodes() {
		dialled := config.HostOf(c.nextHistory().taken(node, nodeNeeds{}).Server)
		if chain[0].VerifyHostname(dialled) == nil && coming.VerifyHostname(dialled) != nil {
			lost, stranded = dialled, append(stranded, node.Name)
		}
	}
	switch {
	case stranded == nil || c.Move != nil && lost == old:
		return nil
	case c.readdresses() && lost == old:
		return finding.List{finding.Warnf(endpointInUse, "these nodes dial %s, and will not reach the API there: %s", lost, strings.Join(stranded, ", ")).
			Next("afterwards, run `%s apply -f FILE` with this same file on each", c.Program)}
	}
	return finding.List{finding.Errorf(endpointInUse, "the API server's certificate would lose %s, which these nodes dial: %s", lost, strings.Join(stranded, ", ")).
		At(c.file.Place(config.ClusterKind, "controlPlaneEndpoint")).
		Next("keep it in apiServer.certSANs until `%s apply` has run on each of them", c.Program)}
}

const endpointInUse = "EndpointInUse"

// refuseFlags adds to the rollout's own refusals the ranges that a flag or a patch would change.
func (c *change) refuseFlags(v plan.View) finding.List {
	pods := &staticpod.Rollout{Spec: c.wanted}
	return append(pods.Losses(v), c.refuseServiceFlags(v, pods)...)
}

// warnOfLimits names what the file changes in the stored config alone, or in part.
func (c *change) warnOfLimits(v plan.View) {
	old, next := c.stored, c.shared
	warn := func(applies bool, path, summary, remedy string) {
		if applies {
			v.Warn(finding.Warnf("PartlyApplied", "%s", summary).At(c.file.Place(config.ClusterKind, path)).Next("%s", remedy))
		}
	}
	warn(old.KeyAlgorithm() != next.KeyAlgorithm(), "encryptionAlgorithm", "the new key algorithm is stored, and existing keys stay as they are",
		"`"+c.Program+" certs renew all --restart` replaces those of the certificates")
	warn(*old.Cluster.CertificateValidityPeriod != *next.Cluster.CertificateValidityPeriod, "certificateValidityPeriod",
		"the new validity is stored, and existing certificates keep theirs", "`"+c.Program+" certs renew all --restart` replaces them")
	warn(!old.Cluster.DNS.Disabled && next.Cluster.DNS.Disabled, "dns.disabled", "CoreDNS is no longer managed, but keeps running",
		"once something else serves DNS: kubectl -n kube-system delete deployment coredns")
	warn(!old.Cluster.Proxy.Disabled && next.Cluster.Proxy.Disabled, "proxy.disabled", "kube-proxy is no longer managed, but keeps running",
		"once something else serves Services: kubectl -n kube-system delete daemonset kube-proxy")
	warn(old.RunsFlannel() && !next.RunsFlannel() && next.ControlPlane, "-", "flannel is no longer managed, but keeps running",
		"to keep it up to date, set podNetwork: flannel in the Settings again")
	warn(!next.ControlPlane && c.knowsTaints() && node.Hash(append([]corev1.Taint{}, old.Node.Taints...)) != node.Hash(append([]corev1.Taint{}, next.Node.Taints...)), "-",
		"a worker may set its taints only when it first registers", "change them with `kubectl taint node "+next.Node.Name+"`")
	if running := node.Manifest(v, next.Layout, layout.Etcd); running != nil && old.Image(layout.Etcd) != next.Image(layout.Etcd) {
		for _, stays := range check.EtcdStays(next, next.Node.Name, render.ImageTag(running)) {
			v.Warn(stays)
		}
	}
	_, encrypted := config.ArgValue(old.Cluster.APIServer.ExtraArgs, staticpod.EncryptionFlag)
	_, encrypts := config.ArgValue(next.Cluster.APIServer.ExtraArgs, staticpod.EncryptionFlag)
	warn(!encrypted && encrypts && !next.Cluster.OwnsEncryption() && slices.ContainsFunc(c.otherNodes(), render.IsControlPlane), "apiServer.extraArgs["+staticpod.EncryptionFlag+"]",
		"the other API servers cannot read what this one encrypts until they have the same config",
		"keep the identity provider first in it until every control plane has run `"+c.Program+" apply`")
}

// warnOfStaleTokens names what the hardened profile would break: a client that never reads its token again.
func (c *change) warnOfStaleTokens(ctx context.Context, v plan.View) {
	if !c.shared.ControlPlane || c.stored.Settings.Hardened() || !c.shared.Settings.Hardened() {
		return
	}
	text, _ := c.reader.Raw(ctx, "/metrics") // without them there is nothing to warn of
	if stale := metrics.Parse(text).Value("serviceaccount_stale_tokens_total"); stale > 0 {
		v.Warn(finding.Warnf("StaleTokens", "pods have used a token past its hour %.0f time(s), which the hardened profile ends", stale).
			Next("update those programs; or keep it with service-account-extend-token-expiration: \"true\" in apiServer.extraArgs"))
	}
}

// knowsTaints reports a node whose configured taints slipway has recorded.
func (c *change) knowsTaints() bool { return c.local.State.Version != 0 }
