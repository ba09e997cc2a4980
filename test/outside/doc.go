// Package outside imitates, on loopback, the servers from which the upstream source downloads:
// dl.k8s.io, GitHub's releases, registry.k8s.io, Docker Hub and ghcr.io.
//
// The files have the real paths, checksum formats and redirects. Each registry is Debian's docker-registry.
// The images are laid out as the official ones are, and hold the programs of the packages source.
// Only this machine's architecture has real programs. OtherArch has small placeholders, which are quick to download.
//
//	world := outside.Start(t, "1.37.2")
//	world.Inject(t, `^dl\.k8s\.io/.*/kubelet$`, 2, outside.Status(503))
//	world.Slipway(t, dir, "bundle", "create", "-o", "k8s.tar").Succeed()
package outside
