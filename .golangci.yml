version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocognit
    - gocritic
    - gosec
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
          files: ["**/engine/**", "**/cmd/warm-server/**"]
          deny:
            - {pkg: k8s.io, desc: the engine knows nothing of Kubernetes}
            - {pkg: sigs.k8s.io, desc: the engine knows nothing of Kubernetes}
            - {pkg: crewmemory.dev/warm-operator/api, desc: the engine knows nothing of Kubernetes}
            - {pkg: crewmemory.dev/warm-operator/controllers, desc: the engine knows nothing of Kubernetes}
    gocognit:
      min-complexity: 25
    gosec:
      excludes:
        - G304 # files are named by whoever runs the server
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests use seeded randomness and start processes.
      - {path: '_test\.go$|^test/', linters: [gosec]}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [crewmemory.dev/warm-operator]
