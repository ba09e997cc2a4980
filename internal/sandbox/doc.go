// Package sandbox runs Linux hosts in namespaces of this machine, each with a service manager,
// containerd and a kubelet. It works only on Linux, as root.
//
// A sandbox is one folder and some processes: a switch, which holds the bridge, and each host's init.
// Every mount and link belongs to a namespace of those processes and ends with them. Each process is
// written down before it starts, so the folder alone is enough to clean up after a crash.
package sandbox
