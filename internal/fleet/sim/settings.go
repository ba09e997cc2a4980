package sim

import (
	"cmp"
	"fmt"
	"strings"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node/proxymode"
)

// The stored config is real, and is worked out by the real config package. Of a node's files the model keeps only these.
type flags struct {
	etcd, server, kubelet string
	// dials has the endpoints of the etcd hosts. Without them an API server dials its own member.
	dials        string
	readsKeyFile bool
	// virtualIP is in the API server's certificate, and the service may hold it.
	virtualIP     string
	serviceSubnet string
	// podSubnet is the controller manager's range, of which it gives out nothing while changesPodRanges is set.
	podSubnet        string
	changesPodRanges bool
}

// settings is a stored config, and what the model needs to know of it.
type settings struct {
	stored  config.Stored
	flags   flags
	version string
	trial   config.Trial
	// encrypted is what the cluster has recorded, and wantsEncryption what it was asked for.
	encrypted, wantsEncryption bool
	// enforces is the setting networkPolicy.
	enforces bool
	// foreignEtcd is one that someone else runs.
	foreignEtcd bool
	err         error
}

// wish is the fleet's file as a host is sent it. cluster and own, if set, stand in for the file's documents.
type wish struct {
	text    []byte
	cluster *config.ClusterConfiguration
	own     *config.Settings
	place   *config.EtcdPlace
	pods    *config.PodRangeChange
}

func (w wish) id() string {
	return string(w.text) + encode(w.cluster) + encode(w.own) + encode(w.place) + encode(w.pods)
}

func (w wish) file() *config.File {
	file, _ := config.Load("fleet.yaml", w.text) // the operator's side has reported its mistakes
	if file.Settings != nil {
		file.Settings.Reached = nil
	}
	file.Cluster = cmp.Or(w.cluster, file.Cluster)
	file.Settings = cmp.Or(w.own, file.Settings)
	file.EtcdPlace = w.place
	file.PodRangeChange = w.pods
	return file
}

func hostFacts() config.Facts {
	return config.Facts{Program: program, Layout: layout.Layout{}, Hostname: "host", Offline: true}
}

func specOf(stored config.Stored) *config.Spec {
	spec, findings := config.StoredSpec(hostFacts(), stored, config.NodeRegistrationOptions{}, nil)
	return must(spec, findings.Err())
}

func settingsOf(spec *config.Spec) settings {
	maxPods, _ := spec.Kubelet.Get("maxPods")
	own, _ := spec.OwnDocuments()
	var endpoints []string
	if spec.ExternalEtcd() {
		endpoints = spec.Cluster.Etcd.External.Endpoints
	}
	return settings{
		stored: config.Stored{
			Cluster: string(spec.StoredCluster()),
			// The kubelet's other fields would only cost time in every survey.
			Kubelet:   fmt.Sprintf("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: %v\n", maxPods),
			Settings:  string(must(config.Marshal(&spec.Settings))),
			KubeProxy: proxyDocument(proxymode.Of(spec)),
		},
		flags: flags{
			etcd:          argument(cmp.Or(own.Etcd.Local, &config.LocalEtcd{}).ExtraArgs, etcdFlag),
			dials:         strings.Join(endpoints, ","),
			server:        argument(spec.Cluster.APIServer.ExtraArgs, serverFlag),
			kubelet:       fmt.Sprint(maxPods),
			serviceSubnet: spec.Cluster.Networking.ServiceSubnet,
			readsKeyFile:  spec.Cluster.OwnsEncryption(),
			virtualIP:     spec.Settings.VirtualIP,

			podSubnet:        spec.Cluster.Networking.PodSubnet,
			changesPodRanges: spec.Settings.PodRangeChange != nil,
		},
		version:         spec.Cluster.KubernetesVersion,
		trial:           *cmp.Or(spec.Settings.Trial, &config.Trial{}),
		encrypted:       spec.Settings.Progress().SecretsEncrypted,
		enforces:        spec.Settings.EnforcesPolicies(),
		foreignEtcd:     spec.ForeignEtcd(),
		wantsEncryption: spec.Settings.EncryptsSecrets(),
	}
}

func argument(args []config.Arg, name string) string {
	value, _ := config.ArgValue(args, name)
	return value
}

// edit names one way to get from a stored config to the next.
type edit struct {
	from config.Stored
	how  string
}

var edits memo[edit, settings]

func read(stored config.Stored) settings {
	return edits.get(edit{from: stored}, func() settings { return settingsOf(specOf(stored)) })
}

// founded is what init stores.
func founded(asked wish) settings {
	return edits.get(edit{how: asked.id()}, func() settings {
		spec, findings := asked.file().InitSpec(hostFacts())
		if spec == nil {
			return settings{err: findings}
		}
		return settingsOf(spec)
	})
}

// changed is what apply on one node stores.
func changed(stored config.Stored, asked wish) settings {
	return edits.get(edit{stored, asked.id()}, func() settings {
		file := asked.file()
		if file.Cluster != nil {
			file.Cluster.KubernetesVersion = "" // versions are an upgrade's
		}
		spec, findings := file.ChangeSpec(specOf(stored), hostFacts(), config.NodeDocument{})
		if err := findings.Err(); err != nil {
			return settings{err: err}
		}
		return settingsOf(spec)
	})
}

// upgraded is what an upgrade stores.
func upgraded(stored config.Stored, version string, trial config.Trial) config.Stored {
	return edits.get(edit{stored, fmt.Sprint(version, trial)}, func() settings {
		spec := specOf(stored)
		spec.Cluster.KubernetesVersion, spec.Settings.Trial = version, nil
		if trial != (config.Trial{}) {
			spec.Settings.Trial = &trial
		}
		return settingsOf(spec)
	}).stored
}
