package config

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// AnyRegistry is the key of the settings for every registry that has none of its own.
const AnyRegistry = "_default"

// DockerHub is the name by which the runtime looks for the settings of images such as nginx and library/nginx.
const DockerHub = "docker.io"

// dockerHubAliases have no say in the pulls of those images.
var dockerHubAliases = []string{"registry-1.docker.io", "index.docker.io", "registry.docker.io", "hub.docker.io", "registry.hub.docker.com", "hub.docker.com", "docker.com"}

// Registry is how a node pulls from one. Its files are on the nodes, and the cluster stores only their paths.
type Registry struct {
	// Mirrors are URLs, tried in order before the registry itself.
	Mirrors []string `json:"mirrors,omitempty"`
	// CAFile and CredentialsFile are for the mirrors, or with none for the registry.
	CAFile string `json:"caFile,omitempty"`
	// CredentialsFile holds USER:PASSWORD.
	CredentialsFile string `json:"credentialsFile,omitempty"`
}

var registryName = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:\d+)?$`)

func (r report) registries(registries map[string]Registry) {
	for _, name := range slices.Sorted(maps.Keys(registries)) {
		path, registry := item("registries", clipped(name)), registries[name]
		_, hasHub := registries[DockerHub]
		switch {
		case slices.Contains(dockerHubAliases, strings.TrimSuffix(name, ":443")) && !hasHub:
			r.fail(path, "is not used for Docker Hub's images, which go by "+DockerHub, "name it "+DockerHub+"; keep this entry too only if images spell this name out")
		case name != AnyRegistry && !registryName.MatchString(name):
			r.fail(path, "does not name a registry", "write its host as images do, such as docker.io or registry.example.com:5000, or "+AnyRegistry)
		case name == AnyRegistry && len(registry.Mirrors) == 0 && registry.CredentialsFile != "":
			r.fail(path+".credentialsFile", "would be sent to every registry", "add the mirrors that it is for")
		}
		for i, mirror := range registry.Mirrors {
			switch address, err := url.Parse(mirror); {
			case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" || address.RawQuery+address.Fragment != "":
				r.fail(item(path+".mirrors", i), "is not an http or https URL", "write one such as https://mirror.example.com")
			case address.User != nil:
				r.fail(item(path+".mirrors", i), "holds credentials, which every node could read from the cluster", "put USER:PASSWORD in a file on the nodes, and name it in credentialsFile")
			case slices.Index(registry.Mirrors, mirror) < i:
				r.fail(item(path+".mirrors", i), "is listed twice", "remove one")
			}
		}
		r.absolute(path+".caFile", registry.CAFile)
		r.absolute(path+".credentialsFile", registry.CredentialsFile)
	}
}
