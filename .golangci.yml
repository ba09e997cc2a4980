version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - unconvert
  settings:
    # The layers of docs/architecture.md.
    depguard:
      rules:
        everywhere:
          deny: [{pkg: k8s.io/kubernetes, desc: it is never linked}]
        one-lock:
          files: ["**/internal/**", "!**/internal/lock/**"]
          deny: [{pkg: github.com/gofrs/flock, desc: use internal/lock}]
        many-hosts:
          files: ["**/internal/{fleet,sandbox}/**", "!$test"]
          deny:
            - {pkg: slipway/internal/cli, desc: imports point down}
        operations:
          files: ["**/internal/{op,install,doctor,approver,cis}/**", "!$test"]
          deny:
            - {pkg: slipway/internal/cli, desc: imports point down}
            - {pkg: slipway/internal/fleet, desc: imports point down}
            - {pkg: slipway/internal/sandbox, desc: imports point down}
            - {pkg: slipway/internal/op/, desc: imports point down}
        node:
          files: ["**/internal/{node}/**", "!$test"]
          deny:
            - {pkg: slipway/internal/cli, desc: imports point down}
            - {pkg: slipway/internal/fleet, desc: imports point down}
            - {pkg: slipway/internal/sandbox, desc: imports point down}
            - {pkg: slipway/internal/op/, desc: imports point down}
            - {pkg: slipway/internal/install, desc: imports point down}
            - {pkg: slipway/internal/doctor, desc: imports point down}
        effects:
          files: ["**/internal/{check,diagnose,backup,bundle,toolchain,signing,remote,host,firewall,kernel,cri,kube,etcd,discovery,lock,ui,shelf,netprobe,servicecidr,helm,relay,kubeletsetup}/**", "!$test"]
          deny:
            - {pkg: slipway/internal/cli, desc: imports point down}
            - {pkg: slipway/internal/fleet, desc: imports point down}
            - {pkg: slipway/internal/sandbox, desc: imports point down}
            - {pkg: slipway/internal/op/, desc: imports point down}
            - {pkg: slipway/internal/install, desc: imports point down}
            - {pkg: slipway/internal/doctor, desc: imports point down}
            - {pkg: slipway/internal/node, desc: imports point down}
        pure-and-runner:
          list-mode: lax
          files: ["**/internal/{render,pki,config,patch,usertext,placement,podimages,handedit,jsonfield,readers,serverfile,redact,shell,ranges,release,layout,finding,encryption,rotation,condition,identity,metrics,plan,atomicfile,userfile,wait}/**", "!$test"]
          deny: [{pkg: slipway/internal, desc: imports point down}]
          allow:
            - slipway/internal/render
            - slipway/internal/pki
            - slipway/internal/config
            - slipway/internal/patch
            - slipway/internal/usertext
            - slipway/internal/placement
            - slipway/internal/podimages
            - slipway/internal/handedit
            - slipway/internal/jsonfield
            - slipway/internal/readers
            - slipway/internal/serverfile
            - slipway/internal/redact
            - slipway/internal/shell
            - slipway/internal/ranges
            - slipway/internal/release
            - slipway/internal/layout
            - slipway/internal/finding
            - slipway/internal/encryption
            - slipway/internal/condition
            - slipway/internal/identity
            - slipway/internal/rotation
            - slipway/internal/plan
            - slipway/internal/atomicfile
            - slipway/internal/userfile
            - slipway/internal/wait
        pure:
          files: ["**/internal/{render,pki,config,patch,usertext,placement,podimages,handedit,jsonfield,readers,serverfile,redact,shell,ranges,release,layout,finding,encryption,rotation,condition,identity,metrics}/**", "!$test"]
          deny:
            - {pkg: slipway/internal/plan, desc: imports point down}
            - {pkg: slipway/internal/atomicfile, desc: imports point down}
            - {pkg: slipway/internal/userfile, desc: imports point down}
            - {pkg: slipway/internal/wait, desc: imports point down}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
