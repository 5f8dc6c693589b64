version: "2"
run:
  build-tags: [e2e, privileged]
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocognit
    - gocritic
    - gosec
    - lll
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        engine:
          files:
            - "**/engine/**"
            - "**/cmd/warm-server/**"
            - "**/internal/commands/**"
            - "**/internal/crewlayout/**"
            - "**/internal/terminal/**"
          deny:
            - {pkg: k8s.io, desc: the engine knows nothing of Kubernetes}
            - {pkg: sigs.k8s.io, desc: the engine knows nothing of Kubernetes}
            - {pkg: crewmemory.dev/warm-operator/api, desc: the engine knows nothing of Kubernetes}
            - {pkg: crewmemory.dev/warm-operator/controllers, desc: the engine knows nothing of Kubernetes}
            - {pkg: crewmemory.dev/warm-operator/internal/cli, desc: the engine knows nothing of Kubernetes}
        tenant-handlers:
          files: ["**/engine/httpapi/tenantapi/**"]
          deny:
            - {pkg: crewmemory.dev/warm-operator/engine/registry, desc: a handler reaches only its own tenant}
            - {pkg: crewmemory.dev/warm-operator/engine/store, desc: a handler reaches only its own tenant}
            - {pkg: crewmemory.dev/warm-operator/engine/auth, desc: a handler runs after the keys have been checked}
    gocognit:
      min-complexity: 25
    gosec:
      excludes:
        - G304 # files are named by whoever runs the server
    # The formatter wraps code. This catches the strings and comments that it leaves.
    lll: {line-length: 120, tab-width: 4}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests use seeded randomness and start processes.
      - {path: '_test\.go$|^test/', linters: [gosec]}
      # A marker for controller-gen cannot be wrapped.
      - {source: '^\s*// \+kubebuilder:', linters: [lll]}
formatters:
  enable: [gofmt, goimports, golines]
  settings:
    golines: {max-len: 120, tab-len: 4, reformat-tags: false, chain-split-dots: false}
    goimports:
      local-prefixes: [crewmemory.dev/warm-operator]
