version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      # Nothing useful can be done when printing to a terminal fails.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Code that must know whether a write reached the disk checks Sync or Close of its own accord.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.)?Close` is not checked'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
