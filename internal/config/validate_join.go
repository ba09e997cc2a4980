package config

import (
	"net/url"
	"strings"
)

func (r report) discovery(d Discovery) {
	const byToken, byFile = "discovery.bootstrapToken", "discovery.file.kubeConfigPath"
	if (d.BootstrapToken == nil) == (d.File == nil) {
		r.fail("discovery", "needs exactly one of bootstrapToken and file",
			"run `token create --print-join-command` on a control-plane node for the token, or name a kubeconfig in file.kubeConfigPath")
	}
	if d.TLSBootstrapToken != "" && (d.BootstrapToken == nil || d.BootstrapToken.Token != d.TLSBootstrapToken) {
		r.token("discovery.tlsBootstrapToken", d.TLSBootstrapToken)
	}
	if t := d.BootstrapToken; t != nil {
		r.token(byToken+".token", t.Token)
		if t.APIServerEndpoint == "" {
			r.fail(byToken+".apiServerEndpoint", "is missing", "give the cluster's address as host:port")
		} else {
			// A name to dial may be in any case.
			r.hostPort(byToken+".apiServerEndpoint", strings.ToLower(t.APIServerEndpoint), true)
		}
		if len(t.CACertHashes) == 0 && !t.UnsafeSkipCAVerification {
			r.fail(byToken+".caCertHashes", "is missing, so anyone who has the token could pose as the cluster",
				"add the hash that `token create --print-join-command` prints (--discovery-token-ca-cert-hash), "+
					"or accept the risk with unsafeSkipCAVerification (--discovery-token-unsafe-skip-ca-verification)")
		}
		for i, hash := range t.CACertHashes {
			if digits, ok := strings.CutPrefix(strings.ToLower(hash), "sha256:"); !ok || !isHex32(digits) {
				r.fail(item(byToken+".caCertHashes", i), is(hash, "which is not sha256: and 64 hexadecimal digits"),
					"copy the whole hash that `token create --print-join-command` prints")
			}
		}
	}
	if d.File != nil {
		source := d.File.KubeConfigPath
		if parsed, err := url.Parse(source); source == "" {
			r.fail(byFile, "is missing", "name a kubeconfig by its path or its HTTPS URL")
		} else if strings.Contains(source, "://") && (err != nil || parsed.Scheme != "https" || parsed.Host == "") {
			source, _, _ = strings.Cut(source, "?")
			r.fail(byFile, is(source, "which is not an HTTPS URL"), "serve the file over HTTPS, or copy it to this node and give its path")
		}
	}
}

func (r report) caCertPath(path string) {
	r.absolute("caCertPath", path)
	if !strings.HasSuffix(path, ".crt") {
		r.fail("caCertPath", is(path, "which does not end in .crt"), "name the file to which the cluster's CA certificate is written, or remove the key")
	}
}

// ignoredByJoin warns of documents that only init reads, unless the file is plainly meant for init too.
func (r report) ignoredByJoin() {
	if r.file.source(InitKind) != nil {
		return
	}
	for _, ignored := range []struct{ kind, remedy string }{
		{ClusterKind, "remove it from this file"},
		{KubeletKind, "for this node alone, put the settings in a kubeletconfiguration patch and name its folder in patches.directory"},
		{KubeProxyKind, "change the kube-proxy ConfigMap in kube-system instead"},
	} {
		if r.file.source(ignored.kind) != nil {
			r.about(ignored.kind).warn("", "is ignored by join, which takes it from the cluster", ignored.remedy)
		}
	}
}
