# For nfpm, which scripts/package runs in a folder that holds the files laid out as in /usr.
name: slipway
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The slipway authors
license: Apache-2.0
description: |-
  Turns machines into a Kubernetes cluster
  It takes kubeadm's commands and config files, and also changes, backs up and
  upgrades a live cluster. This package leaves kubeadm and the kubelet alone.
rpm:
  buildhost: localhost
contents:
  - {src: bin/slipway, dst: /usr/bin/slipway}
  - {src: share/slipway, dst: /usr/share/slipway, type: tree}
  - {src: share/doc/slipway, dst: /usr/share/doc/slipway, type: tree}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/bash-completion/completions/slipway, dst: /usr/share/bash-completion/completions/}
  - {src: share/fish/vendor_completions.d/slipway.fish, dst: /usr/share/fish/vendor_completions.d/}
  - {src: share/zsh/site-functions/_slipway, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: share/zsh/site-functions/_slipway, dst: /usr/share/zsh/site-functions/, packager: rpm}
