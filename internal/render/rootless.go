package render

import (
	"io/fs"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/layout"
)

// Account is the user and group that one component runs as.
type Account struct{ UID, GID int64 }

// Accounts are a host's IDs for the RootlessControlPlane gate.
type Accounts struct {
	// Users has an entry for each component, by name.
	Users map[string]Account
	// SAKeyReaders is the group through which the API server and the controller manager share sa.key.
	SAKeyReaders int64
}

func (a Accounts) dropRoot(pod *corev1.Pod) {
	user := a.Users[pod.Name]
	pod.Spec.SecurityContext.RunAsUser, pod.Spec.SecurityContext.RunAsGroup = &user.UID, &user.GID
	if pod.Name == layout.APIServer || pod.Name == layout.ControllerManager {
		pod.Spec.SecurityContext.SupplementalGroups = []int64{a.SAKeyReaders}
	}
	limits := &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	if pod.Name == layout.APIServer {
		// Its binary has this file capability, and gaining it counts as privilege escalation.
		limits.Capabilities.Add = []corev1.Capability{"NET_BIND_SERVICE"}
	} else {
		limits.AllowPrivilegeEscalation = new(false)
	}
	pod.Spec.Containers[0].SecurityContext = limits
}

// Owner says to whom a file must belong. A recursive one is a folder: all in it changes owner, but not mode.
type Owner struct {
	Path string
	Account
	Mode      fs.FileMode
	Recursive bool
}

// RootlessOwners lists the files that a component must be given before it can start without root.
// With an external CA, ca.key is listed but does not exist.
func RootlessOwners(spec *config.Spec, component string, accounts Accounts) []Owner {
	user := accounts.Users[component]
	own := func(path string) Owner { return Owner{Path: path, Account: user, Mode: 0o600} }
	saKey := Owner{Path: pki(spec, "sa.key"), Account: Account{GID: accounts.SAKeyReaders}, Mode: 0o640}
	switch component {
	case layout.Etcd:
		data := Owner{Path: localEtcd(spec).DataDir, Account: user, Mode: 0o700, Recursive: true}
		return []Owner{data, own(pki(spec, "etcd/server.key")), own(pki(spec, "etcd/peer.key"))}
	case layout.APIServer:
		owners := []Owner{
			saKey, own(pki(spec, "sa.pub")), own(pki(spec, "apiserver.key")),
			own(pki(spec, "apiserver-kubelet-client.key")), own(pki(spec, "front-proxy-client.key")),
		}
		if !spec.ExternalEtcd() {
			owners = append(owners, own(pki(spec, "apiserver-etcd-client.key")))
		}
		return owners
	case layout.ControllerManager:
		return []Owner{saKey, own(pki(spec, "ca.key")), own(spec.Layout.Kubeconfig(layout.ControllerManagerConf))}
	case layout.Scheduler:
		return []Owner{own(spec.Layout.Kubeconfig(layout.SchedulerConf))}
	}
	return nil
}
