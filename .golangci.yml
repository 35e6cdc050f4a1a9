version: "2"
run:
  tests: true
  build-tags: [soak, peers, upgrade]
  timeout: 10m
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
