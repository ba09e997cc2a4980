# For nfpm; see slipway.yaml.
name: slipway-kubeadm
arch: all
version: ${VERSION}
section: admin
maintainer: The slipway authors
license: Apache-2.0
description: |-
  Puts slipway in the place of the kubeadm package
  It holds the kubeadm command, as a link to slipway, and the systemd drop-in
  that makes the kubelet read the files that init and join write.
depends: [slipway]
provides: [kubeadm]
conflicts: [kubeadm]
overrides:
  deb:
    # In an rpm this would be Obsoletes, with which a routine update would swap kubeadm out unasked.
    replaces: [kubeadm]
rpm:
  buildhost: localhost
contents:
  - {src: slipway, dst: /usr/bin/kubeadm, type: symlink}
  - {src: share/slipway/10-kubeadm.conf, dst: /usr/lib/systemd/system/kubelet.service.d/}
