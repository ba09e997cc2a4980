// Package detour holds internal/etcd/detour to real etcd processes, in a network namespace of their own.
package detour
