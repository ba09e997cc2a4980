package etcdservice

import (
	"maps"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/readers"
	"slipway/internal/redact"
	"slipway/internal/release"
)

// replaced are the settings that the pod gets from its host and its certificates, or that etcd reads only at a member's first start.
var replaced = strings.Fields(`name data-dir advertise-client-urls listen-client-urls initial-advertise-peer-urls listen-peer-urls
	initial-cluster initial-cluster-state initial-cluster-token discovery discovery-srv discovery-srv-name
	cert-file key-file trusted-ca-file client-cert-auth peer-cert-file peer-key-file peer-trusted-ca-file peer-client-cert-auth
	client-cert-file client-key-file peer-client-cert-file peer-client-key-file`)

// usual has the values with which the pod runs unasked: etcd's defaults, and what every etcd of slipway's is given.
var usual = map[string]string{
	"election-timeout": "1000", "heartbeat-interval": "100", "max-snapshots": "5", "max-wals": "5", "snapshot-count": "10000",
	"max-request-bytes": "1572864", "quota-backend-bytes": "2147483648", "log-level": "info", "logger": "zap", "metrics": "basic",
	"proxy": "off", "enable-v2": "false", "force-new-cluster": "false", "auto-tls": "false", "peer-auto-tls": "false",
	"experimental-initial-corrupt-check": "true", "feature-gates": "InitialCorruptCheck=true",
	"experimental-watch-progress-notify-interval": "5s", "watch-progress-notify-interval": "5s",
}

// ofTheHost are settings that suit a service, and not a pod.
var ofTheHost = strings.Fields("log-outputs enable-log-rotation log-rotation-config-json")

// unfit are settings without which the member would be less safe, or another, and with which the usual pod cannot run.
var unfit = map[string]string{
	"config-file":                  "takes its settings from a file",
	"force-new-cluster":            "leaves its cluster at each start",
	"auto-tls":                     "makes its own certificates",
	"peer-auto-tls":                "makes its own certificates",
	"client-crl-file":              "revokes certificates",
	"peer-crl-file":                "revokes certificates",
	"client-cert-allowed-hostname": "would refuse the new certificates",
	"peer-cert-allowed-hostname":   "would refuse the new certificates",
	"peer-cert-allowed-cn":         "would refuse the new certificates",
}

// Obstacles say why the usual static pod, on a host with this address, cannot take the service's place.
func (s *Service) Obstacles(address string) (found finding.List) {
	refuse := func(remedy, format string, args ...any) {
		found = append(found, finding.Errorf(Finding, Unit+".service cannot be taken over: "+format, args...).Next("%s", remedy))
	}
	const change = "change that in the service first; or keep etcd.external in the file, which leaves etcd as it is"
	if s.Problem != "" {
		refuse(change, "%s", s.Problem)
		return found
	}
	if release.Older(s.Version, release.OldestProbedEtcd) {
		refuse("upgrade it to "+release.OldestProbedEtcd+" or later first", "it is etcd %s, which cannot answer a pod's probes", s.Version)
	}
	for _, name := range slices.Sorted(maps.Keys(unfit)) {
		if value, set := s.Settings[name]; set && !isUsual(config.Arg{Name: name, Value: value}) {
			refuse(change, "with --%s it %s", name, unfit[name])
		}
	}
	if s.Settings["config-file"] != "" { // etcd then ignores all other settings
		return found
	}
	if s.Name == "" || !path.IsAbs(s.DataDir) {
		refuse(change, "it is not given both a name and the whole path of its data")
	}
	if s.WALDir != "" && !readers.Below(s.WALDir, s.DataDir) {
		refuse(change, "its log, %s, is outside its data folder", s.WALDir)
	}
	if s.Settings["trusted-ca-file"] == "" || s.Settings["peer-trusted-ca-file"] == "" {
		refuse(change, "it has no CA for its clients and its peers")
	}
	mustAdvertise := func(port string, urls []string) {
		if wanted := "https://" + net.JoinHostPort(address, port); !slices.Equal(urls, []string{wanted}) {
			refuse(change, "it advertises %q, and a pod on this host would advertise %s", strings.Join(urls, ","), wanted)
		}
	}
	mustAdvertise("2379", s.ClientURLs)
	mustAdvertise("2380", s.PeerURLs)
	return found
}

// Tuning sorts the settings into those that the pod is to be given, and those that stay behind, each with the reason.
func (s *Service) Tuning(address string) (kept []config.Arg, dropped []string) {
	running, _ := release.For(release.Keys{Etcd: s.Version}) // the reference release always resolves
	newest, _ := release.For(release.Keys{})
	for _, name := range slices.Sorted(maps.Keys(s.Settings)) {
		arg := config.Arg{Name: name, Value: s.Settings[name]}
		later := newest.Supports(layout.Etcd, release.Flag, name)
		var why string
		switch {
		case slices.Contains(replaced, name) || isUsual(arg):
		case running.Supports(layout.Etcd, release.Flag, name).Lacks: // a variable that etcd ignores
		case later.Lacks:
			why = "etcd " + later.RemovedIn + " no longer has it, so an upgrade would fail"
		case slices.Contains(ofTheHost, name):
			why = "a pod's log is the kubelet's to keep"
		case redact.IsSecretFlag(arg) || strings.Contains(arg.Value, "=/"):
			why = "it holds a secret, or names a file that the pod does not have"
		case strings.Contains(arg.Value, address):
			why = "it holds the host's own address, and the file is for every member"
		default:
			kept = append(kept, arg)
		}
		if why != "" {
			dropped = append(dropped, "--"+name+": "+why)
		}
	}
	for _, url := range s.list("listen-client-urls") {
		if !slices.Contains(s.ClientURLs, url) && url != "https://127.0.0.1:2379" && url != "https://[::1]:2379" {
			dropped = append(dropped, "listening at "+url+": the pod listens at its host's address and on loopback")
		}
	}
	return kept, dropped
}

func isUsual(arg config.Arg) bool {
	value, known := usual[arg.Name]
	if on, err := strconv.ParseBool(arg.Value); err == nil && (value == "true" || value == "false") {
		return strconv.FormatBool(on) == value
	}
	return known && arg.Value == value
}
