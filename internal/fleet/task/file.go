package task

import (
	"cmp"
	"slices"

	"slipway/internal/config"
	"slipway/internal/node"
	"slipway/internal/node/files"
)

const nodeIPFlag = "node-ip"

// file is the fleet's file with what the operator's side has worked out. That side has reported its mistakes.
func (r Request) file() *config.File {
	file, _ := config.Load(r.FileName, r.FileText)
	file.Cluster, file.Settings = cmp.Or(r.Cluster, file.Cluster), cmp.Or(r.Settings, file.Settings)
	return file
}

// newNode describes this host for an init or a join, and gives its files.
func (r Request) newNode(file *config.File) (config.NodeDocument, files.Set, error) {
	document := file.RoleDocument(r.Host.Role)
	own, address := &document.Registration, r.address()
	own.Name, own.Taints, own.KubeletExtraArgs = r.Host.Name, r.Host.Taints, r.Host.KubeletExtraArgs
	own.IgnorePreflightErrors = slices.Concat(own.IgnorePreflightErrors, r.Ignored)
	if address != routedAddress() {
		own.KubeletExtraArgs = withNodeIP(own.KubeletExtraArgs, address)
	}
	document.Endpoint = cmp.Or(document.Endpoint, &config.APIEndpoint{})
	document.Endpoint.AdvertiseAddress = address
	set, err := r.nodeFiles(file, &document, "")
	return document, set, err
}

// runningNode describes this host for an apply: what the file does not say stays. Taints go through the API.
func (r Request) runningNode(file *config.File, local node.Local) config.NodeDocument {
	document := file.RoleDocument(r.Host.Role)
	own, running := &document.Registration, local.State.Node.KubeletExtraArgs
	own.Taints, own.KubeletExtraArgs = nil, r.Host.KubeletExtraArgs
	had, _ := config.ArgValue(running, nodeIPFlag)
	switch asked := r.Host.NodeIP; {
	case asked != "" && asked != cmp.Or(had, routedAddress()):
		if own.KubeletExtraArgs == nil {
			own.KubeletExtraArgs = slices.DeleteFunc(slices.Clone(running), func(arg config.Arg) bool { return arg.Name == nodeIPFlag })
		}
		own.KubeletExtraArgs = withNodeIP(own.KubeletExtraArgs, asked)
	case own.KubeletExtraArgs != nil:
		own.KubeletExtraArgs = withNodeIP(own.KubeletExtraArgs, had)
	}
	document.Endpoint = cmp.Or(document.Endpoint, &config.APIEndpoint{})
	document.Endpoint.AdvertiseAddress = r.Host.NodeIP
	return document
}

func withNodeIP(args []config.Arg, address string) []config.Arg {
	if _, set := config.ArgValue(args, nodeIPFlag); set || address == "" {
		return args
	}
	return append(slices.Clone(args), config.Arg{Name: nodeIPFlag, Value: address})
}

func asInit(document config.NodeDocument) *config.InitConfiguration {
	return &config.InitConfiguration{
		NodeRegistration: document.Registration, LocalAPIEndpoint: *document.Endpoint, Patches: document.Patches, Timeouts: document.Timeouts,
	}
}

func asJoin(document config.NodeDocument) *config.JoinConfiguration {
	return &config.JoinConfiguration{NodeRegistration: document.Registration, Patches: document.Patches, Timeouts: document.Timeouts}
}
